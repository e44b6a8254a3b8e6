"""Makes pods from a blueprint. All that an instance does not change is worked out once per component."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

import msgspec

from controllers.api import labels, names
from controllers.api.group import RoleBasedGroup
from controllers.rbg.render import discovery, topology
from controllers.rbg.render.blueprint import Blueprint, Part, Slot
from controllers.rbg.render.meaning import without_nulls
from runtime.objects import Json

Ports = Mapping[str, int]
"""The ports of one instance, by `Wiring.port_key`."""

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


def port_keys(blueprint: Blueprint) -> list[str]:
    """The ports that one instance needs."""
    keys = (
        part.wiring.port_key(part.name, index, allocation.name)
        for part in blueprint.parts.values()
        for allocation in part.wiring.allocations
        for index in range(part.size)
    )
    return list(dict.fromkeys(keys))


class PodMaker:
    """Makes the pods of one revision of one role."""

    def __init__(self, group: RoleBasedGroup, blueprint: Blueprint) -> None:
        self._namespace, self._group = group.key
        self._owner = msgspec.to_builtins(group.as_owner())
        self._blueprint = blueprint
        self._service = names.service(self._group, blueprint.role)
        self._prototypes = {name: self._prototype(part) for name, part in blueprint.parts.items()}

    def pod(self, order: PodOrder, ports: Ports = MappingProxyType({})) -> Json:
        """The pod's body. Only its metadata, labels, annotations and the top of its spec are the caller's to
        change: everything deeper is shared between pods."""
        blueprint, slot = self._blueprint, order.slot
        prototype = self._prototypes[slot.component]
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

    def _prototype(self, part: Part) -> Json:
        blueprint = self._blueprint
        pod: Json = without_nulls(part.template)
        metadata, spec = pod["metadata"], pod["spec"]
        size = len(blueprint.slots) if blueprint.pattern == "leaderWorker" else part.size
        metadata["labels"] = users_labels(part) | names.role_labels(
            self._namespace, self._group, blueprint.role
        )
        metadata["labels"] |= {
            labels.COMPONENT_NAME: part.name,
            labels.COMPONENT_SIZE: str(size),
            labels.REVISION: blueprint.revision,
        }
        kept = {field: metadata[field] for field in TEMPLATE_METADATA if field in metadata}
        pod["metadata"] = kept | {"namespace": self._namespace, "ownerReferences": [self._owner]}

        if part.service is not None:
            spec["subdomain"] = part.service or self._service
        # The order matters: a profile's sidecars get the variables, but not the discovery file.
        if blueprint.stateful:
            discovery.mount(spec, self._group)
        for injection in part.injections:
            injection.apply(spec)
        variables = self._variables()
        for container in spec["containers"]:
            container["env"] = variables + _others(container, variables)
        if part.topology_key:
            topology.confine(pod, part.topology_key, names.group_hash(self._namespace, self._group))
        return pod

    def _variables(self) -> list[Json]:
        blueprint = self._blueprint
        variables = [
            _from_label("RBG_COMPONENT_INDEX", labels.COMPONENT_ID),
            _from_label("RBG_COMPONENT_NAME", labels.COMPONENT_NAME),
            {"name": "RBG_GROUP_NAME", "value": self._group},
        ]
        if blueprint.stateful:
            variables.append(_from_label("RBG_ROLE_INDEX", labels.INSTANCE_INDEX))
        variables += [
            _from_label("RBG_ROLE_INSTANCE_NAME", labels.INSTANCE_NAME),
            {"name": "RBG_ROLE_NAME", "value": blueprint.role},
        ]
        if blueprint.pattern == "leaderWorker":
            leader = f"$(RBG_ROLE_INSTANCE_NAME)-0.{self._service}.{self._namespace}"
            variables += [
                {"name": "RBG_LWP_LEADER_ADDRESS", "value": leader},
                _from_label("RBG_LWP_WORKER_INDEX", labels.COMPONENT_INDEX),
                _from_label("RBG_LWP_GROUP_SIZE", labels.COMPONENT_SIZE),
            ]
        return variables

    def _wire(self, pod: Json, part: Part, order: PodOrder, ports: Ports) -> None:
        """Gives the pod its own ports, and the ports and addresses of the peers that it asked for."""
        parts = self._blueprint.parts
        values, used, own = {}, {}, []
        for allocation in part.wiring.allocations:
            key = part.wiring.port_key(part.name, order.slot.id, allocation.name)
            used[key] = ports[key]
            own.append(ports[key])
            values[allocation.env] = str(ports[key])
            if allocation.annotation_key:
                pod["metadata"]["annotations"][allocation.annotation_key] = str(ports[key])
        for port in part.wiring.ports:
            key = parts[port.component].wiring.port_key(port.component, port.index, port.port_name)
            used[key] = ports[key]
            values[port.env] = str(ports[key])
        for address in part.wiring.addresses:
            host = order.instance + self._blueprint.suffix(address.component, address.index)
            service = parts[address.component].service or self._service
            values[address.env] = f"{host}.{service}.{self._namespace}.svc.cluster.local"
        if used:
            pod["metadata"]["annotations"][labels.PORTS] = msgspec.json.encode(used).decode()

        # They go first, so that `$(NAME)` expands in the user's own variables.
        variables = [{"name": name, "value": value} for name, value in values.items()]
        spec = pod["spec"]
        for field in spec.keys() & {"containers", "initContainers"} if variables else ():
            spec[field] = [each | {"env": variables + _others(each, variables)} for each in spec[field]]
        if own and spec.get("hostNetwork"):
            # Declared, the scheduler keeps apart the pods that share a RoleScoped port.
            first = spec["containers"][0]
            first["ports"] = first.get("ports", []) + [{"containerPort": n, "hostPort": n} for n in own]


TEMPLATE_METADATA = ("labels", "annotations", "finalizers")
"""The fields of a template's metadata that reach its pods."""

_IDENTITY_LABELS = frozenset(
    {labels.GROUP_NAME, labels.GROUP_UID, labels.GROUP_UNIQUE_HASH, labels.ROLE_NAME, labels.REVISION}
    | {labels.INSTANCE_NAME, labels.INSTANCE_INDEX, labels.INSTANCE_LEAD, labels.STATEFUL_POD_NAME}
    | {labels.COMPONENT_NAME, labels.COMPONENT_ID, labels.COMPONENT_INDEX, labels.COMPONENT_SIZE}
)


def users_labels(part: Part) -> dict[str, str]:
    """A template's labels, less those that say which pod this is."""
    given = part.template["metadata"]["labels"]
    return {key: value for key, value in given.items() if key not in _IDENTITY_LABELS}


def _from_label(name: str, label: str) -> Json:
    return {"name": name, "valueFrom": {"fieldRef": {"fieldPath": f"metadata.labels['{label}']"}}}


def _others(container: Json, ours: list[Json]) -> list[Json]:
    taken = {variable["name"] for variable in ours}
    return [variable for variable in container.get("env", ()) if variable["name"] not in taken]
