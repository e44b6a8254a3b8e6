"""RoleBasedGroupWarmup: a one-off job that prepares nodes."""

from datetime import datetime
from typing import Annotated, ClassVar, Literal

from msgspec import Meta

from understudy.controllers.api.group import API_VERSION, MAX_ROLES
from understudy.runtime.objects import Json, Model, Object, Resource, Status
from understudy.runtime.schema import Count, Positive, Rule, Text

COMPLETED = "Completed"
FAILED = "Failed"

# A waiting container's reasons.
PULL_IS_RETRIED = ("ErrImagePull", "ImagePullBackOff")
PULL_IS_IMPOSSIBLE = ("InvalidImageName", "ErrImageNeverPull")


class SecretName(Model, frozen=True):
    name: Text
    """A Secret in the warmup's namespace."""


class ImagePreload(Model, frozen=True):
    images: Annotated[tuple[Text, ...], Meta(min_length=1)]
    """The images to pull."""
    pull_secrets: tuple[SecretName, ...] = ()
    """The credentials to pull them with."""
    service_account_name: str = ""
    """A service account whose pull secrets to use. It is ignored on a node that has a customized action."""


class CustomizedAction(Model, frozen=True):
    containers: Annotated[tuple[Json, ...], Meta(min_length=1)]
    """Each must exit with 0 for the node to count as warm."""
    volumes: tuple[Json, ...] = ()
    """The volumes that they can mount."""


class Actions(Model, frozen=True):
    rules: ClassVar[tuple[Rule, ...]] = (
        Rule(
            "has(self.imagePreload) || has(self.customizedAction)",
            "set imagePreload, customizedAction or both",
        ),
    )

    image_preload: ImagePreload | None = None
    """Pulls images onto each node."""
    customized_action: CustomizedAction | None = None
    """Runs containers once on each node."""


class TargetNodes(Actions, frozen=True):
    rules = (
        *Actions.rules,
        Rule(
            "has(self.nodeNames) != has(self.nodeSelector)", "set exactly one of nodeNames and nodeSelector"
        ),
    )

    node_names: Annotated[tuple[Text, ...], Meta(min_length=1)] | None = None
    """The nodes, by name."""
    node_selector: Annotated[dict[str, str], Meta(min_length=1)] | None = None
    """The labels that a node must have."""


class TargetGroup(Model, frozen=True):
    name: Text
    """A RoleBasedGroup in the same namespace."""
    roles: Annotated[dict[str, Actions], Meta(min_length=1, max_length=MAX_ROLES)]
    """What to do on the nodes that host each role."""


class WarmupPolicies(Model, frozen=True):
    parallelism: Positive | None = None
    """How many nodes are warmed at once."""
    backoff_limit_per_node: Count = 3
    """How many retries a node gets before it is given up."""
    max_failed_nodes: Count | None = None
    """The warmup fails once more nodes than this are given up."""
    global_timeout_seconds: Positive | None = None
    """The warmup fails this long after its first pod was created."""
    ttl_seconds_after_finished: Count | None = None
    """The warmup and its pods are deleted this long after it ends."""


class WarmupSpec(Model, frozen=True):
    rules: ClassVar[tuple[Rule, ...]] = (
        Rule(
            "has(self.targetNodes) != has(self.targetRoleBasedGroup)",
            "set exactly one of targetNodes and targetRoleBasedGroup",
        ),
    )

    paused: bool = False
    """Starts no further pod."""
    policies: WarmupPolicies = WarmupPolicies()
    """Limits on pace, retries and time."""
    target_nodes: TargetNodes | None = None
    """Warms nodes that are chosen by name or by label."""
    target_role_based_group: TargetGroup | None = None
    """Warms the nodes that host a group's pods."""
    tolerations: tuple[Json, ...] = ()
    """Given to the warmup's pods."""
    mode: Literal["Once", "Continuous"] | None = None
    """Continuous, from upstream's draft KEP-465, runs once too, and the condition FieldsIgnored says so."""


class NodeRecord(Model, frozen=True):
    """What became of a node's attempts. It outlives their pods."""

    work: str
    """A hash of the node's actions. When they change, the node starts over."""
    succeeded: bool = False
    """The node is warm."""
    failures: int = 0
    """Attempts that failed."""
    cause: str = ""
    """Why the last attempt failed."""
    retry_at: datetime | None = None
    """When the next attempt is due."""

    @property
    def cannot_pull(self) -> bool:
        """The last attempt failed for its image, and not for its pod."""
        return self.cause.startswith(PULL_IS_RETRIED + PULL_IS_IMPOSSIBLE)


class WarmupStatus(Status, frozen=True):
    observed_generation: int = 0
    """The generation that this status is about."""
    phase: str = ""
    """Running, Paused, Completed or Failed."""
    desired: int = 0
    """Nodes to warm."""
    active: int = 0
    """Nodes that are being warmed."""
    succeeded: int = 0
    """Nodes that are warm."""
    failed: int = 0
    """Nodes that were given up."""
    start_time: datetime | None = None
    """When the first pod was created."""
    completion_time: datetime | None = None
    """When the warmup ended."""
    nodes: dict[str, NodeRecord] = {}
    """Only nodes on which an attempt has ended."""

    @property
    def finished(self) -> bool:
        return self.phase in (COMPLETED, FAILED)


class Warmup(Object, frozen=True):
    """Pulls images or runs containers once on each of a set of nodes."""

    resource = Resource(API_VERSION, "RoleBasedGroupWarmup", "rolebasedgroupwarmups")

    spec: WarmupSpec
    """Which nodes to warm, and how."""
    status: WarmupStatus = WarmupStatus()
    """How many of them are warm."""
