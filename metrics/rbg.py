"""Whether groups are ready, and how often their instances are rebuilt."""

from enum import StrEnum

from prometheus_client import CollectorRegistry, Counter, Gauge


class Cause(StrEnum):
    """Of a rebuild."""

    FAILURE = "failure"
    EVICTION = "eviction"
    UNREADY = "unready"


class GroupMetrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        self.groups = Gauge(
            "understudy_groups",
            "RoleBasedGroups by their Ready and Stalled conditions. Only the leader reports any.",
            ["ready", "stalled"],
            registry=registry,
        )
        self.rolling = Gauge(
            "understudy_groups_rolling",
            "RoleBasedGroups that still have pods of an old revision.",
            registry=registry,
        )
        self.instances = Gauge(
            "understudy_group_instances",
            "Instances of all groups, by state: desired, existing, ready or updated.",
            ["state"],
            registry=registry,
        )
        self.rebuilds = Counter(
            "understudy_instance_rebuilds",
            "Instances rebuilt whole, by cause: failure, eviction or unready.",
            ["cause"],
            registry=registry,
        )
        for cause in Cause:
            self.rebuilds.labels(cause)
