"""Where room that seems to be there is not certain."""

from collections import Counter
from collections.abc import Sequence

from understudy.controllers.api.core import Pod
from understudy.controllers.api.surge import (
    Cause,
    Why,
)
from understudy.controllers.api.topology import packing_of
from understudy.controllers.shared.capacity import Demand, Room
from understudy.controllers.shared.packing import domains_for
from understudy.controllers.surge.forecast.allowances import Allowance, spares_of
from understudy.controllers.surge.forecast.leavers import Action, Leaver
from understudy.runtime.cache.reader import Cache


def _demands(allowance: Allowance) -> Counter[Demand]:
    return Counter(demand for each in (*allowance.leavers, *spares_of(allowance)) for demand in each.demands)


def room_seekers(cache: Cache, allowances: Sequence[Allowance]) -> Counter[Demand]:
    """Every pod that may look for a node during the drain."""
    seekers = Counter(Demand.of(pod.spec) for pod in cache.list(Pod) if pod.live and not pod.spec.node_name)
    for allowance in allowances:
        seekers.update(_demands(allowance))
    return seekers


def doubt_about(allowance: Allowance, seekers: Counter[Demand], room: Room) -> Why | None:
    """None if the allowance gets the room that it needs, wherever the scheduler puts each displaced pod."""
    needy = [each for each in allowance.leavers if not each.started]
    if len(needy) <= allowance.slack or all(
        each.action is Action.EVICT and each.why.cause is not Cause.AFTER_OTHERS for each in needy
    ):
        return None
    for leaver in needy:
        local = (each for each in leaver.subject.claims if "ReadWriteMany" not in each.spec.access_modes)
        rules = (
            *map(room.unknown_rule, leaver.pods),
            *(f"the volume of {each.metadata.name}" for each in local),
        )
        if rule := next(filter(None, rules), None):
            return Why(
                Cause.ROOM_UNKNOWN, f"Whether its replacement fits depends on {rule}, which is not modelled."
            )

    own = Counter(demand for leaver in needy for demand in leaver.demands)
    rivals = seekers - _demands(allowance)
    # An instance that finds room for only some of its pods keeps that, so slack helps only with single pods.
    excused = allowance.slack if all(len(each.pods) == 1 for each in needy) and len(own) == 1 else 0
    if len(own) > 1:
        own.update(demand for each in spares_of(allowance) for demand in each.demands)
    for demand, count in own.items():
        leaver, others = (
            next(each for each in needy if demand in each.demands),
            rivals + own - Counter({demand: count}),
        )
        if _sure_places(room, leaver, demand, others, count - excused) < count - excused:
            return Why(
                Cause.ROOM_UNKNOWN, "Room is so tight that it depends on where the scheduler puts other pods."
            )
    return None


def _sure_places(room: Room, leaver: Leaver, demand: Demand, rivals: Counter[Demand], enough: int) -> int:
    """Under a required level, places count only where a whole instance's are in one domain."""
    if not (packing := packing_of(leaver.pods[0].metadata.annotations)).required:
        return room.sure_places(demand, rivals, enough)
    step = leaver.demands.count(demand) if packing.instance.required else 1
    parts = (room.only(area.nodes) for area in domains_for(room, leaver.pods[0]))
    return sum(part.sure_places(demand, rivals) // step * step for part in parts)
