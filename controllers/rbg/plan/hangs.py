"""Finds the instances that served and have stayed unready, and lets one a role be rebuilt at a time.

The next waits until the last serves again. So an outage that no rebuild can cure costs one instance.
"""

from datetime import timedelta

from msgspec.structs import replace

from understudy.controllers.api.core import Pod
from understudy.controllers.api.durations import format_duration
from understudy.controllers.api.group_status import UNREADY_DEADLINE, InstanceRecord
from understudy.controllers.rbg.plan.failures import Fault
from understudy.controllers.rbg.plan.instances import Instance
from understudy.controllers.rbg.plan.marks import to_seconds
from understudy.controllers.rbg.plan.role import RolePlan
from understudy.controllers.shared.retirement import TIMESTAMP_ROUNDING

UNREADY = "Unready"
_TIME_TO_RECOVER = 10.0
"""Seconds that the others get once a rebuilt instance serves, in case a shared outage has just ended."""
_REPORT_LAG = 10.0
"""Seconds that a kubelet may take to report that a container has been replaced."""


def next_to_rebuild(role: RolePlan) -> tuple[Instance, Fault] | None:
    deadline = role.duration(UNREADY_DEADLINE)
    turns = [each.name for each in role.records() if each.hung and not _end_turn(role, each, deadline)]
    if deadline is None:
        return None
    overdue = [
        each
        for each in role.needs_attention
        if each not in role.ledger.handled
        and _hangs(each)
        and role.wait_until(_unready_since(each) + deadline + TIMESTAMP_ROUNDING)
    ]
    free = [each for each in overdue if not turns or each.name in turns]
    if not free:
        if overdue:
            role.notes.append(
                f"{len(overdue)} past the unready deadline must wait for the replacement of {turns[0]}"
            )
        return None
    instance = min(free, key=_unready_since)
    # Its peers are unready only through their gates.
    pod = min(
        instance.pods, key=lambda pod: (pod.containers_ready and pod not in instance.cut_off, pod.ready)
    )
    why = f"pod {pod.metadata.name} has been unready for {format_duration(timedelta(seconds=deadline))}"
    return instance, Fault(why, pod.metadata.name, UNREADY)


def _end_turn(role: RolePlan, record: InstanceRecord, deadline: float | None) -> bool:
    """Lets the next have its turn if the place of this instance is served, or has gone. Says whether."""
    holders = _holders(role, record)
    serving = (each for each in holders if each.ready and each not in role.ledger.handled)
    has_gone = not holders and not record.revision and len(role.instances) >= role.budget.replicas
    if deadline is None or has_gone or any(role.wait_until(e.since + _TIME_TO_RECOVER) for e in serving):
        role.plan.records[record.name] = replace(record, hung=False)
        return True
    return False


def _holders(role: RolePlan, record: InstanceRecord) -> list[Instance]:
    """The instance and its stand-ins. A stateless one may have left its place to any that is newer."""
    found = role.instances.get(record.name)
    if found is None and not role.stateful:
        taken = to_seconds(record.last_restart_time) - TIMESTAMP_ROUNDING
        return [each for each in role.instances.values() if each.created > taken]
    stand_ins = [each for each in role.needs_attention if each.spare_of == record.name]
    return [found, *stand_ins] if found else stand_ins


def _unready_since(instance: Instance) -> float:
    return max(instance.since, instance.created)


def _hangs(instance: Instance) -> bool:
    if instance.can_serve or not instance.whole or instance.starting or instance.held_for_update:
        return False
    pods = instance.live.values()
    has_served = instance.served if instance.size > 1 else all(map(_was_ready, pods))
    return has_served and not any(_loads_after_update(instance, pod) for pod in pods)


def _was_ready(pod: Pod) -> bool:
    """A kubelet's first report gives the start time, and says unready. Any later fall proves a rise."""
    return _fell_at(pod) > to_seconds(pod.status.start_time) + TIMESTAMP_ROUNDING


def _loads_after_update(instance: Instance, pod: Pod) -> bool:
    """Whether it has not been ready since its images were changed in place."""
    if not (updated := instance.restarts[pod.metadata.uid].updated):
        return False
    starts = (each.state.running.started_at for each in pod.status.container_statuses if each.state.running)
    latest = updated + pod.spec.termination_grace_period_seconds
    replaced = min([latest, *(each for each in map(to_seconds, starts) if each >= updated)])
    return not pod.ready and _fell_at(pod) <= replaced + _REPORT_LAG


def _fell_at(pod: Pod) -> float:
    ready = pod.status.condition("Ready")
    return to_seconds(ready.last_transition_time if ready else None)
