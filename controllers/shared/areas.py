"""Nodes as topology domains, each of which remembers how many pods it has room for."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property

from understudy.controllers.shared.capacity import Demand, Room

_MOST_REMEMBERED = 64


class Site:
    """A `Room` whose areas keep their counts until a node of theirs changes. Take room only through it."""

    def __init__(self, room: Room, is_claimed: Callable[[str], bool] = lambda node: False) -> None:
        """`is_claimed` says whether a node has, or will get, a pod of an exclusive group."""
        self.room = room
        self.is_claimed = is_claimed
        self.touched: set[str] = set()
        """The nodes on which room was taken or given back."""
        self.counted_in: dict[str, set[Area]] = {}

    @cached_property
    def everywhere(self) -> "Area":
        return Area(self, self.room.nodes)

    def label(self, node: str, key: str) -> str:
        return self.room.nodes[node].metadata.labels.get(key, "")

    def take(self, node: str, demand: Demand, count: int = 1) -> None:
        self.room.take(node, demand, count)
        self.touched.add(node)
        self.recount(node)

    def give_back(self, node: str, demand: Demand) -> None:
        self.take(node, demand, -1)

    def recount(self, node: str) -> None:
        for area in self.counted_in.pop(node, ()):
            area.forget()


class Area:
    """Some of a site's nodes."""

    def __init__(self, site: Site, nodes: Iterable[str]) -> None:
        self.nodes = tuple(nodes)
        self._site = site
        self._domains: dict[str, dict[str, Area]] = {}
        self._places: dict[Demand, int] = {}
        self._is_claimed: bool | None = None

    def domains(self, key: str) -> Mapping[str, "Area"]:
        """Its parts by their value of that label. A node without the label is in none."""
        if key not in self._domains:
            found: dict[str, list[str]] = {}
            for node in self.nodes:
                found.setdefault(self._site.label(node, key), []).append(node)
            self._domains[key] = {name: Area(self._site, found[name]) for name in sorted(found) if name}
        return self._domains[key]

    def domain(self, key: str, name: str) -> "Area":
        return self.domains(key).get(name) or Area(self._site, ())

    def admitting(self, demand: Demand) -> list[str]:
        nodes = self._site.room.nodes
        return [name for name in self.nodes if demand.admits(nodes[name])]

    def places(self, demand: Demand) -> int:
        if (count := self._places.get(demand)) is None:
            if len(self._places) >= _MOST_REMEMBERED:
                self._places.clear()
            free = map(self._site.room.free, self.admitting(demand))
            count = self._places[demand] = sum(map(demand.times_in, free))
            self._follow_nodes()
        return count

    def is_claimed(self) -> bool:
        if self._is_claimed is None:
            self._is_claimed = any(map(self._site.is_claimed, self.nodes))
            self._follow_nodes()
        return self._is_claimed

    def forget(self) -> None:
        self._places.clear()
        self._is_claimed = None

    def _follow_nodes(self) -> None:
        for node in self.nodes:
            self._site.counted_in.setdefault(node, set()).add(self)
