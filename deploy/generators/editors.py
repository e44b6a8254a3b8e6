"""One JSON Schema for all our kinds. It lets any other kind pass, since manifests mix them."""

from deploy.generators.whole_schemas import identity, whole_schema
from understudy.manifests.schemas import as_json_schema
from understudy.runtime.objects import Json


def schema(crds: list[Json]) -> Json:
    definitions: Json = {}
    choices = []
    for crd in crds:
        group, version, kind = identity(crd).values()
        whole = whole_schema(crd)
        whole["properties"]["apiVersion"]["const"] = f"{group}/{version}"
        whole["required"] = ["apiVersion", "metadata", *whole.get("required", ())]
        definitions[kind] = _shortened(as_json_schema(whole), definitions, of_pod=False)
        is_kind = {"required": ["kind"], "properties": {"kind": {"const": kind}}}
        choices.append({"if": is_kind, "then": _reference(kind)})
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "allOf": choices,
        "definitions": definitions,
    }


def _shortened(schema: Json, definitions: Json, *, of_pod: bool) -> Json:
    """Moves what can repeat into `definitions`: Kubernetes' own types, and a group's spec."""
    name = schema.get("title") or ("GroupSpec" if "roleTemplates" in schema.get("properties", ()) else None)
    of_pod = of_pod or "title" in schema
    short = {key: value for key, value in schema.items() if key != "title" and not key.startswith("x-")}
    for keyword in ("items", "additionalProperties"):
        if isinstance(schema.get(keyword), dict):
            short[keyword] = _shortened(schema[keyword], definitions, of_pod=of_pod)
    if "properties" in schema:
        fields = schema["properties"].items()
        short["properties"] = {key: _shortened(each, definitions, of_pod=of_pod) for key, each in fields}
    if of_pod and "type" in schema:  # null is how a patch removes a field
        short["type"] = [*(schema["type"] if isinstance(schema["type"], list) else [schema["type"]]), "null"]
    if name is None:
        return short
    own = {key: short.pop(key) for key in short.keys() & {"description"}}
    definitions[name] = short
    return own | _reference(name)


def _reference(name: str) -> Json:
    return {"$ref": f"#/definitions/{name}"}
