"""Keeping an owned object as wanted: compare first, and never take over someone else's.

What the comparison must remember is in annotations on the object, so a restart costs no request.
"""

from collections.abc import Container
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
import structlog

from understudy.runtime import errors, selectors
from understudy.runtime.cache.reader import Cache
from understudy.runtime.cache.store import T
from understudy.runtime.kube import decoding
from understudy.runtime.kube.client import Client
from understudy.runtime.objects import Json, Key, Object
from understudy.runtime.work.merging import Claims, Merge, Path, digest, merge_patch, outline

WRITTEN_KEYS = "understudy.dev/written-keys"
"""Lists the labels and annotations that we set, so that we remove those and no one else's."""
WRITTEN_FIELDS = "understudy.dev/written-fields"
"""The outline of the other fields that we set. Without it, any field may be ours."""
REWRITES = "understudy.dev/server-rewrites"
"""A digest of each value that the server stored in place of ours, such as `500m` for `0.5`."""
_LONGEST_OUTLINE = 64 * 1024  # a quarter of what all of an object's annotations may hold

log = structlog.get_logger()


class _Comparison(NamedTuple):
    patch: Json
    differences: dict[Path, str]
    """The digest of each difference, known rewrites included."""


async def ensure(client: Client, cache: Cache, owner: Object, wanted: T, *, exclusive: bool = False) -> T:
    kind = type(wanted)
    if not selectors.parse(kind.selector).matches(wanted.metadata.labels):
        raise ValueError(f"{kind.__name__} {wanted.metadata.name} needs labels that match {kind.selector!r}")
    namespace = (wanted.metadata.namespace or owner.metadata.namespace) if kind.resource.namespaced else ""
    key = Key(namespace, wanted.metadata.name)
    if owner.metadata.namespace not in ("", namespace):
        # Garbage collection deletes a child in another namespace at once, and a cluster-scoped one never.
        raise ValueError(
            f"{owner.resource.kind} {owner.key} can own only objects in its namespace, "
            f"not {kind.__name__} {key}; use ctx.client.create and a finalizer"
        )
    stored = cache.get(kind, key)
    if stored is None:
        with suppress(errors.AlreadyExists):
            created = await client.create(kind, _document(owner, wanted, namespace, exclusive))
            return await _record_rewrites(client, created, wanted, exclusive)
        stored = await client.get(kind, key)  # the cache holds only what the selector matches
        if stored is None:
            raise errors.Conflict(
                errors.Failure(409, "Conflict", f"{kind.resource.kind} {key} came and went")
            )
    _check_owner(stored, owner)
    patch, differences = _compare(stored, wanted, exclusive)
    if not patch:
        client.skipped("patch", kind)
        return stored
    if exclusive or _only_sets_scalars(patch):
        stored = await client.patch(stored, patch)
    else:
        stored = await _patch_live(client, owner, key, wanted)
    return await _record_rewrites(client, stored, wanted, exclusive, sent=differences)


def difference(stored: T, wanted: T) -> Json:
    """The merge patch that an exclusive `ensure` would send."""
    return _compare(stored, wanted, exclusive=True).patch


async def _patch_live(client: Client, owner: Object, key: Key, wanted: T) -> T:
    """Replacing a list or removing a map could wipe fields that the struct hides, so read them first."""
    document = await client.document(wanted.resource, key)
    stored = decoding.decoder(type(wanted))(msgspec.json.encode(document))
    _check_owner(stored, owner)
    claims = [
        entry.get("fieldsV1", {})
        for entry in document["metadata"].get("managedFields", ())
        if not entry.get("manager", "").endswith(f"/{client.name}")  # ours, under any operator name
    ]
    patch = _compare(stored, wanted, exclusive=False, live=document, claims=claims).patch
    return await client.patch(stored, patch, if_unchanged=True)


async def _record_rewrites(
    client: Client, stored: T, wanted: T, exclusive: bool, sent: Container[Path] = ((),)
) -> T:
    """What still differs in the answer to our write is the server's doing, so it is no drift.

    Only what lies under a path in `sent` counts. The rest may be an edit that the cache had yet to show.
    """
    differences = _compare(stored, wanted, exclusive, keep_all=True).differences
    rewrites = {
        path: each
        for path, each in differences.items()
        if any(path[:length] in sent for length in range(len(path) + 1))
    }
    if set(rewrites.values()) <= _known_rewrites(stored):
        return stored
    fields = [".".join(map(str, path)) for path in rewrites]
    log.info("the server rewrote fields", kind=stored.resource.kind, key=str(stored.key), fields=fields)
    annotations = {REWRITES: ",".join(sorted(rewrites.values()))}
    return await client.patch(stored, {"metadata": {"annotations": annotations}})


def _compare(
    stored: T,
    wanted: T,
    exclusive: bool,
    *,
    live: Json | None = None,
    claims: Claims = (),
    keep_all: bool = False,
) -> _Comparison:
    """Compares with `live`, the whole document, if given, and else with what the struct shows of it."""
    names = _field_names(wanted)
    differing = [name for name in names if getattr(stored, name) != getattr(wanted, name)]
    if not differing and _has_first_metadata(stored, wanted, exclusive):
        return _Comparison({}, {})
    if exclusive:  # encoding only what differs keeps a quiet pass cheap
        names = differing
    have, want = _fields(stored, names), _fields(wanted, names)
    record = None if exclusive else stored.metadata.annotations.get(WRITTEN_FIELDS)
    written = (_parsed(record) or outline(have)) | {"metadata": _written_keys(stored)}
    new_record = None if exclusive else _record(want)
    have["metadata"] = {"labels": stored.metadata.labels, "annotations": stored.metadata.annotations}
    want["metadata"] = {"labels": wanted.metadata.labels, "annotations": _annotations(wanted)}

    known, differences = _known_rewrites(stored), {}

    def keeps(path: Path, theirs: Any, ours: Any) -> bool:
        differences[path] = digest(path, theirs, ours)
        return keep_all or differences[path] in known

    current = have if live is None else live | {"metadata": have["metadata"]}
    patch = merge_patch(current, Merge(keeps, exclusive).value((), current, want, written, claims))
    # An object that has no record gets one only with a change, so that an upgrade rewrites nothing.
    if new_record != record and (patch or record or live):
        patch.setdefault("metadata", {}).setdefault("annotations", {})[WRITTEN_FIELDS] = new_record
    return _Comparison(patch, differences)


def _check_owner(stored: Object, owner: Object) -> None:
    holder = stored.controller
    if holder is None or holder.uid != owner.metadata.uid:
        raise errors.NameTaken(stored.resource, stored.key)


def _only_sets_scalars(patch: Any) -> bool:
    if isinstance(patch, dict):
        return all(map(_only_sets_scalars, patch.values()))
    return isinstance(patch, str | int | float)


def _fields(obj: Object, names: list[str]) -> Json:
    """The named fields as JSON. A map at its default is empty, so that only its keys are ever removed."""
    if not names:
        return {}
    sent: Json = msgspec.json.decode(msgspec.json.encode(obj))
    fields = {}
    for name, wire_name in zip(obj.__struct_fields__, obj.__struct_encode_fields__, strict=True):
        if name in names and (wire_name in sent or isinstance(getattr(obj, name), dict | msgspec.Struct)):
            fields[wire_name] = sent.get(wire_name, {})
    return fields


def _record(fields: Json) -> str | None:
    record = msgspec.json.encode(outline(fields), order="sorted")
    return record.decode() if len(record) <= _LONGEST_OUTLINE else None


def _parsed(record: str | None) -> Json | None:
    try:
        return msgspec.json.decode(record, type=dict) if record else None
    except msgspec.DecodeError:  # edited by hand
        return None


def _known_rewrites(stored: Object) -> set[str]:
    return set(stored.metadata.annotations.get(REWRITES, "").split(","))


def _written_keys(stored: Object) -> Json:
    keys = stored.metadata.annotations.get(WRITTEN_KEYS, "").split(",")
    return {
        "labels": {key[2:]: 0 for key in keys if key.startswith("l:")},
        "annotations": {key[2:]: 0 for key in keys if key.startswith("a:")} | {WRITTEN_KEYS: 0},
    }


def _annotations(wanted: Object) -> dict[str, str]:
    meta = wanted.metadata
    # A child that copies its owner's annotations must not copy the owner's records.
    given = {key: text for key, text in meta.annotations.items() if key not in (WRITTEN_FIELDS, REWRITES)}
    keys = [f"l:{key}" for key in meta.labels] + [f"a:{key}" for key in given]
    return {**given, WRITTEN_KEYS: ",".join(sorted(keys))} if keys else {}


def _first_annotations(wanted: Object, exclusive: bool) -> dict[str, str]:
    """Those that the object is created with."""
    annotations = _annotations(wanted)
    if not exclusive and (record := _record(_fields(wanted, _field_names(wanted)))):
        annotations[WRITTEN_FIELDS] = record
    return annotations


def _has_first_metadata(stored: Object, wanted: Object, exclusive: bool) -> bool:
    meta = stored.metadata
    return meta.labels == wanted.metadata.labels and meta.annotations == _first_annotations(wanted, exclusive)


def _document(owner: Object, wanted: Object, namespace: str, exclusive: bool) -> Json:
    annotations = _first_annotations(wanted, exclusive)
    metadata = msgspec.structs.replace(
        wanted.metadata, namespace=namespace, annotations=annotations, owner_references=(owner.as_owner(),)
    )
    document: Json = msgspec.to_builtins(msgspec.structs.replace(wanted, metadata=metadata))
    return document


def _field_names(obj: Object) -> list[str]:
    return [name for name in obj.__struct_fields__ if name not in ("metadata", "status")]
