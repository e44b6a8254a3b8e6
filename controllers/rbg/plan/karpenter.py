"""What makes Karpenter launch the nodes that a drain needs, and none in vain."""

from collections.abc import Collection, Iterator, Sequence

import msgspec

from understudy.controllers.api import labels
from understudy.controllers.api.core import PODS_BY_NODE, Node, Pod, cluster_key
from understudy.controllers.api.drainers import Drainer, is_drained, is_kept_by_us
from understudy.controllers.api.pod_parts import PodSpec
from understudy.controllers.api.surge import Surge, is_draining
from understudy.controllers.rbg.plan.index import RoleInstances
from understudy.controllers.rbg.plan.instances import Instance
from understudy.controllers.rbg.plan.model import Inputs, Plan
from understudy.controllers.shared.capacity import Demand, Room
from understudy.controllers.shared.draining_nodes import drainer_on
from understudy.controllers.shared.packing import place_again
from understudy.runtime.cache.reader import Cache
from understudy.runtime.cache.store import Index
from understudy.runtime.objects import Json

_NODE_POOL = "karpenter.sh/nodepool"
_LOOK_FOR_ROOM_SECONDS = 600

KEPT_PODS = Index(Pod, lambda pod: (pod.controller.uid,) if is_kept_by_us(pod) and pod.controller else ())
"""By their controller's UID."""


def pods_to_keep(
    inputs: Inputs, plan: Plan, surges: Collection[Surge], kept: Collection[Pod]
) -> Iterator[Pod]:
    """`kept` are those that have the annotation now."""
    for role in inputs.group.spec.roles:
        if role.name not in plan.movable_roles:
            continue
        found = inputs.instances.of(role.name)
        for surge in surges:
            instance = found.by_name.get(surge.spec.instance)
            if instance and (instance.spare_for or not role.stateful):
                yield from _replaced_for_good(inputs.cache, surge, instance)
        returned = _returned(inputs.cache, found) if role.stateful else []
        yield from returned
        for pod in kept:
            instance = found.by_name.get(pod.metadata.labels.get(labels.INSTANCE_NAME, ""))
            if instance is None or pod in returned:
                continue
            if not instance.whole:  # Karpenter would seek room for it while its leader stops
                yield pod
            elif role.stateful and _would_come_back(inputs.cache, pod, instance):
                plan.wake_by(inputs.now + _LOOK_FOR_ROOM_SECONDS)
                yield pod


def worth_avoiding(cache: Cache, spare: Json, draining: Sequence[Node]) -> list[Node]:
    """Karpenter launches nothing for a pod that must avoid a hostname, so a full node goes unnamed."""
    try:
        demand = Demand.of(msgspec.convert(spare["spec"], PodSpec))
    except msgspec.ValidationError:  # the API server will say what is wrong
        return []
    room = Room(cache, draining)
    return [
        node
        for node in draining
        if _NODE_POOL not in node.metadata.labels or demand.times_in(room.free(node.metadata.name))
    ]


def _replaced_for_good(cache: Cache, surge: Surge, instance: Instance) -> list[Pod]:
    """Karpenter would launch room both for these and for the spare that takes their place."""
    if not surge.wants_spare or drainer_on(cache, surge.spec.node) is not Drainer.KARPENTER:
        return []
    return [pod for pod in instance.live.values() if pod.spec.node_name == surge.spec.node]


def _returned(cache: Cache, found: RoleInstances) -> list[Pod]:
    """Pods that are back on a node of Karpenter's, while their spare may hold the room meant for them."""
    return [
        pod
        for spare in found.needs_attention
        if (instance := found.by_name.get(spare.spare_of)) and instance.created > spare.created and spare.live
        for pod in instance.live.values()
        if _can_be_consolidated(cache.get(Node, cluster_key(pod.spec.node_name)))
    ]


def _can_be_consolidated(node: Node | None) -> bool:
    return node is not None and _NODE_POOL in node.metadata.labels and not is_draining(node)


def _would_come_back(cache: Cache, pod: Pod, instance: Instance) -> bool:
    """Whether the node's pods fit elsewhere, but not beside a spare.

    Karpenter would then remove the node, launch one for the instance, and remove that too, for ever.
    """
    name = pod.spec.node_name
    if not _can_be_consolidated(cache.get(Node, cluster_key(name))):
        return False
    others = (each for each in cache.list(Node) if not (is_draining(each) or each.status.down))
    room = Room(cache, (each for each in others if each.metadata.name != name))
    here = [Demand.of(each.spec) for each in cache.find(PODS_BY_NODE, name) if each.live and is_drained(each)]
    return room.place(here) is not None and place_again(room, list(instance.live.values())) is None
