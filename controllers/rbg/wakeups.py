"""Which changes wake a group. One that alters nothing that the planner reads wakes nothing."""

from collections.abc import Iterator
from typing import Any

from understudy.controllers.api import labels
from understudy.controllers.api.adapter import ScalingAdapter
from understudy.controllers.api.controls import PRE_PULL
from understudy.controllers.api.core import (
    PODS_BY_NODE,
    ConfigMap,
    ControllerRevision,
    Namespace,
    Node,
    PersistentVolumeClaim,
    Pod,
    PodDisruptionBudget,
    Service,
)
from understudy.controllers.api.group import RoleBasedGroup
from understudy.controllers.api.group_status import AVAILABLE, READY, ROLLING_UPDATE, STALLED, GroupStatus
from understudy.controllers.api.podgroup import PodGroup
from understudy.controllers.api.policy import CoordinatedPolicy
from understudy.controllers.api.profile import EngineRuntimeProfile
from understudy.controllers.api.surge import OPT_IN, OWN_BUDGET, SPARE_FOR, Surge, is_draining
from understudy.controllers.api.warmup import Warmup
from understudy.controllers.rbg.resolver import profile_names
from understudy.controllers.shared.ownership import former_group
from understudy.runtime.cache.reader import Cache
from understudy.runtime.cache.store import Index
from understudy.runtime.controller import Watch
from understudy.runtime.objects import Key, Object

_CONDITIONS = frozenset({"Ready", "ContainersReady", *labels.GATES})
_OUR_PREFIXES = (labels.PREFIX, labels.OWN_PREFIX, labels.REVISION)


_GROUPS_BY_PROFILE = Index(RoleBasedGroup, profile_names)
_GROUPS_BY_REMEMBERED_NODE = Index(
    RoleBasedGroup, lambda group: {node for nodes in group.status.node_history.values() for node in nodes}
)


def watches(pod_group: type[PodGroup]) -> list[Watch[Any]]:
    return [
        Watch(Pod, keys=lambda cache, pod: groups_of(pod), when=_pod_matters, urgent=_is_failure),
        Watch(
            Pod,
            keys=_group_that_waits_for_nodes,
            when=lambda old, new: old.spec.node_name != new.spec.node_name,
        ),
        Watch(
            ControllerRevision, keys=_labelled_group, when=lambda old, new: old.controller != new.controller
        ),
        Watch(Service, keys=_labelled_group),
        Watch(ConfigMap, keys=_labelled_group),
        Watch(pod_group, keys=_labelled_group, when=_pod_group_changed, optional=True),
        Watch(
            EngineRuntimeProfile, keys=_users_of, when=lambda old, new: old.spec != new.spec, optional=True
        ),
        Watch(ScalingAdapter, keys=lambda cache, each: (each.group_key,), when=_spec_changed, optional=True),
        Watch(CoordinatedPolicy, keys=lambda cache, each: (each.key,), when=_spec_changed, optional=True),
        Watch(Warmup, keys=_labelled_group, optional=True),
        Watch(Surge, keys=_group_of_surge, when=_request_changed, optional=True),
        Watch(PodDisruptionBudget, keys=_groups_under_budget, when=_budget_changed, optional=True),
        Watch(PersistentVolumeClaim, keys=lambda cache, claim: (), optional=True),
        Watch(Namespace, keys=_groups_in, when=_opt_in_changed, optional=True),
        Watch(Node, keys=_groups_that_rely_on, when=_drain_changed, optional=True),
        Watch(Node, keys=_groups_remembering, when=lambda old, new: False, optional=True),
        Watch(Node, keys=_groups_on, when=lambda old, new: old.status.down != new.status.down, optional=True),
    ]


def groups_of(pod: Pod) -> list[Key]:
    """The group that controls it, or that it is an orphan of."""
    owner = pod.controller
    if owner and owner.kind == RoleBasedGroup.resource.kind:
        return [Key(pod.metadata.namespace, owner.name)]
    return former_group(pod)


def group_matters(old: RoleBasedGroup, new: RoleBasedGroup) -> bool:
    """Our own status writes are no news, unless someone has wiped a part of them."""
    wiped = any(now < was for was, now in zip(_extent(old.status), _extent(new.status), strict=True))
    return wiped or _spec_changed(old, new) or old.metadata.annotations != new.metadata.annotations


def _extent(status: GroupStatus) -> tuple[int, ...]:
    """None of these falls by a write of ours."""
    ours = sum(each.type in (AVAILABLE, READY, ROLLING_UPDATE, STALLED) for each in status.conditions)
    fields = status.role_statuses, status.ready_instances, status.state
    return status.observed_generation, ours, *map(bool, fields)


def _spec_changed(old: Object, new: Object) -> bool:
    return (old.metadata.generation, old.deleting) != (new.metadata.generation, new.deleting)


def _pod_matters(old: Pod, new: Pod) -> bool:
    return bool(groups_of(old) or groups_of(new)) and _what_is_read(old) != _what_is_read(new)


def _what_is_read(pod: Pod) -> object:
    meta, status = pod.metadata, pod.status
    read = _CONDITIONS.union(gate.condition_type for gate in pod.spec.readiness_gates)
    true = {each.type for each in status.conditions if each.status == "True" and each.type in read}
    gates = sum(each.type in labels.GATES for each in status.conditions)
    annotations = {key: value for key, value in meta.annotations.items() if key.startswith(_OUR_PREFIXES)}
    own_labels = {key: value for key, value in meta.labels.items() if key.startswith(_OUR_PREFIXES)}
    runs = (
        [each.state.running is not None for each in status.container_statuses]
        if pod.status.phase == "Running"
        else None
    )
    containers = pod.spec.containers, _restarts(pod), runs, pod.unschedulable
    return pod.deleting, meta.owner_references, own_labels, annotations, status.phase, true, gates, containers


def _restarts(pod: Pod) -> int:
    status = pod.status
    return sum(each.restart_count for each in (*status.container_statuses, *status.init_container_statuses))


def _is_failure(old: Pod | None, new: Pod | None) -> bool:
    if old is None or old.deleting:
        return False
    return new is None or not new.live or _restarts(new) > _restarts(old)


def _labelled_group(cache: Cache, obj: Object) -> tuple[Key]:
    """Goes by label, so that a group is also woken when its predecessor's object frees the name."""
    return (Key(obj.metadata.namespace, obj.metadata.labels.get(labels.GROUP_NAME, "")),)


def _pod_group_changed(old: PodGroup, new: PodGroup) -> bool:
    return (old.spec, old.controller) != (new.spec, new.controller)


def _users_of(cache: Cache, profile: EngineRuntimeProfile) -> list[Key]:
    return [group.key for group in cache.find(_GROUPS_BY_PROFILE, profile.metadata.name)]


def _groups_remembering(cache: Cache, node: Node) -> list[Key]:
    return [group.key for group in cache.find(_GROUPS_BY_REMEMBERED_NODE, node.metadata.name)]


def _groups_on(cache: Cache, node: Node) -> list[Key]:
    return [key for pod in cache.find(PODS_BY_NODE, node.metadata.name) for key in groups_of(pod)]


def _group_that_waits_for_nodes(cache: Cache, pod: Pod) -> Iterator[Key]:
    """Only gangs and paced scaling care when a pod is scheduled."""
    for key in groups_of(pod):
        group = cache.get(RoleBasedGroup, key)
        if group and (labels.GANG in group.metadata.annotations or cache.get(CoordinatedPolicy, key)):
            yield key


def _group_of_surge(cache: Cache, surge: Surge) -> Iterator[Key]:
    if surge.spec.workload.kind == RoleBasedGroup.resource.kind:
        yield Key(surge.metadata.namespace, surge.spec.workload.name)


def _request_changed(old: Surge, new: Surge) -> bool:
    def request(surge: Surge) -> tuple[object, ...]:
        marked = surge.wants_spare and (surge.status.node_drained, surge.status.drainer)
        return surge.wants_spare, surge.wants_move, surge.declines_scale_down, marked, surge.spec.pod

    return request(old) != request(new)


def _groups_under_budget(cache: Cache, budget: PodDisruptionBudget) -> list[Key]:
    namespace, found = budget.metadata.namespace, budget.metadata.labels
    if OWN_BUDGET in found:
        return [Key(namespace, found.get(labels.GROUP_NAME, ""))]
    return [group.key for group in cache.list(RoleBasedGroup, namespace)]


def _budget_changed(old: PodDisruptionBudget, new: PodDisruptionBudget) -> bool:
    return old.spec != new.spec or old.metadata.labels != new.metadata.labels or _opt_in_changed(old, new)


def _opt_in_changed(old: Object, new: Object) -> bool:
    return old.metadata.annotations.get(OPT_IN) != new.metadata.annotations.get(OPT_IN)


def _groups_in(cache: Cache, namespace: Namespace) -> list[Key]:
    return [group.key for group in cache.list(RoleBasedGroup, namespace.metadata.name)]


def _groups_that_rely_on(cache: Cache, node: Node) -> Iterator[Key]:
    """For a spare, or for a pre-pull."""
    for pod in cache.find(PODS_BY_NODE, node.metadata.name):
        for key in groups_of(pod):
            group = cache.get(RoleBasedGroup, key)
            if SPARE_FOR in pod.metadata.labels or (group and PRE_PULL in group.metadata.annotations):
                yield key


def _drain_changed(old: Node, new: Node) -> bool:
    return is_draining(old) != is_draining(new)
