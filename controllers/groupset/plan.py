"""Which of a set's groups to create, update and delete now. No I/O."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from understudy.controllers.api import controls
from understudy.controllers.api.group import RoleBasedGroup
from understudy.controllers.api.groupset import GroupTemplate, RoleBasedGroupSet, Trial
from understudy.controllers.groupset.members import Member, groups_that_fit, serves_nothing
from understudy.controllers.groupset.trial import as_stored, on_fallback, trial_of
from understudy.runtime.schema import scaled


class Update(NamedTuple):
    stored: RoleBasedGroup
    wanted: RoleBasedGroup


class Plan(NamedTuple):
    create: list[RoleBasedGroup]
    update: list[Update]
    delete: list[RoleBasedGroup]
    unsettled: list[str]
    """The groups that count against `maxUnavailable`."""
    trial: Trial | None
    """Store it before updating or deleting a group."""
    annotate: Sequence[tuple[RoleBasedGroup, dict[str, str | None]]] = ()


def plan(
    groupset: RoleBasedGroupSet, owned: Sequence[RoleBasedGroup], everyone: Mapping[int, Member]
) -> Plan:
    replicas = groupset.spec.replicas
    trial = trial_of(groupset, everyone)
    kept = {index: member for index, member in everyone.items() if index < replicas}
    if trial and trial.indexes and not trial.failed and 0 < replicas <= trial.indexes[0]:
        # Scale-in would remove the whole first batch, and only a healthy group could then prove the template.
        extra = trial.indexes[0]
        kept[extra] = everyone.get(extra) or Member(groupset.member(extra))
    names = {member.wanted.metadata.name for member in kept.values()}
    delete = [group for group in owned if group.metadata.name not in names and not group.deleting]

    fitting = groups_that_fit(groupset)
    return _roll(groupset, {i: member for i, member in kept.items() if i < fitting}, trial)._replace(
        delete=delete
    )


def _roll(groupset: RoleBasedGroupSet, members: dict[int, Member], trial: Trial | None) -> Plan:
    budget = _max_unavailable(groupset, groupset.spec.replicas)
    annotate = [(e.stored, changes) for e in members.values() if e.stored and (changes := e.control_changes)]
    # Until a group has heard that a pause is over, its status says nothing of what it is about to take down.
    is_held = controls.is_paused(groupset) or bool(annotate)
    batch = _FirstBatch(groupset, trial)
    create = []
    update = [
        Update(each.stored, each.wanted)
        for each in members.values()
        if each.stored and each.drifted and not annotate
    ]
    unsettled = [each.wanted.metadata.name for each in members.values() if not each.settled]
    arriving = sum(not each.settled and not each.outdated for each in members.values())

    # A fix goes first to the groups that a bad template broke, then to any that are down.
    broken = set(groupset.status.trial.indexes if groupset.status.trial else ())
    waiting = (index for index, each in members.items() if each.outdated or each.stored is None)
    down = sum(not each.ready for each in members.values())

    def turn(index: int) -> tuple[bool, ...]:
        return index not in broken, members[index].outdated, members[index].settled, members[index].ready

    for index in sorted(waiting, key=turn):
        member = members[index]
        if member.stored is None:
            create.append(member.wanted if batch.admit(index) else batch.instead_of(member.wanted))
            continue
        if member.settled:
            has_turn = len(unsettled) < budget
        elif member.ready and not serves_nothing(member.stored):
            has_turn = arriving < budget and down < budget
        else:
            has_turn = arriving < budget or serves_nothing(member.stored)
        if has_turn and not is_held and batch.admit(index):
            update.append(Update(member.stored, member.wanted))
            unsettled += [member.wanted.metadata.name] if member.settled else []
            arriving += 1
            down += member.ready
    return Plan(create, update, [], unsettled, batch.record(), annotate)


class _FirstBatch:
    """The groups that may have the template. Without a trial, that is all."""

    def __init__(self, groupset: RoleBasedGroupSet, trial: Trial | None) -> None:
        self._trial = trial
        self._indexes = set(trial.indexes if trial else ())
        self._size = _max_unavailable(groupset, trial.replicas) if trial and not trial.failed else 0
        self._size *= not controls.is_paused(groupset)
        self._fallback: GroupTemplate | None = None

    def admit(self, index: int) -> bool:
        if len(self._indexes) < self._size:
            self._indexes.add(index)
        return self._trial is None or index in self._indexes

    def instead_of(self, wanted: RoleBasedGroup) -> RoleBasedGroup:
        assert self._trial
        self._fallback = self._fallback or msgspec.json.decode(self._trial.fallback, type=GroupTemplate)
        return on_fallback(wanted, self._fallback)

    def record(self) -> Trial | None:
        return as_stored(self._trial and replace(self._trial, indexes=tuple(sorted(self._indexes))))


def _max_unavailable(groupset: RoleBasedGroupSet, replicas: int) -> int:
    return max(1, scaled(groupset.spec.rollout_strategy.max_unavailable, replicas, round_up=False))
