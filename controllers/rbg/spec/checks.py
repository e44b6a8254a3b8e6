"""The problems that stop a group, in its names, dependencies, budgets, ports and annotations."""

import graphlib
import re
from collections.abc import Iterable, Iterator, Mapping

from understudy.controllers.api import labels
from understudy.controllers.api.group import Role, RoleBasedGroup
from understudy.controllers.rbg.objects import services
from understudy.controllers.rbg.problems import Invalid, Path, Problem, pick_from, quoted
from understudy.controllers.rbg.spec import annotations, limits
from understudy.controllers.rbg.template import shapes, wiring
from understudy.controllers.rbg.template.blueprint import Blueprint
from understudy.controllers.shared import order
from understudy.runtime.objects import Json
from understudy.runtime.schema import DNS_LABEL, scaled


def of_spec(group: RoleBasedGroup) -> Iterator[Problem]:
    """The problems that show without resolving templates. It repeats the CRD's rules, for use offline."""
    spec = group.spec
    if not re.fullmatch(DNS_LABEL, group.metadata.name):
        message = f"{quoted(group.metadata.name)} is not a DNS label"
        yield Problem(("metadata", "name"), "InvalidName", message, "use lower-case letters, digits and -")
    yield from _values(group.metadata.annotations, annotations.ON_GROUP, ("metadata", "annotations"))
    yield from _repeated((role.name for role in spec.roles), ("spec", "roles"))
    yield from _repeated((each.name for each in spec.role_templates), ("spec", "roleTemplates"))

    for index, shared in enumerate(spec.role_templates):
        try:
            shapes.check_depth(shared.template, ("spec", "roleTemplates", index, "template"))
        except Invalid as error:
            yield from error.problems

    graph = order.role_graph(spec)
    for index, role in enumerate(spec.roles):
        path = ("spec", "roles", index)
        for position, name in enumerate(role.dependencies):
            if name not in graph:
                remedy = pick_from(name, (other for other in graph if other != role.name))
                where = (*path, "dependencies", position)
                yield Problem(where, "UnknownDependency", f"there is no role {quoted(name)}", remedy)
        yield from _values(role.annotations, annotations.ON_ROLE, (*path, "annotations"))
        yield from _labels(role.labels, (*path, "labels"))
        yield from _labels(role.scaling_adapter.labels, (*path, "scalingAdapter", "labels"))
        yield from _settings(role, path)
        yield from _service_ports(role, (*path, "servicePorts"))
        yield from limits.oversized(role, index)
    if cycle := _cycle(graph):
        path_in_cycle = ("spec", "roles", list(graph).index(cycle[0]), "dependencies")
        message = f"the roles wait for each other: {' -> '.join(cycle)}"
        yield Problem(path_in_cycle, "DependencyCycle", message, "remove one of these dependencies")


def of_blueprint(role: Role, blueprint: Blueprint, path: Path) -> Iterator[Problem]:
    for part in blueprint.parts.values():
        for problem in _of_template(role, part.template):
            yield problem._replace(path=part.locate(*problem.path))
    for verb, graph in (("start", order.start_graph(role)), ("stop", order.stop_graph(role))):
        if cycle := _cycle(graph):
            message = f"the components wait for each other to {verb}: {' -> '.join(cycle)}"
            where = (*path, "customComponentsPattern", "components")
            yield Problem(where, "DependencyCycle", message, f"change their {labels.COMPONENT_DEPENDS_ON}")
            break


def _of_template(role: Role, template: Json) -> Iterator[Problem]:
    """The paths are inside the template."""
    given = template["metadata"]["annotations"]
    yield from _labels(template["metadata"]["labels"], ("metadata", "labels"))
    yield from _values(given, annotations.ON_POD, ("metadata", "annotations"))
    if text := given.get(labels.COMPONENT_DEPENDS_ON):
        yield from _depends_on(text, role, ("metadata", "annotations", labels.COMPONENT_DEPENDS_ON))
    for field in ("containers", "initContainers"):
        for index, container in enumerate(template["spec"].get(field, ())):
            if not container.get("image"):
                message = f"container {quoted(container['name'])} has no image"
                remedy = "set one (in a patch, a name that matches no container adds a new one)"
                yield Problem(("spec", field, index), "InvalidPodTemplate", message, remedy)


def _values(given: Mapping[str, str], known: annotations.Known, path: Path) -> Iterator[Problem]:
    for key, value in given.items():
        yield from annotations.bad_value(key, value, known, (*path, key))


def _labels(given: Mapping[str, str], path: Path) -> Iterator[Problem]:
    for key, value in given.items():
        if not re.fullmatch(f"{labels.LABEL_KEY}={labels.LABEL_VALUE}", f"{key}={value}", re.ASCII):
            remedy = "use up to 63 letters, digits, '-', '_' and '.', with a letter or digit at each end"
            yield Problem((*path, key), "InvalidLabel", f"{quoted(f'{key}: {value}')} is no label", remedy)


def _repeated(names: Iterable[object], path: Path) -> Iterator[Problem]:
    seen = set()
    for index, name in enumerate(names):
        if name in seen:
            yield Problem(
                (*path, index), "Duplicate", f"{quoted(name)} is listed twice", "change or remove one"
            )
        seen.add(name)


def _cycle(graph: order.Graph) -> list[str]:
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return list(reversed(error.args[1]))
    return []


def _settings(role: Role, path: Path) -> Iterator[Problem]:
    if role.restart.max_delay_seconds < role.restart.base_delay_seconds:
        pattern = "leaderWorkerPattern" if role.leader_worker_pattern else "customComponentsPattern"
        where = (*path, pattern, "restartPolicyConfig")
        yield Problem(where, "InvalidRole", "maxDelaySeconds is below baseDelaySeconds", "raise it")
    update = role.rolling_update
    if not any(scaled(value, 100, round_up=True) for value in (update.surge, update.unavailable)):
        message = "maxSurge and maxUnavailable are both 0, so no rollout could move"
        remedy = "raise one of them, or set paused"
        yield Problem((*path, "rolloutStrategy", "rollingUpdate"), "InvalidRole", message, remedy)
    if role.custom_components_pattern:
        names = (component.name for component in role.custom_components_pattern.components)
        yield from _repeated(names, (*path, "customComponentsPattern", "components"))


def _service_ports(role: Role, path: Path) -> Iterator[Problem]:
    names = [services.service_port_name(port) for port in role.service_ports]
    yield from _repeated(names, path)
    yield from _repeated((f"{port.port}/{port.protocol}" for port in role.service_ports), path)
    for index, name in enumerate(names):
        if len(name) > 63 or not re.fullmatch(DNS_LABEL, name):
            message = f"{quoted(name)} cannot name a port"
            yield Problem((*path, index, "name"), "InvalidName", message, "use letters, digits and -")


def _depends_on(text: str, role: Role, path: Path) -> Iterator[Problem]:
    if role.custom_components_pattern is None:
        message = "only the components of a customComponentsPattern can be ordered"
        yield Problem(path, wiring.REASON, message, "use that pattern, or remove this annotation")
        return
    try:
        depends = wiring.parsed(text, order.DependsOn, path)
    except Invalid as error:
        yield from error.problems
        return
    for name in (*depends.start_after, *depends.delete_after):
        if name not in role.component_sizes:
            message = f"there is no component {quoted(name)}"
            yield Problem(path, "UnknownDependency", message, pick_from(name, role.component_sizes))
