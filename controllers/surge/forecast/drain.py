"""Puts together the forecast of one drain."""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from understudy.controllers.api.core import PODS_BY_NODE, Pod
from understudy.controllers.api.surge import (
    Cause,
    Why,
)
from understudy.controllers.shared.capacity import Amounts, Room, total
from understudy.controllers.shared.workload_pods import is_held
from understudy.controllers.surge.forecast.allowances import (
    Placements,
    Serving,
    allowances_of,
    extra_gpus,
    find_room,
)
from understudy.controllers.surge.forecast.doubts import doubt_about, room_seekers
from understudy.controllers.surge.forecast.leavers import Action, Leaver, leaver_key, leavers_of
from understudy.runtime.cache.reader import Cache


class Row(NamedTuple):
    pod: Pod
    workload: str
    action: Action
    why: Why
    extra: Amounts = {}
    """What its replacement asks for. For a group, a whole spare, shown on one pod of the instance."""


@dataclass
class Forecast(Placements):
    rows: list[Row] = field(default_factory=list)
    extra_gpus: int = 0
    """The free GPUs that other nodes must have, for everything to move with nothing down."""


def of_drain(
    cache: Cache,
    nodes: Collection[str],
    room: Room,
    now: datetime,
    *,
    sure: bool = False,
    later: bool = False,
    serving: Serving | None = None,
) -> Forecast:
    """Uses up `room`. With `sure`, an outcome that depends on the scheduler's choices is UNKNOWN.

    A drain that comes `later` finds today's surges and rollouts over. Drains in turn may share `serving`.
    """
    pods = sorted(
        (pod for name in nodes for pod in cache.find(PODS_BY_NODE, name)),
        key=lambda pod: (pod.spec.node_name, pod.key),
    )
    leavers = leavers_of(cache, pods, now, later=later)
    allowances = allowances_of(cache, leavers.values(), {} if serving is None else serving)
    seekers = room_seekers(cache, allowances) if sure else None
    doubts = [(allowance, doubt_about(allowance, seekers, room)) for allowance in allowances if seekers]

    result = Forecast(extra_gpus=sum(map(extra_gpus, allowances)))
    for allowance in allowances:
        for leaver in allowance.leavers:
            find_room(leaver, allowance, room, result)
        for node, demand in allowance.spare:
            room.give_back(node, demand)
    for allowance, doubt in doubts:
        if doubt and all(each.action is not Action.BLOCK for each in allowance.leavers):
            allowance.leavers[-1].action, allowance.leavers[-1].why = Action.UNKNOWN, doubt

    first_pods = {leaver_key(pod): pod for pod in reversed(pods)}
    result.rows = [
        _row(pod, leavers[leaver_key(pod)], is_first=first_pods[leaver_key(pod)] is pod) for pod in pods
    ]
    return result


def _row(pod: Pod, leaver: Leaver, *, is_first: bool) -> Row:
    reference = leaver.subject.reference
    workload = f"{reference.kind}/{reference.name}" if reference else ""
    wants_room = leaver.action is Action.SURGE or leaver.why.cause in (Cause.NO_ROOM, Cause.ROOM_UNKNOWN)
    shows_size = wants_room and is_first and not is_held(pod)
    extra = total(each.requests for each in leaver.demands) if shows_size else {}
    return Row(pod, workload, leaver.action, leaver.why, extra)
