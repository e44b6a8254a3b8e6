"""Finds misspelt and mistyped fields in pod templates, by lightkube's models of the Kubernetes API.

The controller asks the API server instead, which knows exactly the fields of its own release.
"""

from collections.abc import Iterator
from functools import cache
from types import SimpleNamespace
from typing import Any, get_args, get_origin, get_type_hints

from lightkube.models.core_v1 import PodSpec

from understudy.controllers.api.group import RoleBasedGroup
from understudy.controllers.rbg.problems import Path, Problem
from understudy.manifests import schemas
from understudy.runtime.objects import Json

_JSON_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", dict: "object"}
# The models call a quantity a string, but the server also takes `cpu: 0.5`.
_QUANTITIES = {"resource": SimpleNamespace(Quantity=float | str)}
_WITHDRAWN: Json = {"workloadRef": {}}
"""Fields that a supported release has and the models' release has dropped. This one is 1.35's."""
_PATCH_DIRECTIVES: Json = {r"^\$": {}}


def misspelt_fields(group: RoleBasedGroup) -> list[Problem]:
    """In every template and patch as it was written."""
    return [
        problem
        for path, template in _templates(group)
        for problem in misspelt_in_pod_spec(template.get("spec"), (*path, "spec"))
    ]


def misspelt_in_pod_spec(spec: Any, path: Path) -> list[Problem]:
    return [] if spec is None else _pod_spec().check(spec, path).problems


@cache
def _pod_spec() -> schemas.Schema:
    return schemas.Schema(model_schema(PodSpec))


@cache
def model_schema(model: Any) -> Json:
    """Nothing is required, since a patch gives only what it changes."""
    if model in _JSON_TYPES:
        return {"type": _JSON_TYPES[model]}
    members = [member for member in get_args(model) if member is not type(None)]
    if get_origin(model) is list:
        return {"type": "array", "items": model_schema(members[0])}
    if len(members) == 1:
        return model_schema(members[0])
    if members:
        return {"type": [_JSON_TYPES[member] for member in members]}
    if not hasattr(model, "__struct_fields__"):  # a time, or free-form JSON
        return {}
    fields = {name: model_schema(hint) for name, hint in get_type_hints(model, localns=_QUANTITIES).items()}
    fields |= _WITHDRAWN if model is PodSpec else {}
    return {
        "title": model.__name__,
        "type": "object",
        "properties": fields,
        "patternProperties": _PATCH_DIRECTIVES,
    }


def _templates(group: RoleBasedGroup) -> Iterator[tuple[Path, dict[str, Any]]]:
    for index, shared in enumerate(group.spec.role_templates):
        yield ("spec", "roleTemplates", index, "template"), shared.template
    for index, role in enumerate(group.spec.roles):
        path = ("spec", "roles", index)
        patterns = {
            "standalonePattern": role.standalone_pattern,
            "leaderWorkerPattern": role.leader_worker_pattern,
        }
        for name, pattern in patterns.items():
            if pattern and pattern.template:
                yield (*path, name, "template"), pattern.template
            if pattern and pattern.template_ref:
                yield (*path, name, "templateRef", "patch"), pattern.template_ref.patch
        if led := role.leader_worker_pattern:
            yield (*path, "leaderWorkerPattern", "leaderTemplatePatch"), led.leader_template_patch
            yield (*path, "leaderWorkerPattern", "workerTemplatePatch"), led.worker_template_patch
        if custom := role.custom_components_pattern:
            for position, component in enumerate(custom.components):
                yield (
                    (*path, "customComponentsPattern", "components", position, "template"),
                    component.template,
                )
