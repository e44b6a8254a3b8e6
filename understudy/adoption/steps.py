"""The writes of a takeover or its undoing, as data, and the code that makes them.

A stage's writes go side by side, and the next stage starts only once all have landed.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from enum import StrEnum, auto
from functools import partial
from typing import NamedTuple

import anyio
import msgspec

from understudy.adoption.survey import Definition
from understudy.runtime import errors
from understudy.runtime.kube import decoding
from understudy.runtime.kube.client import Client
from understudy.runtime.objects import Json, Object
from understudy.runtime.tasks import for_each

_UID = re.compile(rb"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_PATIENCE = 300
_POLL = 0.2


class Verb(StrEnum):
    CREATE = auto()
    """Unless the name exists. Later steps' mentions of the target's UID then mean that object's."""
    MERGE = auto()
    REPLACE = auto()
    """Sets whole fields, by their JSON pointers."""
    STATUS = auto()
    GATE = auto()
    """Sets some of a pod's conditions, and leaves the kubelet's alone."""
    DELETE = auto()


class Step(NamedTuple):
    verb: Verb
    target: Object
    body: Json = {}


class Stage(NamedTuple):
    title: str
    steps: Sequence[Step]


class Performer:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._new_uids: dict[bytes, bytes] = {}

    async def perform(self, stages: Sequence[Stage], report: Callable[[Stage], None]) -> None:
        for stage in stages:
            if stage.steps:
                report(stage)
                await for_each(stage.steps, partial(self._perform, stage))

    async def _perform(self, stage: Stage, step: Step) -> None:
        subject = f"{step.target.resource.kind} {step.target.key}"
        try:
            with anyio.fail_after(_PATIENCE):
                while not await self._attempt(step):
                    await anyio.sleep(_POLL)
        except (errors.KubeError, TimeoutError) as error:
            why = str(error) or f"not done after {_PATIENCE} s"
            raise errors.SetupError(
                f"stopped while {stage.title}, at {subject}: {why}; once that is mended, run this again"
            ) from error

    async def _attempt(self, step: Step) -> bool:
        """False while the server has yet to act on an earlier write, such as to a CRD or a webhook."""
        try:
            return await self._send(step)
        except errors.NotFound as error:
            # A terminating pod may have gone meanwhile. A proxy's 404 must not pass for that.
            return error.is_certain and step.verb is not Verb.CREATE
        except errors.WebhookFailed as error:
            if ".kb.io" not in str(error):
                raise
            return False

    async def _send(self, step: Step) -> bool:
        # The answer may not fit our own struct, as under upstream's schema.
        client, kind = self._client, decoding.metadata_only(type(step.target))
        target, body = kind(step.target.metadata), self._renumbered(step.body)
        match step.verb:
            case Verb.CREATE:
                made = None
                with suppress(errors.AlreadyExists):
                    made = await client.create(kind, body)
                if (made := made or await client.get(kind, target.key)) and target.metadata.uid:
                    self._new_uids[target.metadata.uid.encode()] = made.metadata.uid.encode()
                return made is not None and not made.deleting
            case Verb.MERGE:
                await client.patch(target, body)
            case Verb.REPLACE:
                operations = [{"op": "add", "path": path, "value": value} for path, value in body.items()]
                await client.json_patch(target, operations)
            case Verb.STATUS:
                try:
                    if latest := await client.get(kind, target.key):
                        await client.patch(latest, body, subresource="status")
                except errors.Conflict:
                    return False
            case Verb.GATE:
                await client.patch(target, body, subresource="status", strategic=True)
            case Verb.DELETE:
                # A delete needs a UID, which a target that was not surveyed lacks.
                if stored := target if target.metadata.uid else await client.get(kind, target.key):
                    await client.delete(stored)
                if isinstance(step.target, Definition):
                    return await client.get(kind, target.key) is None
        return True

    def _renumbered(self, body: Json) -> Json:
        def renumber(value: object) -> object:
            text = _UID.sub(lambda uid: self._new_uids.get(uid[0], uid[0]), msgspec.json.encode(value))
            return msgspec.json.decode(text)

        fields = body.keys() & {"metadata", "status"} if self._new_uids else ()
        return body | {name: renumber(body[name]) for name in fields}
