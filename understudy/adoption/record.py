"""The file that a takeover saves before it changes anything, and that `--undo` reads."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Final, Literal

import msgspec
from msgspec import Raw

from understudy.adoption.steps import Verb
from understudy.adoption.survey import SHARED, Survey
from understudy.adoption.takeover import Takeover
from understudy.runtime.cache.store import T
from understudy.runtime.errors import SetupError
from understudy.runtime.kube import decoding, nesting
from understudy.runtime.objects import Json, Model

FORMAT: Final = "understudy-adoption/1"


class Entry(Model, frozen=True):
    before: Raw
    """The whole object."""
    given: dict[str, dict[str, str]] = {}
    """The `labels` and `annotations` that the takeover set on it."""

    @property
    def document(self) -> Json:
        return nesting.decoder(Json)(self.before)


class Record(Model, frozen=True, omit_defaults=False):
    format: Literal["understudy-adoption/1"]
    cluster: str
    """The UID of the CRD of groups, which a takeover and its undoing both keep."""
    takeover: str
    """The UID of upstream's last CRD, which differs for each takeover of a cluster."""
    objects: dict[str, dict[str, Entry]]
    """By resource, and by namespace and name."""
    whole: bool = True
    """False if it was written when resuming, without the file of the run that began."""


def saved(record: Record, kind: type[T]) -> Iterator[tuple[T, Entry]]:
    for entry in record.objects.get(str(kind.resource), {}).values():
        yield decoding.decoder(kind)(entry.before), entry


def extended(record: Record, found: Survey, takeover: Takeover) -> Record:
    """What an earlier run has moved or deleted is no longer in the plan, so its entries are kept."""
    given = {
        step.target.metadata.uid: {
            field: values for field, values in step.body["metadata"].items() if field != "ownerReferences"
        }
        for move in takeover.groups
        for step in move.patches
        if step.verb is Verb.MERGE
    }
    objects = {resource: dict(entries) for resource, entries in record.objects.items()}
    for obj in takeover.to_save:
        uid, entries = obj.metadata.uid, objects.setdefault(str(obj.resource), {})
        if type(obj) not in SHARED or str(obj.key) not in entries:  # or we may have edited it since
            entries[str(obj.key)] = Entry(found.documents[uid], given.get(uid, {}))
    return msgspec.structs.replace(record, objects=objects)


def load(path: Path) -> Record:
    try:
        # An editor, or PowerShell's `>`, may have changed the encoding.
        data = path.read_bytes()
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
        return nesting.decoder(Record)(text.encode())
    except OSError as error:
        raise SetupError(f"cannot read {path}: {error.strerror}") from error
    except (msgspec.DecodeError, UnicodeError) as error:
        raise SetupError(f"{path} is not a whole file from `understudy adopt`: {error}") from error


def store(path: Path, record: Record) -> None:
    """All or nothing, and readable only by its owner, since templates can hold secrets."""
    draft = path.with_name(f"{path.name}.part")
    try:
        with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(msgspec.json.encode(record))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise SetupError(f"cannot save {path}: {error.strerror}; nothing was changed") from error
