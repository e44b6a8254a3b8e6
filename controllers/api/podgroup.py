"""The PodGroup kinds of the two gang schedulers, as far as we write them."""

from understudy.controllers.api import labels
from understudy.runtime.objects import Model, Object, Resource
from understudy.runtime.selectors import LabelSelector


class NetworkTopology(Model, frozen=True):
    mode: str
    highest_tier_name: str = ""


class SubGroup(Model, frozen=True):
    name: str = ""
    sub_group_size: int = 1
    label_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    network_topology: NetworkTopology | None = None


class PodGroupSpec(Model, frozen=True):
    min_member: int = 0
    schedule_timeout_seconds: int | None = None
    """Only scheduler-plugins has it."""
    queue: str = ""
    """Only Volcano has it, as it does the rest."""
    priority_class_name: str = ""
    network_topology: NetworkTopology | None = None
    sub_group_policy: tuple[SubGroup, ...] = ()


class PodGroup(Object, frozen=True):
    selector = labels.GROUP_NAME

    spec: PodGroupSpec = PodGroupSpec()


class CoschedulingPodGroup(PodGroup, frozen=True):
    resource = Resource("scheduling.x-k8s.io/v1alpha1", "PodGroup", "podgroups")


class VolcanoPodGroup(PodGroup, frozen=True):
    resource = Resource("scheduling.volcano.sh/v1beta1", "PodGroup", "podgroups")
