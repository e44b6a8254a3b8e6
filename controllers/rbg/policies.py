"""A CoordinatedPolicy's status: whether it applies to a group, and if not, what to change."""

from collections.abc import Iterator, Sequence

from understudy.controllers.api.drafts import FIELDS_IGNORED
from understudy.controllers.api.group import RoleBasedGroup
from understudy.controllers.api.group_status import READY, STALLED
from understudy.controllers.api.policy import CoordinatedPolicy
from understudy.controllers.rbg.objects import gang
from understudy.controllers.rbg.problems import Invalid, Problem, pick_from, quoted
from understudy.controllers.rbg.template import colocation
from understudy.controllers.shared.drafts import report_drafts
from understudy.controllers.shared.refusals import STALL_AFTER
from understudy.controllers.shared.stalls import set_stalled
from understudy.runtime.context import Context
from understudy.runtime.controller import Controller, Watch


def controller() -> Controller[CoordinatedPolicy]:
    def edited(old: CoordinatedPolicy | RoleBasedGroup, new: CoordinatedPolicy | RoleBasedGroup) -> bool:
        return old.metadata.generation != new.metadata.generation

    return Controller(
        "policy",
        CoordinatedPolicy,
        _reconcile,
        when=edited,
        watches=[Watch(RoleBasedGroup, keys=lambda cache, group: (group.key,), when=edited)],
        conditions=[READY, STALLED, FIELDS_IGNORED],
    )


async def _reconcile(ctx: Context, policy: CoordinatedPolicy) -> float | None:
    if policy.deleting:
        return None
    meta, group = policy.metadata, ctx.cache.get(RoleBasedGroup, policy.key)
    found = (
        problems(policy, group)
        if group
        else [_no_group(policy, ctx.cache.list(RoleBasedGroup, meta.namespace))]
    )
    reason, message = "Applied", f"Applies to the RoleBasedGroup {meta.name}"
    if found:
        reason, message = found[0].reason, str(Invalid(*found))
    # The group may be further down the same manifest.
    age = (ctx.now() - meta.creation_timestamp).total_seconds() if meta.creation_timestamp else STALL_AFTER
    patience = 0 if group else STALL_AFTER - age
    await report_drafts(ctx, policy)
    await set_stalled(ctx, policy, (reason, message) if found and patience <= 0 else None)
    await ctx.set_condition(policy, READY, not found, reason, message, observed_generation=meta.generation)
    return patience if patience > 0 else None


def problems(policy: CoordinatedPolicy, group: RoleBasedGroup) -> list[Problem]:
    """The parts of the policy that do nothing to this group. The rest applies all the same."""
    rules = policy.spec.policies
    own = (problem for index in range(len(rules)) for problem in _of_rule(policy, index, group))
    return [*colocation.overlaps(group.spec, rules), *own]


def _of_rule(policy: CoordinatedPolicy, index: int, group: RoleBasedGroup) -> Iterator[Problem]:
    rule, path = policy.spec.policies[index], ("spec", "policies", index)
    known = [role.name for role in group.spec.roles]
    for position, name in enumerate(rule.roles):
        if name not in known:
            message = f"the group has no role {quoted(name)}"
            yield Problem((*path, "roles", position), "UnknownRole", message, pick_from(name, known))
    yield from gang.stray_minimums(rule, path)
    yield from colocation.unread(rule.topology, (*path, "strategy", "scheduling", "topologyConstraint"))
    strategy = rule.strategy
    if not (strategy.rolling_update or strategy.scaling or strategy.scheduling):
        remedy = "set rollingUpdate, scaling or scheduling"
        yield Problem((*path, "strategy"), "NoEffect", "the rule has no strategy", remedy)
    elif (
        strategy.rolling_update
        and strategy.rolling_update.max_skew is not None
        and any(
            other.matches_revisions and not set(other.roles).isdisjoint(rule.roles)
            for other in policy.spec.policies
        )
    ):
        where = (*path, "strategy", "rollingUpdate", "maxSkew")
        yield Problem(where, "NoEffect", "matchRevisions sets the pace of its roles", "remove this")
    elif (
        strategy.rolling_update and strategy.rolling_update.max_skew is not None and len(set(rule.roles)) < 2
    ):
        where = (*path, "strategy", "rollingUpdate", "maxSkew")
        yield Problem(where, "NoEffect", "a skew is between two or more roles", "add a role, or remove this")


def _no_group(policy: CoordinatedPolicy, groups: Sequence[RoleBasedGroup]) -> Problem:
    roles = {name for rule in policy.spec.policies for name in rule.roles}
    fitting = sorted(
        each.metadata.name for each in groups if roles <= {role.name for role in each.spec.roles}
    )
    message = (
        "a policy applies to the RoleBasedGroup of the same name, and this namespace has none called "
        + quoted(policy.metadata.name)
    )
    choices = " or ".join(map(quoted, fitting[:5]))
    remedy = f"rename the policy to {choices}" if fitting else "give the policy its group's name"
    return Problem(("metadata", "name"), "GroupNotFound", message, remedy)
