"""A pod's spec and status, cut down to the fields that the controllers read."""

from datetime import datetime
from functools import lru_cache
from typing import Self

from msgspec import field, json
from msgspec.structs import replace

from understudy.controllers.api.scheduling import (
    Affinity,
    ContainerPort,
    Quantities,
    Resources,
    SchedulingGate,
    SpreadConstraint,
    Toleration,
    Unread,
)
from understudy.controllers.api.sharing import one_copy
from understudy.runtime.objects import Model, Status


class Container(Model, frozen=True):
    name: str
    image: str = ""
    resources: Resources = Resources()
    restart_policy: str = ""
    ports: tuple[ContainerPort, ...] = ()


class ReadinessGate(Model, frozen=True):
    condition_type: str


class ClaimSource(Model, frozen=True):
    claim_name: str


class Volume(Model, frozen=True):
    persistent_volume_claim: ClaimSource | None = None


class PodSpec(Model, frozen=True):
    node_name: str = ""
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    readiness_gates: tuple[ReadinessGate, ...] = ()
    volumes: tuple[Volume, ...] = ()
    """The cache keeps only those with a claim."""
    termination_grace_period_seconds: int = 30
    resources: Resources = Resources()
    overhead: Quantities = {}
    node_selector: dict[str, str] = {}
    affinity: Affinity = Affinity()
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()
    resource_claims: tuple[Unread, ...] = ()
    scheduler_name: str = "default-scheduler"
    scheduling_gates: tuple[SchedulingGate, ...] = ()

    def compact(self, *, pinned: bool, named: bool) -> "PodSpec":
        """Pods that ask for the same share all but their node and claims.

        `pinned` drops an affinity that names one node. Unless `named`, containers lose names and images.
        """
        affinity = self.affinity if self.scheduling_gates else self.affinity.only_required()
        common = replace(self, node_name="", volumes=(), affinity=Affinity() if pinned else affinity)
        claims = tuple(volume for volume in self.volumes if volume.persistent_volume_claim)
        shared = (_one_spec if named else _one_nameless_spec)(json.encode(common))
        return replace(shared, node_name=one_copy(self.node_name), volumes=claims)


@lru_cache(maxsize=2048)
def _one_spec(encoded: bytes) -> PodSpec:
    return json.decode(encoded, type=PodSpec)


@lru_cache(maxsize=256)
def _one_nameless_spec(encoded: bytes) -> PodSpec:
    def nameless(containers: tuple[Container, ...]) -> tuple[Container, ...]:
        return tuple(
            Container(
                "", "", each.resources, each.restart_policy, tuple(p for p in each.ports if p.host_port)
            )
            for each in containers
        )

    spec = json.decode(encoded, type=PodSpec)
    spec = replace(spec, containers=nameless(spec.containers), init_containers=nameless(spec.init_containers))
    return _one_spec(json.encode(spec))


class StateDetail(Model, frozen=True):
    reason: str = ""
    message: str = ""
    exit_code: int | None = None
    started_at: datetime | None = None
    finished_at: datetime | None = None


class ContainerState(Model, frozen=True):
    waiting: StateDetail | None = None
    running: StateDetail | None = None
    terminated: StateDetail | None = None


class ContainerStatus(Model, frozen=True):
    name: str
    ready: bool = False
    restart_count: int = 0
    image: str = ""
    image_id: str = field(name="imageID", default="")
    state: ContainerState = ContainerState()
    last_state: ContainerState = ContainerState()

    def compact(self) -> Self:
        return replace(
            self,
            name=one_copy(self.name),
            image=one_copy(self.image),
            image_id=one_copy(self.image_id),
            last_state=one_copy(self.last_state),
        )


class PodStatus(Status, frozen=True):
    phase: str = ""
    reason: str = ""
    message: str = ""
    container_statuses: tuple[ContainerStatus, ...] = ()
    """Kept only for a group's pods, as are those of init containers."""
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    start_time: datetime | None = None
