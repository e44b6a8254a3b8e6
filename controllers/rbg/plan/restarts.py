"""Tells the container restarts that are failures from those that we caused or have forgiven."""

from collections.abc import Mapping
from datetime import datetime

import msgspec

from understudy.controllers.api import labels
from understudy.controllers.api.core import Pod
from understudy.controllers.api.pod_parts import ContainerStatus
from understudy.controllers.rbg.plan.marks import to_datetime, to_seconds
from understudy.runtime.objects import Model

EXPECTED = labels.OWN_PREFIX + "expected-restarts"
"""Annotation: an `Expected` for each container that has one, as JSON."""


class Expected(Model, frozen=True):
    """Restarts of one container that are no failure."""

    count: int
    old_image: str = ""
    """Set by an in-place update, which is under way until the container has started again."""
    time: datetime | None = None
    """When that update was made."""


_NONE = Expected(0)
_DECODER = msgspec.json.Decoder(dict[str, Expected])


class Restarts:
    """What the restart counts of one pod say."""

    def __init__(self, pod: Pod, earlier: "Restarts | None") -> None:
        self.pod = pod
        self.unexpected: tuple[str, ...] = ()
        """The containers that have restarted unasked."""
        self.was_reset = False
        """A restart of the node has lowered a count, so the next failures would pass for expected ones."""
        self.awaited = False
        """An in-place update has yet to restart a container."""
        self.old_one_runs = False
        """The container that it replaces has not exited yet."""
        self.updated = 0.0
        expected = _expected(pod)
        for container in pod.status.container_statuses:
            allowed = expected.get(container.name, _NONE)
            if _is_awaited(pod, container, allowed):
                self.awaited = True
                self.old_one_runs |= container.state.running is not None
            elif not _was_never_made(pod, container, allowed):
                self.unexpected += (container.name,) if container.restart_count > allowed.count else ()
                self.was_reset |= container.restart_count < allowed.count
            self.updated = max(self.updated, to_seconds(allowed.time))

        engines = _engine_sidecars(pod)
        # The first release did not count these, so those of a pod that is Ready when first seen pass.
        self._inherited: Mapping[str, int] = {each.name: each.restart_count for each in engines if pod.ready}
        if earlier:
            self._inherited = earlier._inherited
        for each in engines:
            allowed_count = max(self._inherited.get(each.name, 0), expected.get(each.name, _NONE).count)
            self.unexpected += (each.name,) if each.restart_count > allowed_count else ()


def forgiving(pod: Pod) -> dict[str, Expected]:
    """The pod's expected restarts, with all that have happened so far counted as such."""
    expected = _expected(pod)
    for container in (*pod.status.container_statuses, *_engine_sidecars(pod)):
        allowed = expected.get(container.name, _NONE)
        if container.restart_count != allowed.count and not _is_awaited(pod, container, allowed):
            expected[container.name] = Expected(container.restart_count)
    return expected


def after_update(pod: Pod, new_images: Mapping[str, str], now: float) -> dict[str, Expected]:
    """The pod's expected restarts once those images, by container, are patched in."""
    expected = forgiving(pod)
    for container in pod.status.container_statuses:
        if container.name not in new_images or not (container.image_id or container.restart_count):
            continue  # a container that never ran starts with a count of 0
        earlier, running = expected.get(container.name, _NONE), container.state.running
        runs = earlier.old_image if _is_awaited(pod, container, earlier) else _image(pod, container.name)
        if runs == new_images[container.name] and running:
            expected[container.name] = Expected(container.restart_count)  # undone before the kubelet acted
        else:
            # The node's clock may be ahead of ours, and the old container must not look newer than this.
            time = max(int(now), to_seconds(running.started_at if running else None))
            expected[container.name] = Expected(container.restart_count + 1, runs, to_datetime(time))
    return expected


def annotation(expected: Mapping[str, Expected]) -> dict[str, str | None]:
    return {EXPECTED: msgspec.json.encode(expected).decode() if expected else None}


def _expected(pod: Pod) -> dict[str, Expected]:
    text = pod.metadata.annotations.get(EXPECTED)
    try:
        return _DECODER.decode(text) if text else {}
    except msgspec.DecodeError:
        return {}


def _is_awaited(pod: Pod, container: ContainerStatus, allowed: Expected) -> bool:
    if not allowed.old_image or container.restart_count != allowed.count - 1:
        return False
    running = container.state.running
    started_since = running is not None and to_seconds(running.started_at) > to_seconds(allowed.time)
    return not started_since and not _was_never_made(pod, container, allowed)


def _was_never_made(pod: Pod, container: ContainerStatus, allowed: Expected) -> bool:
    """A webhook has turned the new image back into the old one, so no restart will come."""
    return container.restart_count < allowed.count and _image(pod, container.name) == allowed.old_image


def _image(pod: Pod, container: str) -> str:
    return next((each.image for each in pod.spec.containers if each.name == container), "")


def _engine_sidecars(pod: Pod) -> list[ContainerStatus]:
    """Native sidecars that hold a GPU or another device. A proxy's restart is not worth a model load."""
    engines = {
        each.name
        for each in pod.spec.init_containers
        if each.restart_policy == "Always" and each.resources.has_device
    }
    return [each for each in pod.status.init_container_statuses if each.name in engines]
