"""Everything that decides what evicting one pod would do, read from the cache in one place."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial

from understudy.controllers.api import labels
from understudy.controllers.api.core import (
    Deployment,
    Namespace,
    PersistentVolumeClaim,
    Pod,
    PodDisruptionBudget,
    ReplicaSet,
    StatefulSet,
    as_seen_by,
    cluster_key,
)
from understudy.controllers.api.drainers import Drainer
from understudy.controllers.api.durations import parse_duration
from understudy.controllers.api.group import Role, RoleBasedGroup
from understudy.controllers.api.policy import CoordinatedPolicy, PolicyRule, rules_in_force
from understudy.controllers.api.surge import (
    DEADLINE,
    OWN_BUDGET,
    RELEASED,
    SPARE_FOR,
    Mode,
    OptIn,
    WorkloadReference,
    opt_in,
)
from understudy.controllers.shared.draining_nodes import drainer_on, is_lost
from understudy.controllers.shared.retirement import leader_of, next_step
from understudy.controllers.shared.workload_pods import (
    is_covered,
    is_held,
    is_kind,
    replica_set_of,
    resolve,
    workload_of,
)
from understudy.controllers.surge.surplus import replicas_of, surplus_for
from understudy.runtime.cache.reader import Cache
from understudy.runtime.cache.store import Index
from understudy.runtime.objects import Key, Object


@dataclass(frozen=True)
class Subject:
    pod: Pod
    reference: WorkloadReference | None = None
    workload: Object | None = None
    """The object that `reference` names. For a kind that is not cached, the pod's ReplicaSet stands in."""
    replica_set: ReplicaSet | None = None
    budgets: tuple[PodDisruptionBudget, ...] = ()
    """The users' PDBs that select the pod."""
    namespace: Namespace | None = None
    claims: tuple[PersistentVolumeClaim, ...] = ()
    covered: bool = False
    """Its replacement is available, or its instance has been released."""
    rules: tuple[PolicyRule, ...] = ()
    """Those of the group's CoordinatedPolicy."""
    drainer: Drainer | None = None
    """Who has marked its node."""
    surplus: int = 0
    """How much of its PDB's room is made by pods that will not stay, and so is not its own."""
    leader_is_stopping: bool = False
    is_needed_by_leader: bool = False
    """That leader may still have requests to finish, whatever this pod's gates and labels say."""

    @property
    def opt_in(self) -> OptIn:
        return opt_in(*self.budgets, self.workload, self.namespace)

    @property
    def role(self) -> Role | None:
        if not isinstance(self.workload, RoleBasedGroup):
            return None
        return self.workload.spec.role(self.pod.metadata.labels.get(labels.ROLE_NAME, ""))

    @property
    def returns(self) -> bool:
        """A stateful instance is built again under its own name, whatever stands in for it meanwhile."""
        role = self.role
        return role is not None and role.stateful and SPARE_FOR not in self.pod.metadata.labels

    @property
    def is_guarded(self) -> bool:
        """Whether it is a group's pod for which Understudy keeps a PDB of its own."""
        return self.role is not None and not self.budgets and self.opt_in.mode is Mode.ENABLED

    @property
    def instance(self) -> str:
        return instance_of(self.pod)

    @property
    def replicas(self) -> int:
        """The pods that the workload wants, or the instances that the role does."""
        if isinstance(self.workload, RoleBasedGroup) and (role := self.role):
            return replicas_of(self.workload, role.name)
        return self.workload.spec.replicas if isinstance(self.workload, Deployment | ReplicaSet) else 0

    def deadline(self, default: timedelta) -> timedelta:
        for source in (*self.budgets, self.workload, self.namespace):
            if source is not None and DEADLINE in source.metadata.annotations:
                try:
                    return parse_duration(source.metadata.annotations[DEADLINE])
                except ValueError:  # reported in an Event on the object
                    break
        return default


def subject_of(cache: Cache, pod: Pod, now: datetime, *, with_surplus: bool = True) -> Subject:
    namespace, reference, replica_set = (
        pod.metadata.namespace,
        workload_of(cache, pod),
        replica_set_of(cache, pod),
    )
    group = resolve(cache, RoleBasedGroup, namespace, reference)
    workload: Object | None = (
        group
        or resolve(cache, Deployment, namespace, reference)
        or resolve(cache, StatefulSet, namespace, reference)
        or (None if is_kind(reference, Deployment) else replica_set)
    )
    covered = is_covered(cache, pod, now) if is_held(pod) else bool(group) and RELEASED in pod.metadata.labels
    budgets, together = users_budgets(cache, namespace, [pod]), instance_pods(cache, pod)
    leader, home = leader_of(together), cache.get(Namespace, cluster_key(namespace))
    is_stopping, surplus = leader is not None and leader.deleting, 0
    if with_surplus and len(budgets) == 1 and not covered:
        surplus = surplus_for(cache, pod, budgets[0], now, opted_in=opt_in(*budgets, workload, home).active)
    return Subject(
        pod,
        reference,
        workload,
        replica_set,
        tuple(budgets),
        home,
        _claims(cache, namespace, together),
        covered,
        rules_in_force(cache.get(CoordinatedPolicy, group.key) if group else None),
        drainer_on(cache, pod.spec.node_name),
        surplus,
        is_stopping,
        is_stopping and not next_step(together, [pod], {}, now.timestamp(), partial(is_lost, cache)).delete,
    )


def _required_label(budget: PodDisruptionBudget) -> Iterator[tuple[str, tuple[str, str] | None]]:
    """One label that all its pods have, if it names any. A namespace may have a PDB for each workload."""
    if budget.spec.selector and OWN_BUDGET not in budget.metadata.labels:
        yield budget.metadata.namespace, max(budget.spec.selector.match_labels.items(), default=None)


_BUDGETS_BY_LABEL = Index(PodDisruptionBudget, _required_label)


def users_budgets(cache: Cache, namespace: str, pods: list[Pod]) -> list[PodDisruptionBudget]:
    """The PDBs that select any of the pods, ours apart, by name."""
    tags = {None, *(tag for pod in pods for tag in pod.metadata.labels.items())}
    budgets = [each for tag in tags for each in cache.find(_BUDGETS_BY_LABEL, (namespace, tag))]
    seen = as_seen_by(budgets, [pod.metadata.labels for pod in pods])
    found = [budget for budget in budgets if any(map(budget.selects, seen))]
    return sorted(found, key=lambda budget: budget.metadata.name)


def instance_of(pod: Pod) -> str:
    """The name of the pod's instance. Empty unless a group controls the pod."""
    return (
        pod.metadata.labels.get(labels.INSTANCE_NAME, "") if is_kind(pod.controller, RoleBasedGroup) else ""
    )


def by_instance(pods: Iterable[Pod]) -> dict[str, list[Pod]]:
    instances: dict[str, list[Pod]] = {}
    for pod in pods:
        instances.setdefault(instance_of(pod), []).append(pod)
    return instances


def _instance_key(pod: Pod) -> tuple[str, str, str]:
    owner = pod.controller
    return pod.metadata.namespace, owner.uid if owner else "", instance_of(pod)


_PODS_BY_INSTANCE = Index(Pod, lambda pod: (_instance_key(pod),) if instance_of(pod) else ())


def instance_pods(cache: Cache, pod: Pod) -> list[Pod]:
    """The pods that leave together with this one: those of its instance, or itself alone."""
    return cache.find(_PODS_BY_INSTANCE, _instance_key(pod)) if instance_of(pod) else [pod]


def anchor_of(cache: Cache, pod: Pod) -> Pod:
    """The pod that its Surge is named after: itself, or one that stands for its instance on the node."""
    if not (pod.spec.node_name and instance_of(pod)):
        return pod
    together = instance_pods(cache, pod)
    leader = leader_of(together)

    def precedence(peer: Pod) -> tuple[bool, bool, bool, str]:
        # A user's PDB may select only some of them.
        is_selected = bool(users_budgets(cache, peer.metadata.namespace, [peer]))
        return not peer.ready, not is_selected, peer is not leader, peer.metadata.name

    peers = (each for each in together if each.spec.node_name == pod.spec.node_name and each.live)
    return min(peers, key=precedence, default=pod)


def _claims(cache: Cache, namespace: str, pods: Iterable[Pod]) -> tuple[PersistentVolumeClaim, ...]:
    names = sorted({name for pod in pods for name in pod.claim_names})
    found = (cache.get(PersistentVolumeClaim, Key(namespace, name)) for name in names)
    return tuple(claim for claim in found if claim)
