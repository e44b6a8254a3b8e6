"""Kubernetes objects as frozen structs that name only the fields their reader needs."""

from datetime import datetime
from typing import Any, ClassVar, NamedTuple, Self

import msgspec

Json = dict[str, Any]


class Model(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True, gc=False):
    """Base of every API struct: camelCase on the wire, unknown fields skipped, defaults left out.

    The cache hands one instance to every reader, so never change a dict inside one.
    """


class Key(NamedTuple):
    """Names an object of a known kind. `namespace` is empty for a cluster-scoped one."""

    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


class Resource(NamedTuple):
    """Where the API server keeps a kind."""

    api_version: str
    kind: str
    plural: str
    namespaced: bool = True

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def version(self) -> str:
        return self.api_version.rpartition("/")[2]

    @property
    def type_fields(self) -> Json:
        """What a manifest of this kind begins with."""
        return {"apiVersion": self.api_version, "kind": self.kind}

    def __str__(self) -> str:
        """The name that kubectl, RBAC messages and a CRD's `metadata.name` use."""
        return f"{self.plural}.{self.group}" if self.group else self.plural


class OwnerReference(Model, frozen=True):
    api_version: str
    kind: str
    name: str
    uid: str
    controller: bool = False
    block_owner_deletion: bool = False


class Meta(Model, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    deletion_grace_period_seconds: int | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[OwnerReference, ...] = ()
    finalizers: tuple[str, ...] = ()


class Condition(Model, frozen=True):
    type: str
    """What the condition is about, such as Ready."""
    status: str
    """True, False or Unknown."""
    reason: str = ""
    """Why, in one word for programs."""
    message: str = ""
    """Why, for people."""
    last_transition_time: datetime | None = None
    """When `status` last changed."""
    observed_generation: int = 0
    """The generation that this condition is about."""

    def __post_init__(self) -> None:
        # Anyone may write a condition, and adding to a time at the calendar's edge would overflow.
        if self.last_transition_time and not 1000 < self.last_transition_time.year < 9000:
            msgspec.structs.force_setattr(self, "last_transition_time", None)


class Status(Model, frozen=True):
    """Base of a status that has conditions. Subclass it to add fields."""

    conditions: tuple[Condition, ...] = ()
    """What holds of the object now, by type."""

    def condition(self, type: str) -> Condition | None:
        for condition in self.conditions:
            if condition.type == type:
                return condition
        return None

    def is_true(self, type: str) -> bool:
        condition = self.condition(type)
        return condition is not None and condition.status == "True"


class Object(Model, frozen=True):
    """Base of every kind. A subclass sets `resource` and adds the fields that it reads."""

    resource: ClassVar[Resource]
    selector: ClassVar[str] = ""
    """A label selector. The cache lists and watches only the objects that match it."""

    metadata: Meta

    @property
    def key(self) -> Key:
        return Key(self.metadata.namespace, self.metadata.name)

    @property
    def deleting(self) -> bool:
        return self.metadata.deletion_timestamp is not None

    @property
    def controller(self) -> OwnerReference | None:
        for owner in self.metadata.owner_references:
            if owner.controller:
                return owner
        return None

    def as_owner(self, *, controller: bool = True) -> OwnerReference:
        """The reference that makes another object a dependant of this one."""
        resource, meta = self.resource, self.metadata
        return OwnerReference(
            resource.api_version, resource.kind, meta.name, meta.uid, controller, controller
        )

    def compact(self) -> Self:
        """What the cache keeps of this object. Override it to shrink a very numerous kind."""
        return self
