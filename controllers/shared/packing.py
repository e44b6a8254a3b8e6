"""Fits instances into topology domains: each whole or not at all, and in the tightest domain that holds it.

Instances that are alike go as one batch. The domain that is tightest for one of them stays so until it is
full, so a batch costs one look at each node, however many instances it has.
"""

from collections import deque
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain

from msgspec.structs import replace

from understudy.controllers.api.core import Pod
from understudy.controllers.api.labels import INSTANCE_NAME
from understudy.controllers.api.pod_parts import Container
from understudy.controllers.api.scheduling import Affinity
from understudy.controllers.api.topology import PINNED, Pack, packing_of
from understudy.controllers.shared.areas import Area, Site
from understudy.controllers.shared.capacity import Demand, Room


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
    """It enters a required domain only with all of them. Otherwise those of rank 0 are enough."""
    exclusive: bool = False
    """It enters no required domain that another exclusive group has claimed."""

    @cached_property
    def batches(self) -> list[Batch]:
        return [batch for member in self.members for batch in member.batches]


Unit = Batch | Scope


def pack(site: Site, units: Sequence[Unit], area: Area) -> None:
    """Fills in the batches' seats, and takes that room."""
    everything = Scope(pack=Pack(), members=list(units))
    before, packer = _progress(everything), _Packer(site)
    packer.place_all(units, area)
    placed = _progress(everything)
    if len(placed) < 2 or placed == before or _is_complete(everything):
        return
    # With instances of several sizes, the tightest fit can leave gaps that are too small for any of them.
    packer.undo(everything, before)
    _Packer(site, avoids_gaps=True).place_all(units, area)
    if not all(now >= first for now, first in zip(_progress(everything), placed, strict=True)):
        packer.undo(everything, before)
        packer.place_all(units, area)


def place_again(room: Room, pods: Sequence[Pod]) -> list[str] | None:
    """As `Room.place`, for successors of the pods of one instance, which choose their own domain afresh."""
    demands = [demand_of(pod) for pod in pods]
    packing = packing_of(pods[0].metadata.annotations) if pods else None
    if not packing:
        return room.place(demands)
    site, batch = Site(room), Batch(pack=packing.instance, demands=demands)
    pack(site, [batch], _within_rules(site, pods[0]))
    return next(iter(batch.seats), None)


def as_placed(pods: Iterable[Pod]) -> list[list[Pod]]:
    """Pods as they get room: those of an instance with a required level together, and any other alone."""
    found: dict[Hashable, list[Pod]] = {}
    for pod in pods:
        instance = pod.controller, pod.metadata.labels.get(INSTANCE_NAME)
        found.setdefault(instance if packing_of(pod.metadata.annotations).required else pod.key, []).append(
            pod
        )
    return list(found.values())


def domains_for(room: Room, pod: Pod) -> list[Area]:
    """A successor of the pod's instance must fit within one of these."""
    area, key = _within_rules(Site(room), pod), packing_of(pod.metadata.annotations).instance.required
    return list(area.domains(key).values()) if key else [area]


def _within_rules(site: Site, pod: Pod) -> Area:
    """A domain that the pod shares with other instances stays theirs while any of them is there."""
    area = site.everywhere
    for key in filter(None, (each.pack.required for each in packing_of(pod.metadata.annotations).shared)):
        if home := site.room.domain_of(pod, key):
            area = area.domain(key, home)
    return area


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
            affinity=Affinity(spec.affinity.only_required().node_affinity),
            scheduling_gates=(),
            containers=tuple(map(_plain, spec.containers)),
            init_containers=tuple(map(_plain, spec.init_containers)),
        )
    )


def home_of(site: Site, unit: Unit, key: str) -> str | None:
    """The domain of that level to which the unit is tied by now. A batch's instances each have their own."""
    if key in unit.homes or isinstance(unit, Batch):
        return unit.homes.get(key)
    node = next((batch.seats[0][0] for batch in unit.batches if batch.seats), None)
    return (site.label(node, key) or None) if node else None


class _Packer:
    def __init__(self, site: Site, *, avoids_gaps: bool = False) -> None:
        self._site = site
        self._avoids_gaps = avoids_gaps

    def place_all(self, units: Sequence[Unit], area: Area, *, by_rank: bool = True) -> None:
        """The largest go first, since small ones fit the gaps that they leave."""
        waiting = sorted((each for each in units if not _is_complete(each)), key=_size, reverse=True)
        for unit in sorted(waiting, key=lambda each: each.rank) if by_rank else waiting:
            if isinstance(unit, Batch):
                self._place_batch(unit, area)
            else:
                self._place_scope(unit, area)

    def undo(self, scope: Scope, progress: Sequence[int]) -> None:
        for batch, count in zip(scope.batches, progress, strict=True):
            while len(batch.seats) > count:
                for node, demand in zip(batch.seats.pop(), batch.demands, strict=True):
                    self._site.give_back(node, demand)

    def _place_batch(self, batch: Batch, area: Area) -> None:
        outer = self._choices(batch, batch.pack.required, area)
        for domain in chain(self._preferred(batch, outer), outer):
            self._fill(batch, domain)
            if _is_complete(batch):
                return

    def _place_scope(self, scope: Scope, area: Area) -> None:
        required, before = scope.pack.required, _progress(scope)
        outer = self._choices(scope, required, area)
        for domain in chain(self._preferred(scope, outer), outer):
            self._spread(scope, domain, by_rank=False)
            if _is_complete(scope):
                return
            self.undo(scope, before)
        is_free_to_choose = bool(required) and home_of(self._site, scope, required) is None
        if is_free_to_choose and scope.whole:
            return
        demand, needed = _largest_demand(scope), [each for each in scope.batches if each.rank == 0]
        for domain in sorted(self._choices(scope, required, area, least=1), key=lambda e: -e.places(demand)):
            self._spread(scope, domain, by_rank=True)
            if not is_free_to_choose or (_progress(scope) != before and all(map(_is_complete, needed))):
                return
            self.undo(scope, before)

    def _spread(self, scope: Scope, area: Area, *, by_rank: bool) -> None:
        for part in (*self._widening(scope, area), area):
            self.place_all(scope.members, part, by_rank=by_rank)

    def _fill(self, batch: Batch, area: Area) -> None:
        """Seats instances there until one does not fit."""
        site, free = self._site, self._site.room.free
        turns = {node: turn for turn, part in enumerate(self._widening(batch, area)) for node in part.nodes}

        def fullest_first(demand: Demand) -> deque[str]:
            def order(node: str) -> tuple[int, bool, int, str]:
                return (
                    turns.get(node, len(turns)),
                    node not in batch.favourites,
                    demand.times_in(free(node)),
                    node,
                )

            return deque(sorted(area.admitting(demand), key=order))

        queues = {demand: fullest_first(demand) for demand in set(batch.demands)}
        order = sorted(range(len(batch.demands)), key=lambda index: batch.demands[index].size, reverse=True)
        while not _is_complete(batch):
            chosen: dict[int, str] = {}
            for index in order:
                queue = queues[demand := batch.demands[index]]
                while queue and not demand.times_in(free(queue[0])):
                    queue.popleft()
                if not queue:
                    for placed, name in chosen.items():
                        site.give_back(name, batch.demands[placed])
                    return
                chosen[index] = queue[0]
                site.take(queue[0], demand)
            batch.seats.append([chosen[index] for index in range(len(order))])

    def _preferred(self, unit: Unit, outer: Sequence[Area]) -> Iterator[Area]:
        for domain in outer if unit.pack.preferred else ():
            yield from self._choices(unit, unit.pack.preferred, domain)

    def _choices(self, unit: Unit, key: str, area: Area, least: int = 0) -> Sequence[Area]:
        """The domains that may hold the unit, or at `least` so many of its largest pods, best first."""
        if not key:
            return [area]
        if (home := home_of(self._site, unit, key)) is not None:
            return [area.domain(key, home)]
        is_required, demand, found = key == unit.pack.required, _largest_demand(unit), area.domains(key)
        least = least or sum(each.demands.count(demand) * _copies(each, unit) for each in unit.batches) or 1
        room = {name: count for name, each in found.items() if (count := each.places(demand)) >= least}
        if is_required and isinstance(unit, Scope) and unit.exclusive:
            room = {name: count for name, count in room.items() if not found[name].is_claimed()}
        tried = {name: turn for turn, name in enumerate(unit.tried, 1)} if is_required else {}
        liked = {self._site.label(node, key) for node in unit.favourites}
        step, sign = least if self._avoids_gaps else 1, -1 if unit.wants_slack else 1

        def order(name: str) -> tuple[int, int, int, int]:
            return tried.get(name, 0), name not in liked, room[name] % step, sign * room[name]

        return [found[name] for name in sorted(room, key=order)]

    def _widening(self, unit: Unit, area: Area) -> Sequence[Area]:
        """The area's preferred domains: the unit's home, then the roomiest, so that it spans few."""
        if not (key := unit.pack.preferred):
            return []
        demand, home, found = _largest_demand(unit), home_of(self._site, unit, key), area.domains(key)
        return [found[name] for name in sorted(found, key=lambda n: (n != home, -found[n].places(demand)))]


def _largest_demand(unit: Unit) -> Demand:
    return max((each for batch in unit.batches for each in batch.demands), key=lambda each: each.size)


def _copies(batch: Batch, unit: Unit) -> int:
    """How many of the batch's instances must still fit one domain of the unit."""
    return 1 if batch is unit else batch.count - len(batch.seats)


def _progress(scope: Scope) -> list[int]:
    return [len(batch.seats) for batch in scope.batches]


def _is_complete(unit: Unit) -> bool:
    return all(len(batch.seats) >= batch.count for batch in unit.batches)


def _size(unit: Unit) -> list[int]:
    """Of what must fit one domain."""
    sizes = (
        [n * _copies(batch, unit) for n in each.size] for batch in unit.batches for each in batch.demands
    )
    return [sum(amounts) for amounts in zip(*sizes, strict=True)]


def _plain(container: Container) -> Container:
    """Names, images and ports would make each role's pods, or each pod, a demand to be counted anew."""
    return Container("", resources=container.resources, restart_policy=container.restart_policy)
