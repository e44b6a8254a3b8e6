"""The finalizer controller's metrics."""

from prometheus_client import CollectorRegistry, Gauge


class FinalizerMetrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        self.teardowns = Gauge(
            "understudy_teardowns", "Deleted objects that our finalizer holds.", ["kind"], registry=registry
        )
        self.oldest_start = Gauge(
            "understudy_teardown_oldest_start_time_seconds",
            "When the oldest of them was deleted, in Unix time, or 0 if there is none.",
            ["kind"],
            registry=registry,
        )
