"""What to expect when a spare finds no room: a new node, a move within the role's budget, or neither."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from understudy.controllers.api.core import Node, Pod, cluster_key
from understudy.controllers.api.drainers import Drainer
from understudy.controllers.api.surge import MOVE_ANYWAY, Cause, Phase, Surge
from understudy.controllers.api.topology import packing_of
from understudy.controllers.shared import scale_up
from understudy.controllers.shared.capacity import Room
from understudy.controllers.shared.packing import as_placed, demand_of, place_again
from understudy.controllers.surge import forecast
from understudy.controllers.surge.lifecycle import LACKED_ROOM, Outlook, room_due
from understudy.controllers.surge.strategies.protocol import Progress
from understudy.controllers.surge.subject import Subject, instance_pods
from understudy.controllers.surge.turns import siblings_of
from understudy.runtime.cache.reader import Cache
from understudy.runtime.context import Context

_REMEMBERED = timedelta(minutes=10)


def outlook(cache: Cache, subject: Subject, now: datetime) -> Outlook:
    name = subject.pod.spec.node_name
    if (node := cache.get(Node, cluster_key(name))) is None:
        return Outlook()
    pods, what = instance_pods(cache, subject.pod), "a spare"
    others: list[Pod] = []
    if _must_all_fit(subject):
        others, what = forecast.seeking_room(cache, name, now), "a spare and the pods from this node"
    fits = _fits(forecast.room_beside(cache, {name}, now), pods, others)
    missing = "" if fits else f"No other node has room for {what}: {forecast.size_of(pods + others)}."
    if subject.drainer is None or node.metadata.annotations.get(MOVE_ANYWAY) == "true":
        return Outlook(missing)
    rows = forecast.of_drain(cache, {name}, forecast.room_beside(cache, {name}, now), now).rows
    # kubectl removes a pod that has no controller when it is told to.
    blocked = (
        row for row in rows if row.action is forecast.Action.BLOCK and row.why.cause is not Cause.UNMANAGED
    )
    if (first := next(blocked, None)) is None:
        return Outlook(missing)
    return Outlook(
        missing,
        f"No instance is moved, since the drain would then hang on {first.pod.key}. {first.why.message} "
        f"To move what can be moved all the same: kubectl annotate node {name} {MOVE_ANYWAY}=true",
    )


def is_in_doubt(cache: Cache, surge: Surge, subject: Subject, now: datetime) -> bool:
    """Whether to ask the capacity model before a replacement is started."""
    return _must_all_fit(subject) or _role_lacks_room(cache, surge, now) or _is_promised(cache, subject, now)


def _must_all_fit(subject: Subject) -> bool:
    """cluster-autoscaler plans no room for a stateful role's spare. The pod that it then leaves Pending
    would have the node added again, and removed again, for ever.
    """
    return subject.drainer is Drainer.CLUSTER_AUTOSCALER and subject.returns


def _is_promised(cache: Cache, subject: Subject, now: datetime) -> bool:
    """Whether a replacement would fit only by taking the room of an instance that is on its way back."""
    if not forecast.returning(cache, now):
        return False
    node, pods = {subject.pod.spec.node_name}, instance_pods(cache, subject.pod)
    fits_now = _fits(Room(cache, forecast.destination_nodes(cache, node)), pods)
    return fits_now and not _fits(forecast.room_beside(cache, node, now), pods)


def _fits(room: Room, spare: list[Pod], others: Sequence[Pod] = ()) -> bool:
    """Under a topology constraint, each instance needs a domain of its own."""
    units = [spare, *as_placed(others)]
    packed = [pods for pods in units if pods and packing_of(pods[0].metadata.annotations).required]
    rest = [demand_of(pod) for pods in units if pods not in packed for pod in pods]
    return all(place_again(room, pods) is not None for pods in packed) and room.place(rest) is not None


def _role_lacks_room(cache: Cache, surge: Surge, now: datetime) -> bool:
    """Whether another instance of the role has just waited for room in vain. This one need not as well."""

    def found_none(other: Surge) -> bool:
        status = other.status
        if status.phase == Phase.PENDING:
            return status.reason in LACKED_ROOM and status.failures > 0
        has_moved = status.phase == Phase.MOVING or status.reason == Cause.MOVED
        return has_moved and now < (status.phase_time or now) + _REMEMBERED

    return any(found_none(other) for other in siblings_of(cache, surge) if other.key != surge.key)


async def is_node_coming(ctx: Context, surge: Surge, progress: Progress) -> bool:
    """Asks once, when the ordinary wait for room is over. The Surge's reason then keeps the answer."""
    if surge.status.phase != Phase.SURGING or not progress.unschedulable:
        return False
    if surge.status.reason == Cause.NODE_COMING:
        return True
    if ctx.now() < room_due(surge.status, progress, scale_up.ROOM_WAIT, ctx.now()):
        return False
    return await scale_up.is_under_way(ctx, progress.unschedulable[0])
