"""Which instances of a role move to its revision, in what order, and which revision a new one gets."""

import heapq
from collections.abc import Callable

from controllers.rbg.plan import update
from controllers.rbg.plan.instances import Instance
from controllers.rbg.plan.model import Stall
from controllers.rbg.plan.role import RolePass

UNREADY_PATIENCE = 10.0
"""Seconds that an old instance gets to become ready again, where replacing it would exceed the budget."""


class Rollout:
    def __init__(self, role: RolePass, members: list[Instance]) -> None:
        """`members` are the instances that make up the role's `replicas`."""
        self._role = role
        self.members = members
        revision, previous = role.revision, role.previous
        self.old = [instance for instance in members if instance.revision != revision]
        self.pending = self._updatable(self._beyond_partition())
        """The old instances that are to be updated."""
        self.active = bool(
            self.pending
            or previous.revision not in ("", revision)
            or (previous.progress and previous.progress.rollout)
        )
        self.unproven = self._unproven()
        """How many instances run the new revision, while none of them is available."""
        self.allowance: int | None = None
        """How many more healthy instances a policy lets it take."""

    def _beyond_partition(self) -> list[Instance]:
        role, partition = self._role, self._role.budget.partition
        if not partition:
            return self.old
        if role.stateful:
            return [instance for instance in self.old if not 0 <= instance.ordinal < partition]
        # An update that has begun is finished, so that the choice does not move between passes.
        ranked = sorted(self.old, key=lambda each: (not self._has_begun(each), each.ready, *self.turn(each)))
        return ranked[: max(0, len(ranked) - partition)]

    def _updatable(self, instances: list[Instance]) -> list[Instance]:
        role = self._role
        if role.spec.rolling_update.type != "InPlaceOnly" or not instances:
            return instances
        revisions = set().union(*(instance.revisions for instance in instances)) - {role.revision}
        refused = {revision for revision in revisions if not update.is_in_place(role, revision)}
        if refused:
            message = (
                f"role {role.name}: its update type is InPlaceOnly, but this change needs new pods; change "
                "only images, labels and annotations, or set the type to InPlaceIfPossible"
            )
            role.plan.stalls.append(Stall("InPlaceUpdateImpossible", message))
            role.notes.append("cannot be updated in place")
        return [instance for instance in instances if refused.isdisjoint(instance.revisions)]

    def _unproven(self) -> int:
        role = self._role
        if role.previous.stable_revision in ("", role.revision):
            return 0
        if any(instance.revision == role.revision for instance in role.available):
            return 0
        return sum(each.revision == role.revision and each not in role.leaving for each in role.troubled)

    @property
    def doubtful(self) -> bool:
        """A whole batch runs the new revision and none of it works yet, so it may be a bad release."""
        return self.unproven >= max(1, self._role.budget.max_unavailable)

    @property
    def surge(self) -> int:
        """The extra instances that the rollout may have."""
        return max(0, self._role.budget.max_surge - self._role.spares_wanted)

    def waiting(self) -> list[Instance]:
        """The pending instances that this plan leaves as they are."""
        return [instance for instance in self.pending if instance not in self._role.handled]

    def turn(self, instance: Instance) -> tuple[float, float, str]:
        """Sorts first the instance that is to go first."""
        if self._role.stateful:
            return -instance.ordinal, 0, instance.name
        return instance.cost, -instance.created, instance.name

    def advance(self, take: Callable[[Instance], None]) -> None:
        """Takes the broken old instances, and then as many healthy ones as the budget allows."""
        role = self._role
        waiting = self.waiting()
        for instance in [each for each in waiting if each not in role.available]:
            if self._has_begun(instance) or (not role.paused and self._is_free(instance)):
                take(instance)

        count = len(role.available) - role.budget.floor
        if self.allowance is not None:
            count = min(count, self.allowance)
        if count <= 0 or role.paused or self._waits_for_order():
            return
        # One that is being drained has to move anyway.
        draining = {drain.instance for drain in role.drains}
        healthy = (instance for instance in waiting if instance in role.available)
        for instance in heapq.nsmallest(count, healthy, lambda i: (i.name not in draining, self.turn(i))):
            take(instance)

    def _waits_for_order(self) -> bool:
        role = self._role
        ordered = role.stateful and role.spec.pod_management_policy == "OrderedReady"
        if not ordered or any(instance.ordinal < 0 for instance in self.old):
            return False
        return sum(each.ready and each not in role.handled for each in self.members) < role.budget.replicas

    def _has_begun(self, instance: Instance) -> bool:
        role = self._role
        being_deleted = role.returning.get(instance.name) == role.revision and not instance.whole
        return being_deleted or role.revision in instance.revisions

    def _is_free(self, instance: Instance) -> bool:
        """Whether an old instance that is not available may be updated now."""
        role = self._role
        if instance.held_for_update or instance.released:
            return True
        if self.doubtful and instance.revision == role.previous.stable_revision:
            # It may well recover as it is, and would not as a bad release.
            return not instance.ready and role.has_passed(instance.since + role.inputs.progress_deadline)
        if len(role.available) >= role.budget.floor or not instance.whole or instance.starting:
            return True
        if instance.crashed and role.rebuilds_whole:
            return True
        return not instance.ready and role.has_passed(instance.since + UNREADY_PATIENCE)

    def revision_for(self, had: str | None, *, held: bool) -> str:
        """For an instance to be created. `had` is its last revision; `held` says the partition covers it."""
        role = self._role
        stable = role.previous.stable_revision
        if held or role.paused:
            return had or stable or next((each.revision for each in self.old), role.revision)
        return stable if self.doubtful and had == stable else role.revision

    def spare_revision(self, subject: Instance) -> str:
        held = subject.revision != self._role.revision and subject not in self.pending and bool(subject.live)
        return self.revision_for(subject.revision, held=held)
