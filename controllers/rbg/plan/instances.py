"""Sorts a group's pods into instances, and works out each one's health."""

from collections.abc import Iterable, Sequence

from controllers.api import labels
from controllers.api.core import Pod
from controllers.api.surge import RELEASED, SPARE_FOR
from controllers.rbg.plan import marks
from controllers.rbg.plan.marks import to_seconds

MIXED = ""
"""The revision of an instance whose pods differ."""


class Instance:
    """What the pods of one instance show, whatever the spec says. It is never changed."""

    def __init__(self, role: str, name: str, pods: Sequence[Pod], *, was_whole: bool) -> None:
        self.role = role
        self.name = name
        self.pods = pods
        self.live = {pod.metadata.name.removeprefix(name): pod for pod in pods if not pod.deleting}
        """The pods that are not terminating, by `Slot.suffix`."""
        live = self.live.values()
        telling = list(live) or pods
        first = telling[0].metadata

        index = first.labels.get(labels.INSTANCE_INDEX)
        self.ordinal = marks.number(index, -1)
        """Negative for a stateless instance."""
        self.size = marks.number(first.annotations.get(marks.INSTANCE_SIZE), len(pods))
        self.revisions = {revision_of(pod) for pod in telling}
        self.revision = next(iter(self.revisions)) if len(self.revisions) == 1 else MIXED
        self.incarnation = max(map(incarnation_of, pods))
        self.created = max(to_seconds(pod.metadata.creation_timestamp) for pod in pods)
        self.cost = sum(marks.number(pod.metadata.annotations.get(marks.DELETION_COST)) for pod in pods)
        self.released = any(RELEASED in pod.metadata.labels for pod in telling)
        self.spare_for = max(pod.metadata.labels.get(SPARE_FOR, "") for pod in telling)
        self.spare_of = first.annotations.get(marks.SPARE_OF, "") if self.spare_for else ""

        gates = [gate for pod in live for gate in marks.gate_conditions(pod)]
        restarts = [_Restarts(pod) for pod in live]
        self.whole = len(live) >= self.size and not any(pod.finished for pod in live)
        self.served = any(gate.reason != marks.STARTING for gate in gates)
        self.formed = was_whole or self.served or len(pods) >= self.size
        """Every pod existed once, so one that is missing now was lost."""
        self.scheduled = self.whole and all(pod.spec.node_name for pod in live)
        self.held_for_update = any(gate.reason == marks.UPDATING for gate in gates)
        self.restarting = any(each.awaited for each in restarts)
        """An in-place update has yet to restart a container."""
        self.crashed = [each.pod for each in restarts if each.unexpected and not ignores_failures(each.pod)]
        self.starting = self.restarting or any(_is_pending(pod) and not ignores_failures(pod) for pod in live)
        self.running = self.whole and not self.restarting and all(map(containers_ready, live))
        # The kubelet takes a moment to notice that a gate has closed.
        gates_open = all(gate.status == "True" for gate in gates)
        self.ready = self.whole and not self.restarting and gates_open and all(pod.ready for pod in live)
        self.calm = self.ready and not (self.crashed or self.released or self.spare_for)
        """It needs no attention of its own."""
        self.since = max([_readiness_changed(live, self.ready), *(each.updated for each in restarts)])
        """When it became ready, or stopped being."""


class _Restarts:
    def __init__(self, pod: Pod) -> None:
        self.pod = pod
        self.unexpected = self.awaited = False
        self.updated = 0.0
        expected = marks.expected_restarts(pod)
        for container in pod.status.container_statuses:
            allowed = expected.get(container.name, _NO_RESTARTS)
            self.unexpected |= container.restart_count > allowed.count
            self.awaited |= container.restart_count < allowed.count and bool(allowed.old_image)
            self.updated = max(self.updated, to_seconds(allowed.time))


_NO_RESTARTS = marks.Expected(0)


def revision_of(pod: Pod) -> str:
    return pod.metadata.labels.get(labels.REVISION, "unknown")


def incarnation_of(pod: Pod) -> int:
    return marks.number(pod.metadata.annotations.get(marks.INCARNATION))


def ignores_failures(pod: Pod) -> bool:
    return pod.metadata.annotations.get(labels.RESTART_TRIGGER_POLICY) == "Ignore"


def containers_ready(pod: Pod) -> bool:
    return pod.status.is_true("ContainersReady")


def _is_pending(pod: Pod) -> bool:
    return pod.status.phase in ("", "Pending")


def _readiness_changed(pods: Iterable[Pod], ready: bool) -> float:
    moments = []
    for pod in pods:
        if ready or not pod.ready:
            condition = pod.status.condition("Ready")
            changed = condition.last_transition_time if condition else None
            moments.append(to_seconds(changed or pod.metadata.creation_timestamp))
    return (max if ready else min)(moments, default=0.0)


class Census:
    """A group's instances. Only those whose pods changed are worked out again, to keep large groups cheap."""

    def __init__(self) -> None:
        self.by_role: dict[str, dict[str, Instance]] = {}
        self._pods: dict[int, Pod] = {}

    def update(self, pods: Sequence[Pod]) -> list[Instance]:
        """Takes in all the group's pods, and returns the instances that have vanished."""
        # A cached pod is immutable, so a change gives a new object.
        before, now = self._pods, dict(zip(map(id, pods), pods, strict=True))
        self._pods = now
        added: dict[tuple[str, str], list[Pod]] = {}
        for identity in before.keys() ^ now.keys():
            pod = now.get(identity) or before[identity]
            found = pod.metadata.labels
            place = (found.get(labels.ROLE_NAME, ""), found.get(labels.INSTANCE_NAME, pod.metadata.name))
            added.setdefault(place, []).extend([pod] if identity in now else [])

        vanished = []
        for (role, name), new_pods in sorted(added.items()):
            instances = self.by_role.setdefault(role, {})
            old = instances.get(name)
            old_pods = old.pods if old else ()
            members = [pod for pod in old_pods if id(pod) in now] + new_pods
            if members:
                members.sort(key=lambda pod: pod.metadata.name)
                same = not {p.metadata.uid for p in old_pods}.isdisjoint(p.metadata.uid for p in members)
                instances[name] = Instance(role, name, members, was_whole=bool(old and old.formed and same))
            else:
                vanished.append(instances.pop(name))
                if not instances:
                    del self.by_role[role]
        return vanished
