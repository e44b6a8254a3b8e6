"""Orders the pods of new instances, and the missing pods of existing ones."""

import random
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from itertools import count, islice

from understudy.controllers.api import labels, names
from understudy.controllers.api.surge import SPARE_FOR
from understudy.controllers.rbg.objects.pods import PodOrder, readiness_gates
from understudy.controllers.rbg.plan import marks
from understudy.controllers.rbg.plan.instances import Instance
from understudy.controllers.rbg.plan.role import RolePlan
from understudy.controllers.rbg.template.blueprint import Blueprint, Slot

MOST_NEW_PODS = 256
"""For one role in one pass, give or take an instance. The rest wait for the pass that these bring on."""


class Creation:
    """The instances that one plan starts in one role."""

    def __init__(self, role: RolePlan) -> None:
        self._role = role
        self.names: set[str] = set()
        self.by_revision = Counter[str]()
        self._pods = 0

    @property
    def is_full(self) -> bool:
        return self._pods >= MOST_NEW_PODS

    def is_free(self, name: str) -> bool:
        role = self._role
        is_taken = name in role.instances or name in self.names
        return not is_taken and marks.to_seconds(role.record_of(name).absent_until) <= role.now

    def blueprint_for(self, revision: str) -> Blueprint:
        """The present one stands in for a revision that someone has deleted."""
        return self._role.blueprint_of(revision) or self._role.blueprint

    def create(self, name: str, revision: str, spare_for: str = "", spare_of: str = "") -> None:
        """Starts an instance that has no pods, under another name if this one does not suit the revision."""
        role, blueprint = self._role, self.blueprint_for(revision)
        if blueprint.stateful != (names.ordinal_of(name) >= 0):
            name = self._free_name(blueprint, first_place=0)
        self.names.add(name)
        self.by_revision[blueprint.revision] += 1
        self._pods += len(blueprint.slots)
        slots = [slot for slot in blueprint.slots if is_due(slot, blueprint, None)]
        _order(role, blueprint, slots, name, role.record_of(name).incarnation, spare_for, spare_of)

    def create_extra(self, revision: str, spare_for: str = "", spare_of: str = "") -> None:
        """Starts an instance under an ordinal beyond the role's own, or under a new random name."""
        role = self._role
        own = max(role.inputs.accepted.replicas[role.name], role.budget.replicas) if role.stateful else 0
        self.create(self._free_name(self.blueprint_for(revision), own), revision, spare_for, spare_of)

    def postpone(self, instances: int) -> None:
        self._role.plan.postponed[self._role.name] = instances * len(self._role.blueprint.slots)

    def _free_name(self, blueprint: Blueprint, first_place: int) -> str:
        role = self._role
        suffixes: Iterable[int | str] = islice(role.numbering.skipped.others(), first_place, None)
        if not blueprint.stateful:
            suffixes = (names.stateless_suffix(self._random) for _ in count())
        group = role.inputs.group.metadata.name
        return next(filter(self.is_free, (names.instance(group, role.name, each) for each in suffixes)))

    @cached_property
    def _random(self) -> random.Random:
        """Seeded by the inputs, so that the same inputs give the same plan."""
        role = self._role
        return random.Random(f"{role.inputs.group.metadata.uid}/{role.name}/{role.now}/{len(role.instances)}")


def add_pods(role: RolePlan, instance: Instance, blueprint: Blueprint, slots: Iterable[Slot]) -> None:
    """Orders the pods of an existing instance for those of `slots` whose names are free."""
    taken = {pod.metadata.name for pod in instance.pods}
    free = [slot for slot in slots if instance.name + slot.suffix not in taken]
    if free and marks.to_seconds(role.record_of(instance.name).absent_until) <= role.now:
        _order(
            role, blueprint, free, instance.name, instance.incarnation, instance.spare_for, instance.spare_of
        )


def is_due(slot: Slot, blueprint: Blueprint, instance: Instance | None) -> bool:
    """Whether the components that this pod starts after are up."""
    if not slot.start_after:
        return True
    for earlier in blueprint.slots:
        if earlier.component in slot.start_after:
            pod = instance.live.get(earlier.suffix) if instance else None
            # Once an instance has served, its gates stay shut until it is whole again.
            if not (instance and pod and (pod.containers_ready if instance.served else pod.ready)):
                return False
    return True


def _order(
    role: RolePlan,
    blueprint: Blueprint,
    slots: list[Slot],
    name: str,
    incarnation: int,
    spare_for: str,
    spare_of: str,
) -> None:
    annotations = {labels.INCARNATION: str(incarnation), labels.INSTANCE_SIZE: str(len(blueprint.slots))}
    spare_label = {}
    if spare_for:
        spare_label[SPARE_FOR], annotations[marks.SPARE_OF] = spare_for, spare_of
    gates = readiness_gates(role.spec, blueprint)
    ordinal = names.ordinal_of(name) if blueprint.stateful else None
    role.plan.creates += (
        PodOrder(blueprint, slot, name, ordinal, spare_label, annotations, gates) for slot in slots
    )
