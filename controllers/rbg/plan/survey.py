"""The room in the cluster as all groups see it, kept from pass to pass so that none has to read every node.

Groups are planned side by side, and the scheduler binds a pod some time after it is sent. So room that is
meant for a pod counts as taken from the moment that a plan counts on it.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from understudy.controllers.api import labels
from understudy.controllers.api.core import PODS_BY_NODE, Node, Pod
from understudy.controllers.api.surge import is_draining
from understudy.controllers.api.topology import PLANNED_NODE
from understudy.controllers.shared.areas import Area, Site
from understudy.controllers.shared.capacity import Amounts, Demand, Room
from understudy.runtime.cache.reader import Cache
from understudy.runtime.cache.store import Index
from understudy.runtime.objects import Key


class Promise(NamedTuple):
    """Room that a plan counts on, and that the cache does not show."""

    node: str
    demand: Demand
    pod: Key | None
    """The gated pod that it is for. None for one that does not exist yet."""
    is_exclusive: bool


def _planned_node(pod: Pod) -> tuple[str, ...]:
    node = "" if pod.spec.node_name else pod.metadata.annotations.get(PLANNED_NODE)
    return (node,) if node else ()


_ON_THEIR_WAY = Index(Pod, _planned_node)
_Promises = dict[str, dict[Key, list[Promise]]]
"""By node and group."""


class _BookedRoom(Room):
    def __init__(self, cache: Cache, promises: _Promises) -> None:
        super().__init__(cache, (node for node in cache.list(Node) if not node.status.down))
        self._promises = promises

    def free(self, node: str) -> Amounts:
        if node not in self._free:
            super().free(node)
            coming = (Demand.of(pod.spec) for pod in self._cache.find(_ON_THEIR_WAY, node) if pod.live)
            for demand in (*coming, *(each.demand for each in self._promised(node))):
                self.take(node, demand)
        return self._free[node]

    def forget(self, node: str) -> None:
        self._free.pop(node, None)

    def is_claimed(self, node: str) -> bool:
        pods = (*self._cache.find(PODS_BY_NODE, node), *self._cache.find(_ON_THEIR_WAY, node))
        has_pod = any(labels.GROUP_UNIQUE_HASH in pod.metadata.labels and not pod.finished for pod in pods)
        return has_pod or any(each.is_exclusive for each in self._promised(node))

    def _promised(self, node: str) -> Iterator[Promise]:
        for promises in self._promises.get(node, {}).values():
            for promise in promises:
                pod = promise.pod and self._cache.get(Pod, promise.pod)
                if promise.pod is None or (pod and pod.awaits_domain):
                    yield promise


class Survey:
    """It reads nothing until a group asks for room."""

    def __init__(self) -> None:
        self._promises: _Promises = {}
        self._promised_nodes: dict[Key, set[str]] = {}
        self._known: tuple[_BookedRoom, Site, list[Area]] | None = None

    @contextmanager
    def following(self, cache: Cache) -> Iterator[None]:
        cache.store(Pod).listeners.append(self._pod_changed)
        cache.store(Node).listeners.append(self._node_changed)
        try:
            yield
        finally:
            cache.store(Pod).listeners.remove(self._pod_changed)
            cache.store(Node).listeners.remove(self._node_changed)
            self._promises, self._promised_nodes, self._known = {}, {}, None

    def look(self, cache: Cache) -> tuple[Site, Sequence[Area]]:
        """The site, with all that was taken in thought given back, and its areas in the order to try."""
        if self._known is None:
            room = _BookedRoom(cache, self._promises)
            site = Site(room, room.is_claimed)
            calm = [name for name, node in room.nodes.items() if not is_draining(node)]
            self._known = room, site, [Area(site, calm)] * (len(calm) < len(room.nodes)) + [site.everywhere]
        _, site, areas = self._known
        while site.touched:
            self._forget(site.touched.pop())
        return site, areas

    def promise(self, group: Key, promises: Sequence[Promise]) -> None:
        """Replaces the group's earlier ones."""
        for node in self._promised_nodes.pop(group, ()):
            del self._promises[node][group]
            if not self._promises[node]:
                del self._promises[node]
            self._forget(node)
        for each in promises:
            self._promises.setdefault(each.node, {}).setdefault(group, []).append(each)
            self._promised_nodes.setdefault(group, set()).add(each.node)
            self._forget(each.node)

    def _forget(self, node: str) -> None:
        if self._known:
            room, site, _ = self._known
            room.forget(node)
            site.recount(node)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        for pod in filter(None, (old, new)) if self._known else ():
            for node in (pod.spec.node_name, *_planned_node(pod)):
                self._forget(node)

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if self._known and not (old and new and _what_is_read(old) == _what_is_read(new)):
            self._known = None


def _what_is_read(node: Node) -> object:
    return node.metadata.labels, node.spec, node.status.allocatable, node.status.down, is_draining(node)
