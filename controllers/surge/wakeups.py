"""Which Surges, or pods that may need one, a change concerns.

Every pod event in the cluster comes through here, so with no drain and no surge it must find nothing fast.
"""

from collections.abc import Callable, Iterator
from typing import Any

from understudy.controllers.api.core import (
    DO_NOT_DISRUPT,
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
from understudy.controllers.api.drainers import drainer_of, is_drained
from understudy.controllers.api.group import RoleBasedGroup
from understudy.controllers.api.policy import CoordinatedPolicy
from understudy.controllers.api.surge import (
    HELD_FROM,
    OWN_BUDGET,
    RELEASED,
    SPARE_FOR,
    Cause,
    Phase,
    Surge,
    is_draining,
)
from understudy.controllers.shared.draining_nodes import DRAINING_NODES, SURGES_BY_NODE
from understudy.controllers.shared.workload_pods import workload_of
from understudy.controllers.surge.subject import anchor_of, instance_of
from understudy.controllers.surge.turns import STUCK, SURGES_BY_PHASE, surges_of
from understudy.runtime.cache.reader import Cache
from understudy.runtime.controller import Watch
from understudy.runtime.objects import Key, Object


def watches() -> list[Watch[Any]]:
    return [
        Watch(Pod, keys=_for_pod, when=lambda old, new: _pod_state(old) != _pod_state(new)),
        Watch(
            Node, keys=_for_node, when=lambda old, new: _node_state(old) != _node_state(new), optional=True
        ),
        Watch(Surge, keys=_next_in_line, when=_frees_a_place),
        Watch(PodDisruptionBudget, keys=_for_budget),
        Watch(ReplicaSet, keys=_for_replica_set),
        Watch(Deployment, keys=_for_workload, when=_spec_or_annotations_changed),
        Watch(StatefulSet, keys=_for_workload, when=annotations_changed),
        Watch(RoleBasedGroup, keys=_for_workload, when=_group_changed, optional=True),
        Watch(CoordinatedPolicy, keys=_for_policy, when=_spec_or_annotations_changed, optional=True),
        Watch(Namespace, keys=_for_namespace, when=annotations_changed, optional=True),
        Watch(PersistentVolumeClaim, keys=lambda cache, claim: ()),
    ]


def annotations_changed(old: Object, new: Object) -> bool:
    return old.metadata.annotations != new.metadata.annotations


def _spec_or_annotations_changed(old: Object, new: Object) -> bool:
    return old.metadata.generation != new.metadata.generation or annotations_changed(old, new)


def _group_changed(old: RoleBasedGroup, new: RoleBasedGroup) -> bool:
    def read(group: RoleBasedGroup) -> object:
        sizes = [(role.name, role.desired_replicas) for role in group.status.role_statuses]
        return group.deleting, group.status.spare_refusals, sizes

    return _spec_or_annotations_changed(old, new) or read(old) != read(new)


def _frees_a_place(old: Surge, new: Surge) -> bool:
    def counts_as(surge: Surge) -> tuple[bool, ...]:
        phase, reason = surge.status.phase, surge.status.reason
        return surge.under_way, phase == Phase.RETURNING, reason == Cause.BUDGET_STILL_CLOSED, reason in STUCK

    return counts_as(old) != counts_as(new)


def _node_state(node: Node) -> tuple[object, ...]:
    return drainer_of(node), node.status.down


def _pod_state(pod: Pod) -> tuple[object, ...]:
    meta = pod.metadata
    status = pod.status.phase, pod.status.conditions
    return (
        meta.labels,
        meta.annotations.get(DO_NOT_DISRUPT),
        meta.owner_references,
        pod.deleting,
        pod.spec.node_name,
        status,
    )


def _for_pod(cache: Cache, pod: Pod) -> Iterator[Key]:
    if HELD_FROM in pod.metadata.annotations or cache.get(Surge, pod.key):
        yield pod.key
    elif is_drained(pod) and is_draining(cache.get(Node, cluster_key(pod.spec.node_name))):
        yield anchor_of(cache, pod).key
    if cache.store(Surge).objects and (workload := workload_of(cache, pod)):
        surges = surges_of(cache, pod.metadata.namespace, workload.uid)
        # A ReplicaSet's pod may replace any other. A group's concerns its own instance, or the one it covers.
        if instance := instance_of(pod):
            marks = pod.metadata.labels.get(SPARE_FOR), pod.metadata.labels.get(RELEASED)
            surges = [each for each in surges if each.spec.instance == instance or each.metadata.uid in marks]
        yield from _open(surges)


def _for_node(cache: Cache, node: Node) -> Iterator[Key]:
    """Called for the node before and after a change, so an uncordon is seen through the old one."""
    if is_draining(node):
        yield from (pod.key for pod in cache.find(PODS_BY_NODE, node.metadata.name) if is_drained(pod))
    for surge in cache.find(SURGES_BY_NODE, node.metadata.name):
        yield from (*_open([surge]), *_next_in_line(cache, surge))
    # The replacement of any of these may be on the node.
    for phase in (Phase.SURGING, Phase.RELEASED):
        yield from (surge.key for surge in cache.find(SURGES_BY_PHASE, phase))


def _next_in_line(cache: Cache, surge: Surge) -> Iterator[Key]:
    if surge.under_way:
        for other in cache.find(SURGES_BY_PHASE, Phase.PENDING):
            if (
                other.status.reason == Cause.CLUSTER_LIMIT
                or other.spec.workload.uid == surge.spec.workload.uid
            ):
                yield other.key


def _for_budget(cache: Cache, budget: PodDisruptionBudget) -> Iterator[Key]:
    if OWN_BUDGET not in budget.metadata.labels:
        yield from _affected(
            cache, budget.metadata.namespace, lambda pod: budget.selects(pod.metadata.labels)
        )


def _for_replica_set(cache: Cache, replica_set: ReplicaSet) -> Iterator[Key]:
    workload = replica_set.controller or replica_set.as_owner()
    return _of_workload(cache, replica_set.metadata.namespace, workload.uid)


def _for_workload(cache: Cache, workload: Object) -> Iterator[Key]:
    return _of_workload(cache, workload.metadata.namespace, workload.metadata.uid)


def _for_policy(cache: Cache, policy: CoordinatedPolicy) -> Iterator[Key]:
    if group := cache.get(RoleBasedGroup, policy.key):
        yield from _for_workload(cache, group)


def _for_namespace(cache: Cache, namespace: Namespace) -> Iterator[Key]:
    return _affected(cache, namespace.metadata.name, lambda pod: True)


def _of_workload(cache: Cache, namespace: str, uid: str) -> Iterator[Key]:
    yield from _open(surges_of(cache, namespace, uid))
    for pod in _being_drained(cache, namespace):
        if (workload := workload_of(cache, pod)) and workload.uid == uid:
            yield pod.key


def _affected(cache: Cache, namespace: str, matches: Callable[[Pod], bool]) -> Iterator[Key]:
    recorded = (cache.get(Pod, key) for key in _open(cache.list(Surge, namespace)))
    return (pod.key for pod in (*recorded, *_being_drained(cache, namespace)) if pod and matches(pod))


def _being_drained(cache: Cache, namespace: str) -> Iterator[Pod]:
    for node in cache.find(DRAINING_NODES, True):
        for pod in cache.find(PODS_BY_NODE, node.metadata.name):
            if pod.metadata.namespace == namespace and is_drained(pod):
                yield pod


def _open(surges: list[Surge]) -> Iterator[Key]:
    return (surge.key for surge in surges if surge.status.phase != Phase.COMPLETED)
