"""RoleBasedGroupSet: identical copies of one group."""

from typing import Annotated

from msgspec import Meta

from understudy.controllers.api import controls, labels
from understudy.controllers.api.group import API_VERSION, GroupSpec, RoleBasedGroup
from understudy.runtime import objects
from understudy.runtime.objects import Model, Object, Resource, Status
from understudy.runtime.schema import IntOrPercent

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
    max_unavailable: IntOrPercent = 1
    """How many groups may be updating or unready at once. A share rounds down, and the least is one."""


class SetSpec(Model, frozen=True):
    group_template: GroupTemplate
    """What each group is made from."""
    replicas: Annotated[int, Meta(ge=0, le=MAX_GROUPS)] = 1
    """The number of groups."""
    rollout_strategy: SetRolloutStrategy = SetRolloutStrategy()
    """How groups move to a changed template."""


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

    def member(self, index: int) -> RoleBasedGroup:
        """The group that the template gives for an index."""
        template, name = self.spec.group_template, self.metadata.name
        own = {labels.GROUPSET_NAME: name, labels.GROUPSET_INDEX: str(index)}
        metadata = objects.Meta(
            f"{name}-{index}",
            self.metadata.namespace,
            labels=template.all_labels | own,
            annotations=template.all_annotations | controls.for_members(self),
        )
        return RoleBasedGroup(metadata, template.spec)
