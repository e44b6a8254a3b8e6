"""Settings that are harmless but have no effect. They do not stop a group, and are reported."""

from collections.abc import Iterator, Mapping

from understudy.controllers.api import labels
from understudy.controllers.api.group import Role, RoleBasedGroup
from understudy.controllers.rbg.problems import Path, Problem
from understudy.controllers.rbg.spec import annotations
from understudy.controllers.rbg.template import colocation, profiles, topology
from understudy.controllers.rbg.template.blueprint import Blueprint, Part


def without_effect(group: RoleBasedGroup, blueprints: Mapping[str, Blueprint]) -> Iterator[Problem]:
    given = group.metadata.annotations
    for key in given:
        yield from annotations.unread(key, annotations.ON_GROUP, ("metadata", "annotations", key))
    for index, role in enumerate(group.spec.roles):
        path = ("spec", "roles", index)
        yield from _of_role(role, path, exclusive=bool(topology.topology_key(given)))
        for part in blueprints[role.name].parts.values():
            yield from _of_part(part)


def _of_role(role: Role, path: Path, *, exclusive: bool) -> Iterator[Problem]:
    given = role.annotations
    for key in given:
        yield from annotations.unread(key, annotations.ON_ROLE, (*path, "annotations", key))
    for key in (labels.INPLACE_SCHEDULING, labels.INPLACE_GRANULARITY, labels.INPLACE_AVOID):
        where = (*path, "annotations", key)
        if given.get(key) and exclusive:
            yield _no_effect(where, "exclusive topology decides where this group's pods go", "remove one")
        elif given.get(key) and not given.get(labels.INPLACE_SCHEDULING):
            yield _no_effect(where, "in-place scheduling is off", f"set {labels.INPLACE_SCHEDULING}")
    if not role.stateful and given.get(labels.INPLACE_GRANULARITY) == "Pod":
        where = (*path, "annotations", labels.INPLACE_GRANULARITY)
        yield _no_effect(where, "stateless names are never reused, so Component applies", "remove this")
    if not role.stateful and given.get(labels.EXCLUDED_ORDINALS):
        where = (*path, "annotations", labels.EXCLUDED_ORDINALS)
        remedy = "give the instance's pods a low controller.kubernetes.io/instance-deletion-cost"
        yield _no_effect(where, "a Stateless role has no ordinals", remedy)
    if not role.stateful and role.pod_management_policy == "OrderedReady":
        yield _no_effect((*path, "podManagementPolicy"), "a Stateless role has no order", "remove this")
    yield from colocation.unread(role.instance_topology_constraint, (*path, "instanceTopologyConstraint"))
    for index, port in enumerate(role.service_ports):
        if port.node_port:
            where = (*path, "servicePorts", index, "nodePort")
            yield _no_effect(where, "the role's Service is headless", "create a NodePort Service of your own")
    for index, runtime in enumerate(role.engine_runtimes):
        yield from profiles.unread_fields(runtime, (*path, "engineRuntimes", index))


def _of_part(part: Part) -> Iterator[Problem]:
    for key in part.metadata["annotations"]:
        yield from annotations.unread(key, annotations.ON_POD, part.locate("metadata", "annotations", key))
    for field in sorted(part.template["metadata"].keys() - part.metadata.keys()):
        message = "only labels, annotations and finalizers reach the pods"
        yield _no_effect(part.locate("metadata", field), message, "remove this")
    for field in ("hostname", "subdomain"):
        if part.service is not None and part.template["spec"].get(field):
            yield _no_effect(part.locate("spec", field), "the group sets its pods' DNS names", "remove this")


def _no_effect(path: Path, message: str, remedy: str) -> Problem:
    return Problem(path, "NoEffect", message, remedy)
