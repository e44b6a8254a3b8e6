"""When the extras of a template that has never served must give their nodes to the set's own groups."""

from collections.abc import Iterable, Iterator

from understudy.controllers.api.core import Pod
from understudy.controllers.api.group import RoleBasedGroup
from understudy.controllers.groupset.members import Member, has_never_served, stall_of
from understudy.runtime.cache.reader import Cache

_FROM, _UNTIL = 10.0, 130.0
"""The age of an unschedulable pod, in seconds. Before, its room may be coming free anyway. After, the extras
were not the cause, and their template may be the cure."""


def shortages(cache: Cache, members: Iterable[Member]) -> Iterator[tuple[float, float]]:
    """When each pod that finds no node counts, in the groups that start on an earlier template."""
    for member in members:
        if member.stored and not member.current and _is_starting(member.stored):
            for pod in cache.owned(Pod, member.stored):
                if pod.live and pod.unschedulable and (created := pod.metadata.creation_timestamp):
                    yield created.timestamp() + _FROM, created.timestamp() + _UNTIL


def _is_starting(group: RoleBasedGroup) -> bool:
    """After a scale-out or a suspension. The progress deadline ends both, even if pods are made anew."""
    is_resuming = any(role.suspension for role in group.status.role_statuses)
    return (is_resuming or has_never_served(group)) and not stall_of(group)
