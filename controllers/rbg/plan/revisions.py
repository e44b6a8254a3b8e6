"""A group's ControllerRevisions: one for each accepted spec, and the source of its older blueprints."""

from collections.abc import Callable, Collection, Mapping

import msgspec

from understudy.controllers.api import labels
from understudy.controllers.api.core import ControllerRevision
from understudy.controllers.api.group import GroupSpec, RoleBasedGroup
from understudy.controllers.rbg.spec.resolution import Resolved
from understudy.controllers.rbg.template.blueprint import Blueprint
from understudy.controllers.rbg.template.revisions import stored_spec
from understudy.runtime.cache.reader import Cache
from understudy.runtime.objects import Key, Meta

KEPT = 5


class Revisions:
    def __init__(
        self,
        cache: Cache,
        group: RoleBasedGroup,
        blueprints_in: Callable[[ControllerRevision], Mapping[str, Blueprint]],
    ) -> None:
        self._cache = cache
        self._group = group
        self._blueprints_in = blueprints_in

    def blueprint(self, role: str, revision: str) -> Blueprint | None:
        holder = self._holder(role, revision)
        return self._blueprints_in(holder)[role] if holder else None

    def last_accepted(self) -> tuple[GroupSpec, Resolved] | None:
        for stored in self._newest_first():
            if blueprints := self._blueprints_in(stored):
                spec = msgspec.convert(stored_spec(stored.data), GroupSpec)
                if len(blueprints) == len(spec.roles):
                    return spec, Resolved(_hash_of(stored), stored.encoded, dict(blueprints), ())
        return None

    def missing(self, resolved: Resolved) -> ControllerRevision | None:
        """The object that would make this the newest revision, unless it is."""
        newest = next(iter(self._newest_first()), None)
        if newest and _hash_of(newest) == resolved.revision:
            return None
        namespace, group = self._group.key
        number = newest.revision + 1 if newest else 1
        # A deleted group of the same name may have left one behind.
        while self._cache.get(ControllerRevision, Key(namespace, f"{group}-{resolved.revision}-{number}")):
            number += 1
        return revision_object(self._group, resolved, number)

    def obsolete(self, needed: Callable[[], Collection[tuple[str, str]]]) -> list[ControllerRevision]:
        """The oldest, except those that hold one of the `needed` roles and revisions."""
        if not (oldest := self._newest_first()[KEPT:]):
            return []
        holders = {holder.key for role, revision in needed() if (holder := self._holder(role, revision))}
        return [stored for stored in oldest if stored.key not in holders and not stored.deleting]

    def _newest_first(self) -> list[ControllerRevision]:
        return sorted(self._cache.owned(ControllerRevision, self._group), key=lambda each: -each.revision)

    def _holder(self, role: str, revision: str) -> ControllerRevision | None:
        for stored in self._newest_first():
            if (found := self._blueprints_in(stored).get(role)) and found.revision == revision:
                return stored
        return None


def revision_object(group: RoleBasedGroup, resolved: Resolved, number: int) -> ControllerRevision:
    namespace, name = group.key
    metadata = Meta(
        name=f"{name}-{resolved.revision}-{number}",
        namespace=namespace,
        labels={labels.GROUP_NAME: name, labels.GROUP_REVISION: resolved.revision},
        owner_references=(group.as_owner(),),
    )
    return ControllerRevision(metadata, number, resolved.encoded)


def _hash_of(stored: ControllerRevision) -> str:
    return stored.metadata.labels.get(labels.GROUP_REVISION, "")
