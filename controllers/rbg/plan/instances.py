"""One instance's health, as its pods show it."""

from collections.abc import Collection, Sequence
from functools import cached_property

from understudy.controllers.api import controls, labels, names
from understudy.controllers.api.core import Pod
from understudy.controllers.api.digests import digest
from understudy.controllers.api.group import LEADER
from understudy.controllers.api.surge import RELEASED, SPARE_FOR
from understudy.controllers.rbg.plan import marks
from understudy.controllers.rbg.plan.marks import to_seconds
from understudy.controllers.rbg.plan.restarts import Restarts
from understudy.controllers.shared import retirement

MIXED = ""
"""The revision of an instance whose pods differ."""


class Instance:
    """What the pods of one instance show, whatever the spec says. It is never changed."""

    # Past 30 attributes, Python gives each object a whole dict: 1.6 KB, or 80 MB for the largest cluster.
    __slots__ = (
        "__dict__", "can_serve", "crashed", "created", "cut_off", "formed", "held_for_update",
        "incarnation", "is_matched", "live", "miscounted", "name", "ordinal", "pods", "ready", "released",
        "restarting", "restarts", "revision", "revisions", "role", "running", "scheduled", "served",
        "settled", "since", "size", "spare_for", "spare_of", "starting", "turn", "unlabelled", "whole",
    )  # fmt: skip

    def __init__(
        self,
        group: str,
        role: str,
        name: str,
        pods: Sequence[Pod],
        earlier: "Instance | None",
        is_down: retirement.NodeIsDown,
    ) -> None:
        """`earlier` is what the same pods showed when this process last looked."""
        self.role = role
        self.name = name
        self.pods = pods
        self.live = {pod.metadata.name.removeprefix(name): pod for pod in pods if not pod.deleting}
        """The pods that are not terminating, by `Slot.suffix`."""
        live = self.live.values()
        current = list(live) or pods

        self.ordinal = names.ordinal_of(name)
        """Negative for a stateless instance."""
        self.size = retirement.size_of(current)
        self.revisions = {revision_of(pod) for pod in current}
        self.revision = next(iter(self.revisions)) if len(self.revisions) == 1 else MIXED
        self.is_matched = any(labels.MATCHED_REVISION in pod.metadata.annotations for pod in current)
        self.incarnation = max(marks.number(pod.metadata.annotations.get(labels.INCARNATION)) for pod in pods)
        self.created = max(to_seconds(pod.metadata.creation_timestamp) for pod in pods)
        cost = sum(marks.number(pod.metadata.annotations.get(marks.DELETION_COST)) for pod in pods)
        self.turn = (-self.ordinal, 0.0, name) if self.ordinal >= 0 else (cost, -self.created, name)
        """Sorts first the instance that is to go first: the highest ordinal, or the cheapest and newest."""
        self.released = any(RELEASED in pod.metadata.labels for pod in pods)
        self.spare_for = max(pod.metadata.labels.get(SPARE_FOR, "") for pod in current)
        self.spare_of = current[0].metadata.annotations.get(marks.SPARE_OF, "") if self.spare_for else ""
        self.unlabelled = [pod for pod in live if not _is_selected(pod, group, role, name)]
        """Pods that someone has taken out of the role's Service, by changing their labels."""

        gates = [gate for pod in live for gate in marks.gate_conditions(pod)]
        before = earlier.restarts if earlier else {}
        self.restarts: dict[str, Restarts] = {
            pod.metadata.uid: Restarts(pod, before.get(pod.metadata.uid)) for pod in live
        }
        restarts = self.restarts.values()
        self.whole = len(live) >= self.size and not any(pod.finished for pod in live)
        self.served = any(gate.reason != marks.STARTING for gate in gates)
        self.formed: bool = bool(earlier and earlier.formed) or self.served or len(pods) >= self.size
        """Every pod existed once, so one that is missing now was lost."""
        self.scheduled = self.whole and all(pod.spec.node_name for pod in live)
        self.held_for_update = any(gate.reason == marks.UPDATING for gate in gates)
        self.restarting = any(each.awaited for each in restarts)
        """An in-place update has yet to restart a container."""
        self.crashed = [each.pod for each in restarts if each.unexpected and not ignores_failures(each.pod)]
        self.miscounted = [each.pod for each in restarts if each.was_reset and self.size > 1]
        self.cut_off = [pod for pod in live if retirement.is_cut_off(pod, is_down)]
        self.starting = self.restarting or any(_is_pending(pod) and not ignores_failures(pod) for pod in live)
        intact = self.whole and not self.restarting and not self.cut_off
        self.running = intact and all(pod.containers_ready for pod in live)
        # The kubelet takes a moment to notice that a gate has closed.
        self.ready = (
            intact and all(gate.status == "True" for gate in gates) and all(pod.ready for pod in live)
        )
        self.can_serve = self.ready or (self.running and all(map(marks.others_gates_are_open, live)))
        """It is ready, or will be as soon as we open its gates."""
        is_marked = self.released or self.spare_for or self.unlabelled
        self.settled = self.ready and not (self.crashed or self.miscounted or is_marked)
        self.since = max([_readiness_changed(live, self.ready), *(each.updated for each in restarts)])
        """When it became ready, or stopped being."""

    @property
    def uids(self) -> Collection[str]:
        """Of its live pods."""
        return self.restarts.keys()

    @cached_property
    def leader(self) -> Pod | None:
        return retirement.leader_of(self.pods)

    @cached_property
    def restarted_for(self) -> float:
        """The latest request for a restart that all its pods were created after."""
        texts = (pod.metadata.annotations.get(controls.RESTARTED_FOR, "") for pod in self.pods)
        return min(to_seconds(controls.parse_time(text)) for text in texts)

    @cached_property
    def fingerprint(self) -> str:
        """Unlike its name, this is not passed on to a successor."""
        return digest(self.pods[0].metadata.uid)


def revision_of(pod: Pod) -> str:
    return pod.metadata.labels.get(labels.REVISION) or "unknown"


def ignores_failures(pod: Pod) -> bool:
    return pod.metadata.annotations.get(labels.RESTART_TRIGGER_POLICY) == "Ignore"


def _is_selected(pod: Pod, group: str, role: str, instance: str) -> bool:
    found = pod.metadata.labels
    wanted = {labels.GROUP_NAME: group, labels.ROLE_NAME: role}
    if pod.metadata.name == f"{instance}-0":
        wanted[labels.COMPONENT_NAME] = LEADER
    if revision := pod.metadata.annotations.get(labels.MATCHED_REVISION):
        wanted[labels.MATCHED_REVISION] = revision
    return wanted.items() <= found.items()


def _is_pending(pod: Pod) -> bool:
    return pod.status.phase in ("", "Pending")


def _readiness_changed(pods: Collection[Pod], ready: bool) -> float:
    def changed(pod: Pod) -> float:
        condition = pod.status.condition("Ready")
        return to_seconds((condition and condition.last_transition_time) or pod.metadata.creation_timestamp)

    unready = [pod for pod in pods if not pod.ready]
    return min(map(changed, unready)) if unready and not ready else max(map(changed, pods), default=0.0)
