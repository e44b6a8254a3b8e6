"""Which instances of a role move to its revision, in what order, and which revision a new one gets."""

import heapq
import sys
from collections.abc import Callable
from itertools import filterfalse
from operator import attrgetter

from understudy.controllers.rbg.plan import update
from understudy.controllers.rbg.plan.creation import Creation
from understudy.controllers.rbg.plan.instances import MIXED, Instance
from understudy.controllers.rbg.plan.marks import to_seconds
from understudy.controllers.rbg.plan.role import RolePlan
from understudy.controllers.rbg.plan.trial import RevisionTrial
from understudy.controllers.shared.stalls import Stall

UNREADY_PATIENCE = 10.0
"""Seconds that an old instance gets to become ready again, where replacing it would exceed the budget."""
UNLIMITED = sys.maxsize
_TURN = attrgetter("turn")


class Rollout:
    def __init__(
        self, role: RolePlan, trial: RevisionTrial, creation: Creation, members: set[Instance], spares: int
    ) -> None:
        """`members` make up the role's `replicas`. `spares` exist or are wanted, and come before a surge."""
        self._role = role
        self._creation = creation
        self.trial = trial
        self.members = members
        self.gives_way = role.gives_way or spares > 0
        """Its extras stay only as far as `surge` allows, even if they are ready."""
        self.old = members - role.updated
        beyond_partition = self._beyond_partition()
        self.pending = self._updatable(beyond_partition)
        """The old instances that are to be updated."""
        self._is_impossible = len(self.pending) < len(beyond_partition)
        previous = role.previous
        self.active = bool(
            self.pending
            or previous.revision not in ("", role.revision)
            or (previous.progress and previous.progress.rollout)
        )
        # With no instance left to it after a scale-in, a good revision could never prove itself.
        self.surge = 0 if role.gives_way else max(0, max(role.budget.max_surge, trial.is_spent) - spares)
        """The extra instances that the rollout may have."""
        self.most_updated = trial.most_instances if trial.under_way else UNLIMITED
        """How many instances may be on the role's revision for now."""
        self.fallback = trial.fallback
        """The revision of a new instance that may not have the role's."""
        self.needs_extra = False
        """Matched revisions keep all its instances, so it can start only with one beyond its `replicas`."""
        self.allowance: int | None = None
        """How many more healthy instances a policy lets it take."""
        self.paced_by = ""
        """The role that this allowance waits for, as a message names it."""
        self._taken: set[Instance] = set()

    @property
    def waits_for_policy(self) -> bool:
        is_held = self.allowance == 0 or (bool(self.paced_by and self._role.kept) and self.room() <= 0)
        return is_held and len(self._role.ledger.available) >= self._role.budget.replicas

    def waiting(self) -> set[Instance]:
        """The pending instances that this plan leaves as they are."""
        return self.pending - self._role.ledger.handled

    def is_untouched(self, instance: Instance) -> bool:
        return instance.whole and not self._has_begun(instance)

    def room(self, *, for_a_returning_one: bool = False) -> int:
        """How many more instances may get the role's revision. Those on their way back have first claim."""
        if self.most_updated == UNLIMITED:
            return UNLIMITED
        role, leaving = self._role, self._role.ledger.leaving
        begun = {each for each in role.needs_attention if self._has_begun(each)}
        count = (
            len((role.updated | begun | self._taken) - leaving) + self._creation.by_revision[role.revision]
        )
        return self.most_updated - count - (0 if for_a_returning_one else self._returning())

    def revision_for(self, had: str, *, held: bool) -> str:
        """The one answer to which revision an instance is created on.

        `had` is the last one of an instance that is coming back. `held` says that the partition covers it.
        """
        if lacking := self._lacking():
            return had if had in lacking else lacking[0]
        return self._usual_revision(had, held=held)

    def extras_needed(self) -> list[str]:
        """The matched revisions in use that have no instance of this role, and none on its way back."""
        returning = {record.revision for record in self._role.records()}
        return [revision for revision in self._lacking() if revision not in returning]

    def _lacking(self) -> list[str]:
        role, created = self._role, self._creation.by_revision
        return sorted(
            each for each in role.kept if role.index.on(each) <= role.ledger.leaving and not created[each]
        )

    def _usual_revision(self, had: str, *, held: bool) -> str:
        role = self._role
        if role.blueprint_of(had) is None:
            had = ""  # someone has edited its pods' label
        if held or role.stays_old:
            if (
                had == role.revision
                and had not in self.trial.served
                and self.room(for_a_returning_one=True) <= 0
            ):
                had = ""  # another has taken its place in the batch
            stable = "" if role.kept - {role.revision} else role.previous.stable_revision
            oldest = (each.revision or role.revision for each in self.old)
            return had or stable or self.fallback or min(oldest, default=role.revision)
        has_fixed_names = role.stateful and len(role.index.by_ordinal) == len(role.instances)
        if self.room(for_a_returning_one=bool(had) or not has_fixed_names) > 0:
            return role.revision
        is_in_use = not role.kept or had in role.kept
        return had if had in self.trial.served and is_in_use else self.fallback or role.revision

    def spare_revision(self, subject: Instance) -> str:
        """A drain waits for its spare, which therefore never tries out a revision."""
        is_careful = self.most_updated != UNLIMITED or subject.revision in self._role.kept
        if is_careful and subject.revision in self.trial.served:
            return subject.revision
        held = subject.revision != self._role.revision and subject not in self.pending and bool(subject.live)
        return self._usual_revision(subject.revision, held=held)

    def advance(self, take: Callable[[Instance], None]) -> None:
        """Takes the broken old instances, and then as many healthy ones as the budget allows."""
        role, ledger = self._role, self._role.ledger
        if self._is_impossible:
            self._report_impossible()
        # They go on serving, and keep their turns, until a dry run shows that the server has relented.
        blocked = {each for each in self.waiting() & role.blocked if update.rehearse(role, each)}
        unavailable = self.waiting() - ledger.available - blocked
        # An update that has only deleted a pod of an unready instance leaves no other trace.
        for instance in sorted(
            unavailable, key=lambda each: (not self._has_begun(each), each.whole, each.turn)
        ):
            if self._must_go_on(instance) or (not role.paused and self._is_free(instance)):
                self._take(instance, take)

        count = len(ledger.available - blocked) - role.budget.floor
        # A refusal can leave one half updated and serving. A policy has counted it already.
        halfway = (
            set(filter(self._has_begun, self.pending & role.index.on(MIXED) & ledger.available)) - blocked
        )
        if self.allowance is not None:
            count = min(count, len(halfway) + self.allowance - sum(map(self.is_untouched, self._taken)))
        if count <= 0 or role.paused or self._waits_for_order():
            return
        healthy = (self.pending & ledger.available) - blocked
        if role.kept:
            healthy = set(filterfalse(role.is_last_kept, healthy))
        # One that is being drained has to move anyway.
        first = healthy.intersection(role.instances.get(drain.instance) for drain in role.drains)
        if self.trial.record:
            first = set(filter(self.trial.has_chosen, healthy)) or first
        first = halfway or first
        in_turn = sorted(first, key=_TURN) + heapq.nsmallest(count, healthy - first, _TURN)
        for instance in in_turn[:count]:
            if self._may_take(instance) and role.wait_to_spend(instance, role.budget.floor):
                self._take(instance, take)

    def _take(self, instance: Instance, take: Callable[[Instance], None]) -> None:
        if not self._has_begun(instance):
            self.trial.note_taken(instance)
        self._taken.add(instance)
        take(instance)

    def _may_take(self, instance: Instance) -> bool:
        is_needed = self._role.is_last_kept(instance) or self._would_come_back_old(instance)
        has_room = self.room() > 0 or self._is_abandoned(instance)
        return has_room and self.trial.may_take(instance) and not is_needed

    def _is_abandoned(self, instance: Instance) -> bool:
        """It is left from a bad release that was undone, or from a matched one whose other roles stay for its
        sake. It comes back on a revision that has served.
        """
        role = self._role
        is_in_use = instance.revision in (*self.trial.served, *role.kept, self.fallback)
        is_left = bool(role.kept) or role.revision in self.trial.served
        return is_left and bool(self.fallback) and not is_in_use and not instance.can_serve

    def _would_come_back_old(self, instance: Instance) -> bool:
        """It was started in this rollout, beside a place whose refused new pods still claim the room."""
        role, progress = self._role, self._role.previous.progress
        if self.most_updated == UNLIMITED or not progress or instance.created < to_seconds(progress.since):
            return False
        # A gang may be holding those pods back for this very instance, so that their refusal does not stand.
        return any(
            subject.is_pod_of(role.blueprint)
            and (subject in role.inputs.refused or not role.wait_until(retry))
            for subject, retry in role.inputs.retry_times.items()
        )

    def _has_begun(self, instance: Instance) -> bool:
        return instance.held_for_update or self._role.revision in instance.revisions

    def _must_go_on(self, instance: Instance) -> bool:
        """Half an update is worse than either revision. A pause still stops one that has only shut gates."""
        return self._role.revision in instance.revisions

    def _is_free(self, instance: Instance) -> bool:
        """Whether an old instance that is not available may be updated now."""
        role, ledger = self._role, self._role.ledger
        if instance.held_for_update and not (instance.can_serve and self.room() < 0):
            return True
        if not self._may_take(instance):
            return False
        if instance.released and any(drain.instance == instance.name for drain in role.drains):
            return True
        if instance.can_serve:
            return role.wait_to_spend(instance, role.budget.floor) and self.allowance is None
        if not instance.whole or instance.starting or (instance.crashed and role.rebuilds_whole):
            return True
        return len(ledger.available) >= role.budget.floor or role.wait_until(
            instance.since + UNREADY_PATIENCE
        )

    def _returning(self) -> int:
        """The instances that are leaving or away, and may come back on the role's revision."""
        role = self._role
        names = {each.name for each in role.ledger.leaving if not (each.spare_for or role.is_stranded(each))}
        names.update(
            record.name for record in role.records() if record.name not in role.instances and record.revision
        )
        names -= self._creation.names
        if not role.stateful:
            return len(names)
        held = set(map(role.ordinal_name, role.held)) if names else set()
        # One that came back on a stateless revision has another name, and leaves its record behind.
        vacant = role.budget.replicas - len(self.members) + len(self.members & role.ledger.leaving)
        return min(sum(map(role.owns_name, names - held)), max(0, vacant))

    def _waits_for_order(self) -> bool:
        role = self._role
        ordered = role.stateful and role.spec.pod_management_policy == "OrderedReady"
        if not ordered or len(role.index.by_ordinal) < len(role.instances):
            return False
        return role.index.ready(self.members - role.ledger.handled) < role.budget.replicas

    def _beyond_partition(self) -> set[Instance]:
        role, partition = self._role, self._role.budget.partition
        if not partition or not self.old:
            return self.old
        if role.stateful:
            held = list(map(role.index.by_ordinal.get, role.held))
            # Instances from when the role was stateless fill the held places that have no pods.
            unnumbered = (each for each in self.old if each.ordinal < 0) if None in held else ()
            return self.old.difference(held, heapq.nlargest(held.count(None), unnumbered, _TURN))
        if len(self.old) <= partition:
            return set()
        # An update that has begun is finished, so that the choice does not move between passes.
        first = {each for each in role.index.needs_attention & self.old if not each.ready}
        first |= self.old & role.index.on(MIXED)
        ranked = sorted(first, key=lambda each: (not self._has_begun(each), each.turn))
        ranked += sorted(self.old - first, key=_TURN)
        return set(ranked[:-partition])

    def _updatable(self, instances: set[Instance]) -> set[Instance]:
        role = self._role
        if role.spec.rolling_update.type != "InPlaceOnly" or not instances:
            return instances
        uniform = {each for each, on in role.index.by_revision.items() if not instances.isdisjoint(on)}
        mixed = (each.revisions for each in instances & role.index.on(MIXED))
        revisions = uniform.union(*mixed) - {role.revision, MIXED}
        refused = {revision for revision in revisions if not update.is_in_place(role, revision)}
        return {each for each in instances if refused.isdisjoint(each.revisions)} if refused else instances

    def _report_impossible(self) -> None:
        message = (
            f"role {self._role.name}: its update type is InPlaceOnly, but this change needs new pods; "
            "undo it, or set the type to InPlaceIfPossible"
        )
        self._role.plan.stalls.append(Stall("InPlaceUpdateImpossible", message))
        self._role.notes.append("cannot be updated in place")
