"""What the cache says of a node that is being drained."""

from datetime import timedelta

from understudy.controllers.api.core import PODS_BY_NODE, Node, Pod, cluster_key
from understudy.controllers.api.drainers import Drainer, drainer_of
from understudy.controllers.api.surge import Surge, is_draining
from understudy.runtime.cache.reader import Cache
from understudy.runtime.cache.store import Index

DRAINING_NODES = Index(Node, lambda node: (True,) if is_draining(node) else ())
SURGES_BY_NODE = Index(Surge, lambda surge: (surge.spec.node,))

_LONGEST_STORED_RETRY_SECONDS = 120


def drainer_on(cache: Cache, node: str) -> Drainer | None:
    return drainer_of(cache.get(Node, cluster_key(node)))


def is_lost(cache: Cache, name: str) -> bool:
    """Whether the node is deleted or not Ready. Its pods can go on saying Ready for most of a minute.

    False while we cannot see nodes: a stale answer could keep a healthy instance out of service.
    """
    node = cache.get(Node, cluster_key(name))
    return (node.status.down if node else bool(name)) and cache.problem(Node) is None


def was_lost_with_node(cache: Cache, pod: Pod) -> bool:
    """Not so for a pod that was sent to a node already lost: one made in its place would go there too."""
    if not is_lost(cache, pod.spec.node_name):
        return False
    node, created = cache.get(Node, cluster_key(pod.spec.node_name)), pod.metadata.creation_timestamp
    return node is None or any(
        each.type == "Ready" and created and each.last_transition_time and created < each.last_transition_time
        for each in node.status.conditions
    )


def retry_for_pods_on(cache: Cache, node: str) -> timedelta:
    """kubectl waits 5 s, or 10 s when told to, and asks for the pods in turn: 10 at once, then 5 a second."""
    return timedelta(seconds=12 + max(0, len(cache.find(PODS_BY_NODE, node)) - 10) / 5)


def drainer_retry(cache: Cache, node: str) -> timedelta:
    """Longer than the node's drainer takes to ask for a pod again.

    kubectl goes on asking after pods that have left, so each Surge stores the figure from when it began.
    """
    stored = max((surge.status.retry_seconds for surge in cache.find(SURGES_BY_NODE, node)), default=0)
    return max(retry_for_pods_on(cache, node), timedelta(seconds=min(stored, _LONGEST_STORED_RETRY_SECONDS)))
