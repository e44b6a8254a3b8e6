"""Whether groups are ready, and how often their instances are rebuilt."""

from prometheus_client import CollectorRegistry, Counter, Gauge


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
            "Instances rebuilt whole, by cause: failure or eviction.",
            ["cause"],
            registry=registry,
        )
        for cause in ("failure", "eviction"):
            self.rebuilds.labels(cause)
