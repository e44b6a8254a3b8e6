"""What draining some nodes would do to each pod on them. It only reads, and needs no operator."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import NamedTuple

from msgspec.structs import replace

from understudy import snapshot
from understudy.controllers.api.core import (
    PODS_BY_NODE,
    Deployment,
    Namespace,
    Node,
    PersistentVolumeClaim,
    Pod,
    PodDisruptionBudget,
    ReplicaSet,
    StatefulSet,
    cluster_key,
)
from understudy.controllers.api.group import RoleBasedGroup
from understudy.controllers.api.policy import CoordinatedPolicy
from understudy.controllers.api.surge import Cause, Surge
from understudy.controllers.shared.capacity import Demand, Room, gpus
from understudy.controllers.shared.packing import as_placed, place_again
from understudy.controllers.surge import forecast
from understudy.controllers.surge.forecast import Action, Forecast
from understudy.controllers.surge.forecast.quotas import ResourceQuota, under_quotas
from understudy.runtime import errors
from understudy.runtime.cache.reader import Cache
from understudy.runtime.kinds import Lease
from understudy.runtime.kube import discovery
from understudy.runtime.kube.client import Client
from understudy.runtime.objects import Key, Object

_KINDS: tuple[type[Object], ...] = (
    Node,
    Pod,
    PodDisruptionBudget,
    ReplicaSet,
    Deployment,
    StatefulSet,
    RoleBasedGroup,
    CoordinatedPolicy,
    PersistentVolumeClaim,
    Surge,
    Namespace,
)
_LEASE = "understudy"
_LEASE_EXPIRED_AFTER = timedelta(minutes=1)
"""Well past a takeover, and what two clocks usually differ by."""


class Step(NamedTuple):
    """Nodes that are drained together."""

    nodes: Sequence[str]
    forecast: Forecast
    estimate: bool = False
    """It starts from a guess at where the scheduler put the pods of earlier steps."""

    @property
    def may_hang(self) -> bool:
        return any(row.action in (Action.BLOCK, Action.UNKNOWN) for row in self.forecast.rows)

    @property
    def needs_operator(self) -> bool:
        """With no operator, `always` holds nothing, and every other wait is for a PDB that stays shut."""
        rows = self.forecast.rows
        return any(
            row.action in (Action.SURGE, Action.MOVE) and row.why.cause is not Cause.ALWAYS for row in rows
        )


async def read(client: Client) -> Cache:
    """A plan is out of date a moment later anyway, so the API server may answer from its own cache."""
    cache = Cache()
    await snapshot.load(cache, client, _KINDS, [""], exact=False)
    cache.load(ResourceQuota, ())
    return cache


async def add_quotas(cache: Cache, client: Client) -> None:
    with suppress(errors.Forbidden):
        await snapshot.load(cache, client, [ResourceQuota], [""], exact=False)


async def why_no_operator(client: Client, now: datetime) -> str | None:
    """None if one leads, and also where that cannot be told."""
    if await discovery.missing(client, [Surge.resource]):
        return "Understudy is not installed here, and no pod surges until it is."
    leases: list[Lease] = []
    with suppress(errors.Forbidden):
        leases = await client.list(Lease, fields=f"metadata.name={_LEASE}")
    if not leases or any(_is_held(lease, now) for lease in leases):
        return None
    return (
        f"No Understudy replica holds the Lease {leases[0].key}, so nothing surges, and a group's own "
        "PodDisruptionBudget refuses every eviction. Start the operator, or run `understudy release`."
    )


def _is_held(lease: Lease, now: datetime) -> bool:
    renewed = lease.spec.renew_time
    return bool(
        lease.spec.holder_identity
        and renewed
        and now < datetime.fromisoformat(renewed) + _LEASE_EXPIRED_AFTER
    )


def together(cache: Cache, names: Collection[str], now: datetime) -> Step:
    """Raises SetupError for a node that does not exist."""
    for name in names:
        if cache.get(Node, cluster_key(name)) is None:
            raise errors.SetupError(f"there is no node {name!r}")
    room = forecast.room_beside(cache, names, now)
    return Step(list(names), _forecast(cache, names, room, now, {}, sure=True))


def one_by_one(cache: Cache, pool: Collection[str], now: datetime) -> list[Step]:
    """Plans an upgrade in which each node is drained, and comes back before the next. It changes `cache`.

    The emptiest go first, since each then takes pods that need not move again. One that would hang is put
    off until the others have been done.
    """
    waiting = sorted(
        pool, key=lambda name: (_gpus_in_use(cache, name), len(cache.find(PODS_BY_NODE, name)), name)
    )
    room = forecast.room_beside(cache, (), now)
    steps: list[Step] = []
    serving: forecast.Serving = {}
    estimate = False
    while True:
        hanging: list[Step] = []
        for name in waiting:
            before, others = room.checkpoint(), room.without(name)
            drained = _forecast(cache, [name], others, now, serving, later=estimate)
            if any(row.action is Action.BLOCK for row in drained.rows):
                hanging.append(Step([name], drained, estimate))
                room.roll_back(before)
                continue
            if drained.destinations and not estimate:  # being sure reads the whole cluster, so only now
                room.roll_back(before)
                drained = _forecast(cache, [name], others, now, serving, sure=True)
            steps.append(Step([name], drained, estimate))
            estimate |= bool(drained.destinations)
            room = _after(cache, name, drained, others)
        if len(hanging) in (0, len(waiting)):
            return steps + hanging
        waiting = [step.nodes[0] for step in hanging]


def _forecast(
    cache: Cache,
    names: Collection[str],
    room: Room,
    now: datetime,
    serving: forecast.Serving,
    *,
    sure: bool = False,
    later: bool = False,
) -> Forecast:
    result = forecast.of_drain(cache, names, room, now, serving=serving, sure=sure, later=later)
    result.rows = [under_quotas(cache, row) for row in result.rows]
    return result


def _after(cache: Cache, name: str, drained: Forecast, room: Room) -> Room:
    """Moves the pods in the cache, and brings the node back for those that found no room."""
    for key, destination in drained.destinations.items():
        _move(cache, key, destination)
    node = cache.get(Node, cluster_key(name))
    if node is not None and not node.status.down:
        room.add_first(replace(node, spec=replace(node.spec, unschedulable=False)))
    homeless = [pod for key, to in drained.destinations.items() if not to and (pod := cache.get(Pod, key))]
    for pods in as_placed(sorted(homeless, key=lambda pod: -gpus(Demand.of(pod.spec).requests))):
        for pod, found in zip(pods, place_again(room, pods) or (), strict=False):
            _move(cache, pod.key, found)
    return room


def _move(cache: Cache, key: Key, node: str) -> None:
    if pod := cache.get(Pod, key):
        newer = replace(pod.metadata, resource_version=str(int(pod.metadata.resource_version) + 1))
        cache.store(Pod).observe(replace(pod, metadata=newer, spec=replace(pod.spec, node_name=node)))


def _gpus_in_use(cache: Cache, node: str) -> int:
    return sum(gpus(Demand.of(pod.spec).requests) for pod in cache.find(PODS_BY_NODE, node) if pod.live)
