"""Feeds the group gauges."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import product

from understudy.controllers.api.group import RoleBasedGroup
from understudy.controllers.api.group_status import READY, ROLLING_UPDATE, STALLED, GroupStatus, State
from understudy.metrics.rbg import Cause, GroupMetrics
from understudy.metrics.roles import GroupFigures, RoleFigures, RoleMetrics
from understudy.runtime.cache.reader import Cache

_COUNTS = {
    "desired": "desired_replicas",
    "existing": "replicas",
    "ready": "ready_replicas",
    "updated": "updated_replicas",
}


@contextmanager
def reporting(metrics: GroupMetrics, cache: Cache) -> Iterator[None]:
    """Counts in the cache at each scrape, so that nothing is remembered that could go stale."""

    def statuses() -> list[GroupStatus]:
        return [group.status for group in cache.list(RoleBasedGroup) if not group.deleting]

    def groups(ready: bool, stalled: bool) -> int:
        return sum((each.is_true(READY), each.is_true(STALLED)) == (ready, stalled) for each in statuses())

    def instances(field: str) -> int:
        return sum(getattr(role, field) for status in statuses() for role in status.role_statuses)

    for ready, stalled in product((True, False), repeat=2):
        gauge = metrics.groups.labels(str(ready).lower(), str(stalled).lower())
        gauge.set_function(partial(groups, ready, stalled))
    for state, field in _COUNTS.items():
        metrics.instances.labels(state).set_function(partial(instances, field))
    metrics.rolling.set_function(lambda: sum(each.is_true(ROLLING_UPDATE) for each in statuses()))
    try:
        yield
    finally:
        metrics.groups.clear()
        metrics.instances.clear()
        metrics.rolling.set_function(lambda: 0)


@contextmanager
def reporting_roles(
    metrics: RoleMetrics,
    cache: Cache,
    rebuilds_of: Callable[[RoleBasedGroup], Mapping[tuple[str, Cause], int]],
) -> Iterator[None]:
    def figures(group: RoleBasedGroup) -> GroupFigures:
        status = group.status
        is_wanted = status.state != State.SUSPENDED
        roles = [
            RoleFigures(
                r.name, r.desired_replicas, r.ready_replicas, r.updated_replicas, r.down and is_wanted
            )
            for r in status.role_statuses
        ]
        return GroupFigures(*group.key, status.state, roles, rebuilds_of(group))

    # Without a state, the status is not ours yet.
    metrics.source = lambda: (
        figures(group) for group in cache.list(RoleBasedGroup) if group.status.state and not group.deleting
    )
    try:
        yield
    finally:
        metrics.source = list
