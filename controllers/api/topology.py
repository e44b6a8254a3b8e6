"""Topology constraints, and what a pod that is under one carries.

Such a pod is created behind a scheduling gate, so that its domain is chosen for the pod as admission left it.
One patch then narrows its node selector to that domain and lifts the gate.
"""

from functools import lru_cache
from typing import Annotated

import msgspec
from msgspec import Meta

from understudy.controllers.api.labels import LABEL_KEY, OWN_PREFIX
from understudy.runtime.objects import Model

GATE = OWN_PREFIX + "topology"
"""A scheduling gate."""
PACKING = OWN_PREFIX + "packing"
"""Annotation on a pod: its `Packing`, as JSON."""
PLANNED_NODE = OWN_PREFIX + "planned-node"
"""Annotation: the node whose room is kept for the pod until the scheduler has bound it, there or nearby."""
PINNED = OWN_PREFIX + "pinned"
"""Annotation: the keys that we added to the pod's node selector, with commas."""

LEVEL = rf"^({LABEL_KEY})?$"
_Level = Annotated[str, Meta(max_length=317, pattern=LEVEL)]


class Pack(Model, frozen=True):
    """Each level is the key of a node label. The nodes that share a value of it are one domain."""

    required: _Level = ""
    """The pods share one domain of this label, or wait."""
    preferred: _Level = ""
    """The pods share one domain of this label if one has room. It lies within the required one."""

    def __bool__(self) -> bool:
        return bool(self.required or self.preferred)


class TopologyConstraint(Model, frozen=True):
    """Keeps pods close together on the network. Changing it recreates them, as a rollout."""

    pack: Pack
    topology_name: str = ""
    """Has no effect, since the levels are node labels and need no topology object."""


class Colocation(Model, frozen=True):
    """The constraint of a CoordinatedPolicy's rule, which is over all the pods of its roles."""

    rule: str
    pack: Pack


class Packing(Model, frozen=True):
    """All the constraints on one role's pods."""

    instance: Pack = Pack()
    shared: tuple[Colocation, ...] = ()
    """The outermost first."""

    def __bool__(self) -> bool:
        return bool(self.instance or self.shared)

    @property
    def required(self) -> list[str]:
        packs = (*(each.pack for each in self.shared), self.instance)
        return list(dict.fromkeys(pack.required for pack in packs if pack.required))


def packing_of(annotations: dict[str, str]) -> Packing:
    return _decoded(annotations.get(PACKING, "{}"))


@lru_cache(maxsize=256)
def _decoded(text: str) -> Packing:
    try:
        return msgspec.json.decode(text, type=Packing)
    except msgspec.DecodeError:  # anyone can edit a pod's annotations
        return Packing()
