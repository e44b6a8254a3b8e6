"""How long an extra instance waits for a node, and whether an autoscaler is adding one."""

from datetime import datetime, timedelta

from understudy.controllers.api.core import Node, Pod
from understudy.runtime import errors
from understudy.runtime.context import Context
from understudy.runtime.kinds import Event

ROOM_WAIT = timedelta(seconds=60)
"""How long a spare waits for room. An autoscaler has answered its pods by then, if it is going to."""
NODE_WAIT = timedelta(minutes=8)
"""The same while a node is on its way. EKS fails an upgrade after 15 minutes."""
_SCALE_UP_EVENTS = frozenset({"TriggeredScaleUp", "Nominated"})
"""What cluster-autoscaler and Karpenter record on a pod for which they add a node."""


async def is_under_way(ctx: Context, pending: Pod) -> bool:
    """It costs a request, so ask only once `ROOM_WAIT` is over."""
    if any(_is_starting(node, ctx.now()) for node in ctx.cache.list(Node)):
        return True
    pod = pending.metadata
    try:
        events = await ctx.client.list(Event, pod.namespace, fields=f"involvedObject.uid={pod.uid}")
    except errors.Forbidden as error:
        ctx.log.warning("cannot tell whether a node is on its way", error=str(error))
        return False
    return any(event.reason in _SCALE_UP_EVENTS for event in events)


def _is_starting(node: Node, now: datetime) -> bool:
    return node.status.down and now < (node.metadata.creation_timestamp or now) + NODE_WAIT
