"""What sgl-project/rbg v0.8 stores, as far as a takeover reads it."""

from datetime import datetime

import msgspec

from understudy.controllers.api import labels
from understudy.controllers.api.group import API_VERSION
from understudy.controllers.rbg.template.revisions import encode_as_go_does
from understudy.runtime.objects import Json, Model, Object, Resource

GROUP, _, VERSION = API_VERSION.partition("/")
CONTROLLER_LABEL = ("control-plane", "rbgs-controller")
LEASE = "rbg-controller"
WEBHOOKS = frozenset({"vrolebasedgroup.kb.io", "vrolebasedgroupset.kb.io"})

ROLE_TYPE = labels.PREFIX + "role-type"
ROLE_REVISION = labels.PREFIX + "role-revision-"
"""Followed by the role's name. It is true on a set, and goes stale on an instance."""
UPDATE_STATE = labels.PREFIX + "inplace-update-state"
UPDATE_GRACE = labels.PREFIX + "inplace-update-grace"
"""On a pod that has its new revision label already, and still its old images."""
NOT_READY_MESSAGE = '[{"userAgent":"Lifecycle","key":"InstanceReady"}]'
"""Upstream opens an instance's readiness gate only if it was shut with this."""
GANG_MARKER = "pod-group.scheduling.sigs.k8s.io/name"


class Component(Model, frozen=True):
    name: str
    size: int = 1
    service_name: str = ""


class WorkloadSpec(Model, frozen=True):
    components: tuple[Component, ...] = ()


class WorkloadStatus(Model, frozen=True):
    observed_generation: int = 0
    update_revision: str = ""
    """The name of the ControllerRevision that holds its spec."""


class Workload(Object, frozen=True):
    """A kind that only upstream has."""

    spec: WorkloadSpec = WorkloadSpec()
    status: WorkloadStatus = WorkloadStatus()

    def has_updated(self, child: Object) -> bool:
        """Whether an instance of this set, or a pod of this instance, is on its present spec."""
        is_observed = self.status.observed_generation == self.metadata.generation
        return is_observed and is_on(child, self.status.update_revision)


class RoleInstanceSet(Workload, frozen=True):
    resource = Resource(API_VERSION, "RoleInstanceSet", "roleinstancesets")


class RoleInstance(Workload, frozen=True):
    resource = Resource(API_VERSION, "RoleInstance", "roleinstances")


class OldInstanceSet(Object, frozen=True):
    resource = Resource(f"{GROUP}/v1alpha1", "InstanceSet", "instancesets")


class OldInstance(Object, frozen=True):
    resource = Resource(f"{GROUP}/v1alpha1", "Instance", "instances")


OWN_KINDS: tuple[type[Object], ...] = (OldInstance, OldInstanceSet, RoleInstance, RoleInstanceSet)
"""In the order in which their CRDs go. The last marks a cluster as upstream's."""


class _LastContainer(Model, frozen=True):
    image_id: str = msgspec.field(name="imageID", default="")


class UpdateState(Model, frozen=True):
    update_timestamp: datetime | None = None
    last_container_statuses: dict[str, _LastContainer] = {}


def is_on(obj: Object, revision_name: str) -> bool:
    """The label holds a revision's whole name, or only the hash at its end."""
    label = obj.metadata.labels.get(labels.REVISION, "")
    return bool(label) and label.rpartition("-")[2] == revision_name.rpartition("-")[2]


def role_hash(spec: Json, role: Json) -> str:
    """The value of `ROLE_REVISION`, from the spec in a group's revision: FNV-1a, in safe letters."""
    pattern = role.get("standalonePattern") or role.get("leaderWorkerPattern") or {}
    referred = pattern.get("templateRef", {}).get("name")
    parts = [role, *(each["template"] for each in spec["roleTemplates"] if each["name"] == referred)]
    value = 0x811C9DC5
    for byte in b"".join(bytes(encode_as_go_does(part)) for part in parts):
        value = (value ^ byte) * 0x01000193 & 0xFFFFFFFF
    return str(value).translate(str.maketrans("0123456789", "456789bcdf"))
