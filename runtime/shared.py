"""The parts of the runtime that all controllers share."""

from dataclasses import dataclass

from metrics.runtime import RuntimeMetrics
from runtime.api import Api
from runtime.cache import Cache
from runtime.clock import Clock
from runtime.events import Recorder
from runtime.watches import Watches


@dataclass(frozen=True)
class Shared:
    api: Api
    cache: Cache
    watches: Watches
    recorder: Recorder
    clock: Clock
    metrics: RuntimeMetrics
