"""Checks a value against an OpenAPI schema, as the API server would under strict field validation.

jsonschema-rs does the checking, once the keywords that Kubernetes has of its own are put as JSON Schema. The
pure-Python jsonschema doubles the time that `validate` takes.
"""

import re
from collections.abc import Container
from functools import cache
from typing import Any, NamedTuple

import jsonschema_rs

from understudy.controllers.api.crds import definitions
from understudy.controllers.api.labels import LABEL_KEY, LABEL_VALUE
from understudy.controllers.rbg.problems import Path, Problem
from understudy.manifests.schema_messages import LIST_KEYS, SUBDOMAIN, explain, repeats
from understudy.runtime.objects import Json
from understudy.runtime.schema import DNS_LABEL

# CEL rules of this form are run here. The others are all a group's, which its controller checks again.
_PRESENCE_RULE = re.compile(r"has\(self\.(\w+)\) (\|\||!=) has\(self\.(\w+)\)")
_ABOUT_SEVERAL_FIELDS = ("oneOf", "anyOf", LIST_KEYS)

_KEYS = {"type": "string", "pattern": f"^{LABEL_KEY}$"}
_UNREAD = {"description": "Anything is accepted here, and left out of what is decoded."}
SERVER_METADATA = ("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "selfLink")
_LABELS = {
    "type": "object",
    "propertyNames": _KEYS,
    "additionalProperties": {"type": "string", "pattern": f"^{LABEL_VALUE}$"},
}
_ANNOTATIONS = {"type": "object", "propertyNames": _KEYS, "additionalProperties": {"type": "string"}}
METADATA = {
    "type": "object",
    "required": ["name"],
    "properties": {
        "name": {"type": "string", "maxLength": 253, "pattern": SUBDOMAIN},
        "namespace": {"type": "string", "maxLength": 63, "pattern": DNS_LABEL},
        "labels": _LABELS,
        "annotations": _ANNOTATIONS,
        **dict.fromkeys(SERVER_METADATA, _UNREAD),
        **dict.fromkeys(("generateName", "finalizers", "ownerReferences"), _UNREAD),
        **dict.fromkeys(("deletionTimestamp", "deletionGracePeriodSeconds"), _UNREAD),
    },
}


class Checked(NamedTuple):
    usable: Any
    """The value without its nulls and faulty fields, so that later checks can still run on the rest."""
    problems: list[Problem]


class Schema:
    def __init__(self, openapi: Json) -> None:
        self._schema = as_json_schema(openapi)
        self._validator = jsonschema_rs.Draft7Validator(self._schema, keywords={LIST_KEYS: _UniqueKeys})

    def check(self, value: Any, path: Path = ()) -> Checked:
        """`path` is where `value` is in its manifest."""
        value = _pruned(value, self._schema, path, ())
        problems: dict[Path, Problem] = {}
        faulty = set()
        # A value of the wrong type breaks other keywords too, and its type is the one to report.
        for error in sorted(self._validator.iter_errors(value), key=lambda each: each.kind.name != "type"):
            for problem in explain(error, self._schema, value, path):
                problems.setdefault(problem.path, problem)
                if error.kind.name not in _ABOUT_SEVERAL_FIELDS:
                    faulty.add(problem.path)
        usable = _pruned(value, self._schema, path, faulty) if faulty else value
        return Checked(usable, list(problems.values()))


@cache
def of_kind(kind: str) -> Schema:
    """The CRD's schema, with the rules for `metadata` that the API server knows by itself."""
    crd = next(each for each in definitions() if each["spec"]["names"]["kind"] == kind)
    schema = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    schema["properties"] |= {"metadata": METADATA, "status": _UNREAD}
    return Schema(schema | {"required": ["metadata", *schema.get("required", ())]})


def as_json_schema(openapi: Json) -> Json:
    schema = dict(openapi)
    for keyword in schema.keys() & {"items", "additionalProperties"}:
        schema[keyword] = as_json_schema(schema[keyword])
    if "properties" in schema:
        schema["properties"] = {name: as_json_schema(each) for name, each in schema["properties"].items()}
        schema["additionalProperties"] = False
    if schema.get("x-kubernetes-int-or-string"):
        schema["type"] = ["integer", "string"]
    for rule in schema.get("x-kubernetes-validations", ()):
        if match := _PRESENCE_RULE.fullmatch(rule["rule"]):
            choices = [{"required": [match[1]]}, {"required": [match[3]]}]
            keyword = "oneOf" if match[2] == "!=" else "anyOf"
            schema.setdefault("allOf", []).append({keyword: choices, "description": rule["message"]})
    return schema


class _UniqueKeys:
    def __init__(self, parent_schema: Json, value: list[str], schema_path: list[str | int]) -> None:
        self._keys = value

    def validate(self, instance: Any) -> None:
        if isinstance(instance, list) and any(repeats(instance, self._keys)):
            raise ValueError("an item is listed twice")


def _pruned(value: Any, schema: Json, path: Path, faulty: Container[Path]) -> Any:
    """The server drops null fields before it validates, except in free-form maps such as patches."""
    if path in faulty:
        return None
    if isinstance(value, list) and "items" in schema:
        return [_pruned(item, schema["items"], (*path, i), faulty) for i, item in enumerate(value)]
    if not isinstance(value, dict) or "additionalProperties" not in schema:
        return value
    kept = {}
    for name, item in value.items():
        inner = schema.get("properties", {}).get(name, schema["additionalProperties"])
        is_unset = inner == _UNREAD or (inner is not False and item is None)
        if not (is_unset or (*path, name) in faulty):
            kept[name] = _pruned(item, inner or {}, (*path, name), faulty)
    return kept
