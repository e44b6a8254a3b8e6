"""Keeps a stateless role at size: any instance is as good as another, and a new one gets a new name."""

import heapq
from itertools import filterfalse

from msgspec.structs import replace

from understudy.controllers.api.group_status import InstanceRecord
from understudy.controllers.rbg.plan import renewal, update
from understudy.controllers.rbg.plan.creation import Creation
from understudy.controllers.rbg.plan.drains import Spares
from understudy.controllers.rbg.plan.instances import Instance
from understudy.controllers.rbg.plan.role import RolePlan
from understudy.controllers.rbg.plan.rollout import Rollout
from understudy.controllers.rbg.plan.trial import RevisionTrial


class Stateless:
    def __init__(self, role: RolePlan, trial: RevisionTrial, spares: Spares) -> None:
        self._role = role
        self._spares = spares
        self._creation = Creation(role)
        members = role.index.everyone.difference(role.ledger.leaving, spares.existing)
        self.rollout = Rollout(role, trial, self._creation, members, spares.wanted)
        self._in_place_only = role.spec.rolling_update.type == "InPlaceOnly"

    def shrink(self) -> None:
        """Removes the instances beyond `replicas` and the rollout's surge, least useful first."""
        role, rollout, ledger = self._role, self.rollout, self._role.ledger
        for record in self._rebuilding():
            if (found := role.instances.get(record.name)) and role.is_stranded(found):
                self._abandon(record)
        covered = len(rollout.pending)
        if (self._in_place_only or role.starts_extra_first) and rollout.active:
            covered += len(rollout.members - ledger.available)
        # Old instances that a scale-in has left over must not fill the surge, or no new one could start.
        arriving = len(rollout.members & role.updated) + len(self._rebuilding())
        surge = self._surge(covered if rollout.needs_extra else min(covered, arriving))
        surplus = self._count() - role.budget.replicas - surge
        if surplus <= 0:
            return
        abandoned = self._rebuilding()[:surplus]
        for record in abandoned:
            self._abandon(record)
        # The surge is kept for the new revision, even though its instances do not serve yet.
        starting = (rollout.members & role.updated) - ledger.available
        surging = heapq.nlargest(surge, starting, lambda each: (each.whole, each.turn))

        def usefulness(each: Instance) -> tuple[object, ...]:
            health = each in ledger.available, each.ready, each.can_serve, not each.released, each.whole
            return health, each not in rollout.pending, each in rollout.old, each.turn

        candidates = filterfalse(role.is_last_kept, rollout.members.difference(surging))
        for instance in heapq.nsmallest(surplus - len(abandoned), candidates, usefulness):
            if instance.released or role.wait_to_spend(instance, role.budget.floor):
                role.retire(instance)

    def take(self, instance: Instance) -> None:
        keeps_pods = self._in_place_only or (self._role.starts_extra_first and instance.can_serve)
        replacement_is_up = self._count() > self._role.budget.replicas and not keeps_pods
        # A gated one goes on in place: some routers never forget a pod deleted while unready.
        if replacement_is_up and not instance.held_for_update:
            self._role.retire(instance)
        else:
            update.update(self._role, instance)

    def grow(self) -> None:
        role, rollout, budget, creation = self._role, self.rollout, self._role.budget, self._creation
        rebuilding, leaving, count = self._rebuilding(), role.ledger.leaving, self._count()
        awaited = {record.name for record in rebuilding}
        ending = [each for each in leaving if each.name not in awaited and not role.is_stranded(each)]
        spares = len(self._spares.existing)
        limit = budget.replicas + max(0, budget.max_surge - spares)
        # An instance holds its GPUs until it is gone. Only one that was lost is replaced before then.
        held = {each for each in ending if each.revision != role.revision}
        # The next pass counts one that a restart could not delete, and would remove its successor.
        held |= renewal.due_among(role, (each for each in ending if each.whole and each in role.blocked))
        refilled = min(budget.replicas, limit - len(held))
        if not ending:
            limit = max(limit, budget.replicas + rollout.surge)
        surged = min(budget.replicas + self._surge(len(rollout.waiting())), limit - len(ending))

        old = len(rollout.old) - len(rollout.old & leaving)
        for record in rebuilding:
            if creation.is_free(record.name):
                revision = rollout.revision_for(record.revision, held=old < budget.partition)
                creation.create(record.name, revision)
                old += revision != role.revision
                if record.name not in creation.names:  # the revision is of the other pattern
                    self._abandon(record)
        own = min(budget.replicas, role.inputs.accepted.replicas[role.name])
        while count < max(refilled, surged):
            if creation.is_full:
                creation.postpone(max(0, refilled - count))
                break
            revision = rollout.revision_for("", held=old < budget.partition)
            if count >= own and (revision != role.revision or rollout.room() <= 0):
                break
            creation.create_extra(revision)
            old += revision != role.revision
            count += 1
        for revision in rollout.extras_needed():
            creation.create_extra(revision)
        beyond = spares + max(0, count + len(ending) - budget.replicas)
        self._spares.create(creation, beyond, rollout)

    def _count(self) -> int:
        members = self.rollout.members
        return len(members) - len(members & self._role.ledger.leaving) + len(self._rebuilding())

    def _rebuilding(self) -> list[InstanceRecord]:
        """A rebuilt instance keeps its name, and with it its backoff."""
        return [record for record in self._role.records() if record.revision]

    def _abandon(self, record: InstanceRecord) -> None:
        self._role.plan.records[record.name] = replace(record, revision="")

    def _surge(self, for_instances: int) -> int:
        return 0 if self._role.paused else min(self.rollout.surge, for_instances)
