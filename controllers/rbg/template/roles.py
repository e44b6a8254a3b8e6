"""Turns a role's spec into its blueprint."""

from collections.abc import Iterator
from dataclasses import replace

from understudy.controllers.api import labels
from understudy.controllers.api.group import LEADER, WORKER, GroupSpec, Role, StandalonePattern
from understudy.controllers.api.topology import Packing
from understudy.controllers.rbg.problems import Invalid, Path, Problem, pick_from, quoted
from understudy.controllers.rbg.template import profiles, shapes, topology, wiring
from understudy.controllers.rbg.template.blueprint import Blueprint, Part, Pattern
from understudy.controllers.rbg.template.meaning import without_nulls
from understudy.controllers.rbg.template.sources import Layer, locate, merged
from understudy.controllers.shared import order


def blueprint(spec: GroupSpec, index: int, known: profiles.Profiles, topology_key: str) -> Blueprint:
    """The blueprint of `spec.roles[index]`. Raises `Invalid`."""
    role, path = spec.roles[index], ("spec", "roles", index)
    pattern = _pattern(role, path)
    parts = [part for part in _parts(spec, role, (*path, f"{pattern}Pattern")) if part.size]
    if not parts:
        where = (*path, "customComponentsPattern", "components")
        raise Invalid(Problem(where, "InvalidRole", "an instance has no pods", "give a component a size"))

    problems: list[Problem] = []
    peers = {part.name: wiring.Peer(part.size, part.wiring, part.service is not None) for part in parts}
    for part in parts:
        problems += wiring.dangling(part.wiring, peers, part.locate("metadata", "annotations"))
    injections = []
    for position, runtime in enumerate(role.engine_runtimes):
        runtime_path = (*path, "engineRuntimes", position)
        injections.append(profiles.injection(runtime, known, runtime_path))
        problems += profiles.unknown_names(injections[-1], (part.template for part in parts), runtime_path)
    if problems:
        raise Invalid(*problems)

    start_graph = order.start_graph(role)
    finished = {}
    for part in parts:
        is_worker = pattern == "leaderWorker" and part.name == WORKER
        finished[part.name] = replace(
            part,
            topology_key="" if topology.opts_out(part.template) else topology_key,
            injections=tuple(i for i in injections if i.reaches(part.template, by_default=not is_worker)),
            start_after=tuple(name for name in start_graph[part.name] if name in peers),
        )
    replaced_whole = role.annotations.get(labels.INSTANCE_GANG) == "true"
    constraint = role.instance_topology_constraint
    packing = Packing(constraint.pack) if constraint else Packing()
    return Blueprint(role.name, pattern, role.stateful, finished, replaced_whole, packing=packing)


def _pattern(role: Role, path: Path) -> Pattern:
    patterns: dict[Pattern, object] = {
        "standalone": role.standalone_pattern,
        "leaderWorker": role.leader_worker_pattern,
        "customComponents": role.custom_components_pattern,
    }
    given = [name for name, value in patterns.items() if value is not None]
    if len(given) != 1:
        remedy = "set exactly one of standalonePattern, leaderWorkerPattern and customComponentsPattern"
        raise Invalid(Problem(path, "InvalidRole", f"the role has {len(given)} patterns", remedy))
    return given[0]


def _parts(spec: GroupSpec, role: Role, path: Path) -> Iterator[Part]:
    if role.standalone_pattern:
        yield _part(role.name, 1, *_layers(spec, role.standalone_pattern, path))
    elif pattern := role.leader_worker_pattern:
        layers = _layers(spec, pattern, path)
        patches = {LEADER: pattern.leader_template_patch, WORKER: pattern.worker_template_patch}
        for name, size in role.component_sizes.items():
            part = _part(name, size, *layers, Layer((*path, f"{name}TemplatePatch"), patches[name]))
            has_address = name == LEADER or pattern.shared_service_selection == "All"
            yield replace(part, service="" if has_address else None)
    elif role.custom_components_pattern:
        for index, component in enumerate(role.custom_components_pattern.components):
            where = (*path, "components", index)
            own = {"labels": component.labels, "annotations": component.annotations}
            template = Layer((*where, "template"), component.template)
            metadata = Layer(where, {field: values for field, values in own.items() if values}, ("metadata",))
            part = _part(component.name, component.size, template, metadata)
            yield replace(part, service=component.service_name or "")


def _layers(spec: GroupSpec, pattern: StandalonePattern, path: Path) -> tuple[Layer, ...]:
    reference = pattern.template_ref
    if reference is None and pattern.template is not None:
        return (Layer((*path, "template"), pattern.template),)
    if reference is None or pattern.template is not None:
        remedy = "set exactly one of template and templateRef"
        raise Invalid(Problem(path, "InvalidRole", "the role needs one pod template", remedy))
    for index, shared in enumerate(spec.role_templates):
        if shared.name == reference.name:
            base = Layer(("spec", "roleTemplates", index, "template"), shared.template)
            return base, Layer((*path, "templateRef", "patch"), reference.patch)
    message = f"there is no roleTemplate {quoted(reference.name)}"
    remedy = pick_from(reference.name, (shared.name for shared in spec.role_templates))
    raise Invalid(Problem((*path, "templateRef", "name"), "UnknownTemplate", message, remedy))


def _part(name: str, size: int, base: Layer, *patches: Layer) -> Part:
    layers = (base, *(patch for patch in patches if patch.content))
    for layer in layers:
        shapes.check_depth(layer.content, layer.path)
    template = dict(without_nulls(merged(layers), share=True))
    try:
        shapes.checked(template, shapes.Template, ())
        template["metadata"] = {"labels": {}, "annotations": {}} | template.get("metadata", {})
        wired = wiring.read_wiring(template["metadata"]["annotations"])
    except Invalid as error:
        problem = error.problems[0]
        raise Invalid(problem._replace(path=locate(layers, template, problem.path))) from None
    return Part(name, size, template, layers, wiring=wired)
