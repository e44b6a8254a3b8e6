"""Mends instances: one rebuild for each failure, and single pods where that is enough."""

from msgspec.structs import replace

from understudy.controllers.api.core import Pod
from understudy.controllers.api.group_status import KEEP_FAILED, InstanceRecord
from understudy.controllers.rbg.plan import failures, hangs, quarantine, restarts
from understudy.controllers.rbg.plan.creation import add_pods, is_due
from understudy.controllers.rbg.plan.failures import Fault
from understudy.controllers.rbg.plan.instances import Instance, ignores_failures
from understudy.controllers.rbg.plan.marks import to_datetime, to_seconds
from understudy.controllers.rbg.plan.model import Rebuild
from understudy.controllers.rbg.plan.role import QUIET_SECONDS, RolePlan
from understudy.controllers.rbg.template.blueprint import Blueprint
from understudy.metrics.rbg import Cause
from understudy.runtime.timing.pacing import backoff


def resume(role: RolePlan) -> None:
    """Goes on with the stops and rebuilds that earlier plans began, and notes what has gone or come back."""
    plan = role.plan
    role.duration(KEEP_FAILED)  # a mistake in it must show before the first failure
    for instance in role.needs_attention:
        if instance.name in role.inputs.memory.stopping and not instance.whole:
            role.retire(instance)
    for record in role.records():
        found = role.instances.get(record.name)
        if found is None or found in role.ledger.leaving:
            continue
        if record.quarantine:
            if quarantine.review(role, found, record.quarantine):
                _rebuild_after_quarantine(role, found)
            continue
        is_needed = found.can_serve and role.is_last_kept(found)
        can_go = not is_needed and role.ledger.can_spend(found, role.budget.floor)
        if found.incarnation < record.incarnation and can_go:
            role.retire(found)
        elif record.revision or found.incarnation < record.incarnation:
            # Its new pods exist, or it has recovered and can no longer be spared.
            plan.records[record.name] = replace(record, revision="", incarnation=found.incarnation)
    for gone in role.inputs.instances.departed.values():
        record = role.record_of(gone.name)
        is_away = gone.role == role.name and gone.name not in role.instances
        if is_away and role.stateful and gone.ordinal >= 0 and not record.revision:
            plan.records[gone.name] = replace(record, revision=gone.revision or role.revision)


def heal(role: RolePlan) -> None:
    for instance in role.needs_attention:
        if instance not in role.ledger.handled:
            _heal(role, instance)
    if (hung := hangs.next_to_rebuild(role)) and not failure_of(role, hung[0]):
        _rebuild_after_failure(role, *hung)


def forget(role: RolePlan) -> None:
    """Comes last: a pod created below the incarnation of a record that is still stored would be deleted."""
    for record in role.records():
        found = role.instances.get(record.name)
        is_leaving = found in role.ledger.leaving
        if record.quarantine and (found is None or is_leaving):
            record = role.plan.records[record.name] = replace(record, quarantine=None)
        name_is_held = not role.wait_until(to_seconds(record.absent_until))
        is_marked = record.revision or record.hung or record.quarantine
        if not (is_marked or is_leaving or name_is_held or _recent_restarts(role, record)):
            del role.plan.records[record.name]


def failure_of(role: RolePlan, instance: Instance) -> Fault | None:
    """Why the instance must be rebuilt whole, if it must."""
    if instance is role.quarantined:
        return Fault("it has failed", instance.pods[0].metadata.name)
    if instance.starting or not role.rebuilds_whole:
        # Single pods are replaced, unless a dead node holds one's name. Rebuilding an instance that is
        # starting would abort its peers' image pulls, again and again.
        stuck = (pod.metadata.name for pod in role.stuck_pods(instance) if not ignores_failures(pod))
        return next(
            (Fault(f"pod {name} is stuck terminating", name, "StuckTerminating") for name in stuck), None
        )
    for pod in instance.pods:
        if not pod.live and not ignores_failures(pod):
            return _lost(pod.metadata.name) if pod.deleting else _ended(pod)
    if instance.formed and not instance.whole and (blueprint := role.blueprint_of(instance.revision)):
        for slot in blueprint.slots:
            if slot.suffix not in instance.live and not slot.ignores_failures:
                return _lost(instance.name + slot.suffix)
    if instance.crashed and instance.formed:
        name = instance.crashed[0].metadata.name
        return Fault(f"a container of pod {name} restarted", name)
    return None


def _lost(pod: str) -> Fault:
    return Fault(f"pod {pod} was deleted", pod, "Deleted")


def _ended(pod: Pod) -> Fault:
    return Fault(f"pod {pod.metadata.name} {pod.status.phase.lower()}", pod.metadata.name)


def move(role: RolePlan, instance: Instance) -> None:
    """A drain is no fault of the instance, so it neither waits for the backoff nor adds to it."""
    if role.stateful:
        _rebuild(role, instance, role.record_of(instance.name), "a pod was evicted", Cause.EVICTION)
    else:
        role.retire(instance)


def _heal(role: RolePlan, instance: Instance) -> None:
    blueprint = role.blueprint_of(instance.revision)
    fault = failure_of(role, instance)
    was_evicted = fault and role.on_draining_node(pod for pod in instance.pods if pod.deleting)
    if was_evicted or (instance.released and not instance.whole):
        move(role, instance)
        return
    failures.note_exits(role, instance)
    ended = next((pod for pod in instance.live.values() if pod.finished and not ignores_failures(pod)), None)
    if instance is role.quarantined:
        quarantine.hold(role, instance)
    elif fault:
        _rebuild_after_failure(role, instance, fault)
    elif ended and quarantine.begin(role, instance, role.record_of(instance.name), _ended(ended).why):
        return
    elif instance.whole or blueprint:
        _forgive_restarts(role, instance)
        if blueprint and not instance.whole:
            _replace_pods(role, instance, blueprint)
    else:
        why = "a pod is missing, and its revision is not known"
        _rebuild(role, instance, role.record_of(instance.name), why)


def _rebuild_after_failure(role: RolePlan, instance: Instance, fault: Fault) -> None:
    record, settings = role.record_of(instance.name), role.spec.restart
    count = _recent_restarts(role, record)
    delay = (
        backoff(count, first=settings.base_delay_seconds, longest=settings.max_delay_seconds) if count else 0
    )
    due = to_seconds(record.last_restart_time) + delay
    if not role.wait_until(due):
        role.notes.append(f"{instance.name} is rebuilt at {to_datetime(due):%H:%M:%S} UTC, since {fault.why}")
        if instance.running and instance.size > 1 and not instance.served:
            # It came up in spite of the restart. Each rebuild would only repeat that, for ever.
            _forgive_restarts(role, instance)
    elif role.wait_to_spend(instance, role.budget.floor):
        failures.note(role, instance, fault)
        is_hung = fault.reason == hangs.UNREADY
        counted = replace(
            record,
            restart_count=count + 1,
            last_restart_time=to_datetime(role.now),
            hung=record.hung or is_hung,
        )
        if not quarantine.begin(role, instance, counted, fault.why):
            _rebuild(role, instance, counted, fault.why, Cause.UNREADY if is_hung else Cause.FAILURE)
    elif role.is_last_kept(instance) or not (
        role.budget.max_unavailable or role.ledger.can_spend(instance, role.budget.floor)
    ):
        _forgive_restarts(role, instance)  # it has recovered by itself, and its turn would never come


def _rebuild_after_quarantine(role: RolePlan, instance: Instance) -> None:
    """It is out of service already, and its failure was counted when it came."""
    has_failed = instance.crashed or any(pod.finished for pod in instance.live.values())
    cause = Cause.FAILURE if has_failed else Cause.UNREADY
    _rebuild(role, instance, role.record_of(instance.name), "it is no longer kept for debugging", cause)


def _recent_restarts(role: RolePlan, record: InstanceRecord) -> int:
    window = max(2 * role.spec.restart.max_delay_seconds, QUIET_SECONDS)
    return record.restart_count if role.now - to_seconds(record.last_restart_time) < window else 0


def _rebuild(
    role: RolePlan, instance: Instance, record: InstanceRecord, why: str, cause: Cause = Cause.FAILURE
) -> None:
    revision = instance.revision or role.revision
    role.plan.records[instance.name] = replace(
        record, incarnation=instance.incarnation + 1, revision=revision
    )
    role.plan.rebuilds.append(Rebuild(instance.name, role.name, cause, why))
    role.retire(instance)


def _replace_pods(role: RolePlan, instance: Instance, blueprint: Blueprint) -> None:
    # A stateless instance of one pod comes back under another name.
    subject = instance.name if role.stateful else role.name
    finished = [
        pod
        for pod in instance.live.values()
        if pod.finished
        # A deletion that was refused has had its turn.
        if instance in role.blocked or role.take_turn(subject, to_seconds(pod.metadata.creation_timestamp))
    ]
    role.stop(instance, finished)
    missing = (slot for slot in blueprint.slots if slot.suffix not in instance.live)
    add_pods(role, instance, blueprint, [slot for slot in missing if is_due(slot, blueprint, instance)])


def _forgive_restarts(role: RolePlan, instance: Instance) -> None:
    """Otherwise they would count once the instance has started, or once its restart policy is changed."""
    if role.spec.standalone_pattern is None:
        for pod in instance.crashed or instance.miscounted:
            role.patch(pod, {"metadata": {"annotations": restarts.annotation(restarts.forgiving(pod))}})
