"""Finds a group's own objects that have lost their owner, by an edit, `--cascade=orphan` or a restore."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from understudy.controllers.api.core import ConfigMap, ControllerRevision, Pod, Service
from understudy.controllers.api.group import RoleBasedGroup
from understudy.controllers.rbg.plan.model import Verb, Write
from understudy.controllers.shared.ownership import former_group, with_owner
from understudy.runtime.cache.reader import Cache
from understudy.runtime.cache.store import Index, T
from understudy.runtime.objects import Object

KINDS: tuple[type[Object], ...] = (ControllerRevision, Service, ConfigMap, Pod)


@cache
def _by_former_group(kind: type[Any]) -> Index[Any]:
    return Index(kind, former_group)


def of(cache: Cache, group: RoleBasedGroup, kind: type[T]) -> list[T]:
    return cache.find(_by_former_group(kind), group.key)


def adoptions(cache: Cache, group: RoleBasedGroup, pod_group: type[Object]) -> Iterator[Write]:
    for orphan in (each for kind in (*KINDS, pod_group) for each in of(cache, group, kind)):
        if not orphan.deleting:
            yield Write(Verb.ADOPT, orphan, with_owner(orphan, group))
