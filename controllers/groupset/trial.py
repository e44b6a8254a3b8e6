"""Keeps a template that has never served to its first batch of groups, whatever becomes of those."""

from collections.abc import Mapping

import msgspec
from msgspec.structs import replace

from understudy.controllers.api.digests import digest
from understudy.controllers.api.group import RoleBasedGroup, RolloutStrategy
from understudy.controllers.api.groupset import RoleBasedGroupSet, Trial
from understudy.controllers.groupset.members import Member, stall_of, template_of

_LONGEST_STORED_TEMPLATE = 256 << 10
"""The set must still fit in one object. Beyond this, only a surviving group remembers a template."""


def trial_of(groupset: RoleBasedGroupSet, members: Mapping[int, Member]) -> Trial | None:
    """None once the template has served, or if no other is known to."""
    served = [(each.stored, each.current) for each in members.values() if each.stored and each.served]
    if any(current for _, current in served):
        return None
    wanted, earlier = groupset.member(0), groupset.status.trial
    text, release = encoded(wanted), _release_of(wanted)
    if earlier is None or earlier.template != release:
        if not groupset.spec.replicas:
            return None
        trial = Trial(release, groupset.spec.replicas)
        if earlier and not earlier.failed and min(earlier.indexes, default=0) >= trial.replicas:
            # The next template is tried on the same extra group, since it may be no better.
            trial = replace(trial, indexes=earlier.indexes[:1])
    else:
        trial = earlier
    fallback = trial.fallback or (encoded(served[0][0]) if served else earlier.fallback if earlier else "")
    if fallback in ("", text):
        return None

    indexes, failed = set(trial.indexes), trial.failed
    for index, member in members.items():
        if not (member.current and member.stored):
            continue
        stall = stall_of(member.stored)
        failed |= (
            stall is not None and stall.reason == "ProgressDeadlineExceeded" and _is_unproven(member.stored)
        )
        # A group with no instances proves nothing, and one that has refused the template has lost nothing.
        if member.settled or (stall and index >= groupset.spec.replicas and _is_intact(member.stored)):
            indexes.discard(index)
            if member.settled and _was_emptied_on_trial(member.stored):
                indexes.add(groupset.spec.replicas)  # an extra group takes its place in the batch
        elif not groupset.surges:  # an extra is no part of the batch, even once a scale-out has overtaken it
            indexes.add(index)
    failed &= bool(indexes)  # with its batch discarded, the trial starts over
    return replace(trial, indexes=tuple(sorted(indexes)), failed=failed, fallback=fallback)


def as_stored(template: str) -> str:
    return "" if len(template) > _LONGEST_STORED_TEMPLATE else template


def encoded(group: RoleBasedGroup) -> str:
    return msgspec.json.encode(template_of(group), order="deterministic").decode()


def _release_of(group: RoleBasedGroup) -> str:
    """Resizing or pausing a role makes no new release, and must not win a bad one another batch.

    A role that is set to zero has nothing left to prove.
    """
    roles = tuple(
        replace(role.unsized, replicas=min(1, role.replicas), rollout_strategy=RolloutStrategy())
        for role in group.spec.roles
    )
    return digest(encoded(replace(group, spec=replace(group.spec, roles=roles))))


def _was_emptied_on_trial(group: RoleBasedGroup) -> bool:
    """The template has cost it an instance, and an autoscaler has then taken it to zero."""
    sized = {role.name for role in group.spec.roles if role.replicas}
    return any(role.trial and role.name in sized for role in group.status.role_statuses)


def _is_unproven(group: RoleBasedGroup) -> bool:
    """Otherwise the template works, and something that may pass holds the group up, such as a lost node."""
    roles = (role for role in group.status.role_statuses if role.desired_replicas)
    return any(role.revision not in (role.stable_revision, *role.served_revisions) for role in roles)


def _is_intact(group: RoleBasedGroup) -> bool:
    roles = group.status.role_statuses
    return all(role.ready_replicas >= role.desired_replicas and not role.progress for role in roles)
