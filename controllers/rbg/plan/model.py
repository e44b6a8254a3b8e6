"""What goes into the planner, and what comes out."""

from collections.abc import Collection, Mapping, Set
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from understudy.controllers.api import labels
from understudy.controllers.api.core import Pod
from understudy.controllers.api.group import RoleBasedGroup
from understudy.controllers.api.group_status import InstanceFailure, InstanceRecord, Override, RoleStatus
from understudy.controllers.api.ordinals import Numbering
from understudy.controllers.api.policy import CoordinatedPolicy
from understudy.controllers.api.surge import SPARE_FOR
from understudy.controllers.rbg.objects import gang
from understudy.controllers.rbg.objects.pods import PodOrder
from understudy.controllers.rbg.plan.index import GroupInstances
from understudy.controllers.rbg.plan.revisions import Revisions
from understudy.controllers.rbg.plan.survey import Promise, Survey
from understudy.controllers.rbg.spec.resolution import Resolved
from understudy.controllers.rbg.template.blueprint import Blueprint
from understudy.controllers.shared.stalls import Stall
from understudy.metrics.rbg import Cause
from understudy.runtime.cache.reader import Cache
from understudy.runtime.objects import Json, Object


class Verb(StrEnum):
    CREATE = "create"
    KEEP = "keep"
    """Create it, or patch what differs."""
    DELETE = "delete"
    PATCH = "patch"
    UPDATE = "update"
    """Patch a pod to a new revision."""
    PLACE = "choose a domain for"
    GATE = "set a readiness gate of"
    ADOPT = "take back"
    TRY_OUT = "try out"
    """A new template, in a dry run."""
    ALLOCATE = "allocate"
    STORE = "store the status of"


class Subject(NamedTuple):
    """What a refusal is about. One that is refused holds up no other."""

    verb: Verb
    kind: str
    which: str
    role: str = ""
    spare_for: str = ""

    def is_pod_of(self, blueprint: Blueprint) -> bool:
        """Whether it is about creating one of its pods, other than a spare's."""
        is_own = self.role == blueprint.role and not self.spare_for
        return is_own and self.which.startswith(f"{blueprint.revision}/")


def subject_of(order: PodOrder) -> Subject:
    """Pods that the server would refuse for the same reason share one."""
    blueprint = order.blueprint
    which = f"{blueprint.revision}/{order.slot.component}"
    return Subject(Verb.CREATE, "Pod", which, blueprint.role, order.labels.get(SPARE_FOR, ""))


def ports_of(order: PodOrder) -> Subject:
    return Subject(Verb.ALLOCATE, "Pod", "ports", order.blueprint.role)


class Write(NamedTuple):
    verb: Verb
    target: Object
    changes: Json | None = None
    """A patch: strategic for a pod, and to the status subresource if it has `status`."""
    rehearsal: bool = False
    """A dry run, to find out whether a refusal still stands."""

    @property
    def subject(self) -> Subject:
        meta = self.target.metadata
        role = meta.labels.get(labels.ROLE_NAME, "")
        return Subject(self.verb, self.target.resource.kind, meta.uid or meta.name, role)


class Accepted(NamedTuple):
    """The spec that a pass works to."""

    group: RoleBasedGroup
    resolved: Resolved
    replicas: dict[str, int]
    """By role: the spec's, or the scaling adapter's."""
    numberings: dict[str, Numbering]
    overrides: dict[str, Override]
    """For the roles whose size comes from an adapter, or from one that has been removed."""
    is_latest: bool = True
    """False if the group's own spec was refused. No pod is then taken down for a rollout."""

    def ordinals_of(self, role: str) -> Collection[int]:
        return self.numberings[role].first(self.replicas[role])


class Drain(NamedTuple):
    """A Surge's request that one instance be allowed to leave its node."""

    uid: str
    role: str
    instance: str
    pod_uid: str
    node: str
    """Empty if no Surge asks, but a restart that must not lower the role's capacity."""
    wants_spare: bool
    """False when there can be no spare, and the instance must move within `maxUnavailable`."""
    urgent: bool = False
    """The machine is about to stop, so the instance cannot wait for another's spare."""


class Attempts(NamedTuple):
    """How an instance, or all those of a rule, have fared in the topology domains that they were sent to."""

    failures: int = 0
    retry_at: float = 0.0
    tried: tuple[str, ...] = ()
    unplaced_since: float = 0.0


class Extra(NamedTuple):
    """How the extra instance fares that a role of one starts by default."""

    revision: str
    unplaced_since: float = 0.0
    asks_about: Pod | None = None
    """It has waited for a node, and the reconciler is to find out whether one is coming."""
    node_is_coming: bool | None = None
    obstacle: str = ""
    """Why it cannot run beside the old instance."""
    has_gone: bool = False
    """It was given up, and holds nothing any more."""


@dataclass(frozen=True)
class Memory:
    """What one plan hands to the next. Losing it costs time or precision, never safety."""

    roles: Mapping[str, RoleStatus] = field(default_factory=dict)
    records: Mapping[str, InstanceRecord] = field(default_factory=dict)
    """With `roles`, the last planned status, which the stored one may lag behind."""
    stopping: Collection[str] = ()
    """The instances that we are stopping pod by pod, so that a missing pod is no failure."""
    replacements: Mapping[str, tuple[int, float]] = field(default_factory=dict)
    """How often single pods or spares were replaced in a row, and when last."""
    attempts: Mapping[str, Attempts] = field(default_factory=dict)
    failures: Collection[InstanceFailure] = ()
    extras: Mapping[str, Extra] = field(default_factory=dict)
    """By role."""


@dataclass(frozen=True, kw_only=True)
class Inputs:
    accepted: Accepted
    instances: GroupInstances
    revisions: Revisions
    policy: CoordinatedPolicy | None
    cache: Cache
    """For the rest of the cluster: nodes, budgets, Surges, and who holds a name."""
    memory: Memory
    refused: Set[Subject]
    retry_times: Mapping[Subject, float]
    """When each write that was refused lately may be tried again, even if no pass has wanted it since."""
    over_quota: Mapping[str, float]
    """The roles whose pods a quota refuses, and since when."""
    survey: Survey
    scheduler: gang.Scheduler
    now: float

    @property
    def group(self) -> RoleBasedGroup:
        return self.accepted.group


class Rebuild(NamedTuple):
    instance: str
    role: str
    cause: Cause
    why: str


@dataclass
class Plan:
    # The writes, in the order in which they are made. The status goes between `supports` and the pods.
    supports: list[Write] = field(default_factory=list)
    """What pods need first: Services, the discovery file, the revision, the PodGroup and our PDB."""
    creates: list[PodOrder] = field(default_factory=list)
    deletes: list[Write] = field(default_factory=list)
    patches: list[Write] = field(default_factory=list)
    leftovers: list[Write] = field(default_factory=list)
    """Deletions of objects that nothing needs any more."""

    gang_roles: Collection[str] = ()
    volcano_roles: Collection[str] = ()
    """Those whose topology constraints are left to Volcano."""
    held: set[str] = field(default_factory=set)
    """The new pods that are gated until they have a topology domain."""
    promises: list[Promise] = field(default_factory=list)
    movable_roles: Collection[str] = ()
    """Those that can surge. Their new pods avoid draining nodes."""
    hostnames: dict[str, list[str]] = field(default_factory=dict)
    """By the name of a new pod: the nodes that in-place scheduling steers it to."""
    warm_hostnames: dict[str, list[str]] = field(default_factory=dict)
    """By role: nodes that have its new images. The scheduler's own liking for those is easily outweighed."""
    postponed: dict[str, int] = field(default_factory=dict)
    """By role: how many missing pods are left for later passes, to bound the cost of this one."""

    roles: list[RoleStatus] = field(default_factory=list)
    records: dict[str, InstanceRecord] = field(default_factory=dict)
    rebuilds: list[Rebuild] = field(default_factory=list)
    """Those that this plan begins."""
    failures: list[InstanceFailure] = field(default_factory=list)
    unready: list[str] = field(default_factory=list)
    """What keeps the group from being Ready."""
    rolling: bool = False
    """A rollout is among those things."""
    outdated: dict[str, str] = field(default_factory=dict)
    """For each role that has pods of an old revision: Updating, Paused, Partitioned or Waiting."""
    stalls: list[Stall] = field(default_factory=list)
    warnings: list[Stall] = field(default_factory=list)
    """For Events: what a person should know, but need not act on."""
    has_pods_to_stop: bool = False
    """The group is suspended, and some remain."""

    stopping: set[str] = field(default_factory=set)
    replacements: dict[str, tuple[int, float]] = field(default_factory=dict)
    attempts: dict[str, Attempts] = field(default_factory=dict)
    extras: dict[str, Extra] = field(default_factory=dict)
    wake_at: float | None = None

    @property
    def memory(self) -> Memory:
        """For the next plan, if this one is carried out."""
        roles = {status.name: status for status in self.roles}
        return Memory(
            roles, self.records, self.stopping, self.replacements, self.attempts, self.failures, self.extras
        )

    def subjects(self) -> set[Subject]:
        writes = (*self.supports, *self.deletes, *self.patches, *self.leftovers)
        creations = {each for order in self.creates for each in (subject_of(order), ports_of(order))}
        return {write.subject for write in writes} | creations

    def delete(self, pods: Collection[Pod]) -> None:
        self.deletes += (Write(Verb.DELETE, pod) for pod in pods)

    def wake_by(self, moment: float | None) -> None:
        if moment is not None:
            self.wake_at = moment if self.wake_at is None else min(self.wake_at, moment)
