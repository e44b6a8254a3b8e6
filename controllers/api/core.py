"""The built-in kinds that the controllers read, cut down to the fields that they read."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Self

from msgspec import Raw, field
from msgspec.structs import replace

from understudy.controllers.api.labels import GROUP_NAME, HOSTNAME, OWN_PREFIX, WARMUP_UID
from understudy.controllers.api.pod_parts import PodSpec, PodStatus
from understudy.controllers.api.scheduling import (
    Quantities,
    SchedulingGate,
    Taint,
)
from understudy.controllers.api.sharing import one_copy, shared_texts
from understudy.controllers.api.topology import GATE, PLANNED_NODE
from understudy.runtime import kinds
from understudy.runtime.cache.store import Index
from understudy.runtime.kube import nesting
from understudy.runtime.objects import Json, Key, Model, Object, Resource, Status
from understudy.runtime.selectors import LabelSelector

DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
ROLLOUT_SIZE = "rollout.argoproj.io/desired-replicas"
"""Annotation on the ReplicaSets of an Argo Rollout: the size of the whole Rollout."""
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
_OTHERS_ANNOTATIONS = frozenset({DELETION_COST, SAFE_TO_EVICT, DO_NOT_DISRUPT})
"""Those that surge reads."""
_STEPS = frozenset({"PodScheduled", "PodReadyToStartContainers", "Initialized"})
"""Conditions that tell nothing once they are true."""
_DOMAIN_GATE = SchedulingGate(GATE)


class Pod(Object, frozen=True):
    resource = Resource("v1", "Pod", "pods")

    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    @property
    def ready(self) -> bool:
        return self.status.is_true("Ready")

    @property
    def containers_ready(self) -> bool:
        return self.status.is_true("ContainersReady")

    @property
    def unschedulable(self) -> bool:
        scheduled = self.status.condition("PodScheduled")
        if scheduled is None or scheduled.status != "False":
            return False
        # Our own gate is lifted within moments, or we give the pod another reason.
        is_ours = self.awaits_domain or PLANNED_NODE in self.metadata.annotations
        return not (is_ours and scheduled.reason == "SchedulingGated")

    @property
    def awaits_domain(self) -> bool:
        return _DOMAIN_GATE in self.spec.scheduling_gates

    @property
    def finished(self) -> bool:
        return self.status.phase in ("Failed", "Succeeded")

    @property
    def claim_names(self) -> list[str]:
        return [
            source.claim_name for volume in self.spec.volumes if (source := volume.persistent_volume_claim)
        ]

    @property
    def live(self) -> bool:
        return not self.deleting and not self.finished

    def compact(self) -> Self:
        """Every pod of the cluster is cached, so one that is no group's keeps only what surge reads."""
        meta, status, owner = self.metadata, self.status, self.controller
        kind = owner.kind if owner else ""
        is_ours = GROUP_NAME in meta.labels or WARMUP_UID in meta.labels or kind == "RoleBasedGroup"
        spec = self.spec.compact(pinned=kind == "DaemonSet", named=is_ours)
        annotations, conditions = meta.annotations, status.conditions
        if is_ours:
            status = replace(
                status, container_statuses=tuple(each.compact() for each in status.container_statuses)
            )
        else:
            annotations = {
                k: v for k, v in annotations.items() if k.startswith(OWN_PREFIX) or k in _OTHERS_ANNOTATIONS
            }
            conditions = tuple(each for each in conditions if each.type in ("Ready", "PodScheduled"))
            status = PodStatus(reason=status.reason, message=status.message)
        meta = replace(
            meta,
            namespace=one_copy(meta.namespace),
            labels=shared_texts(meta.labels),
            annotations=shared_texts(annotations),
            owner_references=one_copy(meta.owner_references),
        )
        conditions = tuple(
            replace(
                each, type=one_copy(each.type), status=one_copy(each.status), reason=one_copy(each.reason)
            )
            for each in conditions
            if each.type not in _STEPS or each.status != "True"
        )
        status = replace(status, conditions=conditions, phase=one_copy(self.status.phase))
        return replace(self, metadata=meta, spec=spec, status=status)


PODS_BY_NODE = Index(Pod, lambda pod: (pod.spec.node_name,) if pod.spec.node_name else ())


class NodeSpec(Model, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class NodeCondition(Model, frozen=True):
    type: str
    status: str
    last_transition_time: datetime | None = None


class NodeStatus(Model, frozen=True):
    allocatable: Quantities = {}
    conditions: tuple[NodeCondition, ...] = ()

    @property
    def down(self) -> bool:
        return any(each.type == "Ready" and each.status != "True" for each in self.conditions)


class Node(Object, frozen=True):
    resource = Resource("v1", "Node", "nodes", namespaced=False)

    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()

    @property
    def hostname(self) -> str:
        """What a pod's affinity must call it, which need not be its name."""
        return self.metadata.labels.get(HOSTNAME, self.metadata.name)


class Namespace(Object, frozen=True):
    resource = Resource("v1", "Namespace", "namespaces", namespaced=False)


def cluster_key(name: str) -> Key:
    """The key of a Node, a Namespace or any other cluster-scoped object."""
    return Key("", name)


class ConfigMap(kinds.ConfigMap, frozen=True):
    selector = GROUP_NAME


class ServicePort(Model, frozen=True):
    port: int
    name: str = ""
    protocol: str = "TCP"
    target_port: int | str = 0
    app_protocol: str = ""


class ServiceSpec(Model, frozen=True):
    cluster_ip: str = field(name="clusterIP", default="")
    selector: dict[str, str] = {}
    ports: tuple[ServicePort, ...] = ()
    publish_not_ready_addresses: bool = False


class Service(Object, frozen=True):
    resource = Resource("v1", "Service", "services")
    selector = GROUP_NAME

    spec: ServiceSpec = ServiceSpec()

    def compact(self) -> Self:
        meta = self.metadata
        meta = replace(meta, labels=shared_texts(meta.labels), annotations=shared_texts(meta.annotations))
        return replace(
            self, metadata=meta, spec=replace(self.spec, selector=shared_texts(self.spec.selector))
        )


class ControllerRevision(Object, frozen=True):
    resource = Resource("apps/v1", "ControllerRevision", "controllerrevisions")
    selector = GROUP_NAME

    revision: int
    encoded: Raw = field(name="data")
    """A whole spec, seldom read, and several times the size once decoded."""

    @property
    def data(self) -> Json:
        data = nesting.decoder(object)(self.encoded)
        return data if isinstance(data, dict) else {}

    def compact(self) -> Self:
        return replace(self, encoded=self.encoded.copy())  # or it would keep its whole page of a list alive


class _Workload(Object, frozen=True):
    def compact(self) -> Self:
        """Drops others' annotations, which can hold a whole copy of the manifest."""
        notes = self.metadata.annotations
        read = OWN_PREFIX, "deployment.kubernetes.io/", ROLLOUT_SIZE
        kept = {k: v for k, v in notes.items() if k.startswith(read)}
        return replace(self, metadata=replace(self.metadata, annotations=kept))


class TemplateMeta(Model, frozen=True):
    labels: dict[str, str] = {}


class PodTemplate(Model, frozen=True):
    metadata: TemplateMeta = TemplateMeta()


class ReplicaSetSpec(Model, frozen=True):
    replicas: int = 1
    min_ready_seconds: int = 0
    selector: LabelSelector = LabelSelector()
    template: PodTemplate = PodTemplate()


class ReplicaSet(_Workload, frozen=True):
    resource = Resource("apps/v1", "ReplicaSet", "replicasets")

    spec: ReplicaSetSpec = ReplicaSetSpec()
    status: Status = Status()


class RollingUpdate(Model, frozen=True):
    max_surge: int | str = "25%"


class DeploymentStrategy(Model, frozen=True):
    type: str = "RollingUpdate"
    rolling_update: RollingUpdate = RollingUpdate()


class DeploymentSpec(ReplicaSetSpec, frozen=True):
    strategy: DeploymentStrategy = DeploymentStrategy()


class Deployment(_Workload, frozen=True):
    resource = Resource("apps/v1", "Deployment", "deployments")

    spec: DeploymentSpec = DeploymentSpec()


class StatefulSet(_Workload, frozen=True):
    resource = Resource("apps/v1", "StatefulSet", "statefulsets")


class BudgetSpec(Model, frozen=True):
    selector: LabelSelector | None = None
    """None selects no pod, while an empty selector selects all."""
    min_available: int | str | None = None
    max_unavailable: int | str | None = None
    unhealthy_pod_eviction_policy: str | None = None


class BudgetStatus(Status, frozen=True):
    observed_generation: int = 0
    disruptions_allowed: int = 0
    current_healthy: int = 0
    desired_healthy: int = 0
    expected_pods: int = 0


class PodDisruptionBudget(Object, frozen=True):
    resource = Resource("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")

    spec: BudgetSpec = BudgetSpec()
    status: BudgetStatus = BudgetStatus()

    @property
    def sync_failure(self) -> str | None:
        """Why Kubernetes cannot work out its status, if it cannot."""
        allowed = self.status.condition("DisruptionAllowed")
        return allowed.message if allowed and allowed.reason == "SyncFailed" else None

    def selects(self, labels: Mapping[str, str]) -> bool:
        return self.spec.selector is not None and self.spec.selector.matches(labels)


def as_seen_by(
    budgets: Sequence[PodDisruptionBudget], pods_labels: Sequence[Mapping[str, str]], *also: str
) -> Sequence[Mapping[str, str]]:
    """Leaves one of the label sets that differ in no key which the budgets read, nor in those of `also`."""
    if len(pods_labels) <= 1:
        return pods_labels
    selectors = [budget.spec.selector for budget in budgets if budget.spec.selector]
    keys = {*also, *(key for each in selectors for key in each.match_labels)}
    keys.update(requirement.key for each in selectors for requirement in each.match_expressions)
    return list({tuple(map(tags.get, keys)): tags for tags in pods_labels}.values())


class ClaimSpec(Model, frozen=True):
    access_modes: tuple[str, ...] = ()


class PersistentVolumeClaim(Object, frozen=True):
    resource = Resource("v1", "PersistentVolumeClaim", "persistentvolumeclaims")

    spec: ClaimSpec = ClaimSpec()

    @property
    def is_shared(self) -> bool:
        """Whether it can attach to a second node."""
        return any(mode in ("ReadWriteMany", "ReadOnlyMany") for mode in self.spec.access_modes)
