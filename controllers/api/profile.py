"""ClusterEngineRuntimeProfile: containers and volumes that many roles share."""

from typing import Literal

from understudy.controllers.api.group import API_VERSION
from understudy.runtime.objects import Json, Model, Object, Resource


class ProfileSpec(Model, frozen=True):
    init_containers: tuple[Json, ...] = ()
    """Added to each pod's init containers."""
    containers: tuple[Json, ...] = ()
    """Added to each pod's containers."""
    volumes: tuple[Json, ...] = ()
    """Added to each pod's volumes."""
    update_strategy: Literal["NoUpdate", "RollingUpdate"] = "NoUpdate"
    """NoUpdate gives a change only to pods created later. RollingUpdate rolls it out."""
    container_patches: tuple[Json, ...] = ()
    """Has no effect. It is from upstream's draft KEP-531, and each group that uses the profile says so."""


class EngineRuntimeProfile(Object, frozen=True):
    """Containers and volumes for the pods of every role that names it in engineRuntimes."""

    resource = Resource(
        API_VERSION, "ClusterEngineRuntimeProfile", "clusterengineruntimeprofiles", namespaced=False
    )

    spec: ProfileSpec = ProfileSpec()
    """What the pods get."""
