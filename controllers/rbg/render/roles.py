"""Turns a role's spec into its blueprint."""

from collections.abc import Iterator
from dataclasses import replace

from controllers.api import labels, order
from controllers.api.group import LEADER, WORKER, GroupSpec, Role, StandalonePattern
from controllers.rbg.render import profiles, shapes, topology, wiring
from controllers.rbg.render.blueprint import Blueprint, Part, Pattern
from controllers.rbg.render.meaning import without_nulls
from controllers.rbg.render.merge import merge
from controllers.rbg.render.problems import Invalid, Path, Problem, pick_from, quoted
from runtime.objects import Json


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
        problems += wiring.dangling(part.wiring, peers, part.path)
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
    return Blueprint(role.name, pattern, role.stateful, finished, replaced_whole)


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
        yield _part(role.name, 1, *_template(spec, role.standalone_pattern, path))
    elif pattern := role.leader_worker_pattern:
        template, template_path = _template(spec, pattern, path)
        patches = {LEADER: pattern.leader_template_patch, WORKER: pattern.worker_template_patch}
        for name, size in role.component_sizes.items():
            patched = _patched(template, template_path, patches[name], (*path, f"{name}TemplatePatch"))
            has_address = name == LEADER or pattern.shared_service_selection == "All"
            yield replace(_part(name, size, *patched), service="" if has_address else None)
    elif role.custom_components_pattern:
        for index, component in enumerate(role.custom_components_pattern.components):
            where = (*path, "components", index)
            own = {"labels": component.labels, "annotations": component.annotations}
            part = _part(component.name, component.size, component.template, (*where, "template"), own)
            yield replace(part, service=component.service_name or "")


def _template(spec: GroupSpec, pattern: StandalonePattern, path: Path) -> tuple[Json, Path]:
    reference = pattern.template_ref
    if reference is None and pattern.template is not None:
        return pattern.template, (*path, "template")
    if reference is None or pattern.template is not None:
        remedy = "set exactly one of template and templateRef"
        raise Invalid(Problem(path, "InvalidRole", "the role needs one pod template", remedy))
    for index, shared in enumerate(spec.role_templates):
        if shared.name == reference.name:
            shared_path = ("spec", "roleTemplates", index, "template")
            return _patched(shared.template, shared_path, reference.patch, (*path, "templateRef", "patch"))
    message = f"there is no roleTemplate {quoted(reference.name)}"
    remedy = pick_from(reference.name, (shared.name for shared in spec.role_templates))
    raise Invalid(Problem((*path, "templateRef", "name"), "UnknownTemplate", message, remedy))


def _patched(template: Json, path: Path, patch: Json, patch_path: Path) -> tuple[Json, Path]:
    """The result, and the place to blame for a fault in it: the patch, unless the base already has one."""
    if not patch:
        return template, path
    merged = merge(template, patch, patch_path)
    if not _is_sound(merged) and not _is_sound(template):
        return merged, path
    return merged, patch_path


def _is_sound(template: Json) -> bool:
    try:
        shapes.checked(without_nulls(template), shapes.Template, ())
    except Invalid:
        return False
    return True


def _part(
    name: str, size: int, template: Json, path: Path, own: dict[str, dict[str, str]] | None = None
) -> Part:
    """`own` holds a component's labels and annotations, which sit beside the template at `path`."""
    template = without_nulls(template)
    shapes.checked(template, shapes.Template, path)
    own = own or {"labels": {}, "annotations": {}}
    metadata = template.setdefault("metadata", {})
    paths = {key: (*path, "metadata", "annotations", key) for key in metadata.get("annotations", ())}
    paths |= {key: (*path[:-1], "annotations", key) for key in own["annotations"]}
    for field, values in own.items():
        metadata[field] = metadata.get(field, {}) | values

    annotations = metadata["annotations"]
    wired = wiring.read_wiring(annotations, paths)
    annotations.pop(labels.PORT_ALLOCATOR, None)
    annotations.pop(labels.COMPONENT_DISCOVERY, None)
    return Part(name, size, template, path, {key: paths[key] for key in annotations}, wiring=wired)
