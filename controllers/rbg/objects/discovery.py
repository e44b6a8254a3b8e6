"""The discovery file, which tells every stateful pod the address of every stateful instance."""

import json
import re
from collections.abc import Callable, Iterable, Mapping

from understudy.controllers.api import names
from understudy.controllers.api.group import Role, RoleBasedGroup, ServicePort
from understudy.controllers.rbg.template.blueprint import Blueprint
from understudy.runtime.objects import Json

FILE = "config.yaml"
VOLUME = "rbg-cluster-config"
DIRECTORY = "/etc/rbg"
MAX_BYTES = 1_000_000
"""Just under what a ConfigMap holds."""

_PLAIN = re.compile(r"(?!(y|n|yes|no|on|off|true|false|null)$)[a-z][-\w.]*")

Addresses = Mapping[str, Mapping[int, str]]
"""By stateful role, in spec order, and by ordinal."""
RevisionOf = Callable[[str, int], str]
"""The matched revision of an instance, by role and ordinal. Empty if it has none."""


def mount(spec: Json, group: str) -> None:
    """Mounts the file in a pod spec that the caller owns, unless the user put something there."""
    volumes = spec.setdefault("volumes", [])
    if all(volume["name"] != VOLUME for volume in volumes):
        volumes.append({"name": VOLUME, "configMap": {"name": group, "items": [{"key": FILE, "path": FILE}]}})
    for container in (*spec.get("initContainers", ()), *spec["containers"]):
        mounts = container.setdefault("volumeMounts", [])
        if all(each["mountPath"].rstrip("/") != DIRECTORY for each in mounts):
            mounts.append({"name": VOLUME, "mountPath": DIRECTORY, "readOnly": True})


def address(group: str, blueprint: Blueprint, ordinal: int) -> str:
    """The DNS name of an instance's first pod."""
    first = blueprint.slots[0]
    service = blueprint.parts[first.component].service or names.service(group, blueprint.role)
    return f"{names.instance(group, blueprint.role, ordinal)}{first.suffix}.{service}"


def addresses(
    group: str, blueprints: Mapping[str, Blueprint], ordinals: Mapping[str, Iterable[int]]
) -> dict[str, dict[int, str]]:
    """By stateful role and ordinal. Desired instances are listed whether or not they exist yet."""
    return {
        role: {ordinal: address(group, blueprint, ordinal) for ordinal in ordinals[role]}
        for role, blueprint in blueprints.items()
        if blueprint.stateful
    }


def config_map(group: RoleBasedGroup, addresses: Addresses, revision_of: RevisionOf) -> Json:
    namespace, name = group.key
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": name, "namespace": namespace, "labels": names.group_labels(namespace, name)},
        "data": {FILE: text(group, addresses, revision_of)},
    }


def text(
    group: RoleBasedGroup, addresses: Addresses, revision_of: RevisionOf = lambda role, ordinal: ""
) -> str:
    """Written line by line: a YAML library would hold up the event loop for a role of thousands."""
    roles = {role.name: role for role in group.spec.roles}
    lines = ["group:", f"  name: {_scalar(group.metadata.name)}", "  roles:"]
    lines += [f"  - {_scalar(role)}" for role in addresses]
    lines += [f"  size: {len(addresses)}", "roles:"]
    for role, instances in sorted(addresses.items()):
        ports = _port_lines(roles[role])
        lines += [f"  {_scalar(role)}:", "    instances:" if instances else "    instances: []"]
        for ordinal, each in instances.items():
            lines += [f"    - address: {_scalar(each)}", *ports, *_revision_lines(revision_of(role, ordinal))]
        lines.append(f"    size: {len(instances)}")
    return "\n".join(lines) + "\n"


def entry_bytes(group: str, role: Role, blueprint: Blueprint, ordinal: int) -> int:
    """The room that one instance takes in the file."""
    lines = [f"    - address: {_scalar(address(group, blueprint, ordinal))}", *_port_lines(role)]
    lines += _revision_lines(blueprint.matched_revision)
    return sum(len(line) + 1 for line in lines)


def port_name(port: ServicePort) -> str:
    return port.name.lower() or f"port{port.port}"


def _revision_lines(revision: str) -> list[str]:
    return [f"      revision: {_scalar(revision)}"] if revision else []


def _port_lines(role: Role) -> list[str]:
    ports = {port_name(port).replace("-", "_"): port.port for port in role.service_ports}
    lines = [f"        {_scalar(name)}: {number}" for name, number in sorted(ports.items())]
    return ["      ports:", *lines] if lines else []


def _scalar(value: str) -> str:
    """Quotes a name that YAML would read as a number or a boolean."""
    return value if _PLAIN.fullmatch(value) else json.dumps(value)
