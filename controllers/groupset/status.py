"""A set's status, from its groups as they are once the pass has written what it could."""

from collections.abc import Sequence
from typing import Any

from understudy.controllers.api import controls, labels
from understudy.controllers.api.group import RoleBasedGroup
from understudy.controllers.api.group_status import READY, ROLLING_UPDATE
from understudy.controllers.api.groupset import RoleBasedGroupSet
from understudy.controllers.groupset.members import (
    MAX_BYTES,
    Comparisons,
    groups_that_fit,
    is_former_member,
    is_ready,
    is_stopped,
    stall_of,
)
from understudy.controllers.groupset.plan import Plan
from understudy.controllers.shared.ownership import and_the_rest, is_left_by_predecessor
from understudy.controllers.shared.stalls import Stall, set_stalled
from understudy.runtime.cache.reader import Cache
from understudy.runtime.context import Context

_PARTITIONED = "Partitioned"


async def store_rollout(
    ctx: Context, groupset: RoleBasedGroupSet, step: Plan, *, rolling: bool, held: int = 0
) -> None:
    """`held` groups are kept on an old template by the partition."""
    awaited = step.unsettled or [each.metadata.name for each in step.extras]
    message = f"waiting for {', '.join(awaited[:3])}" if rolling and awaited else ""
    reason = "Updated" if not rolling else "Paused" if controls.is_paused(groupset) else "Updating"
    if held and not rolling:
        reason, message = _PARTITIONED, f"the partition keeps an old template in {held} of the groups"
    extra_status: dict[str, Any] = {"trial": step.trial} if step.trial or groupset.status.trial else {}
    if step.held_template or groupset.status.held_template:
        extra_status["held_template"] = step.held_template or None
    await ctx.set_condition(groupset, ROLLING_UPDATE, rolling or bool(held), reason, message, **extra_status)


async def report(
    ctx: Context, groupset: RoleBasedGroupSet, comparisons: Comparisons, step: Plan, refusal: Stall | None
) -> None:
    desired = groupset.spec.replicas
    owned = ctx.cache.owned(RoleBasedGroup, groupset)
    live = [group for group in owned if not group.deleting]
    everyone, extra_names = comparisons.members(groupset, live), {each.metadata.name for each in step.extras}
    members = [each for each in everyone.values() if each.wanted.metadata.name not in extra_names]
    extras = len(everyone) - len(members)
    ready = sum(map(is_ready, live))
    stall = refusal or _blocker(ctx.cache, groupset, live, step)
    # The last group to be updated is still on its way when none is outdated any more.
    before = groupset.status.condition(ROLLING_UPDATE)
    under_way = before is not None and before.status == "True" and before.reason != _PARTITIONED
    under_way |= bool(
        step.update or step.recreate or (step.trial and groupset.spec.budget.partition < max(1, desired))
    )
    rolling = any(each.outdated for each in members) or (under_way and bool(step.unsettled))

    await set_stalled(ctx, groupset, stall)
    await store_rollout(ctx, groupset, step, rolling=rolling, held=sum(each.held for each in members))
    # Not Ready between two groups' updates either, or whoever waits for it would leave too early.
    if extras:
        ready = min(ready, desired)  # the extras serve in place of the others
    is_moving = rolling and not controls.is_paused(groupset)
    all_ready = ready == len(live) == desired and not is_moving and stall is None
    reason = "AllReplicasReady" if all_ready else "RolloutInProgress" if is_moving else "ReplicasNotReady"
    if controls.is_suspended(groupset):
        all_ready, reason = False, controls.STOPPED if all(map(is_stopped, live)) else controls.STOPPING
    await ctx.set_condition(
        groupset,
        READY,
        all_ready,
        reason,
        f"{ready} of {desired} groups are ready",
        observed_generation=groupset.metadata.generation,
        observed_switches=controls.of(groupset) or None,
        replicas=len(live) - extras,
        extra_replicas=extras or None,
        selector=_selector(groupset, owned),
        ready_replicas=ready,
        updated_replicas=sum(each.current for each in members),
    )


def _selector(groupset: RoleBasedGroupSet, owned: Sequence[RoleBasedGroup]) -> str:
    """Without the groups beyond `replicas`, which an autoscaler would take for demand."""
    name = groupset.metadata.name
    own = {f"{name}-{index}" for index in range(groupset.spec.replicas)}
    others = sorted({group.metadata.name for group in owned} - own)
    return f"{labels.SET_LEAD}={name}" + (
        f",{labels.GROUP_NAME} notin ({','.join(others)})" if others else ""
    )


def _blocker(
    cache: Cache, groupset: RoleBasedGroupSet, groups: list[RoleBasedGroup], step: Plan
) -> Stall | None:
    if groupset.spec.replicas + (not groupset.spec.budget.max_unavailable) > (
        fitting := groups_that_fit(groupset)
    ):
        message = (
            f"only {fitting} groups of this template fit in a set's {MAX_BYTES >> 20} MiB, and the others "
            "are neither created nor updated; lower replicas, or split the set"
        )
        return Stall("TooLarge", message)
    if taken := sorted(
        wanted.metadata.name
        for wanted in step.create
        if (holder := cache.get(RoleBasedGroup, wanted.key))
        and not (
            holder.deleting or is_left_by_predecessor(holder, groupset) or is_former_member(holder, wanted)
        )
    ):
        message = f"RoleBasedGroup {taken[0]} is not this set's; delete it, or rename the set"
        return Stall("NameTaken", message + and_the_rest(taken))
    if stalls := {group.metadata.name: stall for group in groups if (stall := stall_of(group))}:
        name = min(stalls)
        return Stall(stalls[name].reason, f"group {name}: {stalls[name].message}")
    if step.trial and step.trial.failed and 0 < groupset.spec.replicas <= min(step.trial.indexes, default=0):
        message = "the template never served in its first batch, which scale-in has removed; correct it"
        return Stall("ProgressDeadlineExceeded", message)
    return None
