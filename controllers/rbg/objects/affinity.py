"""Node affinity that we add: back to where a pod's predecessors were Ready, and away from drains."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import msgspec

from understudy.controllers.api import labels
from understudy.controllers.api.core import Node
from understudy.controllers.api.group import Role, RoleBasedGroup
from understudy.controllers.api.pod_parts import PodSpec
from understudy.controllers.api.scheduling import Toleration
from understudy.controllers.rbg.template import topology
from understudy.controllers.rbg.template.meaning import without_nulls
from understudy.controllers.shared.capacity import Demand
from understudy.runtime.objects import Json

MAX_REMEMBERED_PODS = 4_096
"""The history is in the group's status, which has to fit in one object."""
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"

History = Mapping[str, tuple[str, ...]]
"""Node names by `history_key`. The keys are a stored format."""


class Sighting(NamedTuple):
    """A pod, and where it runs."""

    role: str
    component: str
    pod: str
    node: str


def steered_roles(group: RoleBasedGroup) -> dict[str, Role]:
    if topology.topology_key(group.metadata.annotations):
        return {}
    return {role.name: role for role in group.spec.roles if role.annotations.get(labels.INPLACE_SCHEDULING)}


def is_required(role: Role) -> bool:
    return role.annotations.get(labels.INPLACE_SCHEDULING) == "Required"


def remembers_pods(role: Role) -> bool:
    """Whether each pod has a history of its own. A stateless pod's name is never used again."""
    annotations = role.annotations
    is_on = bool(annotations.get(labels.INPLACE_SCHEDULING))
    return is_on and role.stateful and annotations.get(labels.INPLACE_GRANULARITY) != "Component"


def history_key(role: Role, component: str, pod: str) -> str:
    return f"{role.name}/pod/{pod}" if remembers_pods(role) else f"{role.name}/component/{component}"


def remember(
    history: History, roles: Mapping[str, Role], seen: Iterable[Sighting], exists: Callable[[str], bool]
) -> dict[str, tuple[str, ...]]:
    """Adds the Ready pods `seen`, and drops deleted nodes and roles that no longer ask for a history."""
    prefixes = tuple(history_key(role, "", "") for role in roles.values())
    nodes = {key: set(names) for key, names in history.items() if key.startswith(prefixes)}
    for sighting in seen:
        if role := roles.get(sighting.role):
            key = history_key(role, sighting.component, sighting.pod)
            if remembers_pods(role):
                nodes[key] = set()
            nodes.setdefault(key, set()).add(sighting.node)
    return {key: kept for key, names in nodes.items() if (kept := tuple(sorted(filter(exists, names))))}


def steer(pod: Json, role: Role, hostnames: Sequence[str]) -> None:
    """Adds the role's node affinity to a pod from a `PodMaker`."""
    avoided = (key.strip() for key in role.annotations.get(labels.INPLACE_AVOID, "").split(","))
    required: list[Json] = [{"key": key, "operator": "DoesNotExist"} for key in avoided if key]
    if not required and not hostnames:
        return
    home = {"key": labels.HOSTNAME, "operator": "In", "values": list(hostnames)}
    if hostnames and is_required(role):
        required.append(home)
    elif hostnames:
        add_preference(_node_affinity(pod), home)
    if required:
        _require(_node_affinity(pod), required)


def prefer(pod: Json, hostnames: Sequence[str]) -> None:
    add_preference(_node_affinity(pod), {"key": labels.HOSTNAME, "operator": "In", "values": list(hostnames)})


def avoid(pod: Json, draining: Sequence[Node], *, strictly: bool) -> None:
    """Keeps a pod off the draining nodes whose marks it tolerates.

    Only a spare avoids them strictly. Any other pod must be able to return once the drain is over.
    """
    try:
        tolerations = msgspec.convert(pod["spec"].get("tolerations", ()), tuple[Toleration, ...])
    except msgspec.ValidationError:  # the API server will say what is wrong
        return
    tolerated = filter(Demand(PodSpec(tolerations=tolerations)).admits, draining)
    if not (hostnames := sorted(node.hostname for node in tolerated)):
        return
    node_affinity, elsewhere = (
        _node_affinity(pod),
        {"key": labels.HOSTNAME, "operator": "NotIn", "values": hostnames},
    )
    if strictly:
        _require(node_affinity, [elsewhere])
        return
    # Enough terms to outweigh all of the user's own.
    for _ in range(len(node_affinity.get(_PREFERRED, ())) + 1):
        add_preference(node_affinity, elsewhere)


def _node_affinity(pod: Json) -> Json:
    """The pod's own copy, which may be changed."""
    affinity = pod["spec"]["affinity"] = without_nulls(pod["spec"].get("affinity", {}))
    node_affinity: Json = affinity.setdefault("nodeAffinity", {})
    return node_affinity


def add_preference(node_affinity: Json, expression: Json) -> None:
    node_affinity.setdefault(_PREFERRED, []).append(
        {"weight": 100, "preference": {"matchExpressions": [expression]}}
    )


def _require(node_affinity: Json, expressions: list[Json]) -> None:
    """Terms are alternatives, so each of the user's must carry ours."""
    selector = node_affinity.setdefault(topology.REQUIRED, {})
    selector["nodeSelectorTerms"] = [
        term | {"matchExpressions": term.get("matchExpressions", []) + expressions}
        for term in selector.get("nodeSelectorTerms") or [{}]
    ]
