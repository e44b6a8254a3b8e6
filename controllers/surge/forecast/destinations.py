"""The room that a drain can use."""

from collections import Counter
from collections.abc import Collection
from datetime import datetime
from math import ceil

from understudy.controllers.api.core import Node, Pod
from understudy.controllers.api.surge import (
    Cause,
    RoleKey,
    Surge,
    is_draining,
)
from understudy.controllers.shared.capacity import Room
from understudy.controllers.shared.packing import place_again
from understudy.controllers.surge.strategies.group import role_pods
from understudy.controllers.surge.subject import (
    by_instance,
    subject_of,
)
from understudy.runtime.cache.reader import Cache
from understudy.runtime.cache.store import Index

_MOVED = Index(Surge, lambda surge: (True,) if surge.status.reason == Cause.MOVED else ())


def destination_nodes(cache: Cache, drained: Collection[str]) -> list[Node]:
    """The nodes that can take pods, by name."""
    nodes = (each for each in cache.list(Node) if not (is_draining(each) or each.status.down))
    return sorted((each for each in nodes if each.metadata.name not in drained), key=lambda each: each.key)


def returning(cache: Cache, now: datetime) -> list[list[Pod]]:
    """The instances that left with no spare, and have no node yet. The next room is theirs.

    Their pods may not exist for the moment, and a spare that took their place would keep them down.
    """
    waiting: list[list[Pod]] = []
    for role, moved in Counter(surge.role_key for surge in cache.find(_MOVED, True)).items():
        if instances := instances_of(cache, role):
            model = max(instances, key=len)
            placed = sum(bool(pod.spec.node_name) for pods in instances for pod in pods)
            lacking = ceil(subject_of(cache, model[0], now).replicas - placed / len(model))
            waiting += [model] * min(moved, lacking)
    return waiting


def room_beside(cache: Cache, drained: Collection[str], now: datetime) -> Room:
    room = Room(cache, destination_nodes(cache, drained))
    for instance in returning(cache, now):
        place_again(room, instance)
    return room


def instances_of(cache: Cache, role: RoleKey) -> list[list[Pod]]:
    return list(by_instance(role_pods(cache, role)).values())
