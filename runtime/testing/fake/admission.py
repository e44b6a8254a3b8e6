"""What the server does to an object before storing it: normalise, default and validate."""

import re
from collections.abc import Iterator
from typing import Any

from understudy.runtime.objects import Json
from understudy.runtime.testing.fake import schema
from understudy.runtime.testing.fake.kinds import DEFINITION, POD, Kind
from understudy.runtime.testing.fake.refusals import invalid

_DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_SUBDOMAIN = rf"{_DNS_LABEL}(\.{_DNS_LABEL})*"
_WORD = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_NAME = re.compile(rf"(?=.{{1,253}}$){_SUBDOMAIN}")
_SHORT_NAME = re.compile(rf"(?=.{{1,63}}$){_DNS_LABEL}")
_NAME_RULES = {"Service": re.compile(rf"(?=[a-z]){_SHORT_NAME.pattern}"), "Namespace": _SHORT_NAME}
_QUALIFIED_NAME = re.compile(rf"({_SUBDOMAIN}/)?{_WORD}")
_LABEL_VALUE = re.compile(rf"({_WORD})?")
_MUTABLE_POD_FIELDS = ("activeDeadlineSeconds", "tolerations", "schedulingGates")

Problems = Iterator[tuple[str, str]]


def normalised(kind: Kind, obj: Json) -> Json:
    """The object as the server decodes it."""
    obj = obj | {"metadata": _without_empty(obj["metadata"])}
    if kind.custom:
        obj = schema.pruned(obj, kind.schema)
    else:
        obj = _without_empty(obj) | {"metadata": obj["metadata"]}
        if kind.has_status:
            obj = {"spec": {}, "status": {}} | obj
    return schema.with_defaults(obj, kind.schema)  # type: ignore[no-any-return]


def _without_empty(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value not in (None, "", [], {})}


def initial_status(kind: Kind, obj: Json) -> Json | None:
    """A status sent with a new object is dropped, except for a node's."""
    if kind is POD:
        return {"phase": "Pending"}
    if kind is DEFINITION:
        return {"conditions": [{"type": "Established", "status": "True"}]}
    if kind.resource.kind == "Node" or not kind.has_status:
        return obj.get("status")
    return None if kind.custom else {}


def validate(kind: Kind, new: Json, old: Json | None) -> None:
    for field, why in _problems(kind, new, old):
        raise invalid(kind.resource, new["metadata"].get("name", ""), field, why)


def validate_applied(kind: Kind, new: Json, old: Json) -> None:
    """An apply that takes the last member from a map or a keyed list leaves null, which a CRD refuses."""
    if kind.custom:
        for field in _emptied(new | {"metadata": None}, old, kind.schema):
            why = f'Invalid value: "null": {field} in body must not be null'
            raise invalid(kind.resource, old["metadata"]["name"], field, why)


def _emptied(new: Json, old: Json, shape: Json) -> Iterator[str]:
    for name, value in new.items():
        field, before = schema.child(shape, name), old.get(name)
        if before and field and (value == {} or (value == [] and schema.list_keys(field))):
            yield name
        elif isinstance(value, dict) and isinstance(before, dict):
            yield from (f"{name}.{inner}" for inner in _emptied(value, before, field))


def _problems(kind: Kind, new: Json, old: Json | None) -> Problems:
    yield from _metadata_problems(kind, new["metadata"])
    if old is not None:
        yield from _metadata_update_problems(new["metadata"], old["metadata"])
    if kind.custom:
        yield from schema.violations(new, kind.schema)
    elif kind is POD:
        yield from _pod_problems(new["spec"], old and old["spec"])


def _metadata_problems(kind: Kind, meta: Json) -> Problems:
    name = meta.get("name", "")
    if not _NAME_RULES.get(kind.resource.kind, _NAME).fullmatch(name):
        yield "metadata.name", f'Invalid value: "{name}": must be a valid DNS name'
    for field in ("labels", "annotations"):
        for key in meta.get(field, ()):
            if not _QUALIFIED_NAME.fullmatch(key):
                yield f"metadata.{field}", f'Invalid value: "{key}": must be a qualified name'
    for value in meta.get("labels", {}).values():
        if not _LABEL_VALUE.fullmatch(value):
            yield "metadata.labels", f'Invalid value: "{value}": must be a valid label of at most 63 bytes'
    references = meta.get("ownerReferences", ())
    if not all(reference.get("uid") for reference in references):
        yield "metadata.ownerReferences.uid", 'Invalid value: "": uid must not be empty'
    if sum(bool(reference.get("controller")) for reference in references) > 1:
        yield "metadata.ownerReferences", "Invalid value: Only one reference can have Controller set to true"


def _metadata_update_problems(new: Json, old: Json) -> Problems:
    for field in ("uid", "deletionTimestamp"):
        if new.get(field) != old.get(field):
            yield f"metadata.{field}", f'Invalid value: "{new.get(field)}": field is immutable'
    if "deletionTimestamp" in old and set(new.get("finalizers", ())) - set(old.get("finalizers", ())):
        yield (
            "metadata.finalizers",
            "Forbidden: no new finalizers can be added if the object is being deleted",
        )


def _pod_problems(spec: Json, old: Json | None) -> Problems:
    if not spec.get("containers"):
        yield "spec.containers", "Required value"
    for index, container in enumerate(spec.get("containers", ())):
        for field in ("name", "image"):
            if not container.get(field):
                yield f"spec.containers[{index}].{field}", "Required value"
    for field in ("hostname", "subdomain"):
        if spec.get(field) and not _SHORT_NAME.fullmatch(spec[field]):
            yield f"spec.{field}", f'Invalid value: "{spec[field]}": must be a valid DNS label'
    if old is not None and old.get("schedulingGates"):
        if not old.get("nodeSelector", {}).items() <= spec.get("nodeSelector", {}).items():
            yield "spec.nodeSelector", "Invalid value: only additions to spec.nodeSelector are allowed"
        spec, old = ({**each, "nodeSelector": None, "affinity": None} for each in (spec, old))
    if old is not None and spec != old and _immutable_part(spec) != _immutable_part(old):
        yield "spec", "Forbidden: pod updates may not change fields other than `spec.containers[*].image`"


def _immutable_part(spec: Json) -> Json:
    part: dict[str, Any] = {name: value for name, value in spec.items() if name not in _MUTABLE_POD_FIELDS}
    for field in ("containers", "initContainers"):
        part[field] = [container | {"image": ""} for container in spec.get(field, ())]
    return part
