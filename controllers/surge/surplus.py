"""The part of a PDB's room that will not last, and so is not a pod's to leave on.

A PDB counts every Ready pod. But a replacement, a spare and a rollout's extra pod each go with another that
is about to be deleted, and a deletion asks no PDB. Whoever left on that room would leave the PDB short.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache as once
from functools import lru_cache

from understudy.controllers.api import labels
from understudy.controllers.api.core import ROLLOUT_SIZE, Deployment, Pod, PodDisruptionBudget
from understudy.controllers.api.group import RoleBasedGroup
from understudy.controllers.api.surge import SPARE_FOR
from understudy.controllers.shared.draining_nodes import DRAINING_NODES
from understudy.controllers.shared.workload_pods import (
    HELD_PODS,
    is_covered,
    is_held,
    replacement_of,
    replica_set_of,
    resolve,
    workload_of,
    workload_pods_of,
)
from understudy.runtime.cache.reader import Cache
from understudy.runtime.cache.store import Index
from understudy.runtime.objects import OwnerReference

_SPARE_PODS = Index(Pod, lambda pod: (pod.metadata.namespace,) if SPARE_FOR in pod.metadata.labels else ())

_Unit = tuple[str, str]
"""What has a size: a workload's UID, and the role if that is a group."""


def surged_pods(cache: Cache, budget: PodDisruptionBudget) -> list[Pod]:
    """The Ready pods under the PDB that are held, or are part of a spare."""
    namespace = budget.metadata.namespace
    found = (*cache.find(HELD_PODS, namespace), *cache.find(_SPARE_PODS, namespace))
    return [pod for pod in found if pod.live and pod.ready and budget.selects(pod.metadata.labels)]


def replicas_of(group: RoleBasedGroup, role_name: str) -> int:
    """A scaling adapter's count shows only in the status."""
    role, status = group.spec.role(role_name), group.status.role(role_name)
    return ((status and status.desired_replicas) or role.replicas) if role else 0


def surplus_for(cache: Cache, pod: Pod, budget: PodDisruptionBudget, now: datetime, *, opted_in: bool) -> int:
    """For a pod with no available replacement. One that is not opted in is kept only from surges' room."""
    surged = surged_pods(cache, budget)
    if not budget.status.disruptions_allowed:  # whatever opens it next may be a replacement
        return len(surged)
    if not (opted_in or surged):
        return 0
    promised = sum(_opens_for_itself(cache, each, now) for each in surged)
    return max(promised, budget.status.disruptions_allowed - _lasting_room(cache, pod, budget, now))


def _opens_for_itself(cache: Cache, surged: Pod, now: datetime) -> bool:
    if not is_held(surged):
        return True
    # A replacement that was never made can open the PDB too, which leaves out the scale of a ReplicaSet that
    # has no pod.
    replacement = replacement_of(cache, surged, now)
    return replacement is None or (replacement.ready and not is_covered(cache, surged, now))


def _lasting_room(cache: Cache, pod: Pod, budget: PodDisruptionBudget, now: datetime) -> int:
    """Counted from the pods, since the PDB's status may be ahead of them or behind."""
    units, own = _units_under(cache, budget), _unit_of(cache, pod)
    lasting, has_extras = 0, False
    for unit, members in units.items():
        # A sibling's replacement serves as well as the pod's own.
        size = _size_of(cache, members) + (members.held if unit == own else 0)
        has_extras |= len(members.pods) > size
        lasting += min(members.ready, size)
    room = lasting - budget.status.desired_healthy
    if not has_extras:
        return room
    # A drainer asks for its pods together. Each would be told that the room is there, and with an extra pod
    # Ready the PDB would let them all go. Its requests may reach us before its cordon does.
    draining = {pod.spec.node_name, *(node.metadata.name for node in cache.find(DRAINING_NODES, True))}
    rivals = sum(
        other.ready and other.key != pod.key and (is_held(other) or other.spec.node_name in draining)
        for unit, members in units.items()
        for other in members.pods
        if unit == own or not (is_held(other) and is_covered(cache, other, now))
    )
    return room if rivals < room else 0


@dataclass
class _Members:
    """A unit's live pods under one PDB."""

    pods: list[Pod] = field(default_factory=list)
    ready: int = 0
    held: int = 0
    pods_each: int = 1
    """How many of them one instance has."""


def _size_of(cache: Cache, members: _Members) -> int:
    """How many of the pods will stay. Of a kind whose size we cannot read, all do."""
    pod = members.pods[0]
    namespace, reference = pod.metadata.namespace, workload_of(cache, pod)
    if group := resolve(cache, RoleBasedGroup, namespace, reference):
        return replicas_of(group, pod.metadata.labels.get(labels.ROLE_NAME, "")) * members.pods_each
    if deployment := resolve(cache, Deployment, namespace, reference):
        return deployment.spec.replicas
    if replica_set_of(cache, pod) is None:
        return len(members.pods)
    workload = workload_pods_of(cache, pod)
    stated = (
        each.metadata.annotations.get(ROLLOUT_SIZE, "")
        for each in workload.replica_sets
        if each.spec.replicas
    )
    return min([workload.replicas, *(int(each) for each in stated if each.isdecimal() and len(each) < 10)])


def _unit_of(cache: Cache, pod: Pod) -> _Unit:
    reference = workload_of(cache, pod)
    return reference.uid if reference else "", pod.metadata.labels.get(labels.ROLE_NAME, "")


@dataclass
class _Memo:
    pods: list[Pod] | None = None
    units: dict[_Unit, _Members] = field(default_factory=dict)


@lru_cache(maxsize=64)
def _memo(budget_uid: str, generation: int) -> _Memo:
    return _Memo()


def _units_under(cache: Cache, budget: PodDisruptionBudget) -> dict[_Unit, _Members]:
    # Each pod on a draining node asks, and the PDB may have thousands.
    pods, memo = _candidates(cache, budget), _memo(budget.metadata.uid, budget.metadata.generation)
    if memo.pods == pods:
        return memo.units
    units: dict[_Unit, _Members] = defaultdict(_Members)
    by_owner: dict[tuple[OwnerReference | None, str], _Unit] = {}
    instances = Counter[str]()
    for pod in pods:
        given = pod.metadata.labels
        if pod.live and budget.selects(given):
            if (owner := (pod.controller, given.get(labels.ROLE_NAME, ""))) not in by_owner:
                by_owner[owner] = _unit_of(cache, pod)
            members = units[by_owner[owner]]
            members.pods.append(pod)
            members.ready += pod.ready
            members.held += pod.ready and is_held(pod)
            if instance := given.get(labels.INSTANCE_NAME):
                instances[instance] += 1
                members.pods_each = max(members.pods_each, instances[instance])
    memo.pods, memo.units = pods, dict(units)
    return memo.units


def _candidates(cache: Cache, budget: PodDisruptionBudget) -> list[Pod]:
    """Few pods, among which are all that the PDB selects."""
    namespace, selector = budget.metadata.namespace, budget.spec.selector
    if selector is None or not selector.match_labels:
        return cache.list(Pod, namespace)
    return min(
        (cache.find(_pods_by(key), (namespace, value)) for key, value in selector.match_labels.items()),
        key=len,
    )


@once
def _pods_by(label: str) -> Index[Pod]:
    return Index(
        Pod,
        lambda pod: (
            ((pod.metadata.namespace, pod.metadata.labels[label]),) if label in pod.metadata.labels else ()
        ),
    )
