"""Generates a CustomResourceDefinition from a kind's structs, so that the two cannot drift apart.

`understudy.runtime.schema` has the markers that a struct can use. A `Json` field is schemaless.
"""

import ast
import inspect
import itertools
import sys
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import msgspec
import msgspec.inspect as types

from understudy.runtime.objects import Condition, Json, Object
from understudy.runtime.schema import keyed_by


class Column(NamedTuple):
    """A column of `kubectl get`."""

    name: str
    json_path: str
    type: str = "string"
    wide: bool = False


class Scale(NamedTuple):
    """Where the scale subresource finds its fields."""

    spec_replicas: str = ".spec.replicas"
    status_replicas: str = ".status.replicas"
    selector: str = ""


AGE = Column("Age", ".metadata.creationTimestamp", "date")


def condition_column(condition: str, field: str = "status") -> Column:
    return Column(condition, f'.status.conditions[?(@.type=="{condition}")].{field}')


def definition(
    kind: type[Object],
    *,
    short_names: Sequence[str] = (),
    columns: Sequence[Column] = (),
    scale: Scale | None = None,
    starts_unobserved: bool = False,
) -> Json:
    """The CRD of `kind`. It has a status subresource if the struct has a `status` field.

    With `starts_unobserved`, a new object reads as `observedGeneration: -1`. Without that, Flux and Helm take
    an object that has no status yet to be ready.
    """
    resource = kind.resource
    schema = _schema(types.type_info(kind), defaults=True)
    if starts_unobserved:
        schema["properties"]["status"]["default"] = {"observedGeneration": -1}
    version: Json = {
        "name": resource.version,
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": schema},
    }
    subresources: Json = {"status": {}} if "status" in schema["properties"] else {}
    if scale:
        paths = zip(("specReplicasPath", "statusReplicasPath", "labelSelectorPath"), scale, strict=True)
        subresources["scale"] = {key: path for key, path in paths if path}
    if subresources:
        version["subresources"] = subresources
    if columns:
        version["additionalPrinterColumns"] = [
            {"name": each.name, "type": each.type, "jsonPath": each.json_path}
            | ({"priority": 1} if each.wide else {})
            for each in columns
        ]
    names: Json = {"kind": resource.kind, "plural": resource.plural, "singular": resource.kind.lower()}
    if short_names:
        names["shortNames"] = list(short_names)
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": str(resource)},
        "spec": {
            "group": resource.group,
            "names": names,
            "scope": "Namespaced" if resource.namespaced else "Cluster",
            "versions": [version],
            # Said, though it is the default: the server then refuses to merge this into another operator's
            # CRD that has a conversion webhook.
            "conversion": {"strategy": "None"},
        },
    }


def _schema(info: types.Type, *, defaults: bool) -> Json:
    match info:
        case types.Metadata(type=inner, extra_json_schema=extra):
            return _schema(inner, defaults=defaults) | (extra or {})
        case types.StructType():
            return _struct(info, defaults=defaults)
        case types.UnionType(types=members):
            return _union([each for each in members if not isinstance(each, types.NoneType)], defaults)
        case types.DictType(value_type=types.AnyType()):
            return {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        case types.DictType(value_type=value):
            limits = _given(minProperties=info.min_length, maxProperties=info.max_length)
            return {"type": "object", "additionalProperties": _schema(value, defaults=defaults), **limits}
        case types.VarTupleType(item_type=item) | types.ListType(item_type=item):
            schema = {"type": "array", "items": _schema(item, defaults=defaults)}
            if isinstance(item, types.StructType) and item.cls is Condition:
                # As an atomic list, each manager's apply would drop the conditions of all the others.
                schema |= keyed_by("type").extra_json_schema or {}
            return schema | _given(minItems=info.min_length, maxItems=info.max_length)
        case types.LiteralType(values=values):
            return _choices(list(values))
        case types.EnumType(cls=choices):
            return _choices([each.value for each in choices])
        case types.StrType():
            limits = _given(minLength=info.min_length, maxLength=info.max_length, pattern=info.pattern)
            return {"type": "string", **limits}
        case types.BytesType():
            return {"type": "string", "format": "byte"}
        case types.IntType():
            return {"type": "integer", **_number_limits(info)}
        case types.FloatType():
            return {"type": "number", **_number_limits(info)}
        case types.BoolType():
            return {"type": "boolean"}
        case types.DateTimeType():
            return {"type": "string", "format": "date-time"}
    raise TypeError(f"a CRD's schema cannot express {info}")


def _choices(values: list[object]) -> Json:
    for python_type, name in ((str, "string"), (int, "integer")):
        if all(isinstance(value, python_type) for value in values):
            return {"type": name, "enum": values}
    raise TypeError(f"the choices in a CRD's schema are all strings or all integers, not {values}")


def _number_limits(info: types.IntType | types.FloatType) -> Json:
    limits = _given(minimum=info.ge, maximum=info.le, multipleOf=info.multiple_of)
    if info.gt is not None:
        limits |= {"minimum": info.gt, "exclusiveMinimum": True}
    if info.lt is not None:
        limits |= {"maximum": info.lt, "exclusiveMaximum": True}
    return limits


def _union(members: list[types.Type], defaults: bool) -> Json:
    schemas = [_schema(member, defaults=defaults) for member in members]
    if len(schemas) == 1:
        return schemas[0]
    if sorted(schema.pop("type") for schema in schemas) != ["integer", "string"]:
        raise TypeError(f"the only union in a CRD's schema is integer or string, not {members}")
    # The server applies each limit only to values of the type that it is about.
    return {"x-kubernetes-int-or-string": True, **schemas[0], **schemas[1]}


def _struct(info: types.StructType, *, defaults: bool) -> Json:
    is_kind = issubclass(info.cls, Object)
    properties: Json = {}
    required = []
    for field in info.fields:
        if is_kind and field.name == "metadata":
            properties |= {"apiVersion": {"type": "string"}, "kind": {"type": "string"}}
            properties["metadata"] = {"type": "object"}
            continue
        # A default in a status would be a value that no controller wrote.
        wants_defaults = defaults and not (is_kind and field.name == "status")
        try:
            schema = _schema(field.type, defaults=wants_defaults)
        except TypeError as error:
            raise TypeError(f"{info.cls.__name__}.{field.name}: {error}") from None
        if description := _field_description(info.cls, field.name):
            schema["description"] = description
        if field.required:
            required.append(field.encode_name)
        elif wants_defaults and isinstance(field.default, int | str) and field.default:
            schema["default"] = msgspec.to_builtins(field.default)
        properties[field.encode_name] = schema
    rules = [{"rule": rule.expression, "message": rule.message} for rule in getattr(info.cls, "rules", ())]
    return _given(
        type="object",
        description=_first_paragraph(info.cls.__doc__),
        properties=properties,
        required=required or None,
        **{"x-kubernetes-validations": rules or None},
    )


def _field_description(struct: type, field: str) -> str | None:
    for owner in struct.__mro__:
        if issubclass(owner, msgspec.Struct) and owner is not msgspec.Struct:
            text = _field_docstrings(owner.__module__).get((owner.__name__, field))
            if text:
                return _first_paragraph(text)
    return None


@cache
def _field_docstrings(module: str) -> dict[tuple[str, str], str]:
    """By (class, field). Python keeps no trace of the string under a field, so this reads the source."""
    found = {}
    for node in ast.walk(ast.parse(inspect.getsource(sys.modules[module]))):
        if isinstance(node, ast.ClassDef):
            for pair in itertools.pairwise(node.body):
                match pair:
                    case ast.AnnAssign(target=ast.Name(id=field)), ast.Expr(value=ast.Constant(str(text))):
                        found[node.name, field] = text
    return found


def _first_paragraph(text: str | None) -> str | None:
    return " ".join(inspect.cleandoc(text).partition("\n\n")[0].split()) if text else None


def _given(**values: object) -> Json:
    return {key: value for key, value in values.items() if value is not None}
