"""RoleBasedGroupWarmup: a one-off job that prepares nodes."""

from datetime import datetime
from typing import Annotated, ClassVar

from msgspec import Meta

from understudy.controllers.api.group import API_VERSION, MAX_ROLES
from understudy.controllers.api.labels import OWN_PREFIX
from understudy.runtime.objects import Json, Model, Object, Resource, Status
from understudy.runtime.schema import Count, Positive, Rule, Text

COMPLETED = "Completed"
FAILED = "Failed"
PRE_PULL = OWN_PREFIX + "pre-pull"
"""On a group: with `"true"`, a rollout begins only once warmups have pulled its new images."""

# A waiting container's reasons.
PULL_IS_RETRIED = ("ErrImagePull", "ImagePullBackOff")
PULL_IS_IMPOSSIBLE = ("InvalidImageName", "ErrImageNeverPull")


class SecretName(Model, frozen=True):
    name: Text


class ImagePreload(Model, frozen=True):
    images: Annotated[tuple[Text, ...], Meta(min_length=1)]
    pull_secrets: tuple[SecretName, ...] = ()
    service_account_name: str = ""
    """A service account whose pull secrets to use. It is ignored on a node that has a customized action."""


class CustomizedAction(Model, frozen=True):
    containers: Annotated[tuple[Json, ...], Meta(min_length=1)]
    volumes: tuple[Json, ...] = ()


class Actions(Model, frozen=True):
    rules: ClassVar[tuple[Rule, ...]] = (
        Rule(
            "has(self.imagePreload) || has(self.customizedAction)",
            "set imagePreload, customizedAction or both",
        ),
    )

    image_preload: ImagePreload | None = None
    customized_action: CustomizedAction | None = None


class TargetNodes(Actions, frozen=True):
    rules = (
        *Actions.rules,
        Rule(
            "has(self.nodeNames) != has(self.nodeSelector)", "set exactly one of nodeNames and nodeSelector"
        ),
    )

    node_names: Annotated[tuple[Text, ...], Meta(min_length=1)] | None = None
    node_selector: Annotated[dict[str, str], Meta(min_length=1)] | None = None


class TargetGroup(Model, frozen=True):
    name: Text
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
    policies: WarmupPolicies = WarmupPolicies()
    target_nodes: TargetNodes | None = None
    target_role_based_group: TargetGroup | None = None
    tolerations: tuple[Json, ...] = ()


class NodeRecord(Model, frozen=True):
    """What became of a node's attempts. It outlives their pods."""

    work: str
    """A hash of the node's actions. When they change, the node starts over."""
    succeeded: bool = False
    failures: int = 0
    cause: str = ""
    """Why the last attempt failed."""
    retry_at: datetime | None = None

    @property
    def cannot_pull(self) -> bool:
        """The last attempt failed for its image, and not for its pod."""
        return self.cause.startswith(PULL_IS_RETRIED + PULL_IS_IMPOSSIBLE)


class WarmupStatus(Status, frozen=True):
    observed_generation: int = 0
    phase: str = ""
    """Running, Paused, Completed or Failed."""
    desired: int = 0
    active: int = 0
    succeeded: int = 0
    failed: int = 0
    start_time: datetime | None = None
    completion_time: datetime | None = None
    nodes: dict[str, NodeRecord] = {}
    """Only nodes on which an attempt has ended."""

    @property
    def finished(self) -> bool:
        return self.phase in (COMPLETED, FAILED)


class Warmup(Object, frozen=True):
    """Pulls images or runs containers once on each of a set of nodes."""

    resource = Resource(API_VERSION, "RoleBasedGroupWarmup", "rolebasedgroupwarmups")

    spec: WarmupSpec
    status: WarmupStatus = WarmupStatus()
