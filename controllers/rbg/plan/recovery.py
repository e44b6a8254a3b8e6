"""Mends instances: one rebuild for each failure, and single pods where that is enough."""

from msgspec.structs import replace

from understudy.controllers.api.group_status import InstanceRecord
from understudy.controllers.rbg.plan import restarts
from understudy.controllers.rbg.plan.creation import add_pods, is_due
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
    for instance in role.needs_attention:
        if instance.name in role.inputs.memory.stopping and not instance.whole:
            role.retire(instance)
    for record in role.records():
        found = role.instances.get(record.name)
        if found is None or found in role.ledger.leaving:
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


def forget(role: RolePlan) -> None:
    """Comes last: a pod created below the incarnation of a record that is still stored would be deleted."""
    for record in role.records():
        is_leaving = role.instances.get(record.name) in role.ledger.leaving
        name_is_held = not role.wait_until(to_seconds(record.absent_until))
        if not (record.revision or is_leaving or name_is_held or _recent_restarts(role, record)):
            del role.plan.records[record.name]


def failure_of(role: RolePlan, instance: Instance) -> str | None:
    """Why the instance must be rebuilt whole, if it must."""
    if instance.starting or not role.rebuilds_whole:
        # Single pods are replaced, unless a dead node holds one's name. Rebuilding an instance that is
        # starting would abort its peers' image pulls, again and again.
        stuck = [pod for pod in role.stuck_pods(instance) if not ignores_failures(pod)]
        return f"pod {stuck[0].metadata.name} is stuck terminating" if stuck else None
    for pod in instance.pods:
        if not pod.live and not ignores_failures(pod):
            what = pod.status.phase.lower() if pod.finished else "was deleted"
            return f"pod {pod.metadata.name} {what}"
    if instance.formed and not instance.whole and (blueprint := role.blueprint_of(instance.revision)):
        for slot in blueprint.slots:
            if slot.suffix not in instance.live and not slot.ignores_failures:
                return f"pod {instance.name}{slot.suffix} was deleted"
    if instance.crashed and instance.formed:
        return f"a container of pod {instance.crashed[0].metadata.name} restarted"
    return None


def move(role: RolePlan, instance: Instance) -> None:
    """A drain is no fault of the instance, so it neither waits for the backoff nor adds to it."""
    if role.stateful:
        _rebuild(role, instance, role.record_of(instance.name), "a pod was evicted", Cause.EVICTION)
    else:
        role.retire(instance)


def _heal(role: RolePlan, instance: Instance) -> None:
    blueprint = role.blueprint_of(instance.revision)
    cause = failure_of(role, instance)
    was_evicted = cause and role.on_draining_node(pod for pod in instance.pods if pod.deleting)
    if was_evicted or (instance.released and not instance.whole):
        move(role, instance)
    elif cause:
        _rebuild_after_failure(role, instance, cause)
    elif instance.whole or blueprint:
        _forgive_restarts(role, instance)
        if blueprint and not instance.whole:
            _replace_pods(role, instance, blueprint)
    else:
        cause = "a pod is missing, and its revision is not known"
        _rebuild(role, instance, role.record_of(instance.name), cause)


def _rebuild_after_failure(role: RolePlan, instance: Instance, cause: str) -> None:
    record, settings = role.record_of(instance.name), role.spec.restart
    count = _recent_restarts(role, record)
    delay = (
        backoff(count, first=settings.base_delay_seconds, longest=settings.max_delay_seconds) if count else 0
    )
    due = to_seconds(record.last_restart_time) + delay
    if not role.wait_until(due):
        role.notes.append(f"{instance.name} is rebuilt at {to_datetime(due):%H:%M:%S} UTC, since {cause}")
        if instance.running and instance.size > 1 and not instance.served:
            # It came up in spite of the restart. Each rebuild would only repeat that, for ever.
            _forgive_restarts(role, instance)
    elif role.wait_to_spend(instance, role.budget.floor):
        counted = replace(record, restart_count=count + 1, last_restart_time=to_datetime(role.now))
        _rebuild(role, instance, counted, cause)
    elif role.is_last_kept(instance) or not (
        role.budget.max_unavailable or role.ledger.can_spend(instance, role.budget.floor)
    ):
        _forgive_restarts(role, instance)  # it has recovered by itself, and its turn would never come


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
