"""The groups beyond a set's `replicas`, which serve in place of those that a rollout takes down."""

from collections.abc import Mapping
from typing import NamedTuple

from understudy.controllers.api import controls
from understudy.controllers.api.groupset import RoleBasedGroupSet
from understudy.controllers.groupset.members import Member


class Extras(NamedTuple):
    kept: dict[int, Member] = {}
    """By index, with those that are to be created."""

    @property
    def cover(self) -> int:
        """How many more of the set's own groups may be down."""
        return sum(each.settled for each in self.kept.values())


def extras_of(
    groupset: RoleBasedGroupSet,
    own: Mapping[int, Member],
    beyond: Mapping[int, Member],
    *,
    on_trial: bool,
    give_way: bool,
) -> Extras:
    """Of the groups `beyond` its own, only those that it keeps are left. To `give_way`, only ready ones."""
    budget = groupset.spec.budget
    pending = {index for index, each in own.items() if each.needs_extra(on_trial=on_trial)}
    unsettled = {index for index, each in own.items() if not each.settled}
    useful = len(pending | unsettled)
    live = {index: each for index, each in sorted(beyond.items()) if each.stored and not each.stored.deleting}
    new = [index for index, each in live.items() if each.current or each.resized]

    # One that serves stays for as long as it is needed, even if maxSurge is lowered meanwhile.
    most = max(budget.max_surge, groupset.status.extra_replicas)
    kept = [index for index in new if live[index].ready][: min(most, useful)]
    # Those of an earlier template cover only for the groups that are down already.
    uncovered = len(unsettled) - budget.max_unavailable - sum(live[index].settled for index in kept)
    old = [index for index, each in live.items() if each.ready and index not in new][
        : max(0, min(most, uncovered))
    ]
    if not pending or give_way:
        return Extras({index: live[index] for index in kept + old})

    starting = [index for index in new if not live[index].ready]
    kept += starting[: max(0, min(budget.max_surge, useful) - len(kept))]
    may_add = not (controls.is_paused(groupset) or controls.is_suspended(groupset))
    # A group holds its GPUs until it has gone.
    lacking = (
        min(useful - budget.max_unavailable - len(kept), budget.max_surge - len(beyond)) if may_add else 0
    )
    places = range(budget.replicas, budget.replicas + budget.max_surge + 1)
    free = [index for index in places if index not in own and index not in beyond][: max(0, lacking)]
    added = {index: Member(groupset.member(index)) for index in free}
    return Extras({index: live[index] for index in kept + old} | added)
