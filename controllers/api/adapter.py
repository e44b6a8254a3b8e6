"""RoleBasedGroupScalingAdapter: one role's replicas, behind a scale subresource, and which adapter decides.

Nothing copies an adapter's replicas into the group. Whoever needs the count asks `replicas_in_force`.
"""

from collections.abc import Iterable
from datetime import datetime

from understudy.controllers.api import labels
from understudy.controllers.api.group import API_VERSION, Replicas, Role, RoleBasedGroup
from understudy.controllers.api.group_status import Override, RoleStatus
from understudy.controllers.api.surge import SPARE_FOR
from understudy.runtime.cache.store import Index
from understudy.runtime.objects import Key, Model, Object, Resource, Status
from understudy.runtime.schema import Text


class ScaleTarget(Model, frozen=True):
    name: Text
    """A RoleBasedGroup in the same namespace."""
    role: Text
    """The name of one of its roles."""
    segment: str = ""
    """Has no effect. It is from upstream's draft KEP-543, and the condition FieldsIgnored says so."""


class AdapterSpec(Model, frozen=True):
    scale_target_ref: ScaleTarget
    """The role to scale."""
    replicas: Replicas | None = None
    """The role's instances. It starts as the role's own replicas, and wins over them from then on."""


class AdapterStatus(Status, frozen=True):
    observed_generation: int = 0
    """The generation that this status is about."""
    phase: str = ""
    """Bound or NotBound."""
    replicas: int = 0
    """The instances that exist, without spares and a rollout's extras."""
    ready_replicas: int = 0
    """The ready ones among those instances."""
    selector: str | None = None
    """Selects one pod of each of those instances."""
    last_scale_time: datetime | None = None
    """When the adapter's spec last changed while it was bound."""
    overridden_replicas: int | None = None
    """The role's own replicas, which the adapter wins over."""


class ScalingAdapter(Object, frozen=True):
    """Lets an autoscaler set the replicas of one role of a RoleBasedGroup."""

    resource = Resource(API_VERSION, "RoleBasedGroupScalingAdapter", "rolebasedgroupscalingadapters")

    spec: AdapterSpec
    """Which role to scale, and to what size."""
    status: AdapterStatus = AdapterStatus()
    """The role's size as it is."""

    @property
    def group_key(self) -> Key:
        return Key(self.metadata.namespace, self.spec.scale_target_ref.name)

    @property
    def generated(self) -> bool:
        return self.controller is not None and self.controller.kind == RoleBasedGroup.resource.kind


ADAPTERS_BY_GROUP = Index(ScalingAdapter, lambda adapter: (adapter.group_key,))


def claimants(group: RoleBasedGroup, role: Role, adapters: Iterable[ScalingAdapter]) -> list[ScalingAdapter]:
    """The adapters of a role, the one that decides first: hand-written before generated, then oldest."""

    def claims(adapter: ScalingAdapter) -> bool:
        if adapter.group_key != group.key or adapter.spec.scale_target_ref.role != role.name:
            return False
        if adapter.generated and adapter.controller:
            return role.scaling_adapter.enable and adapter.controller.uid == group.metadata.uid
        return True

    def rank(adapter: ScalingAdapter) -> tuple[bool, str, str]:
        return adapter.generated, str(adapter.metadata.creation_timestamp), adapter.metadata.name

    return sorted(filter(claims, adapters), key=rank)


def override_of(
    group: RoleBasedGroup, role: Role, adapters: Iterable[ScalingAdapter], last: RoleStatus | None
) -> Override | None:
    """What to remember of the role's own `replicas`, in order to tell later whether it has been edited."""
    if role.scaling_adapter.enable or claimants(group, role, adapters):
        return Override(role.replicas)
    return Override(role.replicas, adapter_removed=True) if last and _is_unedited(role, last) else None


def _is_unedited(role: Role, last: RoleStatus) -> bool:
    return last.override is not None and last.override.declared_replicas == role.replicas


def replicas_in_force(
    group: RoleBasedGroup,
    role: Role,
    adapters: Iterable[ScalingAdapter],
    pods: Iterable[Object] = (),
    planned: RoleStatus | None = None,
) -> int:
    """The instances that a role should have. Pass `cache.find(ADAPTERS_BY_GROUP, group.key)`.

    The group's `pods` count only after a restore, which drops its status and brings its adapters last.
    `planned` is the role's status in the last plan, which the server may have refused to store.
    """
    ranked = claimants(group, role, adapters)
    if ranked and ranked[0].spec.replicas is not None:
        return ranked[0].spec.replicas
    if not ranked and not role.scaling_adapter.enable:
        last = planned or group.status.role(role.name)
        return last.last_size if last and _is_unedited(role, last) else role.replicas
    # The adapter is about to be made or filled in. Until then, a stale manifest must not scale the role in.
    for adapter in ranked:
        if adapter.generated and adapter.spec.replicas is not None:
            return adapter.spec.replicas
    running = group.status.role(role.name)
    return max(role.replicas, running.last_size if running else _instances_among(pods, role))


def _instances_among(pods: Iterable[Object], role: Role) -> int:
    found = (pod.metadata.labels for pod in pods if not pod.deleting)
    own = (each for each in found if each.get(labels.ROLE_NAME) == role.name and SPARE_FOR not in each)
    return len({each.get(labels.INSTANCE_NAME) for each in own})
