"""Pods whose machine is about to stop. Holding one to the end would cost it its graceful stop."""

from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from typing import NamedTuple

from understudy.controllers.api.core import Node, cluster_key
from understudy.controllers.api.drainers import Drainer, longest_hold
from understudy.controllers.api.surge import Surge
from understudy.controllers.shared import retirement
from understudy.controllers.shared.draining_nodes import is_lost
from understudy.controllers.surge.subject import Subject, instance_pods
from understudy.runtime import errors
from understudy.runtime.context import Context
from understudy.runtime.kinds import Event

LOOK_AGAIN = timedelta(seconds=10)
_CAPACITY_TYPE = "karpenter.sh/capacity-type"


class SpotNotice(NamedTuple):
    leave_by: datetime
    may_delete: bool
    """A user's PDB is overruled only for a machine that is sure to stop, which takes the pod anyway."""


class _Lookup(NamedTuple):
    interrupted_at: datetime | None
    time: datetime


class SpotNotices:
    def __init__(self) -> None:
        self._by_node_uid: dict[str, _Lookup] = {}

    async def of(self, ctx: Context, surge: Surge, subject: Subject, *, asked: bool) -> SpotNotice | None:
        """`asked` says that the Surge's last attempt is known to be real."""
        if not (subject.opt_in.active and subject.drainer):
            return None
        by = surge.spec.evicted_by if asked else ""
        # Any other taint of the handler's says that this is no spot notice.
        is_certain = subject.drainer is Drainer.SPOT_INTERRUPTION or (
            subject.drainer is Drainer.CORDON and by == Drainer.SPOT_INTERRUPTION
        )
        began = ctx.now() if is_certain or by else None
        if (node := karpenters_spot_node(ctx, subject)) and (at := await self._interruption_of(ctx, node)):
            began, is_certain = at, True
        if began is None:
            return None
        has_room = all(budget.status.disruptions_allowed for budget in subject.budgets)
        leave_by = surge.status.leave_by or began + longest_hold(subject.pod)
        return SpotNotice(leave_by, has_room or is_certain)

    async def _interruption_of(self, ctx: Context, node: Node) -> datetime | None:
        """Karpenter taints a node alike for every cause. Only an Event tells an interruption apart."""
        now, uid = ctx.now(), node.metadata.uid
        self._by_node_uid = {k: v for k, v in self._by_node_uid.items() if now - v.time < LOOK_AGAIN}
        if uid not in self._by_node_uid:
            events: list[Event] = []
            with suppress(errors.Forbidden):  # an install that has Roles only in some namespaces
                events = await ctx.client.list(
                    Event, "default", fields=f"involvedObject.uid={uid},reason=SpotInterrupted"
                )
            times = (event.metadata.creation_timestamp or now for event in events)
            self._by_node_uid[uid] = _Lookup(min(times, default=None), now)
        return self._by_node_uid[uid].interrupted_at


def karpenters_spot_node(ctx: Context, subject: Subject) -> Node | None:
    """The pod's node, if Karpenter is removing it and it can be interrupted."""
    node = ctx.cache.get(Node, cluster_key(subject.pod.spec.node_name))
    is_spot = node is not None and node.metadata.labels.get(_CAPACITY_TYPE) == "spot"
    return node if is_spot and subject.drainer is Drainer.KARPENTER else None


async def stop_gracefully(ctx: Context, subject: Subject) -> float | None:
    """An instance loses its leader first, wherever that is. Returns the seconds until the next step."""
    node, now = subject.pod.spec.node_name, ctx.now().timestamp()
    pods = instance_pods(ctx.cache, subject.pod)
    leader = retirement.leader_of(pods)
    going = [pod for pod in pods if pod.live and (pod.spec.node_name == node or pod is leader)]
    step = retirement.next_step(pods, going, {}, now, partial(is_lost, ctx.cache))
    # The Surge's own pod goes last, so that a failure is retried.
    for pod in sorted(step.delete, key=lambda pod: pod.key == subject.pod.key):
        message = f"Node {node} is about to stop, so {pod.metadata.name} is deleted while it has time to end."
        ctx.event(subject.workload or subject.pod, "SurgeOutOfTime", message, warning=True)
        await ctx.client.delete(pod)
    return step.look_again_at and step.look_again_at - now
