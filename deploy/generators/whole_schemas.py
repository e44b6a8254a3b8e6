"""The kinds' schemas, with the parts of a pod that the CRDs leave free-form filled in."""

from collections.abc import Iterator
from typing import Any

from lightkube.models import core_v1

from understudy.manifests.fields import model_schema
from understudy.runtime.objects import Json

_MODELS: dict[str, Any] = {
    **dict.fromkeys(
        ("template", "patch", "leaderTemplatePatch", "workerTemplatePatch"), core_v1.PodTemplateSpec
    ),
    **dict.fromkeys(("containers", "initContainers"), core_v1.Container),
    "volumes": core_v1.Volume,
    "tolerations": core_v1.Toleration,
}
"""What a free-form field holds, by its name."""


def whole_schema(crd: Json) -> Json:
    """As people write the kind, so with any status. A part that is Kubernetes' own has a `title`."""
    schema: Json = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    return _filled(schema | {"properties": schema["properties"] | {"status": {"type": "object"}}}, "")


def identity(crd: Json) -> dict[str, str]:
    spec = crd["spec"]
    return {"group": spec["group"], "version": spec["versions"][0]["name"], "kind": spec["names"]["kind"]}


def field_paths(schema: Json, path: str = "") -> Iterator[str]:
    """Of every field, as `/spec/roles/name`."""
    for name, field in schema.get("items", schema).get("properties", {}).items():
        yield f"{path}/{name}"
        yield from field_paths(field, f"{path}/{name}")


def _filled(schema: Json, field: str) -> Json:
    if schema.get("x-kubernetes-preserve-unknown-fields") and field in _MODELS:
        return model_schema(_MODELS[field]) | {key: schema[key] for key in schema.keys() & {"description"}}
    filled = dict(schema)
    for keyword in schema.keys() & {"items", "additionalProperties"}:
        filled[keyword] = _filled(schema[keyword], field)
    if "properties" in schema:
        filled["properties"] = {name: _filled(each, name) for name, each in schema["properties"].items()}
    return filled
