"""Turns a plan into the group's status."""

from collections.abc import Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from understudy.controllers.api import controls
from understudy.controllers.api.group import RoleBasedGroup
from understudy.controllers.api.group_status import STALLED, GroupStatus, InstanceRecord, RoleStatus
from understudy.controllers.rbg.plan.group import keeps_pods_from_spec
from understudy.controllers.rbg.plan.health import Availability, availability_of, state_of
from understudy.controllers.rbg.plan.index import GroupInstances
from understudy.controllers.rbg.plan.model import Plan, Subject, subject_of
from understudy.controllers.shared.refusals import Refusal
from understudy.controllers.shared.stalls import Stall
from understudy.runtime.work.conditions import LONGEST_MESSAGE

_REFUSED = ("WriteRefused", "PodRefused", "QuotaExceeded")


@dataclass(frozen=True)
class Report:
    ready: bool
    reason: str
    message: str
    fields: GroupStatus
    """All but its conditions and node history."""
    availability: Availability
    stall: Stall | None
    outdated: dict[str, str] | None
    """None leaves the rollout's condition as it is."""


def report_of(
    group: RoleBasedGroup,
    plan: Plan,
    mistake: Stall | None,
    refusals: Mapping[Subject, Refusal],
    now: float,
    unsure_until: float,
) -> Report:
    """Before `unsure_until`, this process may not have met a refusal that an earlier one reported."""
    # That a spare has no room is for its Surge to say.
    spare_refusals = {each.spare_for: refusals[each].stall.message for each in refusals if each.spare_for}
    own = {subject: refusal for subject, refusal in refusals.items() if not subject.spare_for}
    mistakes = [mistake] if mistake else []
    obstacles = mistakes + [each.stall for subject, each in own.items() if keeps_pods_from_spec(subject)]
    # The 10 s before a refusal is reported do not start again for another pod, or for a new leader.
    reported = _reported_refusal(group)
    lasting = (
        each
        for each in own.values()
        if each.stalls_at <= now or each.stall.reason == (reported and reported.reason)
    )
    stalls = mistakes + [each.stall for each in lasting] + plan.stalls
    if reported and plan.unready and now < unsure_until:
        stalls.append(reported)

    reason = "RolloutInProgress" if plan.rolling else "RoleNotReady" if plan.unready else "AllRolesReady"
    if controls.is_suspended(group):
        reason = controls.STOPPING if plan.has_pods_to_stop else controls.STOPPED
    fields = GroupStatus(
        observed_generation=group.metadata.generation,
        observed_switches=group.switches,
        state=state_of(group, plan).value,
        role_statuses=tuple(plan.roles),
        ready_instances=", ".join(f"{r.name} {r.ready_replicas}/{r.desired_replicas}" for r in plan.roles),
        instances=_worth_storing(plan),
        last_failures=tuple(plan.failures),
        spare_refusals=spare_refusals,
    )
    # A rollout is over only once the pods that replace the last old ones exist.
    is_creating = any(subject_of(order) not in refusals for order in plan.creates)
    return Report(
        ready=not obstacles and not plan.unready,
        reason=obstacles[0].reason if obstacles else reason,
        message="; ".join([*(each.message for each in obstacles[:1]), *plan.unready])[:LONGEST_MESSAGE],
        fields=fields,
        availability=availability_of(group, plan),
        stall=_most_telling(stalls),
        outdated=plan.outdated or (None if is_creating else {}),
    )


def plan_without_spec(group: RoleBasedGroup, instances: GroupInstances) -> Plan:
    """For a group none of whose specs has held up. It writes nothing, but the counts are true."""
    stored = [each for each in group.status.role_statuses if each.revision]
    created = group.metadata.creation_timestamp
    declared = (
        RoleStatus(role.name, 0, 0, 0, desired_replicas=role.replicas, starting_since=created)
        for role in group.spec.roles
    )
    plan = Plan(records={each.name: each for each in group.status.instances})
    plan.failures += group.status.last_failures
    for status in stored or declared:
        found = instances.of(status.name)
        counts = len(found.everyone), found.ready(found.everyone), len(found.on(status.revision))
        status = replace(status, replicas=counts[0], ready_replicas=counts[1], updated_replicas=counts[2])
        is_awaited = status.desired_replicas and not status.ready_replicas
        plan.roles.append(status if is_awaited else replace(status, starting_since=None))
    return plan


def _reported_refusal(group: RoleBasedGroup) -> Stall | None:
    stored = group.status.condition(STALLED)
    is_current = (
        stored and stored.status == "True" and stored.observed_generation == group.metadata.generation
    )
    return (
        Stall(stored.reason, stored.message) if stored and is_current and stored.reason in _REFUSED else None
    )


def _most_telling(stalls: list[Stall]) -> Stall | None:
    """The first, except that all taken names are given at once."""
    if not stalls or stalls[0].reason != "NameTaken":
        return next(iter(stalls), None)
    return Stall("NameTaken", " | ".join(each.message for each in stalls if each.reason == "NameTaken"))


def _worth_storing(plan: Plan) -> tuple[InstanceRecord, ...]:
    """With no record an instance comes back on the stable revision, so saying only that wastes a write."""
    usual = {role.name: role.stable_revision or role.revision for role in plan.roles}
    return tuple(
        record
        for name, record in sorted(plan.records.items())
        if record != InstanceRecord(name, record.role, revision=usual.get(record.role, ""))
    )
