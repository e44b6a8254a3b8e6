"""Contains a bad release: until a new revision serves, it gets one batch of instances and no more."""

from understudy.controllers.api.group_status import Trial
from understudy.controllers.api.policy import rules_in_force
from understudy.controllers.rbg.plan.instances import Instance
from understudy.controllers.rbg.plan.role import RolePlan
from understudy.controllers.shared.availability import budget_of


class RevisionTrial:
    """What a role knows of its revisions, from its status and from the instances that serve now."""

    def __init__(self, role: RolePlan) -> None:
        self._role = role
        previous, available = role.previous, role.ledger.available
        serving = {each for each, on in role.index.by_revision.items() if not on.isdisjoint(available)}
        known = [previous.stable_revision, *previous.served_revisions, *sorted(serving)]
        if previous.progress and previous.progress.available:
            known.append(previous.revision)
        self.served = [each for each in dict.fromkeys(known) if each and each != "unknown"]
        """The revisions at which some instance has served, the most trusted first."""
        self.fallback = next((each for each in self.served if each != role.revision), "")
        self.under_way = (
            bool(self.fallback) and role.revision not in serving and previous.stable_revision != role.revision
        )
        """The role's revision serves nowhere at present, and there is an earlier one that did."""
        is_unproven = self.under_way and role.revision not in self.served
        self.record = previous.trial if is_unproven and previous.revision == role.revision else None
        self._is_unproven = is_unproven
        replicas = min(role.budget.replicas, self.record.replicas) if self.record else role.budget.replicas
        batch = budget_of(role.spec, replicas, rules_in_force(role.inputs.policy))
        if role.starts_extra_first:
            batch = role.budget
        self._most_taken = batch.max_unavailable
        self.most_instances = batch.max_unavailable + batch.max_surge
        if is_unproven:
            # One that has lost a pod may be in the middle of a stop.
            present = (each for each in role.updated - role.ledger.leaving if each.whole or not each.formed)
            filled = sum(not each.spare_for for each in present) - batch.max_surge
            self._note_filled_places(filled + self._chosen_but_old() if filled > 0 else 0)

    @property
    def is_spent(self) -> bool:
        """It may take no more serving instances, and those that it chose are gone."""
        if self.record is None or len(self.record.taken) < self._most_taken:
            return False
        return not self._chosen_but_old()

    def may_take(self, instance: Instance) -> bool:
        """A serving instance that was taken counts for good, even once a scale-in has removed its place."""
        taken = self.record.taken if self.record else ()
        return not self._is_new_loss(instance) or len(taken) < self._most_taken

    def has_chosen(self, instance: Instance) -> bool:
        return self.record is not None and instance.fingerprint in self.record.taken

    def note_taken(self, instance: Instance) -> None:
        if self._is_new_loss(instance):
            self._note(instance)

    def _is_new_loss(self, instance: Instance) -> bool:
        """One that the role has beyond its `replicas` is none, and may hold the place of the surge."""
        if not self._is_unproven or self.has_chosen(instance):
            return False
        return not self._role.ledger.can_spend(instance, self._role.budget.replicas)

    def _chosen_but_old(self) -> int:
        return sum(map(self.has_chosen, self._role.index.everyone - self._role.updated))

    def _note_filled_places(self, count: int) -> None:
        """Places that were down anyway are part of the batch too, or a scale-in would win it another."""
        noted = len(self.record.taken) if self.record else 0
        if (unnoted := min(count, self._most_taken) - noted) > 0:
            for instance in sorted(self._role.updated, key=lambda each: each.name)[:unnoted]:
                self._note(instance)

    def _note(self, instance: Instance) -> None:
        earlier = self.record or Trial((), self._role.budget.replicas)
        self.record = Trial((*earlier.taken, instance.fingerprint), earlier.replicas)
