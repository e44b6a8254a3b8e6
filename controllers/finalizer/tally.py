"""Reports the deletions that our finalizer holds up."""

from controllers.api import teardown
from metrics.finalizer import FinalizerMetrics
from runtime.cache import Cache
from runtime.objects import Object


class Tally:
    """Counts in the cache at each scrape, so that nothing is remembered that could go stale."""

    def __init__(self, metrics: FinalizerMetrics, kind: type[Object]) -> None:
        self.cache: Cache | None = None
        """Set by the first pass: until then this replica has torn nothing down."""
        self._kind = kind
        metrics.teardowns.labels(kind.resource.kind).set_function(lambda: len(self._starts()))
        metrics.oldest_start.labels(kind.resource.kind).set_function(lambda: min(self._starts(), default=0))

    def _starts(self) -> list[float]:
        return [
            obj.metadata.deletion_timestamp.timestamp()
            for obj in (self.cache.list(self._kind) if self.cache else ())
            if obj.metadata.deletion_timestamp and teardown.FINALIZER in obj.metadata.finalizers
        ]
