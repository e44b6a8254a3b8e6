"""Where pods fit, by their requests, node selector, required node affinity and tolerations.

The scheduler has further rules. Those can only rule nodes out, so "no room" from here is certain, while
"room" is certain only if `Room.unknown_rule` finds none that applies.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, lru_cache

import msgspec
from msgspec.structs import replace

from understudy.controllers.api.core import PODS_BY_NODE, Node, Pod, cluster_key
from understudy.controllers.api.pod_parts import PodSpec
from understudy.controllers.api.quantities import parse_quantity
from understudy.controllers.api.scheduling import NodeTerm, Quantities, Resources, Taint
from understudy.controllers.api.topology import PLANNED_NODE
from understudy.runtime.cache.reader import Cache
from understudy.runtime.selectors import Requirement

Amounts = dict[str, int]
"""By resource name, in thousandths of a core, a byte or a device."""

UNIT = 1000
CORDON = Taint("node.kubernetes.io/unschedulable", effect="NoSchedule")
_INTEL_GPUS = ("gpu.intel.com/i915", "gpu.intel.com/xe")


def total(parts: Iterable[Amounts]) -> Amounts:
    summed: Amounts = {}
    for part in parts:
        for name, amount in part.items():
            summed[name] = summed.get(name, 0) + amount
    return summed


def gpus(amounts: Amounts) -> int:
    """Vendors name them `nvidia.com/gpu`, `amd.com/gpu`, `gpu.intel.com/i915` or `nvidia.com/mig-1g.5gb`."""
    return sum(
        amount // UNIT
        for name, amount in amounts.items()
        if name.endswith("/gpu") or name.startswith("nvidia.com/mig-") or name in _INTEL_GPUS
    )


def describe(amounts: Amounts) -> str:
    """Such as `8 GPUs, 4 CPU and 64Gi of memory`."""
    parts = []
    if count := gpus(amounts):
        parts.append(f"{count} GPU{'s' * (count > 1)}")
    if cpu := amounts.get("cpu"):
        parts.append(f"{cpu / UNIT:g} CPU")
    if memory := amounts.get("memory"):
        parts.append(f"{format_bytes(memory // UNIT)} of memory")
    *first, last = parts or ["a place"]
    return f"{', '.join(first)} and {last}" if first else last


def format_bytes(count: float) -> str:
    size, unit = (2**30, "Gi") if count >= 2**30 else (2**20, "Mi")
    return f"{round(count / size, 2):g}{unit}"


@dataclass(frozen=True, eq=False)
class Demand:
    """What a pod asks of a node. Pods that are alike share one."""

    spec: PodSpec

    @staticmethod
    def of(spec: PodSpec) -> "Demand":
        return _shared_demand(msgspec.json.encode(replace(spec, node_name="", volumes=())))

    @cached_property
    def requests(self) -> Amounts:
        """Init containers run one at a time, each beside the sidecars that started before it."""
        spec = self.spec
        sidecars: Amounts = {}
        stages = []
        for container in spec.init_containers:
            stages.append(total([sidecars, _requested(container.resources)]))
            if container.restart_policy == "Always":
                sidecars = stages[-1]
        stages.append(total([sidecars, *(_requested(each.resources) for each in spec.containers)]))
        peak = {name: max(stage.get(name, 0) for stage in stages) for name in total(stages)}
        whole = total([peak | amounts_of(spec.resources.requests), amounts_of(spec.overhead), {"pods": UNIT}])
        return {name: amount for name, amount in whole.items() if amount}

    @cached_property
    def size(self) -> tuple[int, int, int]:
        """For sorting: GPUs count most."""
        return gpus(self.requests), self.requests.get("cpu", 0), self.requests.get("memory", 0)

    @cached_property
    def shape(self) -> bytes:
        """Equal for demands that fit the same places."""
        spec = self.spec
        rules = self.requests, spec.node_selector, spec.tolerations, spec.affinity.node_affinity.required
        return msgspec.json.encode(rules)

    def tolerates(self, taint: Taint) -> bool:
        return any(toleration.tolerates(taint) for toleration in self.spec.tolerations)

    def admits(self, node: Node) -> bool:
        """Whether the pod may run on the node, if that has room."""
        taints = (*node.spec.taints, CORDON) if node.spec.unschedulable else node.spec.taints
        required = self.spec.affinity.node_affinity.required
        return (
            self.spec.node_selector.items() <= node.metadata.labels.items()
            and all(self.tolerates(taint) for taint in taints if taint.effect != "PreferNoSchedule")
            and (required is None or any(_term_matches(term, node) for term in required.node_selector_terms))
        )

    def times_in(self, free: Amounts) -> int:
        return max(0, min(free.get(name, 0) // amount for name, amount in self.requests.items()))


@lru_cache(maxsize=2048)
def _shared_demand(encoded: bytes) -> Demand:
    return Demand(msgspec.json.decode(encoded, type=PodSpec))


class Room:
    """The free resources of some nodes, as pods are put on them and taken off in thought."""

    def __init__(self, cache: Cache, nodes: Iterable[Node]) -> None:
        """`place` tries the nodes in the order given."""
        self.nodes = {node.metadata.name: node for node in nodes}
        self._cache = cache
        self._free: dict[str, Amounts] = {}
        self._last_first = dict(reversed(self.nodes.items()))
        """Every node, also in a part of the room."""
        self._candidates: dict[bytes, dict[str, None]] = {}
        """By a demand's shape: the nodes not yet found unfit, last first. A full fleet is scanned once."""
        self._taken: list[tuple[str, Demand, int]] = []

    def only(self, nodes: Iterable[str]) -> "Room":
        """Some of its nodes. What is taken there is taken here."""
        part = copy(self)
        part.nodes = {name: self.nodes[name] for name in nodes}
        return part

    def without(self, node: str) -> "Room":
        """All its other nodes. What is taken there is taken here."""
        part = copy(self)
        part.nodes = self.nodes.copy()
        part.nodes.pop(node, None)
        return part

    def checkpoint(self) -> int:
        return len(self._taken)

    def roll_back(self, checkpoint: int) -> None:
        """Undoes all that was taken and given back since then."""
        for node, demand, count in self._taken[checkpoint:]:
            self.take(node, demand, -count)
        del self._taken[checkpoint:]

    def add_first(self, node: Node) -> None:
        """Its free room is worked out afresh."""
        name = node.metadata.name
        self.nodes = {name: node} | self.nodes | {name: node}
        self._free.pop(name, None)
        self._last_first.pop(name, None)
        self._last_first[name] = node
        for candidates in self._candidates.values():
            candidates[name] = candidates.pop(name, None)

    def free(self, node: str) -> Amounts:
        if node not in self._free:
            free = self._free[node] = amounts_of(self.nodes[node].status.allocatable)
            for pod in self._cache.find(PODS_BY_NODE, node):
                if pod.live:  # one that is terminating makes a newcomer wait, but not for long
                    _subtract(free, Demand.of(pod.spec), 1)
        return self._free[node]

    def domain_of(self, pod: Pod, key: str) -> str | None:
        """The value of that label on the node that the pod has, or is meant for."""
        name = pod.spec.node_name or pod.metadata.annotations.get(PLANNED_NODE, "")
        node = self._cache.get(Node, cluster_key(name))
        return pod.spec.node_selector.get(key) or (node.metadata.labels.get(key) if node else None)

    def take(self, node: str, demand: Demand, count: int = 1) -> None:
        if node in self.nodes:
            _subtract(self.free(node), demand, count)
            self._taken.append((node, demand, count))
            for candidates in self._candidates.values() if count < 0 else ():
                candidates[node] = None

    def give_back(self, node: str, demand: Demand) -> None:
        self.take(node, demand, -1)

    def place(self, demands: Sequence[Demand]) -> list[str] | None:
        """Takes room for all of them or for none, largest first. Returns the node of each."""
        chosen: dict[int, str] = {}
        for index, demand in sorted(enumerate(demands), key=lambda each: each[1].size, reverse=True):
            if (found := self._first_fit(demand)) is None:
                for placed, name in chosen.items():
                    self.give_back(name, demands[placed])
                return None
            self.take(found, demand)
            chosen[index] = found
        return [chosen[index] for index in range(len(demands))]

    def _first_fit(self, demand: Demand) -> str | None:
        if demand.shape not in self._candidates:
            self._candidates[demand.shape] = dict.fromkeys(self._last_first)
        candidates, unfit, found = self._candidates[demand.shape], [], None
        for name in filter(self.nodes.__contains__, reversed(candidates)):
            if demand.admits(self.nodes[name]) and demand.times_in(self.free(name)):
                found = name
                break
            unfit.append(name)
        for name in unfit:
            del candidates[name]
        return found

    def sure_places(self, demand: Demand, rivals: Counter[Demand], enough: float = math.inf) -> int:
        """How many such pods fit wherever, and in whatever order, the scheduler puts them and `rivals`.

        It stops counting at `enough`.
        """
        places = places_if_crowded = 0
        cost = Counter[Demand]()
        most_lost = sum(_places_lost(demand, rival, demand.requests) * n for rival, n in rivals.items())
        for name, node in self.nodes.items():
            if not demand.admits(node) or not (here := demand.times_in(free := self.free(name))):
                continue
            near = {rival: min(n, rival.times_in(free)) for rival, n in rivals.items() if rival.admits(node)}
            left = {
                resource: free[resource] - sum(each.requests.get(resource, 0) * n for each, n in near.items())
                for resource in demand.requests
            }
            places += here
            places_if_crowded += demand.times_in(left)
            if places_if_crowded >= enough or places - most_lost >= enough:
                return max(places_if_crowded, places - most_lost)
            # A rival costs places only through a resource that the rivals together could make scarce here.
            scarce = [
                resource for resource, amount in demand.requests.items() if left[resource] < here * amount
            ]
            for rival in filter(near.get, near):
                cost[rival] = max(cost[rival], min(here, _places_lost(demand, rival, scarce)))
        return max(places_if_crowded, places - sum(cost[rival] * n for rival, n in rivals.items()))

    def unknown_rule(self, pod: Pod) -> str | None:
        """Names a rule of the scheduler that applies to such a pod, and that this model does not follow."""
        spec = pod.spec
        containers = (*spec.init_containers, *spec.containers)
        rules = {
            "pod affinity": spec.affinity.pod_affinity.required,
            "pod anti-affinity": spec.affinity.pod_anti_affinity.required,
            "a topology spread constraint": any(
                each.when_unsatisfiable == "DoNotSchedule" for each in spec.topology_spread_constraints
            ),
            "a host port": any(port.host_port for each in containers for port in each.ports),
            "a resource claim": spec.resource_claims,
            f"the scheduler {spec.scheduler_name}": spec.scheduler_name != "default-scheduler",
            "another pod's anti-affinity": any(
                term.may_select(namespace, pod.metadata)
                for namespace, other in self._repelling
                for term in other.spec.affinity.pod_anti_affinity.required
            ),
        }
        return next(filter(rules.get, rules), None)

    @cached_property
    def _repelling(self) -> set[tuple[str, Demand]]:
        pods = self._cache.list(Pod)
        return {
            (pod.metadata.namespace, Demand.of(pod.spec))
            for pod in pods
            if pod.spec.affinity.pod_anti_affinity.required
        }


def _subtract(free: Amounts, demand: Demand, count: int) -> None:
    for name, amount in demand.requests.items():
        free[name] = free.get(name, 0) - count * amount


def _places_lost(demand: Demand, rival: Demand, resources: Iterable[str]) -> int:
    """The most places for `demand` that one rival can take away, through these resources."""
    return max(
        (math.ceil(rival.requests.get(each, 0) / demand.requests[each]) for each in resources), default=0
    )


def _requested(resources: Resources) -> Amounts:
    return amounts_of(resources.limits | resources.requests)


def amounts_of(quantities: Quantities) -> Amounts:
    return {
        name: math.ceil((parse_quantity(str(value)) or Fraction(0)) * UNIT)
        for name, value in quantities.items()
    }


def _term_matches(term: NodeTerm, node: Node) -> bool:
    if not (term.match_expressions or term.match_fields):
        return False
    fields = {"metadata.name": node.metadata.name}
    return all(_holds(each, node.metadata.labels) for each in term.match_expressions) and all(
        _holds(each, fields) for each in term.match_fields
    )


def _holds(requirement: Requirement, labels: Mapping[str, str]) -> bool:
    if requirement.operator not in ("Gt", "Lt"):
        return requirement.matches(labels)
    try:
        value, bound = int(labels[requirement.key]), int(requirement.values[0])
    except (LookupError, ValueError):
        return False
    return value > bound if requirement.operator == "Gt" else value < bound
