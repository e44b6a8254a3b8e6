"""Whether a group serves, as its `Available` condition and the one word of its state."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from understudy.controllers.api import controls
from understudy.controllers.api.group import RoleBasedGroup
from understudy.controllers.api.group_status import RoleStatus, State
from understudy.controllers.rbg.plan.marks import to_datetime, to_seconds
from understudy.controllers.rbg.plan.model import Inputs, Plan


class Availability(NamedTuple):
    value: bool
    reason: str
    message: str = ""


def note_starts(inputs: Inputs, plan: Plan, deadline: float) -> None:
    """Marks the roles that are starting from nothing, which is no outage until the deadline has passed."""
    for place, role in enumerate(plan.roles):
        if role.ready_replicas or not role.desired_replicas:
            continue
        was = inputs.memory.roles.get(role.name) or inputs.group.status.role(role.name)
        since = was.starting_since if was and was.desired_replicas else to_datetime(int(inputs.now))
        if since and inputs.now < (ends := to_seconds(since) + deadline):
            plan.roles[place] = replace(role, starting_since=since)
            plan.wake_by(ends)


def availability_of(group: RoleBasedGroup, plan: Plan) -> Availability:
    if controls.is_suspended(group):
        return Availability(False, "Suspended", "The group is suspended")
    if down := [role.name for role in plan.roles if role.down]:
        return Availability(False, "RoleDown", f"No instance of {', '.join(down)} is ready")
    if _is_starting(plan.roles):
        # Naming the roles would cost a write as each comes up.
        return Availability(False, "Starting", "A role is waiting for its first ready instance")
    return Availability(True, "AllRolesServe")


def state_of(group: RoleBasedGroup, plan: Plan) -> State:
    """The first that applies."""
    roles, outdated = plan.roles, plan.outdated.values()
    states = {
        State.SUSPENDED: controls.is_suspended(group),
        State.DOWN: any(role.down for role in roles),
        State.STARTING: _is_starting(roles),
        State.ROLLING: plan.rolling,
        State.PAUSED: "Paused" in outdated,
        State.CANARY: "Partitioned" in outdated,
        State.DEGRADED: any(role.ready_replicas < role.desired_replicas for role in roles),
        State.IDLE: not any(role.desired_replicas for role in roles),
    }
    # A pause that holds nothing back yet must not hide a fault, but must not be forgotten either.
    otherwise = State.PAUSED if controls.is_paused(group) else State.SERVING
    return next((state for state, applies in states.items() if applies), otherwise)


def _is_starting(roles: Sequence[RoleStatus]) -> bool:
    return any(role.starting_since for role in roles)
