"""The operator's promises. They are judged from stored objects, requests and the world, never its memory."""

from tests.simulation.checks.availability import Availability
from tests.simulation.checks.canaries import Canaries
from tests.simulation.checks.drafts import Drafts
from tests.simulation.checks.exclusions import Exclusions
from tests.simulation.checks.hangs import Hangs
from tests.simulation.checks.healing import Healing
from tests.simulation.checks.kept_sizes import KeptSizes
from tests.simulation.checks.load import Load
from tests.simulation.checks.lone_roles import LoneRoles
from tests.simulation.checks.matching import Matching
from tests.simulation.checks.order import Order
from tests.simulation.checks.pacing import Pacing
from tests.simulation.checks.pre_pull import PrePull
from tests.simulation.checks.releases import Releases
from tests.simulation.checks.routing import Routing
from tests.simulation.checks.set_rollouts import SetRollouts
from tests.simulation.checks.sets import Sets
from tests.simulation.checks.spot_notices import SpotNotices
from tests.simulation.checks.status import Status
from tests.simulation.checks.stops import Stops
from tests.simulation.checks.suspensions import Suspensions
from tests.simulation.checks.topology import Topology
from tests.simulation.checks.traffic import Traffic

CHECKS = (
    Exclusions,
    Canaries,
    KeptSizes,
    Releases,
    Availability,
    LoneRoles,
    Healing,
    Traffic,
    Status,
    Load,
    Sets,
    SetRollouts,
    Drafts,
    Pacing,
    Order,
    Stops,
    Routing,
    SpotNotices,
    Matching,
    PrePull,
    Hangs,
    Suspensions,
    Topology,
)
