"""Topology constraints in Volcano's own terms, for the roles of a gang that Volcano schedules.

A level is given as a tier's name, which is the node label's key where Volcano discovers tiers from labels.
"""

from collections.abc import Collection, Mapping

from msgspec.structs import replace

from understudy.controllers.api import labels
from understudy.controllers.api.podgroup import NetworkTopology, PodGroup, SubGroup
from understudy.controllers.api.topology import Pack
from understudy.controllers.rbg.objects import gang
from understudy.controllers.rbg.template.blueprint import Blueprint
from understudy.runtime.selectors import LabelSelector


def roles_left_to(
    scheduler: gang.Scheduler, blueprints: Mapping[str, Blueprint], gang_roles: Collection[str]
) -> Collection[str]:
    """The gang's roles if their PodGroup can say all that is asked of them. Otherwise we place them."""
    members = [each for each in blueprints.values() if each.role in gang_roles]
    if scheduler is not gang.VOLCANO or not any(each.packing for each in members):
        return ()
    shared = members[0].packing.shared
    sharers = {each.role for each in blueprints.values() if set(each.packing.shared) & set(shared)}
    is_one_rule = all(each.packing.shared == shared for each in members) and sharers <= set(gang_roles)
    # Volcano would choose a domain for the components that start first, and not for the whole instance.
    starts_in_steps = any(slot.start_after for e in members if e.packing.instance for slot in e.slots)
    return gang_roles if is_one_rule and len(shared) <= 1 and not starts_in_steps else ()


def constrained(
    pod_group: PodGroup, blueprints: Mapping[str, Blueprint], sizes: Mapping[str, int]
) -> PodGroup:
    """`sizes` has the roles of `roles_left_to`, and the fewest pods that an instance of each has."""
    members = [blueprints[role] for role in sizes]
    shared = next((rule.pack for each in members for rule in each.packing.shared), None)
    sub_groups = tuple(
        SubGroup(
            name=each.role,
            sub_group_size=sizes[each.role],
            label_selector=LabelSelector({labels.ROLE_NAME: each.role}),
            match_label_keys=(labels.INSTANCE_NAME,),
            network_topology=_of(each.packing.instance),
        )
        for each in members
        if each.packing.instance
    )
    spec = replace(
        pod_group.spec, network_topology=_of(shared) if shared else None, sub_group_policy=sub_groups
    )
    return replace(pod_group, spec=spec)


def _of(pack: Pack) -> NetworkTopology:
    """Volcano always prefers the lowest tier that fits, and has no way to name a preferred one."""
    return NetworkTopology("hard", pack.required) if pack.required else NetworkTopology("soft")
