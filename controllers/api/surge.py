"""The `Surge` kind, the opt-in, and what the surge and RBG controllers tell each other.

A Surge records that one pod (or one instance of a group) is being replaced before it is evicted.

Protocol for groups
-------------------
The surge controller writes Surges and the group's `Surging` condition, and nothing else. It keeps at most one
Surge under way per instance, and applies the caps, the deadline and the backoff. The RBG controller is the
only writer of the group's pods and of our own PDB, and never writes a Surge. It obeys a Surge only if
`applies_to(group)` holds, the group is still opted in, and `spec.pod` is a live pod of `spec.instance`.

`wants_spare`
    Cover `spec.instance` with one whole spare instance, its pods labelled `SPARE_FOR=<Surge's UID>`: a new
    one, or one that has finished covering another. Make it again if a node of it starts draining. Once it
    is available, release the instance. One that is not Ready serves nothing, and is released without a spare.
`declines_scale_down`
    Take `safe-to-evict` off `spec.pod`, so that cluster-autoscaler leaves the node alone.
`wants_move`
    There can be no spare: remove it, and release the instance as soon as the role's `maxUnavailable` has
    room, unless it is the last one Ready.
Anything else, or the Surge is gone
    Remove `RELEASED` if all the instance's pods are still there, and only then the spare.

To release an instance is to label its leader `RELEASED=<Surge's UID>`, so that the drainer takes that pod
first. If the leader is not on the marked node, the RBG controller stops it itself. If the instance does not
serve, or no node of it is marked and the leader is elsewhere, all its pods get the label.

Our PDB (`enabled` only, and withdrawn while a user's PDB selects the pods) allows nothing, and leaves out
pods labelled `RELEASED`. Once the leader has gone, the RBG controller deletes the other pods, keeps the names
absent for longer than kubectl's retry, and rebuilds. Whatever the Surge says by then, the spare stays until
the rebuilt instance is available. A stateless spare stays in the old instance's place, and loses `SPARE_FOR`.

If the API server refuses a spare's pod (quota, admission), the RBG controller puts the server's message in
the group's `status.spareRefusals`, under the Surge's UID, for as long as that lasts.

Once `spec.pod` is gone the Surge is Returning, and it is Completed when no live pod carries its UID.
"""

from datetime import datetime, timedelta
from enum import StrEnum
from typing import Annotated, ClassVar, NamedTuple

from msgspec import Meta

from understudy.controllers.api.core import Node, Pod, PodDisruptionBudget
from understudy.controllers.api.drainers import Drainer, drainer_of
from understudy.controllers.api.labels import EXCLUSIVE_TOPOLOGY, HOSTNAME
from understudy.runtime.cache.store import Index
from understudy.runtime.objects import Model, Object, Resource, Status
from understudy.runtime.schema import Rule

OPT_IN = "understudy.dev/surge"
"""Annotation whose value is a `Mode`. PDBs, workloads and Namespaces can carry it."""
DEADLINE = "understudy.dev/surge-deadline"
"""Annotation in the same places: how long to wait for a replacement, such as `45m`."""
MOVE_ANYWAY = "understudy.dev/move-anyway"
"""Annotation on a node: if `true`, its instances move with no spare even if the drain cannot finish."""
HELD_FROM = "understudy.dev/held-from"
"""Annotation on a pod that was handed over: the name of the ReplicaSet that it came from."""
HELD_AT = "understudy.dev/held-at"
"""Annotation on a pod that was handed over: when, and what the workload's newest pods then were, as JSON."""
HELD_LABELS = "understudy.dev/held-labels"
"""Annotation on a pod that a Surge holds: the labels that it has from its ReplicaSet's template, as JSON."""
NUDGED = "understudy.dev/nudged"
"""Annotation on a held pod, changed only to make the disruption controller look at its PDB again."""
SPARE_FOR = "understudy.dev/spare-for"
"""Label on the pods of a spare instance: the UID of the Surge that asked for it."""
RELEASED = "understudy.dev/released"
"""Label on the pods of an instance that may be evicted: the UID of its Surge."""
OWN_BUDGET = "understudy.dev/budget"
"""Label on a PDB that the RBG controller keeps, which tells it from a user's. Its value is `true`."""

SURGING = "Surging"


class Mode(StrEnum):
    ENABLED = "enabled"
    ALWAYS = "always"
    DISABLED = "disabled"


class Signal(StrEnum):
    CORDON = "Cordon"
    TAINT = "Taint"
    EVICTION = "Eviction"


class Phase:
    """Values of `status.phase`. Plain strings, so that a later release's phase still decodes."""

    PENDING = "Pending"
    SURGING = "Surging"
    RELEASED = "Released"
    MOVING = "Moving"
    RETURNING = "Returning"
    COMPLETED = "Completed"
    UNDONE = "Undone"
    REFUSED = "Refused"

    UNDER_WAY = frozenset({SURGING, RELEASED, MOVING, RETURNING})
    FINISHED = frozenset({COMPLETED, UNDONE, REFUSED})


class Cause(StrEnum):
    """Why a pod waits, may go or cannot. It is stored as `status.reason`, and docs/surge.md explains each."""

    # Why an eviction passes.
    NOT_RUNNING = "NotRunning"
    NOT_READY = "NotReady"
    NO_BUDGET = "NoBudget"
    BUDGET_HAS_ROOM = "BudgetHasRoom"
    RELEASED = "Released"
    AFTER_OTHERS = "AfterOthers"
    STAYS_ON_NODE = "StaysOnNode"

    # Why it does not.
    BUDGET_EXHAUSTED = "BudgetExhausted"
    BUDGET_NOT_OBSERVED = "BudgetNotObserved"
    WHOLE_INSTANCE = "WholeInstance"
    ALWAYS = "Always"
    LEADER_STOPPING = "LeaderStopping"
    UNMANAGED = "Unmanaged"

    # Why there can be no surge.
    NOT_OPTED_IN = "NotOptedIn"
    MISMATCH = "Mismatch"
    STATEFUL_SET = "StatefulSet"
    RECREATE_STRATEGY = "RecreateStrategy"
    READ_WRITE_ONCE = "ReadWriteOnce"
    SEVERAL_BUDGETS = "SeveralBudgets"
    BUDGET_NEEDS_SCALE = "BudgetNeedsScale"
    BUDGET_UNREACHABLE = "BudgetUnreachable"
    EXCLUSIVE_NODE = "ExclusiveNode"
    UNSUPPORTED_OWNER = "UnsupportedOwner"
    WORKLOAD_LEAVING = "WorkloadLeaving"

    # What a Surge waits for.
    MAX_SURGE = "MaxSurge"
    CLUSTER_LIMIT = "ClusterLimit"
    SAME_INSTANCE = "SameInstance"
    NODE_LOST = "NodeLost"
    STARTING = "Starting"
    UNSCHEDULABLE = "Unschedulable"
    NOT_CREATED = "NotCreated"
    NODE_COMING = "NodeComing"
    NO_ROOM = "NoRoom"
    ROOM_UNKNOWN = "RoomUnknown"
    DRAIN_CANNOT_FINISH = "DrainCannotFinish"
    REPLACEMENT_DRAINING = "ReplacementDraining"
    NO_WAY_BACK = "NoWayBack"
    REPLACEMENT_AVAILABLE = "ReplacementAvailable"
    INSTANCE_RELEASED = "InstanceReleased"
    WAITING_FOR_DRAINER = "WaitingForDrainer"
    BUDGET_STILL_CLOSED = "BudgetStillClosed"
    REBUILDING = "Rebuilding"

    # How it ended.
    POD_LEFT = "PodLeft"
    MOVED = "Moved"
    LEFT_BY_ITSELF = "LeftByItself"
    SUPERSEDED = "Superseded"
    SPARE_REMAINS = "SpareRemains"
    UNCORDONED = "Uncordoned"
    DEADLINE_EXCEEDED = "DeadlineExceeded"
    NOT_EVICTED = "NotEvicted"
    NOT_NEEDED = "NotNeeded"
    NO_SIGNAL = "NoSignal"
    OWNER_CHANGED = "OwnerChanged"


class Why(NamedTuple):
    cause: Cause
    message: str
    """For people. No decision reads it."""


class OptIn(NamedTuple):
    mode: Mode
    source: Object | None = None
    """The object whose annotation decided."""
    unknown_value: str | None = None
    """What the annotation said, if that was no `Mode`. It then counts as `disabled`."""

    @property
    def active(self) -> bool:
        return self.mode is not Mode.DISABLED


def opt_in(*sources: Object | None) -> OptIn:
    """Pass the users' PDBs, the workload and the Namespace, in that order: the first annotated decides."""
    for source in sources:
        if source is not None and (value := source.metadata.annotations.get(OPT_IN)) is not None:
            try:
                return OptIn(Mode(value), source)
            except ValueError:
                return OptIn(Mode.DISABLED, source, value)
    return OptIn(Mode.DISABLED)


def is_draining(node: Node | None) -> bool:
    return drainer_of(node) is not None


def is_tied_to_node(pod: Pod) -> bool:
    """It must share a node with its group's other pods, so neither it nor a spare can move before them."""
    return pod.metadata.annotations.get(EXCLUSIVE_TOPOLOGY) == HOSTNAME


RoleKey = tuple[str, str, str]
"""A namespace, a workload's UID, and the role if that is a group."""


class WorkloadReference(Model, frozen=True):
    kind: str
    """Its kind, such as Deployment or RoleBasedGroup."""
    name: str
    """Its name, in the Surge's namespace."""
    uid: str
    """Its UID, which tells it from a later one of that name."""
    api_version: str = ""
    """The API version of its kind."""


class PodReference(Model, frozen=True):
    name: str
    """Its name, in the Surge's namespace."""
    uid: str
    """Its UID, which tells it from a later pod of that name."""


class SurgeSpec(Model, frozen=True):
    rules: ClassVar[tuple[Rule, ...]] = (
        Rule(
            "self.workload == oldSelf.workload && self.pod == oldSelf.pod", "workload and pod cannot change"
        ),
    )

    workload: WorkloadReference
    """What the pod belongs to."""
    pod: PodReference
    """The pod that is to leave. For a group, the instance's first pod on the node."""
    node: str
    """The node that the pod is to leave."""
    signal: str = ""
    """What was seen first: Cordon, Taint or Eviction."""
    role: str = ""
    """For a group, the instance's role."""
    instance: str = ""
    """The name of the group's instance, as its pods' labels give it."""
    last_eviction_time: datetime | None = None
    """When the webhook last noted an attempt. It notes one only where that can change the outcome."""
    evicted_by: str = ""
    """If the termination handler made it: SpotInterruption from this node, or else NodeTerminationHandler."""
    eviction_proof: str = ""
    """Signed by the webhook if the attempt is known to have come from the API server."""
    replicas: Annotated[int, Meta(ge=0, le=0, extra_json_schema={"default": 0})] = 0
    """Always 0. A PDB adds up the scale of its pods' controllers, and a Surge can be one."""


class SurgeStatus(Status, frozen=True):
    phase: str = ""
    """Pending, Surging, Released, Moving or Returning, and in the end Completed, Undone or Refused."""
    reason: str = ""
    """Why it is in that phase, in one word for programs."""
    message: str = ""
    """Why it is in that phase, for people."""
    phase_time: datetime | None = None
    """The last progress, or the end. The deadline, the backoff and the expiry all count from here."""
    start_time: datetime | None = None
    """When the pod began to wait, which a retry after the deadline does not change."""
    failures: int = 0
    """Attempts that ran into the deadline."""
    node_drained: bool = False
    """The node was marked for a drain during this attempt, so the mark's removal ends it."""
    drainer: str = ""
    """Whose mark that was."""
    retry_seconds: int = 0
    """How long the drainer may take to ask for the pod again, given the node's pods when this began."""
    release_time: datetime | None = None
    """Since when the pod has been free to go."""
    leave_by: datetime | None = None
    """The machine is about to stop, so the pod is deleted then, replaced or not."""
    replacement: str = ""
    """As of the last change of phase or reason."""
    replicas: int = 0
    """Always 0. The scale subresource needs it."""


class Surge(Object, frozen=True):
    """The record of one pod or instance being replaced before it is evicted. It has the pod's name."""

    resource = Resource("understudy.dev/v1alpha1", "Surge", "surges")

    spec: SurgeSpec
    """Which pod is to leave, as the operator recorded it."""
    status: SurgeStatus = SurgeStatus()
    """How far its replacement has come."""

    def applies_to(self, workload: Object) -> bool:
        same_namespace = self.metadata.namespace == workload.metadata.namespace
        return same_namespace and self.spec.workload.uid == workload.metadata.uid

    def last_eviction(self, now: datetime) -> datetime | None:
        """A time further ahead than replicas' clocks can differ was not written by one, and is ignored."""
        asked = self.spec.last_eviction_time
        return asked if asked is not None and asked <= now + timedelta(minutes=1) else None

    @property
    def role_key(self) -> RoleKey:
        return self.metadata.namespace, self.spec.workload.uid, self.spec.role

    @property
    def under_way(self) -> bool:
        return self.status.phase in Phase.UNDER_WAY

    @property
    def finished(self) -> bool:
        return self.status.phase in Phase.FINISHED

    @property
    def wants_spare(self) -> bool:
        return not self.deleting and self.status.phase in (Phase.SURGING, Phase.RELEASED)

    @property
    def wants_move(self) -> bool:
        return not self.deleting and self.status.phase == Phase.MOVING

    @property
    def declines_scale_down(self) -> bool:
        """cluster-autoscaler planned no room for a spare, and the instance cannot go without one."""
        status = self.status
        return (
            status.drainer == Drainer.CLUSTER_AUTOSCALER
            and status.phase in (Phase.PENDING, Phase.UNDONE)
            and status.reason in (Cause.NO_ROOM, Cause.DRAIN_CANNOT_FINISH)
        )


SURGES_BY_WORKLOAD = Index(Surge, lambda surge: (surge.spec.workload.uid,))
USERS_BUDGETS = Index(
    PodDisruptionBudget,
    lambda budget: () if OWN_BUDGET in budget.metadata.labels else (budget.metadata.namespace,),
)
"""The PDBs that are not ours, by namespace."""
