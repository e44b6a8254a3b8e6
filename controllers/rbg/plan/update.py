"""Brings one instance to the role's revision: in place, pod by pod, or whole.

Where some pods are recreated, those that stay get their new revision label last. Until then the instance
still counts as old, so a pod that the update deleted is never taken for one that was lost.
"""

from collections.abc import Iterable, Mapping
from itertools import chain
from typing import NamedTuple

from understudy.controllers.api import labels
from understudy.controllers.api.core import Pod
from understudy.controllers.rbg.plan import marks, recovery, restarts
from understudy.controllers.rbg.plan.creation import add_pods
from understudy.controllers.rbg.plan.gates import set_gate
from understudy.controllers.rbg.plan.instances import Instance, ignores_failures, revision_of
from understudy.controllers.rbg.plan.marks import to_seconds
from understudy.controllers.rbg.plan.model import Inputs, Verb, Write
from understudy.controllers.rbg.plan.role import RolePlan
from understudy.controllers.rbg.template import traffic
from understudy.controllers.rbg.template.blueprint import Slot
from understudy.controllers.rbg.template.inplace import PodChange, change
from understudy.controllers.shared.retirement import TIMESTAMP_ROUNDING
from understudy.runtime.objects import Json

Changes = Mapping[str, PodChange]


class _Work(NamedTuple):
    """What is left to do for an instance that keeps some of its pods."""

    patched: list[tuple[Pod, PodChange]]
    going: list[Pod]
    missing: list[Slot]

    @property
    def restarted(self) -> list[Pod]:
        return [pod for pod, change in self.patched if change.images]


def is_in_place(role: RolePlan, revision: str) -> bool:
    changes = _changes_from(role, revision)
    return changes is not None and all(change.in_place for change in changes.values())


def update(role: RolePlan, instance: Instance) -> None:
    """Takes the instance's next step. The caller has checked the budget."""
    work = _work_for(role, instance)
    if work is None:
        return role.retire(instance)
    role.ledger.spend(instance)
    if work.restarted or work.going or work.missing:
        if len(work.restarted) > 1 and instance.ready and not role.updated:
            # The leader is patched first, and must not end up alone on the new image.
            one_each = {
                pod.metadata.labels.get(labels.COMPONENT_NAME): (pod, each) for pod, each in work.patched
            }
            role.plan.patches += _rehearsals(role, one_each.values())
        if is_out := _take_out_of_service(role, instance, work):
            role.stop(instance, work.going)
        elif not any(each.verb is Verb.GATE and each.which in instance.uids for each in role.inputs.refused):
            return None
        # A lost pod is replaced even if its peers' gates cannot be shut.
        awaited = _awaited_components(role, instance, work.going) if work.missing else set()
        due = [slot for slot in work.missing if awaited.isdisjoint(slot.start_after)]
        add_pods(role, instance, role.blueprint, due)
        if work.going or work.missing or not is_out:
            return None
    for pod, pod_change in _next_to_patch(role, instance, work):
        role.patch(pod, _patch(role, pod, pod_change), Verb.UPDATE)
    return None


def rehearse(role: RolePlan, instance: Instance) -> bool:
    """Asks in dry runs for the writes of its update that were refused. False if that would shut no gate."""
    work = _work_for(role, instance) if instance.whole else None
    if work is None:
        return False
    writes = _rehearsals(role, work.patched)
    writes += (Write(Verb.DELETE, pod, rehearsal=True) for pod in work.going)
    refused = [write for write in writes if write.subject in role.inputs.refused]
    role.plan.patches += refused
    return bool(refused)


def _rehearsals(role: RolePlan, patched: Iterable[tuple[Pod, PodChange]]) -> list[Write]:
    return [Write(Verb.UPDATE, pod, _patch(role, pod, each), rehearsal=True) for pod, each in patched]


def _changes_from(role: RolePlan, revision: str) -> Changes | None:
    """What each pod of that revision needs, or None if its instance must be rebuilt whole."""
    old = role.blueprint_of(revision)
    changes = change(old, role.blueprint) if old else None
    if changes is None or not any(change.in_place for change in changes.values()):
        return None
    chosen = role.spec.rolling_update.type
    if chosen == "RecreatePod" and not all(each.unchanged for each in changes.values()):
        return None
    interrupts = any(each.images or not each.in_place for each in changes.values())
    return None if chosen is None and interrupts and _has_gate_blind_router(role.inputs) else changes


def _has_gate_blind_router(inputs: Inputs) -> bool:
    """Such a router lets go of a leader only when it is deleted. One that is being replaced still counts."""
    wanted = inputs.accepted.resolved.blueprints
    older = (
        inputs.revisions.blueprint(name, revision)
        for name, instances in inputs.instances.by_role.items()
        for revision in instances.revisions()
        if name not in wanted or revision != wanted[name].revision
    )
    return any(map(traffic.runs_gate_blind_router, filter(None, chain(wanted.values(), older))))


def _work_for(role: RolePlan, instance: Instance) -> _Work | None:
    """None if the instance must be rebuilt whole."""
    by_revision = {old: _changes_from(role, old) for old in instance.revisions - {role.revision}}
    known = {old: changes for old, changes in by_revision.items() if changes is not None}
    if len(known) < len(by_revision) or _is_beyond_patching(role, instance, known):
        return None
    work = _Work([], [], [slot for slot in role.blueprint.slots if slot.suffix not in instance.live])
    for suffix, pod in instance.live.items():
        change = known[revision_of(pod)][suffix] if revision_of(pod) in known else None
        if pod.finished or (change and not change.in_place):
            work.going.append(pod)
        elif change:
            work.patched.append((pod, change))
    if any(_would_restart_in_service(role, pod) for pod in work.restarted):
        return None
    if not work.missing:
        return work
    # A pod that stays is patched last, so a missing pod that starts after an unready one might wait for ever.
    unready = {pod.metadata.name for pod, _ in work.patched if not pod.containers_ready}
    awaited = {slot.component for slot in role.blueprint.slots if instance.name + slot.suffix in unready}
    return work if all(awaited.isdisjoint(slot.start_after) for slot in work.missing) else None


def _would_restart_in_service(role: RolePlan, pod: Pod) -> bool:
    """A gate cannot be added to a pod, so one that was made without it is better replaced."""
    is_single = len(role.blueprint.slots) == 1
    may_recreate = role.spec.rolling_update.type != "InPlaceOnly"
    return is_single and may_recreate and not _has_gate(pod) and traffic.has_probe(role.blueprint)


def _has_gate(pod: Pod) -> bool:
    return any(gate.condition_type in labels.GATES for gate in pod.spec.readiness_gates)


def _is_beyond_patching(role: RolePlan, instance: Instance, known: Mapping[str, Changes]) -> bool:
    """Whether something besides this update has broken the instance, so that it is best started afresh."""
    if not instance.live.keys() <= {slot.suffix for slot in role.blueprint.slots}:
        return True
    if instance.whole:
        return recovery.failure_of(role, instance) is not None
    if not instance.formed or instance.released:
        return True
    replaced = {suffix for changes in known.values() for suffix, c in changes.items() if not c.in_place}
    lost = [
        slot
        for slot in role.blueprint.slots
        if slot.suffix not in replaced and ((pod := instance.live.get(slot.suffix)) is None or pod.finished)
    ]
    crashed = any(not ignores_failures(pod) for pod in instance.crashed)
    return role.rebuilds_whole and (crashed or any(not slot.ignores_failures for slot in lost))


def _take_out_of_service(role: RolePlan, instance: Instance, work: _Work) -> bool:
    """Shuts the gates of the pods that stay, and says whether their requests have had time to end."""
    leader, wait = instance.leader, 0
    if work.restarted and not work.going and not work.missing:
        wait = role.spec.rolling_update.in_place_update_strategy.grace_period_seconds
    stops_first = leader in work.going or (leader in work.restarted and not work.going)
    if leader and instance.running and not stops_first and revision_of(leader) != role.revision:
        # The leader goes on running, so nothing tells us when its last request has ended.
        wait = max(wait, leader.spec.termination_grace_period_seconds)

    staying = [pod for pod in instance.live.values() if pod not in work.going]
    shutting = False
    for pod in staying:
        if wait and pod.ready and not marks.gates_of(pod):
            # Older than the setting, it has no gate. The condition still times the wait.
            timer = marks.gate_patch([labels.IN_PLACE_READY_GATE], False, marks.UPDATING, role.now)
            role.patch(pod, timer, Verb.GATE)
            shutting = True
        else:
            shutting |= set_gate(role, pod, False, marks.UPDATING)
    if leader in work.going:
        return True
    # Traffic stops only once the kubelet has acted on the gate.
    gated = list(filter(_has_gate, staying))
    if shutting or any(pod.ready and pod not in instance.cut_off for pod in gated):
        return False
    changes = [gate for pod in staying for gate in marks.gate_conditions(pod)]
    changes += filter(None, (pod.status.condition("Ready") for pod in gated))
    shut = max((to_seconds(each.last_transition_time) for each in changes), default=0.0)
    return not wait or role.wait_until(shut + wait + TIMESTAMP_ROUNDING)


def _next_to_patch(role: RolePlan, instance: Instance, work: _Work) -> list[tuple[Pod, PodChange]]:
    """The leader restarts first, and the others once it has finished its requests and exited."""
    leader = instance.leader
    if leader is None or leader.deleting or not work.restarted:
        return work.patched
    if leader in work.restarted and instance.running and len(work.restarted) > 1:
        return [(pod, change) for pod, change in work.patched if pod is leader]
    state = instance.restarts[leader.metadata.uid]
    ends = state.updated + leader.spec.termination_grace_period_seconds + TIMESTAMP_ROUNDING
    is_finishing = state.old_one_runs and leader not in work.restarted and not instance.cut_off
    return [] if is_finishing and not role.wait_until(ends) else work.patched


def _awaited_components(role: RolePlan, instance: Instance, going: list[Pod]) -> set[str]:
    """Those with a pod that is not up, or is yet to be recreated."""

    def is_awaited(pod: Pod | None) -> bool:
        return pod is None or pod in going or not pod.containers_ready

    return {slot.component for slot in role.blueprint.slots if is_awaited(instance.live.get(slot.suffix))}


def _patch(role: RolePlan, pod: Pod, change: PodChange) -> Json:
    metadata = change.patch["metadata"]
    expected = restarts.annotation(restarts.after_update(pod, change.images, role.now))
    return change.patch | {"metadata": metadata | {"annotations": metadata.get("annotations", {}) | expected}}
