"""Makes pods from a blueprint. What a component's pods have in common is built only once."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

import msgspec

from understudy.controllers.api import labels, names
from understudy.controllers.api.group import Role, RoleBasedGroup
from understudy.controllers.api.topology import PACKING
from understudy.controllers.rbg.objects import discovery
from understudy.controllers.rbg.template import topology, traffic
from understudy.controllers.rbg.template.blueprint import Blueprint, Part, Slot
from understudy.controllers.rbg.template.meaning import without_nulls
from understudy.runtime.objects import Json

Ports = Mapping[str, int]
"""The ports that one pod listens on or is told of, by `Wiring.port_key`."""

_NONE: Mapping[str, str] = MappingProxyType({})


class PodOrder(NamedTuple):
    """One pod to make. `labels`, `annotations` and the readiness `gates` are added to the rendered ones."""

    blueprint: Blueprint
    slot: Slot
    instance: str
    ordinal: int | None
    labels: Mapping[str, str] = _NONE
    annotations: Mapping[str, str] = _NONE
    gates: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.instance + self.slot.suffix


def readiness_gates(role: Role, blueprint: Blueprint) -> tuple[str, ...]:
    """Only the gates that are needed, since a gated pod cannot turn Ready while the operator is down."""
    update = role.rolling_update
    gates = [labels.INSTANCE_READY_GATE] if len(blueprint.slots) > 1 else []
    needs_own = not gates and not blueprint.matched_revision and traffic.has_probe(blueprint)
    if (needs_own or update.in_place_update_strategy.grace_period_seconds) and update.type != "RecreatePod":
        gates.append(labels.IN_PLACE_READY_GATE)
    return tuple(gates)


def make_pods(group: RoleBasedGroup, orders: Sequence[PodOrder], ports: Mapping[str, Ports]) -> list[Json]:
    """The body of each ordered pod. `ports` goes by pod name, and may leave out those that have none."""
    makers = {blueprint: PodMaker(group, blueprint) for blueprint in {order.blueprint for order in orders}}
    return [makers[order.blueprint].pod(order, ports.get(order.name, {})) for order in orders]


class PodMaker:
    """Makes the pods of one revision of one role."""

    def __init__(self, group: RoleBasedGroup, blueprint: Blueprint) -> None:
        self._namespace, self._group = group.key
        self._owner = msgspec.to_builtins(group.as_owner())
        self._blueprint = blueprint
        self._service = names.service(self._group, blueprint.role)
        self._prototypes: dict[str, Json] = {}

    def pod(self, order: PodOrder, ports: Ports = MappingProxyType({})) -> Json:
        """The caller may change its labels, its annotations and the top of its spec. The rest is shared."""
        blueprint, slot = self._blueprint, order.slot
        prototype = self.prototype(slot.component)
        identity = {labels.INSTANCE_NAME: order.instance, labels.COMPONENT_ID: str(slot.id)}
        if blueprint.stateful:
            identity[labels.INSTANCE_INDEX] = str(order.ordinal)
            identity[labels.STATEFUL_POD_NAME] = order.instance
        if blueprint.pattern == "leaderWorker":
            identity[labels.COMPONENT_INDEX] = slot.suffix.removeprefix("-")
        if slot.suffix == blueprint.slots[0].suffix:
            identity[labels.INSTANCE_LEAD] = "true"

        shared = prototype["metadata"]
        metadata = shared | {
            "name": order.name,
            "labels": {**shared["labels"], **identity, **order.labels},
            "annotations": {**shared["annotations"], **order.annotations},
        }
        spec = dict(prototype["spec"])
        variables = self._variables(metadata["labels"])
        spec["containers"] = _put_first(variables, spec["containers"])
        if "initContainers" in spec:
            spec["initContainers"] = [_with_defaults(variables, each) for each in spec["initContainers"]]
        part = blueprint.parts[slot.component]
        if part.service is not None:
            spec["hostname"] = order.name
        if order.gates:
            gates = spec.get("readinessGates", [])
            ours = ({"conditionType": gate} for gate in order.gates)
            spec["readinessGates"] = gates + [gate for gate in ours if gate not in gates]
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
        if ports or part.wiring.addresses:
            self._wire(pod, part, order, ports)
        return pod

    def prototype(self, component: str) -> Json:
        """What all pods of that component share."""
        if component not in self._prototypes:
            self._prototypes[component] = self._make_prototype(self._blueprint.parts[component])
        return self._prototypes[component]

    def _make_prototype(self, part: Part) -> Json:
        blueprint = self._blueprint
        metadata, spec = without_nulls(part.metadata), without_nulls(part.template["spec"])
        size = len(blueprint.slots) if blueprint.pattern == "leaderWorker" else part.size
        metadata["labels"] |= names.role_labels(self._namespace, self._group, blueprint.role) | {
            labels.COMPONENT_NAME: part.name,
            labels.COMPONENT_SIZE: str(size),
            labels.REVISION: blueprint.revision,
        }
        if blueprint.matched_revision:
            for field in ("labels", "annotations"):
                metadata[field][labels.MATCHED_REVISION] = blueprint.matched_revision
        if blueprint.packing:
            metadata["annotations"][PACKING] = msgspec.json.encode(blueprint.packing).decode()
        metadata |= {"namespace": self._namespace, "ownerReferences": [self._owner]}
        if not metadata["finalizers"]:
            del metadata["finalizers"]
        pod = {"metadata": metadata, "spec": spec}

        if part.service is not None:
            spec["subdomain"] = part.service or self._service
        # The order matters: a profile's sidecars get the variables, but not the discovery file.
        if blueprint.stateful:
            discovery.mount(spec, self._group)
        for injection in part.injections:
            injection.apply(spec)
        if part.topology_key:
            topology.confine(pod, part.topology_key, names.group_hash(self._namespace, self._group))
        return pod

    def _variables(self, pod_labels: Mapping[str, str]) -> dict[str, str]:
        """Plain values. References to the labels would cost the API server more in every write to the pod."""
        values = {
            "RBG_COMPONENT_INDEX": pod_labels[labels.COMPONENT_ID],
            "RBG_COMPONENT_NAME": pod_labels[labels.COMPONENT_NAME],
            "RBG_GROUP_NAME": self._group,
            **({"RBG_ROLE_INDEX": pod_labels[labels.INSTANCE_INDEX]} if self._blueprint.stateful else {}),
            "RBG_ROLE_INSTANCE_NAME": pod_labels[labels.INSTANCE_NAME],
            "RBG_ROLE_NAME": self._blueprint.role,
        }
        if self._blueprint.matched_revision:
            values["RBG_MATCHED_REVISION"] = self._blueprint.matched_revision
        if self._blueprint.pattern == "leaderWorker":
            leader = f"{pod_labels[labels.INSTANCE_NAME]}-0"
            values |= {
                "RBG_LWP_LEADER_ADDRESS": f"{leader}.{self._service}.{self._namespace}",
                "RBG_LWP_WORKER_INDEX": pod_labels[labels.COMPONENT_INDEX],
                "RBG_LWP_GROUP_SIZE": pod_labels[labels.COMPONENT_SIZE],
            }
        return values

    def _wire(self, pod: Json, part: Part, order: PodOrder, ports: Ports) -> None:
        """Gives the pod its own ports, and the ports and addresses of the peers that it asked for."""
        parts = self._blueprint.parts
        values, own = {}, []
        for allocation in part.wiring.allocations:
            own.append(ports[part.wiring.port_key(part.name, order.slot.id, allocation.name)])
            values[allocation.env] = str(own[-1])
            if allocation.annotation_key:
                pod["metadata"]["annotations"][allocation.annotation_key] = str(own[-1])
        for port in part.wiring.ports:
            values[port.env] = str(ports[self._blueprint.referred_port(port)])
        for address in part.wiring.addresses:
            host = order.instance + self._blueprint.suffix(address.component, address.index)
            service = parts[address.component].service or self._service
            values[address.env] = f"{host}.{service}.{self._namespace}.svc.cluster.local"
        if ports:
            pod["metadata"]["annotations"][labels.PORTS] = msgspec.json.encode(ports).decode()

        spec = pod["spec"]
        for field in spec.keys() & {"containers", "initContainers"} if values else ():
            spec[field] = _put_first(values, spec[field])
        if own and spec.get("hostNetwork"):
            # Declaring host ports makes the scheduler keep pods that share a RoleScoped port apart.
            first = spec["containers"][0]
            first["ports"] = first.get("ports", []) + [{"containerPort": n, "hostPort": n} for n in own]


def _put_first(values: Mapping[str, str], containers: list[Json]) -> list[Json]:
    """Ahead of the user's own variables, so that `$(NAME)` expands in those."""
    ours = [{"name": name, "value": value} for name, value in values.items()]
    return [
        each | {"env": ours + [theirs for theirs in each.get("env", ()) if theirs["name"] not in values]}
        for each in containers
    ]


def _with_defaults(values: Mapping[str, str], container: Json) -> Json:
    """As `_put_first`, but a variable that the container defines itself stays."""
    own = {variable["name"] for variable in container.get("env", ())}
    return _put_first({name: value for name, value in values.items() if name not in own}, [container])[0]
