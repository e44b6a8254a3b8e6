"""RoleBasedGroupWarmup: a one-off job that prepares nodes."""

from datetime import datetime
from typing import Annotated, ClassVar

from msgspec import Meta

from controllers.api.group import API_VERSION, MAX_ROLES
from runtime.objects import Json, Model, Object, Resource, Status
from runtime.schema import Count, Positive, Rule, Text


class SecretName(Model, frozen=True):
    name: Text


class ImagePreload(Model, frozen=True):
    images: Annotated[tuple[Text, ...], Meta(min_length=1)]
    pull_secrets: tuple[SecretName, ...] = ()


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
    rules: ClassVar[tuple[Rule, ...]] = (
        Rule(
            "!has(self.maxFailedNodes) || has(self.backoffLimitPerNode)",
            "maxFailedNodes needs backoffLimitPerNode",
        ),
    )

    parallelism: Positive | None = None
    """How many nodes are warmed at once."""
    backoff_limit_per_node: Count | None = None
    """How many retries a node gets."""
    max_failed_nodes: Count | None = None
    global_timeout_seconds: Positive | None = None
    ttl_seconds_after_finished: Count | None = None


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


class Warmup(Object, frozen=True):
    """Pulls images or runs containers once on each of a set of nodes."""

    resource = Resource(API_VERSION, "RoleBasedGroupWarmup", "rolebasedgroupwarmups")

    spec: WarmupSpec
    status: WarmupStatus = WarmupStatus()
