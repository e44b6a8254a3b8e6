"""What a simulated kubelet does next with a pod. No I/O, so the local and the fake cluster share it.

Nothing runs. A container's `Behaviour` comes from the pod's annotation, else from a word in its image's
name (`engine:never-ready`), else from the node's annotation. Delays come from the pod, else the node.
"""

import hashlib
import math
from collections.abc import Mapping
from datetime import UTC, datetime
from enum import StrEnum
from typing import NamedTuple

from understudy.runtime.objects import Json
from understudy.runtime.testing.images import PULL_DELAY, ImageCache

BEHAVIOUR = "sim.understudy.dev/behaviour"
READY_DELAY = "sim.understudy.dev/ready-delay"
"""Seconds from a container's start until it is ready, or until it exits if it is one that does."""
STOP_DELAY = "sim.understudy.dev/stop-delay"
"""Seconds that a deleted pod stays Terminating, at most its grace period."""
_ENDED = ("Succeeded", "Failed")
ROOM_FOR_ANYTHING = {
    "cpu": "10000",
    "memory": "100Ti",
    "ephemeral-storage": "100Ti",
    "nvidia.com/gpu": "10000",
    "pods": "10000",
}


class Behaviour(StrEnum):
    RUN = "run"
    NEVER_READY = "never-ready"
    CRASH_LOOP = "crash-loop"
    UNPULLABLE = "unpullable"
    FAIL = "exit-1"
    SUCCEED = "exit-0"


class Step(NamedTuple):
    status: Json | None = None
    """The pod's whole new status, if it changes."""
    delete: bool = False
    """The pod has stopped: delete it with no grace period."""
    again_in: float | None = None
    """Seconds until there is more to do, even if the pod does not change."""


def node_metadata(name: str, labels: Mapping[str, str], ready_delay: float, stop_delay: float) -> Json:
    return {
        "name": name,
        "labels": {"kubernetes.io/hostname": name, **labels},
        "annotations": {READY_DELAY: str(ready_delay), STOP_DELAY: str(stop_delay)},
    }


def next_step(pod: Json, node: Json | None, now: datetime, images: ImageCache | None = None) -> Step:
    """`node` gives defaults, and nothing happens on one that is not Ready. None is a healthy plain node."""
    if node is not None and not is_ready(node):
        return Step()
    if "deletionTimestamp" in pod["metadata"]:
        return _stop(pod, node, now)
    old = pod.get("status", {})
    if old.get("phase") in _ENDED:
        return Step()

    status = {"startTime": timestamp(now), **_addresses(pod), **old}
    status["observedGeneration"] = pod["metadata"].get("generation", 1)
    waits: list[float] = []
    for declared, reported in (
        ("initContainers", "initContainerStatuses"),
        ("containers", "containerStatuses"),
    ):
        before = {container["name"]: container for container in old.get(reported, ())}
        for container in pod["spec"].get(declared, ()):
            is_init = declared == "initContainers" and container.get("restartPolicy") != "Always"
            earlier, wait = before.get(container["name"]), 0.0
            has_image = earlier and earlier["imageID"] and earlier["image"] == container["image"]
            if node and images and not has_image:
                wait = images.pull(node, container["image"], _seconds(PULL_DELAY, pod, node), now.timestamp())
            if wait:
                after = _without_image(container, earlier, "ContainerCreating")
            else:
                after, wait = _next_container(pod, node, container, earlier, is_init, now)
            before[container["name"]] = after
            if wait > 0:
                waits.append(wait)
        if before:
            status[reported] = list(before.values())
    status["phase"] = _phase(status)
    status = _with_conditions(pod, status, now)
    return Step(None if status == old else status, again_in=min(waits, default=None))


def crashed(pod: Json, now: datetime, container: str | None = None) -> Json:
    """The status after one container (by default the first) has exited with an error and been restarted."""
    name = container or pod["spec"]["containers"][0]["name"]
    status = dict(pod["status"])
    for reported in ("initContainerStatuses", "containerStatuses"):
        if reported in status:
            status[reported] = [
                _started(pod, name, old["image"], old, now, exit_code=1) if old["name"] == name else old
                for old in status[reported]
            ]
    if status == pod["status"]:
        raise LookupError(f"pod {pod['metadata']['name']} has no started container {name!r}")
    return _with_conditions(pod, status, now)


def rebooted(pod: Json, now: datetime, *, forget_counts: bool = False) -> Json:
    """The status after the node has restarted, and every container with it.

    A kubelet counts restarts from the dead containers and logs on its disk. If those are lost, counts are 0.
    """
    status = dict(pod["status"])
    for reported in ("initContainerStatuses", "containerStatuses"):
        if reported in status:
            status[reported] = [
                _started(pod, old["name"], old["image"], None if forget_counts else old, now, exit_code=255)
                if "running" in old["state"]
                else old
                for old in status[reported]
            ]
    return _with_conditions(pod, status, now)


def finished(pod: Json, now: datetime, exit_code: int, reason: str = "") -> Json:
    """The status of a pod that has ended for good: Succeeded if `exit_code` is 0, else Failed."""
    status = {**pod["status"], "phase": "Failed" if exit_code else "Succeeded"}
    status["containerStatuses"] = [
        _not_running(container, _terminated(exit_code, now))
        for container in status.get("containerStatuses", ())
    ]
    if reason:
        status["reason"] = reason
    return _with_conditions(pod, status, now)


def unreachable(pod: Json, now: datetime) -> Json:
    """The status that Kubernetes gives a dead node's pod: still Running, but no longer Ready.

    A kubelet always says why a pod is not Ready. The node controller gives no reason.
    """
    return _set_conditions(pod["status"], {"Ready": False}, now)


def is_ready(obj: Json) -> bool:
    """Whether a pod, a node or anything else has the condition `Ready`."""
    return _is_true(obj.get("status", {}), "Ready")


def _stop(pod: Json, node: Json | None, now: datetime) -> Step:
    grace = pod["metadata"].get("deletionGracePeriodSeconds", 0)
    if not grace:
        return Step()  # Only finalizers keep it.
    delay = min(_seconds(STOP_DELAY, pod, node), grace)
    deleted_at = datetime.fromisoformat(pod["metadata"]["deletionTimestamp"]).timestamp() - grace
    wait = deleted_at + delay - now.timestamp()
    return Step(again_in=wait) if delay and wait > 0 else Step(delete=True)


def _next_container(
    pod: Json, node: Json | None, container: Json, old: Json | None, is_init: bool, now: datetime
) -> tuple[Json, float]:
    """A container's next status, and the seconds until that changes by itself."""
    name, image = container["name"], container["image"]
    if old is not None and "terminated" in old["state"]:
        return old, 0
    behaviour = _behaviour(pod, node, image)
    if behaviour is Behaviour.UNPULLABLE:
        return _without_image(container, old, "ImagePullBackOff") | {"image": image}, 0

    current = old
    if current is None or current["image"] != image or "containerID" not in current:
        current = _started(pod, name, image, old, now, exit_code=0)
    if is_init and behaviour is not Behaviour.CRASH_LOOP:
        return _not_running(current, _terminated(0, now)) | {"ready": True}, 0
    wait = _started_at(current) + _seconds(READY_DELAY, pod, node) - now.timestamp()
    if wait > 0 and not current["ready"]:
        return current, wait

    if behaviour in (Behaviour.FAIL, Behaviour.SUCCEED):
        return _not_running(current, _terminated(int(behaviour is Behaviour.FAIL), now)), 0
    if behaviour is Behaviour.CRASH_LOOP:
        if "running" in current["state"]:
            current = _started(pod, name, image, current, now, exit_code=1)
        return _not_running(current, {"waiting": {"reason": "CrashLoopBackOff"}}), 0
    if "waiting" in current["state"]:
        current = _started(pod, name, image, current, now, exit_code=1)
    return current | {"ready": behaviour is Behaviour.RUN}, 0


def _without_image(container: Json, old: Json | None, reason: str) -> Json:
    """A kubelet stops the old container before it pulls the new image."""
    first = {"name": container["name"], "image": container["image"], "imageID": "", "restartCount": 0}
    return _not_running(first | {"lastState": {}} | (old or {}), {"waiting": {"reason": reason}})


def _started(pod: Json, name: str, image: str, old: Json | None, now: datetime, *, exit_code: int) -> Json:
    ran_before = old is not None and "containerID" in old
    restarts = old["restartCount"] + 1 if old and ran_before else 0
    return {
        "name": name,
        "image": image,
        "imageID": f"sim://sha256:{hashlib.sha256(image.encode()).hexdigest()}",
        # The ID carries the start time, because `startedAt` is stored in whole seconds.
        "containerID": f"sim://{pod['metadata']['uid']}-{name}-{restarts}@{now.timestamp()!r}",
        "restartCount": restarts,
        "started": True,
        "ready": False,
        "state": {"running": {"startedAt": timestamp(now)}},
        "lastState": _terminated(exit_code, now) if ran_before else {},
    }


def _started_at(container: Json) -> float:
    _, ours, time = container["containerID"].rpartition("@")
    return float(time) if ours else 0.0


def _not_running(container: Json, state: Json) -> Json:
    return container | {"state": state, "ready": False, "started": False}


def _terminated(exit_code: int, now: datetime) -> Json:
    reason, time = "Error" if exit_code else "Completed", timestamp(now)
    return {"terminated": {"exitCode": exit_code, "reason": reason, "startedAt": time, "finishedAt": time}}


def _phase(status: Json) -> str:
    containers = status["containerStatuses"]
    exits = [c["state"]["terminated"]["exitCode"] for c in containers if "terminated" in c["state"]]
    if len(exits) == len(containers):
        return "Failed" if any(exits) else "Succeeded"
    return "Running" if _initialized(status) and all("containerID" in c for c in containers) else "Pending"


def _initialized(status: Json) -> bool:
    return not any("waiting" in c["state"] for c in status.get("initContainerStatuses", ()))


def _with_conditions(pod: Json, status: Json, now: datetime) -> Json:
    containers = [*status.get("initContainerStatuses", ()), *status["containerStatuses"]]
    containers_ready = status["phase"] == "Running" and all(c["ready"] for c in containers)
    gates_open = all(_is_true(status, g["conditionType"]) for g in pod["spec"].get("readinessGates", ()))
    wanted = {
        "PodScheduled": True,
        "Initialized": _initialized(status),
        "ContainersReady": containers_ready,
        "Ready": containers_ready and gates_open,
    }
    why_not_ready = "ReadinessGatesNotReady" if containers_ready else "ContainersNotReady"
    if status["phase"] in _ENDED:
        why_not_ready = "PodCompleted" if status["phase"] == "Succeeded" else "PodFailed"
    return _set_conditions(status, wanted, now, why_not_ready)


def _set_conditions(status: Json, wanted: dict[str, bool], now: datetime, why_not_ready: str = "") -> Json:
    conditions = {condition["type"]: condition for condition in status.get("conditions", ())}
    for type, value in wanted.items():
        if conditions.get(type, {}).get("status") != str(value):
            conditions[type] = {"type": type, "status": str(value), "lastTransitionTime": timestamp(now)}
    if why_not_ready and not wanted["Ready"]:
        conditions["Ready"] = conditions["Ready"] | {"reason": why_not_ready}
    return status | {"conditions": list(conditions.values())}


def _is_true(status: Json, type: str) -> bool:
    return any(c["type"] == type and c["status"] == "True" for c in status.get("conditions", ()))


def _addresses(pod: Json) -> Json:
    ip = "10.{}.{}.{}".format(*hashlib.sha256(pod["metadata"]["uid"].encode()).digest())
    return {"podIP": ip, "podIPs": [{"ip": ip}]}


def _behaviour(pod: Json, node: Json | None, image: str) -> Behaviour:
    by_image = next((b for b in Behaviour if b is not Behaviour.RUN and b in image), None)
    return Behaviour(_annotation(BEHAVIOUR, pod) or by_image or _annotation(BEHAVIOUR, node) or "run")


def _seconds(annotation: str, pod: Json, node: Json | None) -> float:
    seconds = float(_annotation(annotation, pod) or _annotation(annotation, node) or 0)
    if not math.isfinite(seconds):
        raise ValueError(f"{annotation} must be a finite number of seconds")
    return seconds


def _annotation(name: str, obj: Json | None) -> str | None:
    return obj["metadata"].get("annotations", {}).get(name) if obj else None


def timestamp(time: datetime) -> str:
    return time.astimezone(UTC).isoformat(timespec="seconds").replace("+00:00", "Z")
