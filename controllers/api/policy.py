"""CoordinatedPolicy: rules that keep several roles of a group in step."""

from typing import Annotated, Literal

from msgspec import Meta

from understudy.controllers.api.group import API_VERSION, MAX_ROLES, AdapterSettings
from understudy.controllers.api.topology import TopologyConstraint
from understudy.runtime.objects import Model, Object, Resource, Status
from understudy.runtime.schema import IntOrPercent, Positive, Text, keyed_by


class CoordinatedRollingUpdate(Model, frozen=True):
    max_skew: IntOrPercent | None = None
    """How far one role's share of updated instances may run ahead of another's."""
    partition: IntOrPercent | None = None
    """Replaces each role's own."""
    max_unavailable: IntOrPercent | None = None
    """Replaces each role's own."""
    match_revisions: bool = False
    """The roles share one revision, and roll so that no request has to pair two."""
    max_surge: IntOrPercent | None = None
    """Has no effect. It is from upstream's draft KEP-543, and the condition FieldsIgnored says so."""


class CoordinatedScaling(Model, frozen=True):
    max_skew: IntOrPercent | None = None
    """How far one role's share of its desired instances may run ahead of another's."""
    progression: Literal["OrderScheduled", "OrderReady"] | None = None
    """What a batch of instances must reach before the next is created."""
    seg_batch_size: Positive | None = None
    """Has no effect. It is from upstream's draft KEP-543, and the condition FieldsIgnored says so."""
    scaling_adapter: AdapterSettings = AdapterSettings()
    """Has no effect. It is from upstream's draft KEP-543, and the condition FieldsIgnored says so."""


class Gang(Model, frozen=True):
    """Schedules the rule's roles all at once, or not at all."""

    min_replicas: dict[str, Positive] = {}
    """By role, the instances that are enough to start with. A role that is left out needs them all."""
    min_segments: Positive | None = None
    """Has no effect. It is from upstream's draft KEP-543, and the condition FieldsIgnored says so."""


class CoordinatedScheduling(Model, frozen=True):
    gang: Gang | None = None
    topology_constraint: TopologyConstraint | None = None
    """Keeps all the pods of the rule's roles in one domain, such as a block of racks."""


class Strategy(Model, frozen=True):
    rolling_update: CoordinatedRollingUpdate | None = None
    """Keeps the roles' rollouts in step."""
    scaling: CoordinatedScaling | None = None
    """Keeps the roles in step as they grow."""
    scheduling: CoordinatedScheduling | None = None
    """Places the roles' pods together."""


class PolicyRule(Model, frozen=True):
    name: Text
    """Unique in the policy."""
    roles: Annotated[tuple[str, ...], Meta(min_length=1, max_length=MAX_ROLES)]
    """The names of the roles to keep in step."""
    strategy: Strategy
    """In what they are kept in step."""
    segment: dict[str, Positive] = {}
    """Has no effect. It is from upstream's draft KEP-543, and the condition FieldsIgnored says so."""

    @property
    def matches_revisions(self) -> bool:
        return self.strategy.rolling_update is not None and self.strategy.rolling_update.match_revisions

    @property
    def topology(self) -> TopologyConstraint | None:
        return self.strategy.scheduling.topology_constraint if self.strategy.scheduling else None


class PolicySpec(Model, frozen=True):
    policies: Annotated[tuple[PolicyRule, ...], Meta(min_length=1, max_length=MAX_ROLES), keyed_by("name")]
    """The rules, each for some of the group's roles."""


class PolicyStatus(Status, frozen=True):
    observed_generation: int = 0
    """The generation that this status is about."""


class CoordinatedPolicy(Object, frozen=True):
    """Paces scaling, rollouts and scheduling across the roles of the RoleBasedGroup of the same name."""

    resource = Resource(API_VERSION, "CoordinatedPolicy", "coordinatedpolicies")

    spec: PolicySpec
    """The rules for the group."""
    status: PolicyStatus = PolicyStatus()
    """Whether they apply to it."""


def rules_in_force(policy: CoordinatedPolicy | None) -> tuple[PolicyRule, ...]:
    return policy.spec.policies if policy and not policy.deleting else ()
