"""The objects that a new group would get, for people to read and for the API server to try."""

from collections.abc import Sequence

import msgspec

from understudy.controllers.api import names
from understudy.controllers.api.group import RoleBasedGroup
from understudy.controllers.api.policy import CoordinatedPolicy
from understudy.controllers.rbg.objects import (
    affinity,
    discovery,
    domains,
    gang,
    network_topology,
    ports,
    services,
)
from understudy.controllers.rbg.objects.pods import PodOrder, make_pods, readiness_gates
from understudy.controllers.rbg.spec.resolution import Resolved, first_numberings, resolve_under
from understudy.controllers.rbg.template.blueprint import Blueprint
from understudy.controllers.rbg.template.profiles import Profiles
from understudy.runtime.objects import Json


def preview(
    group: RoleBasedGroup,
    profiles: Profiles | None = None,
    policy: CoordinatedPolicy | None = None,
    scheduler_name: str = gang.COSCHEDULING.name,
    resolved: Resolved | None = None,
) -> list[Json]:
    """Services, the discovery file, the PodGroup and pods. Raises `Invalid`.

    A stateless instance's random characters are shown as its number. `resolved` saves resolving it again.
    """
    name, scheduler = group.metadata.name, gang.SCHEDULERS[scheduler_name]
    resolved = resolved or resolve_under(group, profiles, policy)
    blueprints = resolved.blueprints
    required = gang.minimums(group, policy)
    gang.check_scheduler(blueprints.values(), required, scheduler)
    replicas = {role.name: role.replicas for role in group.spec.roles}
    ordinals = {role: each.first(replicas[role]) for role, each in first_numberings(group.spec).items()}
    orders = [
        PodOrder(
            blueprint, slot, *_instance(name, blueprint, ordinal), gates=readiness_gates(role, blueprint)
        )
        for role, blueprint in zip(group.spec.roles, blueprints.values(), strict=True)
        for ordinal in ordinals[blueprint.role]
        for slot in blueprint.slots
    ]

    objects = [
        services.service(group, role, role.replicas, only_leaders=services.selects_only_leaders(role))
        for role in group.spec.roles
    ]
    matched = {role: each.matched_revision for role, each in blueprints.items() if each.matched_revision}
    objects += (
        services.of_revision(group, r, matched[r.name]) for r in group.spec.roles if r.name in matched
    )
    if addresses := discovery.addresses(name, blueprints, ordinals):
        objects.append(discovery.config_map(group, addresses, lambda role, ordinal: matched.get(role, "")))
    left = network_topology.roles_left_to(scheduler, blueprints, required.keys())
    if required:
        pod_group = gang.pod_group(
            group, scheduler, gang.min_member(group, required, replicas, (), orders, None)
        )
        sizes = {role: len(blueprints[role].slots) for role in left}
        pod_group = network_topology.constrained(pod_group, blueprints, sizes)
        objects.append(pod_group.resource.type_fields | msgspec.to_builtins(pod_group))

    steered = affinity.steered_roles(group)
    for order, pod in zip(orders, _pods(group, orders), strict=True):
        if role := steered.get(order.blueprint.role):
            affinity.steer(pod, role, ())
        is_placed = order.blueprint.packing or order.blueprint.parts[order.slot.component].topology_key
        if is_placed and order.blueprint.role not in left:
            domains.hold(pod)
        if order.blueprint.role in required:
            gang.enlist(pod, scheduler, name)
        objects.append(pod)
    return objects


def sample(group: RoleBasedGroup, blueprint: Blueprint, component: str) -> Json:
    """One pod of that component, for a dry run."""
    slot = next(slot for slot in blueprint.slots if slot.component == component)
    return _pods(
        group, [PodOrder(blueprint, slot, names.instance(group.metadata.name, blueprint.role, "x"), 0)]
    )[0]


def _instance(group: str, blueprint: Blueprint, ordinal: int) -> tuple[str, int | None]:
    if blueprint.stateful:
        return names.instance(group, blueprint.role, ordinal), ordinal
    return names.instance(group, blueprint.role, f"{ordinal:0{names.STATELESS_SUFFIX_LENGTH}}"), None


def _pods(group: RoleBasedGroup, orders: Sequence[PodOrder]) -> list[Json]:
    assigned = ports.assign(orders, (), ports.DEFAULT_RANGE, lambda port: False, str(group.key))
    return make_pods(group, orders, assigned)
