"""Stops a suspended group, dependants first, and sees that it comes back on what is known to work.

Its roles count as not started meanwhile, so they come back in the order of a first start.
"""

from msgspec.structs import replace

from understudy.controllers.api import controls
from understudy.controllers.api.group import Role
from understudy.controllers.api.group_status import RoleStatus, Suspension
from understudy.controllers.api.policy import rules_in_force
from understudy.controllers.rbg.plan import gates, progress, recovery
from understudy.controllers.rbg.plan.marks import to_datetime, to_seconds
from understudy.controllers.rbg.plan.model import Inputs, Plan
from understudy.controllers.rbg.plan.role import RolePlan, stop
from understudy.controllers.shared import order, retirement
from understudy.controllers.shared.availability import Budget, budget_of

Statuses = dict[str, RoleStatus]


def stop_in_order(inputs: Inputs, plan: Plan, previous: Statuses) -> Plan:
    """The whole plan for the pods of a suspended group."""
    spec, found = inputs.group.spec, inputs.instances
    # Nothing in the spec depends on a role that has been taken out of it.
    levels = dict.fromkeys(found.by_role, len(spec.roles)) | order.role_levels(spec)
    running = [name for name in found.by_role if _still_runs(inputs, plan, name)]
    first = max(map(levels.__getitem__, running), default=0)
    plan.records = {name: replace(record, revision="") for name, record in plan.records.items()}
    for role in spec.roles:
        _wind_down(inputs, plan, role, previous[role.name], is_due=levels[role.name] >= first)
    for name in found.by_role.keys() - previous.keys():
        for instance in found.of(name).by_name.values():
            stop(inputs, plan, instance, list(instance.live.values()), {})

    plan.has_pods_to_stop = bool(found.pods)
    stopping = sorted(name for name in running or found.by_role if levels[name] >= first or not running)
    plan.unready.append(
        f"waiting for the pods of {', '.join(stopping)} to stop"
        if stopping
        else "no pod runs until the group is resumed"
    )
    return plan


def at_rest(previous: RoleStatus) -> RoleStatus:
    """The status of a role that is not started: no more than the revisions that it may come back on."""
    return RoleStatus(
        previous.name,
        0,
        0,
        0,
        stable_revision=previous.stable_revision,
        served_revisions=previous.served_revisions,
        canary=previous.canary,
    )


def as_remembered(inputs: Inputs, previous: Statuses) -> Statuses:
    """Once every pod has gone, forgets the old revisions that there is no reason to start again."""
    if inputs.instances.pods or not any(each.suspension for each in previous.values()) or _is_held(inputs):
        return previous
    blueprints, remembered = inputs.accepted.resolved.blueprints, dict(previous)
    for name, status in previous.items():
        # As with any role that is edited at zero replicas.
        if blueprints[name].revision not in (status.revision, status.stable_revision):
            remembered[name] = replace(status, stable_revision="", served_revisions=())
    if not any(_is_on_trial(status, blueprints[name].revision) for name, status in remembered.items()):
        for name, status in remembered.items():
            if (revision := blueprints[name].revision) in status.served_revisions:
                remembered[name] = replace(status, stable_revision=revision, served_revisions=())
    return remembered


def waiting_releases(inputs: Inputs, previous: Statuses) -> list[str]:
    """The roles whose release has never served, and must not keep a resumed group from starting."""
    blueprints = inputs.accepted.resolved.blueprints
    return [
        name
        for name, status in previous.items()
        if status.suspension
        and status.revision == blueprints[name].revision
        and _is_on_trial(status, status.revision)
    ]


def follow_resumption(inputs: Inputs, plan: Plan, previous: Statuses) -> None:
    """Keeps the suspension on record until the group is back, or has had its progress deadline."""
    suspensions = {name: status.suspension for name, status in previous.items() if status.suspension}
    if not suspensions:
        return
    began = min(to_seconds(each.resumed_at) or int(inputs.now) for each in suspensions.values())
    ends = began + progress.deadline_of(inputs.group)[0]
    is_over = inputs.now >= ends or all(map(_is_back, plan.roles))
    is_edited = bool(inputs.instances.pods) and any(
        role.revision != previous[role.name].revision for role in plan.roles if role.name in suspensions
    )
    if waiting := waiting_releases(inputs, previous):
        # Also in the last pass, or a set would take the group's being Ready for proof of the release.
        plan.unready.append(f"the rollout of {', '.join(waiting)} goes on once the group serves again")
    if is_over or is_edited:
        plan.wake_by(inputs.now if waiting else None)
        return
    plan.wake_by(ends)
    for place, role in enumerate(plan.roles):
        if suspension := suspensions.get(role.name):
            plan.roles[place] = replace(role, suspension=replace(suspension, resumed_at=to_datetime(began)))


def _wind_down(inputs: Inputs, plan: Plan, spec: Role, previous: RoleStatus, *, is_due: bool) -> None:
    role = RolePlan(spec, Budget(0, 0, 0, 0), previous, inputs, plan, drains=(), paused=True, stays_old=True)
    for instance in role.instances.values():
        is_stopping = instance.name in inputs.memory.stopping and not instance.whole
        # One that is kept for debugging serves no dependant, and must not get its gates opened.
        if is_due or is_stopping or role.record_of(instance.name).quarantine:
            role.retire(instance)
    gates.keep_true(role)
    recovery.forget(role)
    progress.report_stuck_pods(role)
    left = {each for each in role.index.everyone if each.live}
    is_same = previous.suspension and not previous.suspension.resumed_at
    plan.roles.append(
        replace(
            at_rest(previous),
            replicas=len(left),
            ready_replicas=role.index.ready(left),
            updated_replicas=len(left & role.updated),
            revision=role.revision,
            suspension=previous.suspension if is_same else Suspension(inputs.accepted.replicas[spec.name]),
        )
    )


def _still_runs(inputs: Inputs, plan: Plan, role: str) -> bool:
    """A terminating pod is finishing its requests, unless it is stuck, as on a dead node."""
    pods = [pod for each in inputs.instances.of(role).everyone for pod in each.pods]
    running = [pod for pod in pods if not retirement.is_stuck(pod, inputs.now)]
    for pod in running:
        plan.wake_by(retirement.grace_ends(pod) + retirement.STUCK_AFTER if pod.deleting else None)
    return bool(running)


def _is_held(inputs: Inputs) -> bool:
    """Whether a pause or a partition keeps old revisions in use."""
    rules = rules_in_force(inputs.policy)
    return controls.is_paused(inputs.group) or any(
        role.rolling_update.paused or budget_of(role, inputs.accepted.replicas[role.name], rules).partition
        for role in inputs.group.spec.roles
    )


def _is_on_trial(status: RoleStatus, revision: str) -> bool:
    served = {status.stable_revision, *status.served_revisions} - {""}
    return bool(served) and revision not in served


def _is_back(role: RoleStatus) -> bool:
    return not role.desired_replicas or (role.replicas >= role.desired_replicas and role.ready_replicas > 0)
