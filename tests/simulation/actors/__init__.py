"""Everything that happens to the operator. Importing an actor's module registers its actions."""

from tests.simulation.actors import (
    api_faults,
    autoscaler,
    drafts,
    drainers,
    evictors,
    failures,
    hangs,
    meddlers,
    on_call,
    orphans,
    owners,
    pre_pull,
    set_rollouts,
    sizing,
    tenants,
    topology,
)
from tests.simulation.actors.stage import ACTIONS, THEMES, Stage

__all__ = [
    "ACTIONS",
    "THEMES",
    "Stage",
    "api_faults",
    "autoscaler",
    "drafts",
    "drainers",
    "evictors",
    "failures",
    "hangs",
    "meddlers",
    "on_call",
    "orphans",
    "owners",
    "pre_pull",
    "set_rollouts",
    "sizing",
    "tenants",
    "topology",
]
