"""Keeps a stateful role at size: each of its own ordinals has an instance, and any other is an extra."""

from collections.abc import Iterator
from itertools import filterfalse, islice

from msgspec.structs import replace

from understudy.controllers.api import names
from understudy.controllers.rbg.plan import update
from understudy.controllers.rbg.plan.creation import Creation
from understudy.controllers.rbg.plan.drains import Spares
from understudy.controllers.rbg.plan.instances import Instance
from understudy.controllers.rbg.plan.role import RolePlan
from understudy.controllers.rbg.plan.rollout import Rollout
from understudy.controllers.rbg.plan.stand_in import revision_of_stand_in
from understudy.controllers.rbg.plan.trial import RevisionTrial


class Stateful:
    def __init__(self, role: RolePlan, trial: RevisionTrial, spares: Spares) -> None:
        self._role = role
        self._spares = spares
        self._creation = Creation(role)
        leaving = role.ledger.leaving
        self._beyond = role.index.beyond(role.own)
        self._own = role.index.everyone.difference(self._beyond)
        self._has_unnumbered = len(role.index.by_ordinal) < len(role.instances)
        """Such an instance is left from when the role was stateless, and holds one of its places."""
        self._extras = [each for each in self._beyond if each not in leaving and not each.spare_for]
        self._ordered = role.spec.pod_management_policy == "OrderedReady"
        members = self._own.difference(leaving, spares.existing)
        self.rollout = Rollout(role, trial, self._creation, members, spares.wanted)
        self._stand_in = "" if role.budget.max_unavailable else revision_of_stand_in(role, trial)
        """The revision of the extra that is to serve until the role's only instance does."""

    def shrink(self) -> None:
        """Removes what scale-in has left over, and a rollout's extras once they are not needed."""
        role, rollout, ledger = self._role, self.rollout, self._role.ledger
        if not self._extras:
            return
        if not rollout.active:
            if not self._ordered or role.index.ready(rollout.members) >= role.budget.replicas:
                for instance in reversed(self._extras):
                    if not role.is_last_kept(instance) and role.wait_to_spend(instance, role.budget.floor):
                        role.retire(instance)
            return
        # After a scale-in there can be more than maxSurge. Each still covers for one old instance.
        useful = min(len(rollout.pending), rollout.surge) if rollout.gives_way else len(rollout.pending)
        if role.starts_extra_first and rollout.trial.under_way and not rollout.members:
            useful = 1  # it holds the untried revision's place, so that a lost instance comes back as it was
        updated = [each for each in self._extras if each.revision == role.revision]
        updated.sort(key=lambda each: (not each.ready, each.ordinal))
        kept = {each for rank, each in enumerate(updated[:useful]) if each.ready or rank < rollout.surge}
        if self._stand_in and not role.ledger.available:
            # One that has no node would take the room that the own instance frees for a correction.
            is_moving = rollout.pending and not role.paused
            stand_ins = (each for each in self._extras if each.revision == self._stand_in)
            kept.update(islice((each for each in stand_ins if each.scheduled or not is_moving), 1))
        for instance in sorted(
            self._extras, key=lambda each: (each.revision == role.revision, -each.ordinal)
        ):
            if (
                instance not in kept
                and not role.is_last_kept(instance)
                and role.wait_to_spend(instance, role.budget.replicas)
            ):
                role.retire(instance)
        if (
            left := sum(each not in ledger.leaving for each in self._extras)
        ) > role.budget.max_surge and not role.kept:
            role.notes.append(f"scale-in of {left} waits until the instances that stay are updated and ready")

    def take(self, instance: Instance) -> None:
        update.update(self._role, instance)

    def grow(self) -> None:
        role, rollout, leaving = self._role, self.rollout, self._role.ledger.leaving
        self._create_own()
        if self._stand_in:
            self._replace_stand_in()
        else:
            self._forget_extras()
        for revision in rollout.extras_needed():
            self._creation.create_extra(revision)

        beyond = sum(not role.is_stranded(each) for each in self._beyond)
        stuck = sum(role.owns_name(each.name) and role.is_stranded(each) for each in leaving)
        if self._has_unnumbered:
            beyond += max(0, len(self._own) + len(self._creation.names) - role.budget.replicas)
        self._spares.create(self._creation, beyond - stuck, rollout)
        if rollout.surge and not role.paused and not self._has_unnumbered:
            wanted = min(rollout.surge, max(role.index.ready(rollout.waiting()), rollout.needs_extra))
            present = sum(each.revision == role.revision and each not in leaving for each in self._extras)
            room = rollout.surge - (beyond - len(self._spares.existing))
            for _ in range(min(wanted - present, room, rollout.room())):
                if not self._creation.is_full:
                    self._creation.create_extra(role.revision)

    def _create_own(self) -> None:
        role, budget, creation = self._role, self._role.budget, self._creation
        missing = budget.replicas - (len(role.index.by_ordinal) - len(self._beyond))
        vacant = budget.replicas - len(self._own)
        filled = self._held_by_unnumbered()
        missing -= len(filled)
        for done, ordinal in enumerate(self._due_ordinals(filled) if missing > 0 else ()):
            if done >= vacant + max(budget.max_surge, self.rollout.surge):
                return
            if creation.is_full:
                creation.postpone(missing - done)
                return
            name = role.ordinal_name(ordinal)
            revision = self.rollout.revision_for(role.record_of(name).revision, held=ordinal in role.held)
            # A surge, and the second place of a canary of one, are only for the new revision.
            is_vacant = done < vacant and ordinal in role.inputs.accepted.ordinals_of(role.name)
            if creation.is_free(name) and (is_vacant or revision == role.revision):
                creation.create(name, revision)

    def _held_by_unnumbered(self) -> set[int]:
        """The places below the partition that instances from when the role was stateless are filling."""
        role = self._role
        if not self._has_unnumbered:
            return set()
        count = sum(each.ordinal < 0 for each in self.rollout.old - self.rollout.pending)
        return set(islice(filterfalse(role.index.by_ordinal.__contains__, sorted(role.held)), count))

    def _due_ordinals(self, filled: set[int]) -> Iterator[int]:
        role = self._role
        vacant = filterfalse(role.index.by_ordinal.__contains__, role.own)
        missing = filterfalse(filled.__contains__, vacant)
        if not self._ordered:
            return missing
        # The order is that of first starts. An instance that is coming back waits for no other.
        away = (each.name for each in role.records() if each.revision and each.name not in role.instances)
        due = set(map(names.ordinal_of, filter(role.owns_name, away)))
        unready = (each for each in role.needs_attention if not each.ready)
        first = next(missing)
        awaited = (each.ordinal for each in (*unready, *role.ledger.handled))
        if not any(ordinal < first and ordinal in role.own for ordinal in awaited):
            due.add(first)
        return iter(sorted(due))

    def _replace_stand_in(self) -> None:
        """Only once the own instance has its pods, which have first claim to any room."""
        role, creation = self._role, self._creation
        has_pods = any(each.whole for each in self._own - role.ledger.handled)
        is_moving = self.rollout.pending and not role.paused
        if (
            has_pods
            and not is_moving
            and not self._spares.wanted
            and all(map(role.is_stranded, self._beyond))
        ):
            creation.create_extra(self._stand_in)
            for name in creation.names:  # so that a creation that is refused is tried again
                role.plan.records[name] = replace(role.record_of(name), revision=self._stand_in)

    def _forget_extras(self) -> None:
        """An instance beyond `replicas` that has gone is not built again under its name."""
        role = self._role
        for record in role.records():
            if record.revision and not role.owns_name(record.name):
                role.plan.records[record.name] = replace(record, revision="")
