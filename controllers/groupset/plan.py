"""Which of a set's groups to create, update and delete now. No I/O."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from understudy.controllers.api import controls
from understudy.controllers.api.group import RoleBasedGroup
from understudy.controllers.api.groupset import GroupTemplate, RoleBasedGroupSet, Trial
from understudy.controllers.groupset.extras import Extras, extras_of
from understudy.controllers.groupset.members import (
    Member,
    groups_that_fit,
    has_never_served,
    on_template,
    ready_since,
    serves_nothing,
)
from understudy.controllers.groupset.partition import held_template
from understudy.controllers.groupset.trial import as_stored, trial_of
from understudy.controllers.shared.availability import ROUTER_DELAY


class Update(NamedTuple):
    stored: RoleBasedGroup
    wanted: RoleBasedGroup


@dataclass
class Plan:
    create: list[RoleBasedGroup] = field(default_factory=list)
    update: list[Update] = field(default_factory=list)
    recreate: list[RoleBasedGroup] = field(default_factory=list)
    """Deleted now, and created by a later plan."""
    delete: list[RoleBasedGroup] = field(default_factory=list)
    annotate: list[tuple[RoleBasedGroup, dict[str, str | None]]] = field(default_factory=list)
    unsettled: list[str] = field(default_factory=list)
    """The groups that count against `maxUnavailable`."""
    extras: list[RoleBasedGroup] = field(default_factory=list)
    """Those of `maxSurge`, whether or not they exist yet."""
    trial: Trial | None = None
    """Store it before updating or deleting a group."""
    held_template: str = ""
    wake_at: float | None = None

    def wake_by(self, moment: float | None) -> None:
        if moment is not None:
            self.wake_at = min(moment, self.wake_at or moment)


def plan(
    groupset: RoleBasedGroupSet,
    owned: Sequence[RoleBasedGroup],
    everyone: Mapping[int, Member],
    shortages: Callable[[Iterable[Member]], Iterable[tuple[float, float]]],
    now: float,
) -> Plan:
    budget, trial = groupset.spec.budget, trial_of(groupset, everyone)
    step = Plan(trial=trial, held_template=held_template(groupset, everyone))
    if groupset.surges:
        everyone = _as_routers_know(everyone, now, step)
    own = {index: member for index, member in everyone.items() if index < budget.replicas}
    if (
        trial
        and trial.indexes
        and not trial.failed
        and budget.partition < budget.replicas <= trial.indexes[0]
    ):
        # Scale-in would remove the whole first batch, and only a healthy group could then prove the template.
        extra = trial.indexes[0]
        own[extra] = everyone.get(extra) or Member(groupset.member(extra))
    extras = Extras()
    if groupset.surges:
        beyond = {index: member for index, member in everyone.items() if index not in own}
        spans = list(shortages(own.values())) if trial else []
        give_way = any(start <= now < end for start, end in spans)
        step.wake_by(min((moment for span in spans for moment in span if moment > now), default=None))
        extras = extras_of(groupset, own, beyond, on_trial=trial is not None, give_way=give_way)
    names = {member.wanted.metadata.name for member in (own | extras.kept).values()}
    step.delete = [group for group in owned if group.metadata.name not in names and not group.deleting]

    fitting = groups_that_fit(groupset)
    own = {index: member for index, member in own.items() if index < fitting}
    extras = Extras({index: member for index, member in extras.kept.items() if index < fitting})
    _keep_up(step, own, extras)
    _roll(step, groupset, own, extras)
    _keep_up_the_waiting(step, own)
    step.trial = step.trial and replace(step.trial, fallback=as_stored(step.trial.fallback))
    step.held_template = as_stored(step.held_template)
    return step


def _as_routers_know(members: Mapping[int, Member], now: float, step: Plan) -> dict[int, Member]:
    """A group that has only just turned Ready cannot yet take over from another."""
    known = dict(members)
    for index, member in members.items():
        if member.stored and member.current and member.settled:
            known_at = ready_since(member.stored) + ROUTER_DELAY
            if known_at > now:
                known[index] = member._replace(settled=False)
                step.wake_by(known_at)
    return known


def _keep_up(step: Plan, own: Mapping[int, Member], extras: Extras) -> None:
    """Adds the writes that take nothing down, and so wait for no turn."""
    everyone = [*own.values(), *extras.kept.values()]
    step.annotate = [(e.stored, changes) for e in everyone if e.stored and (changes := e.control_changes)]
    step.extras = [each.wanted for each in extras.kept.values()]
    step.create = [each.wanted for each in extras.kept.values() if each.stored is None]
    if not step.annotate:
        due = [each for each in everyone if each.drifted] + [e for e in extras.kept.values() if e.resized]
        step.update = [Update(each.stored, each.wanted) for each in due if each.stored]


def _keep_up_the_waiting(step: Plan, own: Mapping[int, Member]) -> None:
    """A turn may be long in coming, behind a pause or a bad release, and plain metadata needs none."""
    if not step.annotate:
        taken = {group.key for group in (*step.recreate, *(each.stored for each in step.update))}
        step.update += (
            Update(each.stored, each.meanwhile)
            for each in own.values()
            if each.stored and each.meanwhile and each.stored.key not in taken
        )


def _roll(step: Plan, groupset: RoleBasedGroupSet, members: dict[int, Member], extras: Extras) -> None:
    budget = groupset.spec.budget
    # Until a group has heard that a pause is over, its status says nothing of what it is about to take down.
    is_held = controls.is_paused(groupset) or bool(step.annotate)
    batch = _FirstBatch(groupset, step.trial, extras)
    step.unsettled = [each.wanted.metadata.name for each in members.values() if not each.settled]
    arriving = sum(not (each.settled or each.outdated or each.held) for each in members.values())
    # With the extras of an earlier template in the way, a group that they cover for must try out this one.
    is_surge_taken = sum(each.outdated for each in extras.kept.values()) >= max(1, budget.max_surge)
    template_in = cache(lambda text: msgspec.json.decode(text, type=GroupTemplate))

    for index, member in members.items() if groupset.surges else ():
        # A scale-out has made an extra one of the set's own. It must bring capacity, not try out a template.
        is_unproven = member.stored and member.current and has_never_served(member.stored)
        if member.stored and is_unproven and not batch.admit(index):
            step.recreate.append(member.stored)

    # A fix goes first to the groups that a bad template broke, then to any that are down.
    broken = set(groupset.status.trial.indexes if groupset.status.trial else ())
    waiting = (index for index, each in members.items() if each.outdated or each.stored is None)
    down = sum(not each.ready for each in members.values())

    def turn(index: int) -> tuple[bool, ...]:
        return index not in broken, members[index].outdated, members[index].settled, members[index].ready

    for index in sorted(waiting, key=turn):
        member = members[index]
        if member.stored is None:
            old = step.held_template if index < budget.partition else ""
            old = old or (step.trial.fallback if step.trial and not batch.admit(index) else "")
            step.create.append(on_template(member.wanted, template_in(old)) if old else member.wanted)
            continue
        room = max(budget.max_unavailable + extras.cover, not member.needs_extra(on_trial=bool(step.trial)))
        if member.settled:
            has_turn = len(step.unsettled) < room
        elif member.ready and not serves_nothing(member.stored):
            has_turn = arriving < room and down < room
        else:
            has_turn = arriving < room or serves_nothing(member.stored)
        is_let_in = member.resized or (is_surge_taken and not member.settled)
        if has_turn and not is_held and (member.held or batch.admit(index, even_if_empty=is_let_in)):
            if member.reshaped and groupset.spec.rollout_strategy.type == "Recreate":
                step.recreate.append(member.stored)
            else:
                step.update.append(Update(member.stored, member.wanted))
            step.unsettled += [member.wanted.metadata.name] if member.settled else []
            arriving += 1
            down += member.ready
    step.trial = batch.record()


class _FirstBatch:
    """Those of the set's own groups that may have the template. Without a trial, that is all."""

    def __init__(self, groupset: RoleBasedGroupSet, trial: Trial | None, extras: Extras) -> None:
        self._trial = trial
        self._indexes = set(trial.indexes if trial else ())
        self._is_open = trial is not None and not trial.failed and not controls.is_paused(groupset)
        self._size = groupset.spec.budget_at(trial.replicas).max_unavailable if trial else 0
        # An extra that has settled without serving has no instances, and will never prove anything.
        self._size += sum(each.current and each.settled for each in extras.kept.values())

    def admit(self, index: int, *, even_if_empty: bool = False) -> bool:
        """With a surge and no `maxUnavailable`, the batch is empty, and the extras try the template out."""
        if self._is_open and len(self._indexes) < max(self._size, even_if_empty):
            self._indexes.add(index)
        return self._trial is None or index in self._indexes

    def record(self) -> Trial | None:
        return self._trial and replace(self._trial, indexes=tuple(sorted(self._indexes)))
