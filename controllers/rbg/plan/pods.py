"""Plans a group's pods: which roles may start, and then each role's steps in order."""

from collections.abc import Collection, Mapping, Sequence

from msgspec.structs import replace

from understudy.controllers.api import controls
from understudy.controllers.api.core import ConfigMap
from understudy.controllers.api.group import Role
from understudy.controllers.api.group_status import RoleStatus
from understudy.controllers.api.policy import PolicyRule, rules_in_force
from understudy.controllers.rbg.plan import (
    canary,
    coordination,
    gates,
    lone,
    matching,
    prepull,
    progress,
    recovery,
    renewal,
    setbacks,
    shortage,
    suspension,
)
from understudy.controllers.rbg.plan.drains import Spares
from understudy.controllers.rbg.plan.model import Drain, Inputs, Plan
from understudy.controllers.rbg.plan.role import QUIET_SECONDS, RolePlan, stop
from understudy.controllers.rbg.plan.stateful import Stateful
from understudy.controllers.rbg.plan.stateless import Stateless
from understudy.controllers.rbg.plan.trial import RevisionTrial
from understudy.controllers.rbg.template.matching import Matches
from understudy.controllers.shared import order
from understudy.controllers.shared.availability import has_default_budget


def plan_pods(inputs: Inputs, drains: Sequence[Drain], unsupported: Mapping[str, Sequence[str]]) -> Plan:
    """`unsupported` roles lack objects, of the kinds given, that new pods need. They only heal and scale."""
    group, memory, rules = inputs.group, inputs.memory, rules_in_force(inputs.policy)
    roles = {role.name: role for role in group.spec.roles}
    records = {record.name: record for record in group.status.instances} | dict(memory.records)
    plan = Plan(
        records={name: record for name, record in records.items() if record.role in roles},
        replacements={k: v for k, v in memory.replacements.items() if v[1] > inputs.now - QUIET_SECONDS},
    )
    previous = {
        name: memory.roles.get(name) or group.status.role(name) or RoleStatus(name, 0, 0, 0) for name in roles
    }
    previous = suspension.as_remembered(inputs, previous)
    if controls.is_suspended(group):
        prepull.plan_pulls(inputs, plan, {})  # with no role to pull for, every warmup goes
        return suspension.stop_in_order(inputs, plan, previous)
    blockers = _blockers(roles, previous, inputs, unsupported)
    started = [name for name in roles if not blockers[name]]
    replicas = coordination.paced_replicas(inputs, {name: previous[name] for name in started})

    all_paused = controls.is_paused(group) or not inputs.accepted.is_latest
    paused = {name for name in roles if all_paused or roles[name].rolling_update.paused}
    paused.update(suspension.waiting_releases(inputs, previous))
    # These follow the pods, so their refusal would end as an old pod came back, and return as it was taken.
    listings = ConfigMap.resource.kind, inputs.scheduler.kind.resource.kind
    stay_old = paused | {name for name, kinds in unsupported.items() if not set(kinds) <= set(listings)}
    paused.update(unsupported)
    pulls = prepull.plan_pulls(inputs, plan, previous)
    pulling = {name for name, pull in pulls.items() if pull.awaited}
    matches = matching.matches_in_force(inputs)
    budgets, canaries = canary.budgets_of(inputs, replicas, previous, matches)
    for names in matches:
        for held in (paused, stay_old, pulling):
            held.update(() if held.isdisjoint(names) else names)

    planned = [
        RolePlan(
            roles[name],
            budgets[name],
            previous[name],
            inputs,
            plan,
            drains=drains,
            paused=name in paused or name in pulling,
            stays_old=name in stay_old or name in pulling,
            awaits_images=name in pulling and name not in paused,
            canary=canaries.get(name),
        )
        for name in started
    ]
    for role in planned:
        is_lone = role.budget.replicas == 1 and not any(role.name in names for names in matches)
        if is_lone and has_default_budget(role.spec, rules):
            lone.resolve_budget(role)
    layouts = _lay_out({role: RevisionTrial(role) for role in planned}, matches, rules)
    misplaced = setbacks.find(inputs, plan, layouts)
    for role, layout in layouts.items():
        layout.shrink()
        layout.rollout.advance(layout.take)
        renewal.advance(role, layout.rollout)
        lone.report(role)
        setbacks.give_back(role, misplaced)
        recovery.heal(role)
        layout.grow()
        gates.keep_true(role)
        recovery.forget(role)
        if role.name in unsupported and layout.rollout.pending and not role.spec.rolling_update.paused:
            role.notes.append(f"its rollout waits until its {unsupported[role.name][-1]} can be written")
        if pull := pulls.get(role.name):
            prepull.conclude(role, pull, has_pending=bool(layout.rollout.pending))
        progress.report(role, layout.rollout)
        renewal.wake_after_rollout(role)

    for name in filter(blockers.get, roles):
        _report_waiting(inputs, plan, previous[name], blockers[name])
    for name in inputs.instances.by_role.keys() - roles.keys():
        for instance in inputs.instances.of(name).by_name.values():
            stop(inputs, plan, instance, list(instance.live.values()), {})
    renewal.mark_new_pods(inputs, plan)
    suspension.follow_resumption(inputs, plan, previous)
    progress.report_revisions(inputs, plan, matches)
    places = {name: index for index, name in enumerate(roles)}
    plan.roles.sort(key=lambda status: places[status.name])
    return plan


def _lay_out(
    trials: Mapping[RolePlan, RevisionTrial], matches: Matches, rules: Sequence[PolicyRule]
) -> dict[RolePlan, Stateful | Stateless]:
    """Settles what comes before any rollout, and then how far each rollout may go."""
    together = [
        matching.Match({role: trials[role] for role in trials if role.name in each}) for each in matches
    ]
    for match in together:
        match.keep_revisions()
    shortage.make_way(trials, matches)
    layouts: dict[RolePlan, Stateful | Stateless] = {}
    for role, trial in trials.items():
        recovery.resume(role)
        role.drains = role.drains or renewal.requests_for_spares(role)
        spares = Spares(role)
        spares.settle()
        layouts[role] = (Stateful if role.stateful else Stateless)(role, trial, spares)
    rollouts = {role: layout.rollout for role, layout in layouts.items()}
    for match in together:
        match.pace(rollouts)
    matched = {name for each in matches for name in each}
    coordination.limit_rollouts(rules, {r.name: (r, rollouts[r]) for r in rollouts if r.name not in matched})
    return layouts


def _blockers(
    roles: Mapping[str, Role],
    previous: Mapping[str, RoleStatus],
    inputs: Inputs,
    unsupported: Mapping[str, Sequence[str]],
) -> dict[str, list[str]]:
    """For each role, what holds back its first start. Nothing holds it back again."""
    blockers: dict[str, list[str]] = {name: [] for name in roles}
    waiting = {name for name in roles if not previous[name].started and name not in inputs.instances.by_role}
    if not waiting:
        return blockers
    for name in filter(waiting.__contains__, order.role_levels(inputs.group.spec)):
        if name in unsupported:
            blockers[name].append(f"its {unsupported[name][-1]}")
        for needed in roles[name].dependencies:
            found = inputs.instances.of(needed)
            if blockers[needed] or found.ready(found.everyone) < inputs.accepted.replicas[needed]:
                blockers[name].append(needed)
        matched = set(roles[name].dependencies) & set(inputs.accepted.resolved.blueprints[name].matched_roles)
        ready = [
            inputs.instances.of(each).ready_revisions() for each in matched if inputs.accepted.replicas[each]
        ]
        if not blockers[name] and len(ready) > 1 and not set.intersection(*ready):
            blockers[name].append(f"one revision of {' and '.join(sorted(matched))}")
    return blockers


def _report_waiting(inputs: Inputs, plan: Plan, previous: RoleStatus, blockers: Collection[str]) -> None:
    role = previous.name
    desired, revision = inputs.accepted.replicas[role], inputs.accepted.resolved.blueprints[role].revision
    plan.roles.append(replace(suspension.at_rest(previous), desired_replicas=desired, revision=revision))
    if desired:
        plan.unready.append(f"{role}: waiting for {', '.join(blockers)}")
