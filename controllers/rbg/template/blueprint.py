"""A role with every reference and patch resolved: all that is needed to make its pods."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

import msgspec

from understudy.controllers.api import labels
from understudy.controllers.api.digests import digest
from understudy.controllers.api.group import LEADER
from understudy.controllers.api.topology import Packing
from understudy.controllers.rbg.problems import Path, dotted
from understudy.controllers.rbg.template.meaning import meaning
from understudy.controllers.rbg.template.profiles import Injection
from understudy.controllers.rbg.template.sources import Layer, locate
from understudy.controllers.rbg.template.wiring import KEYS, PortRef, Wiring
from understudy.runtime.objects import Json

Pattern = Literal["standalone", "leaderWorker", "customComponents"]

# We identify pods by these labels, so a template's values for them are ignored.
_IDENTITY_LABELS = frozenset(
    {labels.GROUP_NAME, labels.GROUP_UID, labels.GROUP_UNIQUE_HASH, labels.ROLE_NAME, labels.REVISION}
    | {labels.INSTANCE_NAME, labels.INSTANCE_INDEX, labels.INSTANCE_LEAD, labels.STATEFUL_POD_NAME}
    | {labels.COMPONENT_NAME, labels.COMPONENT_ID, labels.COMPONENT_INDEX, labels.COMPONENT_SIZE}
)


@dataclass(frozen=True, eq=False)
class Part:
    """One component of an instance: `size` pods from one template."""

    name: str
    size: int
    template: Json
    """After all patches, before profiles. It always has `metadata.labels` and `metadata.annotations`."""
    layers: tuple[Layer, ...]
    service: str | None = ""
    """The pods' subdomain: empty for the role's Service, None for no DNS name."""
    topology_key: str = ""
    wiring: Wiring = field(default_factory=Wiring)
    injections: tuple[Injection, ...] = ()
    start_after: tuple[str, ...] = ()

    def locate(self, *field: str | int) -> Path:
        """Where the user wrote this field of the template."""
        return locate(self.layers, self.template, field)

    @property
    def origin(self) -> str:
        """The fields that the template was merged from."""
        return " + ".join(dotted(layer.path) for layer in self.layers if not layer.root)

    @cached_property
    def metadata(self) -> Json:
        """The part of the template's metadata that is copied to the pods."""
        given = self.template["metadata"]
        return {
            "labels": {key: value for key, value in given["labels"].items() if key not in _IDENTITY_LABELS},
            "annotations": {key: value for key, value in given["annotations"].items() if key not in KEYS},
            "finalizers": given.get("finalizers", []),
        }

    @property
    def meaning(self) -> Json:
        """The input of the revision hash. An unused feature adds no key, so a new one changes no hash."""
        features = {
            "service": [self.service] if self.service != "" else None,
            "topologyKey": self.topology_key,
            "wiring": msgspec.to_builtins(self.wiring),
            "runtimes": [injection.meaning for injection in self.injections],
        }
        used = {name: value for name, value in features.items() if value}
        template = self.template | {"metadata": self.metadata}
        return {"name": self.name, "size": self.size, "template": meaning(template), **used}


class Slot(NamedTuple):
    """One pod of an instance."""

    component: str
    id: int
    suffix: str
    """What follows the instance's name in the pod's name."""
    start_after: tuple[str, ...] = ()
    ignores_failures: bool = False


@dataclass(frozen=True, eq=False)
class Blueprint:
    role: str
    pattern: Pattern
    stateful: bool
    parts: dict[str, Part]
    """By component name, in spec order. Components of size 0 are left out."""
    replaced_whole: bool = False
    """An update that must recreate one pod recreates the whole instance."""
    matched_revision: str = ""
    matched_roles: tuple[str, ...] = ()
    """Those that share the revision, under a `matchRevisions` rule."""
    packing: Packing = field(default_factory=Packing)

    @cached_property
    def revision(self) -> str:
        """Equal for two specs exactly when they ask for the same pods."""
        if self.matched_revision:
            return self.matched_revision
        parts = [part.meaning for part in self.parts.values()]
        packing = {"packing": msgspec.to_builtins(self.packing)} if self.packing else {}
        return digest({"pattern": self.pattern, "stateful": self.stateful, "components": parts, **packing})

    @cached_property
    def template_ids(self) -> list[str]:
        """One for each component. Two are equal if their pods differ only in what we name them."""
        unnamed = {"name": "", "size": 0, "service": None}
        return [digest([self.stateful, part.meaning | unnamed]) for part in self.parts.values()]

    @cached_property
    def slots(self) -> tuple[Slot, ...]:
        """Every pod of an instance. The first stands for the instance in discovery and to autoscalers."""
        return tuple(
            Slot(
                part.name,
                index,
                self.suffix(part.name, index),
                part.start_after,
                part.template["metadata"]["annotations"].get(labels.RESTART_TRIGGER_POLICY) == "Ignore",
            )
            for part in self.parts.values()
            for index in range(part.size)
        )

    def suffix(self, component: str, index: int) -> str:
        match self.pattern:
            case "standalone":
                return ""
            case "leaderWorker":
                return "-0" if component == LEADER else f"-{index + 1}"
            case "customComponents":
                return f"-{component}-{index}"

    def port_keys(self, slot: Slot) -> list[str]:
        """The allocated ports that a pod listens on or is told of."""
        wiring = self.parts[slot.component].wiring
        own = [wiring.port_key(slot.component, slot.id, each.name) for each in wiring.allocations]
        return own + [self.referred_port(reference) for reference in wiring.ports]

    def referred_port(self, reference: PortRef) -> str:
        wiring = self.parts[reference.component].wiring
        return wiring.port_key(reference.component, reference.index, reference.port_name)
