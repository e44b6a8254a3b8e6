"""Fits instances into topology domains: each whole or not at all, and in the tightest domain that holds it.

Instances that are alike go as one batch. The domain that is tightest for one of them stays so until it is
full, so a batch costs one look at each node, however many instances it has.
"""

from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from msgspec.structs import replace

from understudy.controllers.api.core import Container, Pod
from understudy.controllers.api.topology import PINNED, Pack, packing_of
from understudy.controllers.shared.capacity import Demand, Room

Nodes = Sequence[str]


@dataclass(eq=False, kw_only=True)
class _Unit:
    pack: Pack
    homes: Mapping[str, str] = field(default_factory=dict)
    """By level: the domain in which some of its pods are already."""
    tried: Sequence[str] = ()
    """Domains of the required level in which it has failed, oldest first. They come last."""
    wants_slack: bool = False
    """The roomiest domain comes first, since the model may count places that the scheduler will refuse."""
    favourites: Collection[str] = ()
    """Nodes that come first, as do their domains."""
    rank: int = 0
    """When there is not room for all, the lowest goes first."""


@dataclass(eq=False, kw_only=True)
class Batch(_Unit):
    """Instances that are alike. `pack` holds for each of them alone."""

    demands: list[Demand]
    count: int = 1
    seats: list[list[str]] = field(default_factory=list)
    """For each instance that has found room, the node of each demand."""

    @property
    def batches(self) -> list["Batch"]:
        return [self]


@dataclass(eq=False, kw_only=True)
class Scope(_Unit):
    """`pack` holds for all its members together."""

    members: list["Batch | Scope"] = field(default_factory=list)
    whole: bool = True
    """It enters no required domain that would hold only some of them."""
    barred: Collection[str] = ()
    """Domains of the required level."""

    @cached_property
    def batches(self) -> list[Batch]:
        return [batch for member in self.members for batch in member.batches]


Unit = Batch | Scope


def pack(room: Room, units: Sequence[Unit], nodes: Nodes) -> None:
    """Fills in the batches' seats, and takes that room."""
    everything = Scope(pack=Pack(), members=list(units))
    before, packer = _progress(everything), _Packer(room)
    packer.place_all(units, nodes)
    placed = _progress(everything)
    if len(placed) < 2 or placed == before or _is_complete(everything):
        return
    # With instances of several sizes, the tightest fit can leave gaps that are too small for any of them.
    packer.undo(everything, before)
    _Packer(room, avoids_gaps=True).place_all(units, nodes)
    if not all(now >= first for now, first in zip(_progress(everything), placed, strict=True)):
        packer.undo(everything, before)
        packer.place_all(units, nodes)


def place_again(room: Room, pods: Sequence[Pod]) -> list[str] | None:
    """As `Room.place`, for successors of the pods of one instance, which choose their own domain afresh."""
    demands = [demand_of(pod) for pod in pods]
    packing = packing_of(pods[0].metadata.annotations) if pods else None
    if not packing:
        return room.place(demands)
    batch = Batch(pack=packing.instance, demands=demands)
    pack(room, [batch], _within_rules(room, pods[0]))
    return next(iter(batch.seats), None)


def domains_for(room: Room, pod: Pod) -> Sequence[Nodes]:
    """A successor of the pod's instance must fit within one of these."""
    nodes, key = _within_rules(room, pod), packing_of(pod.metadata.annotations).instance.required
    return list(domains(room, nodes, key).values()) if key else [nodes]


def _within_rules(room: Room, pod: Pod) -> Nodes:
    """A domain that the pod shares with other instances stays theirs while any of them is there."""
    nodes = list(room.nodes)
    for key in filter(None, (each.pack.required for each in packing_of(pod.metadata.annotations).shared)):
        if home := room.domain_of(pod, key):
            nodes = domains(room, nodes, key).get(home, [])
    return nodes


def demand_of(pod: Pod) -> Demand:
    """What the pod asked of a node before it was given a domain."""
    spec, pinned = pod.spec, pod.metadata.annotations.get(PINNED)
    if pinned is None and not spec.scheduling_gates:
        return Demand.of(spec)
    keys = (pinned or "").split(",")
    return Demand.of(
        replace(
            spec,
            node_selector={key: value for key, value in spec.node_selector.items() if key not in keys},
            affinity=spec.affinity.only_required(),
            scheduling_gates=(),
            containers=tuple(map(_without_ports, spec.containers)),
        )
    )


def domains(room: Room, nodes: Nodes, key: str) -> dict[str, list[str]]:
    """The nodes of each domain of that level. One without the label is in none."""
    found: dict[str, list[str]] = {}
    for name in nodes:
        if value := room.nodes[name].metadata.labels.get(key):
            found.setdefault(value, []).append(name)
    return found


def home_of(room: Room, unit: Unit, key: str) -> str | None:
    """The domain of that level to which the unit is tied by now. A batch's instances each have their own."""
    if key in unit.homes or isinstance(unit, Batch):
        return unit.homes.get(key)
    node = next((batch.seats[0][0] for batch in unit.batches if batch.seats), None)
    return room.nodes[node].metadata.labels.get(key) if node else None


def _largest_demand(unit: Unit) -> Demand:
    return max((each for batch in unit.batches for each in batch.demands), key=lambda each: each.size)


def places(room: Room, nodes: Nodes, demand: Demand) -> int:
    return sum(demand.times_in(room.free(name)) for name in nodes if demand.admits(room.nodes[name]))


class _Packer:
    def __init__(self, room: Room, *, avoids_gaps: bool = False) -> None:
        self._room = room
        self._avoids_gaps = avoids_gaps

    def place_all(self, units: Sequence[Unit], nodes: Nodes, *, by_rank: bool = True) -> None:
        """The largest go first, since small ones fit the gaps that they leave."""
        waiting = sorted((each for each in units if not _is_complete(each)), key=_size, reverse=True)
        for unit in sorted(waiting, key=lambda each: each.rank) if by_rank else waiting:
            if isinstance(unit, Batch):
                self._place_batch(unit, nodes)
            else:
                self._place_scope(unit, nodes)

    def undo(self, scope: Scope, progress: Sequence[int]) -> None:
        for batch, count in zip(scope.batches, progress, strict=True):
            while len(batch.seats) > count:
                for node, demand in zip(batch.seats.pop(), batch.demands, strict=True):
                    self._room.give_back(node, demand)

    def _place_batch(self, batch: Batch, nodes: Nodes) -> None:
        outer = self._choices(batch, batch.pack.required, nodes)
        for domain in self._preferred(batch, outer):
            self._fill(batch, [domain])
        for domain in outer:
            self._fill(batch, self._widening(batch, domain))

    def _place_scope(self, scope: Scope, nodes: Nodes) -> None:
        required, before = scope.pack.required, _progress(scope)
        may_stay_partial = not required or home_of(self._room, scope, required) is not None
        outer = self._choices(scope, required, nodes)
        for domain in self._preferred(scope, outer):
            self.place_all(scope.members, domain, by_rank=False)
            if _is_complete(scope):
                return
            self.undo(scope, before)
        for domain in outer:
            self._spread(scope, domain, by_rank=False)
            if _is_complete(scope):
                return
            self.undo(scope, before)
        if may_stay_partial or not scope.whole:
            demand = _largest_demand(scope)
            for domain in sorted(outer, key=lambda each: -places(self._room, each, demand)):
                self._spread(scope, domain, by_rank=True)
                if _progress(scope) != before:
                    return

    def _spread(self, scope: Scope, nodes: Nodes, *, by_rank: bool) -> None:
        if scope.pack.preferred:
            for part in self._widening(scope, nodes):
                self.place_all(scope.members, part, by_rank=by_rank)
        self.place_all(scope.members, nodes, by_rank=by_rank)

    def _fill(self, batch: Batch, parts: Sequence[Nodes]) -> None:
        """Seats instances on these nodes until one does not fit, using the parts in their order."""
        if _is_complete(batch):
            return
        room = self._room
        queues = {
            demand: deque(name for part in parts for name in self._fullest_first(batch, demand, part))
            for demand in set(batch.demands)
        }
        order = sorted(range(len(batch.demands)), key=lambda index: batch.demands[index].size, reverse=True)
        while not _is_complete(batch):
            chosen: dict[int, str] = {}
            for index in order:
                queue = queues[demand := batch.demands[index]]
                while queue and not demand.times_in(room.free(queue[0])):
                    queue.popleft()
                if not queue:
                    for placed, name in chosen.items():
                        room.give_back(name, batch.demands[placed])
                    return
                chosen[index] = queue[0]
                room.take(queue[0], demand)
            batch.seats.append([chosen[index] for index in range(len(order))])

    def _fullest_first(self, batch: Batch, demand: Demand, nodes: Nodes) -> Nodes:
        room = self._room
        admitted = (name for name in nodes if demand.admits(room.nodes[name]))
        return sorted(admitted, key=lambda n: (n not in batch.favourites, demand.times_in(room.free(n)), n))

    def _preferred(self, unit: Unit, outer: Sequence[Nodes]) -> Iterator[Nodes]:
        for domain in outer if unit.pack.preferred else ():
            if not _is_complete(unit):
                yield from self._choices(unit, unit.pack.preferred, domain)

    def _choices(self, unit: Unit, key: str, nodes: Nodes) -> Sequence[Nodes]:
        """The domains that the unit may enter, best first."""
        if not key:
            return [nodes]
        found = domains(self._room, nodes, key)
        if (home := home_of(self._room, unit, key)) is not None:
            return [found.get(home, [])]
        is_required, demand = key == unit.pack.required, _largest_demand(unit)
        tried = {name: turn for turn, name in enumerate(unit.tried, 1)} if is_required else {}
        barred = unit.barred if is_required and isinstance(unit, Scope) else ()
        room = {name: places(self._room, each, demand) for name, each in found.items() if name not in barred}
        step = unit.demands.count(demand) if self._avoids_gaps and isinstance(unit, Batch) else 1

        def order(name: str) -> tuple[int, int, int, int, str]:
            liked = sum(node in unit.favourites for node in found[name]) if unit.favourites else 0
            slack = -room[name] if unit.wants_slack else room[name]
            return tried.get(name, 0), -liked, room[name] % step, slack, name

        return [found[name] for name in sorted(filter(room.get, room), key=order)]

    def _widening(self, unit: Unit, nodes: Nodes) -> Sequence[Nodes]:
        """For a unit that no preferred domain holds: its home, then the roomiest, so that it spans few."""
        if not (key := unit.pack.preferred) or _is_complete(unit):
            return [nodes]
        room, demand, home = self._room, _largest_demand(unit), home_of(self._room, unit, key)
        found = domains(room, nodes, key)
        names = sorted(found, key=lambda name: (name != home, -places(room, found[name], demand), name))
        unlabelled = [name for name in nodes if not room.nodes[name].metadata.labels.get(key)]
        return [*(found[name] for name in names), unlabelled]


def _progress(scope: Scope) -> list[int]:
    return [len(batch.seats) for batch in scope.batches]


def _is_complete(unit: Unit) -> bool:
    return all(len(batch.seats) >= batch.count for batch in unit.batches)


def _size(unit: Unit) -> list[int]:
    """Of what must fit one domain."""
    copies = (
        demand.size
        for batch in unit.batches
        for demand in batch.demands
        for _ in range(batch.count if batch is not unit else 1)
    )
    return [sum(amounts) for amounts in zip(*copies, strict=True)]


def _without_ports(container: Container) -> Container:
    """Allocated ports would make every pod a demand of its own."""
    return replace(container, ports=())
