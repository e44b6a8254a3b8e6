"""Remembers the template that a partition keeps, so that a lost group comes back on it."""

from collections.abc import Mapping

from understudy.controllers.api.groupset import RoleBasedGroupSet
from understudy.controllers.groupset.members import Member
from understudy.controllers.groupset.trial import encoded


def held_template(groupset: RoleBasedGroupSet, members: Mapping[int, Member]) -> str:
    """As JSON. Empty if the groups below the partition are to have the set's own."""
    spec = groupset.spec
    if not (spec.budget.partition if spec.replicas else spec.rollout_strategy.partition not in (0, "0%")):
        return ""
    held = [each for each in members.values() if each.held]
    if not held:
        if any(each.current for index, each in members.items() if index < spec.budget.partition):
            return ""
        if groupset.status.held_template:
            return groupset.status.held_template
    # The members come highest first.
    candidates = reversed(held or [each for each in members.values() if each.outdated])
    model = max(candidates, key=lambda each: each.served, default=None)
    return encoded(model.stored) if model and model.stored else ""
