"""`keep-failed`: holds a failed instance out of service, with its pods as they are, before its rebuild.

A role has one such instance at most, so that a fault that hits them all leaves the others to be rebuilt.
`Spares` gives it a stand-in.
"""

from msgspec.structs import replace

from understudy.controllers.api.group_status import KEEP_FAILED, InstanceRecord, Quarantine
from understudy.controllers.rbg.plan import gates, marks
from understudy.controllers.rbg.plan.instances import Instance
from understudy.controllers.rbg.plan.marks import to_datetime, to_seconds
from understudy.controllers.rbg.plan.role import RolePlan
from understudy.controllers.shared.stalls import Stall


def begin(role: RolePlan, instance: Instance, record: InstanceRecord, why: str) -> bool:
    """Says whether the instance is kept. If not, it is the caller's to mend."""
    seconds = role.duration(KEEP_FAILED)
    is_own = not instance.spare_for and (not role.stateful or role.owns_name(instance.name))
    can_be_examined = _is_intact(instance) and not (instance.starting or instance.cut_off)
    is_wanted_gone = instance.released or role.on_draining_node(instance.pods)
    if seconds is None or role.quarantined or not is_own or not can_be_examined or is_wanted_gone:
        return False
    quarantine = Quarantine(to_datetime(int(role.now)), instance.fingerprint)
    role.plan.records[instance.name] = replace(record, quarantine=quarantine)
    role.quarantined = instance
    message = f"{instance.name} is kept out of service until {_clock(role.now + seconds)}, since {why}"
    role.plan.warnings.append(Stall("FailedInstanceKept", message))
    role.plan.wake_by(role.now)  # for its stand-in
    hold(role, instance)
    return True


def review(role: RolePlan, instance: Instance, quarantine: Quarantine) -> bool:
    """Goes on keeping the instance, or says that it is to be rebuilt now."""
    ends = to_seconds(quarantine.since) + (role.duration(KEEP_FAILED) or 0)
    # A lone pod has no gate to hold it back, so one that recovers is in service again.
    is_back = instance.can_serve and not any(map(marks.gates_of, instance.pods))
    is_replaced = instance.fingerprint != quarantine.fingerprint
    if not (is_back or is_replaced) and _is_intact(instance) and not role.wait_until(ends):
        role.quarantined = instance
        role.ledger.withhold(instance)
        return False
    role.plan.records[instance.name] = replace(role.record_of(instance.name), quarantine=None)
    for spare in _stand_ins(role, instance):
        if not spare.scheduled:
            role.retire(spare)  # or it would take the room that the instance itself needs
    return not (is_back or is_replaced)


def hold(role: RolePlan, instance: Instance) -> None:
    """Comes after rollouts, restarts and scaling, which may still take the instance."""
    role.ledger.spend(instance)
    for pod in instance.live.values():
        if not pod.finished and pod not in instance.cut_off:
            gates.set_gate(role, pod, False, marks.NOT_READY)
    if not any(each.ready for each in _stand_ins(role, instance)):
        role.notes.append(f"{instance.name} is kept for debugging, and no stand-in serves yet")


def _is_intact(instance: Instance) -> bool:
    """Deleting one of its pods is how a person says that they have seen enough."""
    return len(instance.live) == len(instance.pods) >= instance.size


def _stand_ins(role: RolePlan, instance: Instance) -> list[Instance]:
    return [each for each in role.needs_attention if each.spare_of == instance.name]


def _clock(moment: float) -> str:
    return f"{to_datetime(moment):%Y-%m-%d %H:%M:%S} UTC"
