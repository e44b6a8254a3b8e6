"""A group's status: the counts that users read, and what the planner needs after a restart."""

from contextlib import suppress
from datetime import datetime
from enum import StrEnum

from understudy.controllers.api.ordinals import NONE, Ordinals, parse
from understudy.runtime.objects import Model, Status

READY = "Ready"
ROLLING_UPDATE = "RollingUpdateInProgress"
STALLED = "Stalled"
AVAILABLE = "Available"

PROGRESS_DEADLINE = "understudy.dev/progress-deadline"
"""Annotation on a group: how long a role may make no progress before it is `Stalled`, such as `45m`."""
UNREADY_DEADLINE = "understudy.dev/unready-deadline"
"""Annotation on a group or a role: how long an instance that served may be unready before it is rebuilt."""
KEEP_FAILED = "understudy.dev/keep-failed"
"""Annotation on a group or a role: how long a failed instance is kept out of service before it is rebuilt."""


class State(StrEnum):
    SERVING = "Serving"
    DEGRADED = "Degraded"
    DOWN = "Down"
    STARTING = "Starting"
    ROLLING = "Rolling"
    PAUSED = "Paused"
    CANARY = "Canary"
    SUSPENDED = "Suspended"
    IDLE = "Idle"


class Progress(Model, frozen=True):
    """How far a role has come towards its revision. Present only while it is on the way."""

    available: int
    """The most instances that were available on that revision."""
    since: datetime | None = None
    """When that number last rose. The progress deadline counts from here; a held rollout has none."""
    rollout: bool = False
    """False for a role's first start."""


class RestartProgress(Model, frozen=True):
    """How far a role has come with `rollout restart`. Present until its last new instance is ready."""

    due: int
    """Instances that are older than the request."""
    ready: int
    """The most new instances that were ready since that number changed."""
    since: datetime
    """When either number last changed. The progress deadline counts from here."""


class Trial(Model, frozen=True):
    """What a revision that has not served yet has cost the role so far."""

    taken: tuple[str, ...]
    """Hashes of the instances that were taken down for it, or were down anyway and got it."""
    replicas: int
    """The role's size at the first of them. Growing later does not enlarge a batch that is a percentage."""


class Suspension(Model, frozen=True):
    replicas: int
    """The role's size when the group was suspended."""
    resumed_at: datetime | None = None
    """When the suspension was lifted."""


def _stored_ordinals(text: str) -> Ordinals:
    with suppress(ValueError):
        return parse(text)
    return NONE


class Canary(Model, frozen=True):
    """The instances of an autoscaled role that its partition lets have the new revision."""

    partitions: str
    """Those that apply to the role, as they were declared. An edit has them read again."""
    replicas: int
    """The role's size when they were read."""
    ordinals: str = ""
    """Of a stateful role's canary instances."""

    @property
    def members(self) -> Ordinals:
        return _stored_ordinals(self.ordinals)


class Override(Model, frozen=True):
    """Present from when a role has a scaling adapter until it has none and its `replicas` is edited."""

    declared_replicas: int
    """The role's own `replicas`, which does not apply."""
    adapter_removed: bool = False
    """The role keeps the size that its last adapter gave it."""


class RoleStatus(Model, frozen=True):
    name: str
    """The role's name."""
    replicas: int
    """Instances that exist, spares included."""
    ready_replicas: int
    """Instances whose pods are all Ready."""
    updated_replicas: int
    """Instances that are on `revision`."""
    desired_replicas: int = 0
    """From the last accepted spec, or from the role's scaling adapter."""
    override: Override | None = None
    paced_replicas: int | None = None
    """Set while a CoordinatedPolicy allows fewer than that."""
    revision: str = ""
    """The hash that the role's pods are moving to. The API server has accepted its templates."""
    stable_revision: str = ""
    """The last hash at which every instance was ready."""
    served_revisions: tuple[str, ...] = ()
    """The other hashes in use at which some instance has served."""
    trial: Trial | None = None
    ready_by_revision: dict[str, int] = {}
    """While the roles of a `matchRevisions` rule have more than one."""
    started: bool = False
    """The role's dependencies were ready once, and no longer hold it."""
    progress: Progress | None = None
    restart: RestartProgress | None = None
    skipped_ordinals: str = ""
    """The gaps that excluded ordinals have left among the role's instances, such as 1,8-10."""
    canary: Canary | None = None
    starting_since: datetime | None = None
    """Set while a new role, or one that was at zero, awaits its first ready instance, up to the deadline."""
    suspension: Suspension | None = None
    """Present from when the group is suspended until it serves again."""

    @property
    def gaps(self) -> Ordinals:
        return _stored_ordinals(self.skipped_ordinals)

    @property
    def down(self) -> bool:
        """Whether it should serve, and has no ready instance."""
        return bool(self.desired_replicas and not self.ready_replicas and not self.starting_since)

    @property
    def rolling(self) -> bool:
        return self.progress is not None and self.progress.rollout

    @property
    def last_size(self) -> int:
        """The desired instances, or while the group is suspended, as they were before."""
        is_suspended = self.suspension and not self.suspension.resumed_at
        return self.suspension.replicas if self.suspension and is_suspended else self.desired_replicas

    @property
    def size_kept(self) -> bool:
        """Whether its size is that of an adapter that has gone, and differs from its own `replicas`."""
        override = self.override
        return bool(override and override.adapter_removed and override.declared_replicas != self.last_size)


class Quarantine(Model, frozen=True):
    since: datetime
    """When the instance was taken out of service."""
    fingerprint: str
    """A hash of the pods that failed. A successor has their names, and is not to be kept."""


class InstanceRecord(Model, frozen=True):
    """Written before an instance's pods are deleted, so that a crash cannot repeat or lose the rebuild."""

    name: str
    """The instance's name."""
    role: str
    """The name of its role."""
    incarnation: int = 0
    """Pods of a lower incarnation must go."""
    revision: str = ""
    """Set until the new pods exist: the hash to build them from."""
    restart_count: int = 0
    """Rebuilds in a row, which set the wait before the next."""
    last_restart_time: datetime | None = None
    """When the last of them began."""
    absent_until: datetime | None = None
    """A drainer may still ask for these pod names, so they are not reused before then."""
    hung: bool = False
    """It was taken for staying unready, and does not serve yet. No other is taken for that meanwhile."""
    quarantine: Quarantine | None = None
    """Set while keep-failed holds it out of service."""


class InstanceFailure(Model, frozen=True):
    """One failure of one pod."""

    time: datetime
    """When the container exited, or else when the operator acted."""
    role: str
    """The role of the instance."""
    instance: str
    """The name of the pod's instance."""
    pod: str
    """The name of the pod, which may have been replaced since."""
    node: str = ""
    """Where it ran, unless it had vanished by then."""
    container: str = ""
    """The one that exited or was unready, if any."""
    reason: str = ""
    """The kubelet's, such as OOMKilled or Evicted, or else Deleted, StuckTerminating or Unready."""
    exit_code: int | None = None
    """The container's, if it exited."""
    message: str = ""
    """The end of the container's termination message, or what Kubernetes said of the pod."""

    @property
    def summary(self) -> str:
        place = f"pod {self.pod}" + (f" on node {self.node}" if self.node else "")
        facts = self.reason, "" if self.exit_code is None else f"exit code {self.exit_code}"
        parts = place, self.container and f"container {self.container}", ", ".join(filter(None, facts))
        return ": ".join(filter(None, (*parts, self.message)))


class GroupStatus(Status, frozen=True):
    observed_generation: int = 0
    """The generation that this status is about."""
    observed_switches: dict[str, str] = {}
    """The annotations that were in force for this status. Editing one is no new generation."""
    state: str = ""
    """In a word: Serving, Degraded, Down, Starting, Rolling, Paused, Canary, Suspended or Idle."""
    role_statuses: tuple[RoleStatus, ...] = ()
    """The counts and revisions of each role."""
    ready_instances: str = ""
    """Ready and desired instances by role, for `kubectl get`."""
    instances: tuple[InstanceRecord, ...] = ()
    """Only instances that were rebuilt lately, or must come back on a particular revision."""
    last_failures: tuple[InstanceFailure, ...] = ()
    """Newest first: up to 3 for an instance, and 20 in all."""
    spare_refusals: dict[str, str] = {}
    """By Surge UID: why the API server refuses the spare's pods."""
    node_history: dict[str, tuple[str, ...]] = {}
    """With in-place scheduling: the hostnames where each pod or component was last Ready."""

    @property
    def revisions_side_by_side(self) -> dict[str, dict[str, int]]:
        """Ready instances by matched revision and role, with the newest revision last."""
        found: dict[str, dict[str, int]] = {}
        for role in self.role_statuses:
            for revision, ready in role.ready_by_revision.items():
                found.setdefault(revision, {})[role.name] = ready
        newest = {role.revision for role in self.role_statuses}
        return dict(sorted(found.items(), key=lambda each: (each[0] in newest, each[0])))

    def role(self, name: str) -> RoleStatus | None:
        for role in self.role_statuses:
            if role.name == name:
                return role
        return None
