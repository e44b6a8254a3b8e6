"""Gives each role of a group its ordinals, from those that it had and the ones that it excludes."""

from collections.abc import Mapping

from understudy.controllers.api import controls, ordinals
from understudy.controllers.api.group import RoleBasedGroup
from understudy.controllers.api.group_status import RoleStatus
from understudy.controllers.api.ordinals import Numbering
from understudy.controllers.rbg.plan.index import GroupInstances


def numberings(
    group: RoleBasedGroup,
    replicas: Mapping[str, int],
    planned: Mapping[str, RoleStatus],
    instances: GroupInstances,
) -> dict[str, Numbering]:
    """`group` has the latest spec: its exclusions apply even while the rest of it is refused."""
    found = {}
    for name in replicas:
        role, count = group.spec.role(name), replicas[name]
        excluded = (role.excluded_ordinals if role else None) or ordinals.NONE
        previous = planned.get(name) or group.status.role(name)
        if previous and previous.revision:
            gaps, size = previous.gaps, previous.last_size
            if role and role.excluded_ordinals is None:
                excluded = gaps  # the value cannot be read, and may well have named them
            if previous.suspension and not previous.suspension.resumed_at and controls.is_suspended(group):
                count = size  # the gaps go with that size, whatever an autoscaler does meanwhile
        elif excluded != ordinals.NONE:
            # The status is lost, as after a restore from a backup, or the role is new.
            running = [each.ordinal for each in instances.of(name).by_ordinal.values() if not each.spare_for]
            gaps, size = ordinals.gaps_in(running), len(running)
        else:
            gaps, size = ordinals.NONE, 0
        found[name] = ordinals.scaled_to(count, excluded, gaps, size)
    return found
