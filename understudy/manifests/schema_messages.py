"""Words a schema violation for the person who wrote the manifest, with a remedy where there is one."""

from collections.abc import Iterator
from functools import reduce
from operator import getitem
from typing import Any

from jsonschema_rs import ValidationError
from jsonschema_rs import ValidationErrorKind as Kind

from understudy.controllers.api import labels
from understudy.controllers.api.labels import LABEL_VALUE
from understudy.controllers.api.topology import LEVEL
from understudy.controllers.rbg.problems import Path, Problem, near_miss, pick_from, quoted
from understudy.runtime.objects import Json
from understudy.runtime.schema import DNS_LABEL

LIST_KEYS = "x-kubernetes-list-map-keys"
SUBDOMAIN = rf"^{DNS_LABEL[1:-1]}(\.{DNS_LABEL[1:-1]})*$"

_TYPES = {
    "object": "a map",
    "array": "a list",
    "string": "a string",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
}
_UNITS = {"Properties": " entries", "Items": " items", "Length": " characters", "imum": ""}
_KEY_REMEDY = "use up to 63 letters, digits, '-', '_' and '.', after an optional domain and /"
_PATTERNS = {
    DNS_LABEL: "use lower-case letters, digits and -, with a letter or digit at each end",
    SUBDOMAIN: "use lower-case letters, digits, - and ., with a letter or digit at each end",
    f"^{LABEL_VALUE}$": "use up to 63 letters, digits, '-', '_' and '.', with a letter or digit at each end",
    LEVEL: "use the key of a node label, such as example.com/rack",
    r"^[0-9]+%$": 'use a number without quotes, or a share such as "25%"',
}
_V1ALPHA1_FIELDS = {
    "workload": "remove it, since a group owns its pods directly. In place of a Deployment, annotate "
    f"the role with {labels.INSTANCE_PATTERN}: Stateless. For a LeaderWorkerSet use leaderWorkerPattern",
    "leaderWorkerSet": "use leaderWorkerPattern, with the role's template inside it",
    "patchLeaderTemplate": "use leaderWorkerPattern.leaderTemplatePatch",
    "patchWorkerTemplate": "use leaderWorkerPattern.workerTemplatePatch",
    "templatePatch": "use templateRef.patch",
    "podGroupPolicy": f'annotate the group with {labels.GANG}: "true"',
    "coordination": "write a CoordinatedPolicy with the group's name",
}


def explain(error: ValidationError, root: Any, checked: Any, parent: Path) -> Iterator[Problem]:
    """`checked` is the value that was checked against `root`, and `parent` is its path."""
    schema, value, path = reduce(getitem, error.schema_path[:-1], root), checked, parent
    for step in error.instance_path:
        step = str(step) if isinstance(value, dict) else step  # a key of digits comes as a number
        value, path = value[step], (*path, step)
    match error.kind:
        case Kind.Required(name):
            yield Problem((*path, name), "Invalid", "required")
        case Kind.AdditionalProperties(names):
            for name in names:
                yield Problem((*path, name), "Invalid", "unknown field", _where_it_goes(name, schema))
        case Kind.PropertyNames(inner):
            yield Problem((*path, str(inner.instance)), "Invalid", "this cannot be a key", _KEY_REMEDY)
        case Kind.Custom():
            for index, name in repeats(value, schema[LIST_KEYS]):
                yield Problem(
                    (*path, index), "Invalid", f"{quoted(name)} is listed twice", "change or remove one"
                )
        case _:
            yield Problem(path, "Invalid", *_message_and_remedy(error.kind.name, schema, value, path))


def repeats(items: list[Any], keys: list[str]) -> Iterator[tuple[int, str]]:
    """The index and name of each item whose keys an earlier one has."""
    first: dict[str, int] = {}
    for index, item in enumerate(items):
        if isinstance(item, dict) and all(key in item for key in keys):
            name = "/".join(str(item[key]) for key in keys)
            if first.setdefault(name, index) != index:
                yield index, name


def _message_and_remedy(keyword: str, schema: Json, value: Any, path: Path) -> tuple[str, str]:
    wanted = schema[keyword]
    if path[-1:] == ("restartPolicy",) and isinstance(value, dict) and "enum" in schema:
        # Two pre-releases of sgl-project/rbg took a map here, with the fields of restartPolicyConfig.
        return "this must be a string", "rename it to restartPolicyConfig, which takes these fields"
    if keyword == "type":
        types = [wanted] if isinstance(wanted, str) else wanted
        return f"this must be {' or '.join(_TYPES[each] for each in types)}", _quoting(value, wanted)
    if keyword == "enum":
        return f"{quoted(value)} is not supported", pick_from(str(value), wanted)
    if keyword == "pattern":
        return f"{quoted(value)} is not valid", _PATTERNS.get(wanted, f"it must match {wanted}")
    if keyword in ("oneOf", "anyOf"):
        return schema["description"], ""
    if (unit := _UNITS.get(keyword[3:])) is not None:
        excess = "few, as the least" if keyword.startswith("min") else "many, as the most"
        return f"{len(value) if unit else value}{unit} is too {excess} is {wanted}", ""
    return f"this breaks the rule {keyword}: {wanted}", ""


def _quoting(value: Any, wanted: object) -> str:
    if wanted == "string" and isinstance(value, int | float):
        return "put the value in quotes"
    if isinstance(value, str) and (value.isdecimal() or value in ("true", "false")):
        return "remove the quotes"
    return ""


def _where_it_goes(name: str, schema: Json) -> str:
    """Wrong indentation is as common as wrong spelling, so it also looks a little further down."""
    if name in _V1ALPHA1_FIELDS:
        return f"this is v1alpha1's, which understudy migrate converts. By hand: {_V1ALPHA1_FIELDS[name]}"
    homes = [".".join(path) for path in _homes(name, schema, depth=2)]
    spelling = near_miss(name, schema["properties"])
    if homes:
        return f"it belongs under {' or '.join(homes)}" + (f", or {spelling}" if spelling else "")
    return spelling or "check its spelling and indentation"


def _homes(name: str, schema: Json, depth: int) -> Iterator[tuple[str, ...]]:
    for field, inner in schema.get("properties", {}).items() if depth else ():
        if name in inner.get("properties", ()):
            yield (field,)
        else:
            yield from ((field, *rest) for rest in _homes(name, inner, depth - 1))
