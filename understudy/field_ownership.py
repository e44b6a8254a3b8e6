"""Keeps the commands from fighting whoever applies an object's manifest.

A field that a command has written in a group's spec is given back to them. Otherwise their next server-side
apply would conflict with us, and would keep what we added.
"""

from collections.abc import Iterable
from contextlib import suppress

import msgspec

from understudy.controllers.api.group import RoleBasedGroup
from understudy.runtime import errors
from understudy.runtime.kube.client import Client
from understudy.runtime.objects import Json, Key, Meta, Object

_ATTEMPTS = 20
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


class _ManagedMeta(Meta, frozen=True):
    managed_fields: tuple[Json, ...] = ()


class _ManagedGroup(Object, frozen=True):
    resource = RoleBasedGroup.resource

    metadata: _ManagedMeta


async def applier_of_spec(client: Client, key: Key) -> Json | None:
    """The entry of the server-side applier that owns most of the spec, if there is one."""
    group = await client.get(_ManagedGroup, key)
    entries = group.metadata.managed_fields if group else ()
    appliers = [each for each in entries if each["operation"] == "Apply" and "f:spec" in each["fieldsV1"]]
    return max(appliers, key=lambda each: len(msgspec.json.encode(each["fieldsV1"]["f:spec"])), default=None)


async def declarer_of(client: Client, obj: Object, *path: str) -> str | None:
    """Who applies a manifest that has this field, and so would undo a change of it."""
    meta = (await client.document(obj.resource, obj.key))["metadata"]
    for entry in meta.get("managedFields", ()):
        if entry["operation"] == "Apply" and _has(entry["fieldsV1"], (f"f:{key}" for key in path)):
            return str(entry["manager"])
    with suppress(KeyError, msgspec.DecodeError):
        if _has(msgspec.json.decode(meta["annotations"][_LAST_APPLIED]), path):
            return "the next apply"
    return None


def _has(document: object, path: Iterable[str]) -> bool:
    for key in path:
        if not isinstance(document, dict) or key not in document:
            return False
        document = document[key]
    return True


async def hand_over(client: Client, key: Key, applier: Json | None) -> None:
    """Without an applier the fields get no owner, which conflicts with nobody."""
    for attempt in range(1, _ATTEMPTS + 1):
        if (group := await client.get(_ManagedGroup, key)) is None:
            return
        entries = _handed_over(list(group.metadata.managed_fields), client.manager, applier)
        try:
            await client.patch(group, {"metadata": {"managedFields": entries}}, if_unchanged=True)
            return
        except errors.Conflict:  # the operator is writing the status of the new spec
            if attempt == _ATTEMPTS:
                raise


def _handed_over(entries: list[Json], manager: str, applier: Json | None) -> list[Json]:
    fields: Json = {}
    kept = []
    for entry in entries:
        if entry["manager"] == manager:
            # A pause stays ours, or the next apply would end it.
            rest = dict(entry["fieldsV1"])
            fields = _union(fields, {"f:spec": rest.pop("f:spec", {})})
            kept += [entry | {"fieldsV1": rest}] if rest else []
        elif applier and _identity(entry) == _identity(applier):
            fields = _union(fields, entry["fieldsV1"])
        else:
            kept.append(entry)
    if applier is None:
        return kept or [{}]  # the server ignores an empty list
    return [*kept, applier | {"fieldsV1": fields}]


def _identity(entry: Json) -> object:
    return entry["manager"], entry["operation"], entry.get("subresource")


def _union(one: Json, other: Json) -> Json:
    return one | other | {key: _union(one[key], other[key]) for key in one.keys() & other.keys()}
