"""Feeds the group gauges."""

from functools import partial
from itertools import product

from controllers.api.group import RoleBasedGroup
from controllers.api.group_status import READY, ROLLING_UPDATE, STALLED, GroupStatus
from metrics.rbg import GroupMetrics
from runtime.cache import Cache

_COUNTS = {
    "desired": "desired_replicas",
    "existing": "replicas",
    "ready": "ready_replicas",
    "updated": "updated_replicas",
}


class Tally:
    """Counts in the cache at each scrape, so that nothing is remembered that could go stale."""

    def __init__(self, metrics: GroupMetrics) -> None:
        self.cache: Cache | None = None
        """Set by the first pass, so a standby reports none."""
        for ready, stalled in product((True, False), repeat=2):
            gauge = metrics.groups.labels(str(ready).lower(), str(stalled).lower())
            gauge.set_function(partial(self._groups, ready, stalled))
        for state, field in _COUNTS.items():
            metrics.instances.labels(state).set_function(partial(self._instances, field))
        metrics.rolling.set_function(lambda: sum(each.is_true(ROLLING_UPDATE) for each in self._statuses()))

    def _statuses(self) -> list[GroupStatus]:
        groups = self.cache.list(RoleBasedGroup) if self.cache else []
        return [group.status for group in groups if not group.deleting]

    def _groups(self, ready: bool, stalled: bool) -> int:
        return sum((s.is_true(READY), s.is_true(STALLED)) == (ready, stalled) for s in self._statuses())

    def _instances(self, field: str) -> int:
        return sum(getattr(role, field) for status in self._statuses() for role in status.role_statuses)
