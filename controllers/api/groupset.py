"""RoleBasedGroupSet: identical copies of one group."""

from typing import Annotated, ClassVar, Literal, NamedTuple

from msgspec import Meta

from understudy.controllers.api import controls, labels
from understudy.controllers.api.group import API_VERSION, GroupSpec, RoleBasedGroup
from understudy.runtime import objects
from understudy.runtime.objects import Model, Object, Resource, Status
from understudy.runtime.schema import IntOrPercent, Rule, scaled

MAX_GROUPS = 1_000


class TemplateMetadata(Model, frozen=True):
    labels: dict[str, str] = {}
    """Added to each group."""
    annotations: dict[str, str] = {}
    """Added to each group."""


class GroupTemplate(Model, frozen=True):
    spec: GroupSpec
    """The spec of each group."""
    labels: dict[str, str] = {}
    """Added to each group."""
    annotations: dict[str, str] = {}
    """Added to each group."""
    metadata: TemplateMetadata = TemplateMetadata()
    """Another place for labels and annotations. Those written directly in the template win."""

    @property
    def all_labels(self) -> dict[str, str]:
        return self.metadata.labels | self.labels

    @property
    def all_annotations(self) -> dict[str, str]:
        return self.metadata.annotations | self.annotations


class SetRolloutStrategy(Model, frozen=True):
    type: Literal["InPlaceUpdate", "Recreate"] = "InPlaceUpdate"
    """InPlaceUpdate edits a group, whose roles then roll. Recreate deletes it, and makes it anew."""
    max_unavailable: IntOrPercent = 1
    """Groups that may be updating or unready at once. A share rounds down, to at least 1 with no surge."""
    max_surge: IntOrPercent = 0
    """Extra groups during a rollout, each of which lets one more be down. A share rounds up."""
    partition: IntOrPercent = 0
    """Groups with a lower index keep their template. A share rounds down."""

    @property
    def makes_new_groups(self) -> bool:
        return self.type == "Recreate" or bool(scaled(self.max_surge, 100, round_up=True))


class SetBudget(NamedTuple):
    """All in groups."""

    replicas: int
    max_unavailable: int
    max_surge: int
    partition: int


NO_ADAPTERS = Rule(
    "!has(self.rolloutStrategy) || (self.rolloutStrategy.type != 'Recreate' && "
    "(!has(self.rolloutStrategy.maxSurge) || string(self.rolloutStrategy.maxSurge) in ['0', '0%'])) || "
    "self.groupTemplate.spec.roles.all(role, "
    "!has(role.scalingAdapter) || !has(role.scalingAdapter.enable) || !role.scalingAdapter.enable)",
    "with Recreate or maxSurge, no role may enable scalingAdapter, since a new group would lose the size "
    "that its autoscaler chose; autoscale the set instead",
)


class SetSpec(Model, frozen=True):
    rules: ClassVar[tuple[Rule, ...]] = (NO_ADAPTERS,)

    group_template: GroupTemplate
    """What each group is made from."""
    replicas: Annotated[int, Meta(ge=0, le=MAX_GROUPS)] = 1
    """The number of groups."""
    rollout_strategy: SetRolloutStrategy = SetRolloutStrategy()
    """How groups move to a changed template."""

    @property
    def budget(self) -> SetBudget:
        return self.budget_at(self.replicas)

    def budget_at(self, replicas: int) -> SetBudget:
        strategy = self.rollout_strategy
        surge = min(replicas, scaled(strategy.max_surge, replicas, round_up=True))
        unavailable = scaled(strategy.max_unavailable, replicas, round_up=False)
        partition = min(replicas, scaled(strategy.partition, replicas, round_up=False))
        return SetBudget(replicas, unavailable if surge else max(1, unavailable), surge, partition)


class Trial(Model, frozen=True):
    """A template that has yet to serve, in a set where another has."""

    template: str
    """Its hash."""
    replicas: int
    """The set's size when it arrived, which sets the size of its first batch."""
    indexes: tuple[int, ...] = ()
    """The groups that were given it, whether or not they still exist."""
    failed: bool = False
    """One of them has passed its progress deadline."""
    fallback: str = ""
    """The template that any other group is created from, as JSON."""


class SetStatus(Status, frozen=True):
    observed_generation: int = 0
    """The generation that this status is about."""
    replicas: int = 0
    """Groups that exist."""
    ready_replicas: int = 0
    """Groups that are Ready."""
    updated_replicas: int = 0
    """Groups that are on the present template."""
    trial: Trial | None = None
    extra_replicas: int = 0
    """A rollout's groups beyond spec.replicas. The other counts leave them out."""
    selector: str = ""
    """Selects one pod of each of the set's own groups, for an autoscaler."""
    held_template: str = ""
    """The template that the partition keeps, as JSON. A lost group below it is created from this."""
    observed_switches: dict[str, str] = {}
    """The annotations that pause, suspend or restart the set, as they were for this status."""


class RoleBasedGroupSet(Object, frozen=True):
    """Identical copies of one RoleBasedGroup, named <set>-<index>."""

    resource = Resource(API_VERSION, "RoleBasedGroupSet", "rolebasedgroupsets")

    spec: SetSpec
    """The group to copy, and how many times."""
    status: SetStatus = SetStatus()
    """How far the groups match the spec."""

    @property
    def observed(self) -> bool:
        """Whether the status is about the present spec and annotations."""
        seen = self.status.observed_generation, self.status.observed_switches
        return seen == (self.metadata.generation, controls.of(self))

    @property
    def surges(self) -> bool:
        """Whether it may have extra groups, now or from before an edit."""
        return bool(self.spec.budget.max_surge or self.status.extra_replicas)

    def member(self, index: int) -> RoleBasedGroup:
        """The group that the template gives for an index."""
        template, name = self.spec.group_template, self.metadata.name
        own = {labels.GROUPSET_NAME: name, labels.GROUPSET_INDEX: str(index)}
        metadata = objects.Meta(
            f"{name}-{index}",
            self.metadata.namespace,
            labels=template.all_labels | own,
            annotations=controls.for_members(self, template.all_annotations),
        )
        return RoleBasedGroup(metadata, template.spec)
