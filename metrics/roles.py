"""The series that name a group. They are worked out at each scrape, so they go with it."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from prometheus_client import Metric
from prometheus_client.registry import Collector

from understudy.metrics.exposition import Preformatted, quoted
from understudy.metrics.rbg import Cause


class RoleFigures(NamedTuple):
    name: str
    desired: int
    ready: int
    updated: int
    down: bool


class GroupFigures(NamedTuple):
    namespace: str
    name: str
    state: str
    roles: list[RoleFigures]
    rebuilds: Mapping[tuple[str, Cause], int]
    """By role and cause."""


_GAUGES = {
    "desired": ("understudy_role_desired_instances", "Instances that a role should have."),
    "ready": ("understudy_role_ready_instances", "Instances of a role whose pods are all Ready."),
    "updated": ("understudy_role_updated_instances", "Instances that are on their role's newest revision."),
    "down": ("understudy_role_down", "1 if a role should serve and has no ready instance."),
}
_STATE = "understudy_group_state"
_REBUILDS = "understudy_role_rebuilds_total"


class RoleMetrics(Collector):
    def __init__(self) -> None:
        self.source: Callable[[], Iterable[GroupFigures]] = list
        """Only the leader has one that gives anything."""

    def collect(self) -> Iterator[Metric]:
        groups = [
            (f"namespace={quoted(each.namespace)},group={quoted(each.name)}", each) for each in self.source()
        ]
        roles = [
            (f"{labels},role={quoted(role.name)}", role, group.rebuilds)
            for labels, group in groups
            for role in group.roles
        ]
        lines = (f"{_STATE}{{{labels},state={quoted(each.state)}}} 1\n" for labels, each in groups)
        yield Preformatted(_STATE, "1 for the state that a group is in.", "gauge", lines)
        for field, (name, meaning) in _GAUGES.items():
            lines = (f"{name}{{{labels}}} {getattr(role, field):d}\n" for labels, role, _ in roles)
            yield Preformatted(name, meaning, "gauge", lines)
        # Zeros too, since `increase` cannot see a series' first value.
        lines = (
            f'{_REBUILDS}{{{labels},cause="{cause}"}} {rebuilds.get((role.name, cause), 0)}\n'
            for cause in Cause
            for labels, role, rebuilds in roles
        )
        meaning = "Instances of a role that were rebuilt whole, by cause."
        yield Preformatted(_REBUILDS.removesuffix("_total"), meaning, "counter", lines)
