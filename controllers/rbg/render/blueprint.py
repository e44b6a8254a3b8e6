"""A role with every reference and patch resolved: all that is needed to make its pods."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

import msgspec

from controllers.api import labels
from controllers.api.group import LEADER
from controllers.rbg.render.meaning import digest, meaning
from controllers.rbg.render.problems import Path
from controllers.rbg.render.profiles import Injection
from controllers.rbg.render.wiring import Wiring
from runtime.objects import Json

Pattern = Literal["standalone", "leaderWorker", "customComponents"]


@dataclass(frozen=True, eq=False)
class Part:
    """One component of an instance: `size` pods from one template."""

    name: str
    size: int
    template: Json
    """After all patches, before profiles. It always has `metadata.labels` and `metadata.annotations`."""
    path: Path
    """Where the user wrote the template."""
    annotation_paths: dict[str, Path]
    service: str | None = ""
    """The pods' subdomain: empty for the role's Service, None for no DNS name."""
    topology_key: str = ""
    wiring: Wiring = field(default_factory=Wiring)
    injections: tuple[Injection, ...] = ()
    start_after: tuple[str, ...] = ()

    @cached_property
    def meaning(self) -> Json:
        """What the user asked of these pods. A feature adds a key only when used, to keep hashes stable."""
        features = {
            "service": [self.service] if self.service != "" else None,
            "topologyKey": self.topology_key,
            "wiring": msgspec.to_builtins(self.wiring),
            "runtimes": [injection.meaning for injection in self.injections],
        }
        used = {name: value for name, value in features.items() if value}
        return {"name": self.name, "size": self.size, "template": meaning(self.template), **used}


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

    @cached_property
    def revision(self) -> str:
        """Equal for two specs exactly when they ask for the same pods."""
        parts = [part.meaning for part in self.parts.values()]
        return digest({"pattern": self.pattern, "stateful": self.stateful, "components": parts})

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
