"""Sorts a group's pods into instances, and keeps those indexed.

A large role takes thousands of passes to roll. Each must cost set operations, and no loop over its instances.
"""

import re
from collections.abc import Collection, Mapping
from itertools import filterfalse

from understudy.controllers.api import labels
from understudy.controllers.api.core import Pod
from understudy.controllers.rbg.plan.instances import MIXED, Instance
from understudy.controllers.shared.retirement import NodeIsDown

_INSTANCE_SUFFIX = re.compile(r"(\d+|[a-z0-9]{5})(?=-|$)")


class RoleInstances:
    """The instances of one role."""

    def __init__(self) -> None:
        self.by_name: dict[str, Instance] = {}
        self.by_ordinal: dict[int, Instance] = {}
        self.by_revision: dict[str, set[Instance]] = {}
        self.everyone: set[Instance] = set()
        self.needs_attention: set[Instance] = set()
        """Those that are not settled, which is usually few."""
        self.live_pods = 0

    def add(self, instance: Instance) -> None:
        self.by_name[instance.name] = instance
        self.by_revision.setdefault(instance.revision, set()).add(instance)
        self.everyone.add(instance)
        self.live_pods += len(instance.live)
        if instance.ordinal >= 0:
            self.by_ordinal[instance.ordinal] = instance
        if not instance.settled:
            self.needs_attention.add(instance)

    def discard(self, name: str) -> Instance | None:
        if instance := self.by_name.pop(name, None):
            self.by_ordinal.pop(instance.ordinal, None)
            self.everyone.remove(instance)
            self.live_pods -= len(instance.live)
            self.needs_attention.discard(instance)
            self.by_revision[instance.revision].remove(instance)
            if not self.by_revision[instance.revision]:
                del self.by_revision[instance.revision]
        return instance

    def on(self, revision: str) -> set[Instance]:
        return self.by_revision.get(revision, set())

    def revisions(self) -> set[str]:
        return set(self.by_revision).union(*(each.revisions for each in self.on(MIXED))) - {MIXED}

    def matched_revisions(self) -> set[str]:
        return {
            revision for revision, on in self.by_revision.items() if revision and next(iter(on)).is_matched
        }

    def beyond(self, own: Collection[int]) -> list[Instance]:
        """The stateful instances whose ordinals are not among those, in order."""
        return [self.by_ordinal[each] for each in sorted(filterfalse(own.__contains__, self.by_ordinal))]

    def ready_revisions(self) -> set[str]:
        return {revision for revision, on in self.by_revision.items() if self.ready(on)}

    def ready(self, among: set[Instance]) -> int:
        return len(among) - sum(not each.ready for each in self.needs_attention & among)


class GroupInstances:
    """A group's instances. Only those whose pods changed are worked out again."""

    def __init__(self, group: str) -> None:
        self.by_role: dict[str, RoleInstances] = {}
        self.pods: dict[str, Pod] = {}
        self.departed: dict[str, Instance] = {}
        """Instances whose last pod has gone, until a plan that knows of them has been carried out."""
        self._group = group
        self._places: dict[str, tuple[str, str]] = {}

    def update(self, changes: Mapping[str, Pod | None], roles: Collection[str], is_down: NodeIsDown) -> None:
        """Takes in pods by name, None for one that has gone. `roles` are the names that a role may have."""
        added: dict[tuple[str, str], list[Pod]] = {}
        for name, pod in changes.items():
            if self.pods.pop(name, None):
                added.setdefault(self._places.pop(name), [])
            if pod:
                self.pods[name], self._places[name] = pod, self._place_of(pod, roles)
                added.setdefault(self._places[name], []).append(pod)
        for (role, name), new_pods in sorted(added.items()):
            found = self.by_role.setdefault(role, RoleInstances())
            old = found.discard(name)
            old_pods = old.pods if old else ()
            members = [pod for pod in old_pods if pod.metadata.name not in changes] + new_pods
            if members:
                members.sort(key=lambda pod: pod.metadata.name)
                same = not {p.metadata.uid for p in old_pods}.isdisjoint(p.metadata.uid for p in members)
                found.add(Instance(self._group, role, name, members, old if same else None, is_down))
            elif old:
                self.departed[name] = old
            if not found.everyone:
                del self.by_role[role]

    def of(self, role: str) -> RoleInstances:
        return self.by_role.get(role) or RoleInstances()

    def _place_of(self, pod: Pod, roles: Collection[str]) -> tuple[str, str]:
        """Its role and instance. Anyone can edit its labels but not its name, so that has the last word."""
        name, labelled = pod.metadata.name, pod.metadata.labels.get(labels.ROLE_NAME, "")
        instance = pod.metadata.labels.get(labels.INSTANCE_NAME, "")
        by_instance = instance.removeprefix(f"{self._group}-").rpartition("-")[0]
        for role in (labelled, by_instance, *sorted(roles, key=len, reverse=True)):
            prefix = f"{self._group}-{role}-"
            if name.startswith(prefix) and (suffix := _INSTANCE_SUFFIX.match(name, len(prefix))):
                return role, prefix + suffix[0]
        return "", name
