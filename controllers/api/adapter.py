"""RoleBasedGroupScalingAdapter: one role's replicas, behind a scale subresource."""

from datetime import datetime

from controllers.api.group import API_VERSION, Replicas
from runtime.objects import Model, Object, Resource, Status
from runtime.schema import Text


class ScaleTarget(Model, frozen=True):
    name: Text
    """A RoleBasedGroup in the same namespace."""
    role: Text


class AdapterSpec(Model, frozen=True):
    scale_target_ref: ScaleTarget
    replicas: Replicas | None = None
    """The role's instances. It starts as the role's own replicas, and wins over them from then on."""


class AdapterStatus(Status, frozen=True):
    observed_generation: int = 0
    phase: str = ""
    """Bound or NotBound."""
    replicas: int = 0
    """The instances that exist."""
    ready_replicas: int = 0
    selector: str = ""
    """Selects one pod of each instance."""
    last_scale_time: datetime | None = None


class ScalingAdapter(Object, frozen=True):
    """Lets an autoscaler set the replicas of one role of a RoleBasedGroup."""

    resource = Resource(API_VERSION, "RoleBasedGroupScalingAdapter", "rolebasedgroupscalingadapters")

    spec: AdapterSpec
    status: AdapterStatus = AdapterStatus()
