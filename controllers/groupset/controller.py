"""The set controller: carries out the plan, and reports."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import msgspec
from prometheus_client import CollectorRegistry

from understudy.controllers.api import labels
from understudy.controllers.api.core import Pod
from understudy.controllers.api.drafts import FIELDS_IGNORED
from understudy.controllers.api.group import RoleBasedGroup
from understudy.controllers.api.group_status import READY, ROLLING_UPDATE, STALLED
from understudy.controllers.api.groupset import RoleBasedGroupSet
from understudy.controllers.groupset import crowding, status
from understudy.controllers.groupset.members import (
    Comparisons,
    has_served,
    is_former_member,
    is_ready,
    is_settled,
    is_stopped,
    serves_nothing,
    stall_of,
)
from understudy.controllers.groupset.plan import Plan, Update, plan
from understudy.controllers.shared.bulk_writes import BulkWrites, Write
from understudy.controllers.shared.drafts import report_drafts
from understudy.controllers.shared.ownership import take_back
from understudy.controllers.shared.refusals import Wording
from understudy.runtime import errors
from understudy.runtime.cache.reader import Cache
from understudy.runtime.context import Context
from understudy.runtime.controller import Controller, Watch
from understudy.runtime.objects import Json, Key
from understudy.runtime.work.children import difference

_REFUSED = "GroupRefused"


@dataclass
class _Memory:
    """What this process keeps about one set between passes."""

    writer: BulkWrites = field(default_factory=BulkWrites)
    comparisons: Comparisons = field(default_factory=Comparisons)


def controllers(registry: CollectorRegistry) -> list[Controller[Any]]:
    memories: dict[Key, _Memory] = defaultdict(_Memory)

    async def forget(ctx: Context, key: Key) -> None:
        memories.pop(key, None)

    return [
        Controller(
            "groupset",
            RoleBasedGroupSet,
            lambda ctx, groupset: _reconcile(memories[ctx.key], ctx, groupset),
            gone=forget,
            conditions=[READY, ROLLING_UPDATE, STALLED, FIELDS_IGNORED],
            watches=[
                Watch(RoleBasedGroup, keys=_sets_of, when=lambda old, new: _inputs(old) != _inputs(new)),
                Watch(
                    Pod, keys=_set_short_of_room, when=lambda old, new: old.unschedulable != new.unschedulable
                ),
            ],
        )
    ]


def _inputs(group: RoleBasedGroup) -> object:
    meta = group.metadata
    state = is_ready(group), is_settled(group), has_served(group), serves_nothing(group), stall_of(group)
    return meta.generation, meta.labels, meta.annotations, meta.owner_references, state, is_stopped(group)


def _sets_of(cache: Cache, group: RoleBasedGroup) -> Iterator[Key]:
    """The set that owns the group, and the one that wants its name."""
    owner = group.controller
    for name in {group.metadata.name.rpartition("-")[0], owner.name if owner else ""}:
        if cache.get(RoleBasedGroupSet, key := Key(group.metadata.namespace, name)):
            yield key


def _set_short_of_room(cache: Cache, pod: Pod) -> Iterator[Key]:
    owner = pod.controller if pod.unschedulable else None
    if owner and (group := cache.get(RoleBasedGroup, Key(pod.metadata.namespace, owner.name))):
        yield from _sets_of(cache, group)


async def _reconcile(memory: _Memory, ctx: Context, groupset: RoleBasedGroupSet) -> float | None:
    if groupset.deleting:
        return None
    if groupset.status.observed_generation != groupset.metadata.generation:
        for key in labels.feature_annotations(groupset.metadata.annotations):
            message = f"the annotation {key} has no effect here; move it to spec.groupTemplate.annotations"
            ctx.event(groupset, "NoEffect", message, warning=True)

    owned, now = ctx.cache.owned(RoleBasedGroup, groupset), ctx.now().timestamp()
    members = memory.comparisons.members(groupset, owned)
    step = plan(groupset, owned, members, partial(crowding.shortages, ctx.cache), now)
    fault = None
    if step.trial not in (None, groupset.status.trial) and (step.update or step.recreate or step.delete):
        try:
            await status.store_rollout(ctx, groupset, step, rolling=True)
        except errors.KubeError as error:
            # Nothing is taken down without the record, but lost groups still come back.
            step, fault = replace(step, update=[], recreate=[], delete=[]), error
    await memory.writer.send(ctx, dict(_writes(ctx, groupset, step)), groupset.metadata.generation)
    outcome = memory.writer.end_pass(ctx)
    if fault:
        raise fault
    await report_drafts(ctx, groupset)
    await status.report(ctx, groupset, memory.comparisons, step, outcome.stall)
    return outcome.conclude(*([step.wake_at - now] if step.wake_at else []))


def _writes(ctx: Context, groupset: RoleBasedGroupSet, step: Plan) -> Iterator[tuple[str, Write]]:
    def write(verb: str, group: RoleBasedGroup, send: Callable[[], Awaitable[object]]) -> tuple[str, Write]:
        subject = f"{verb} group {group.metadata.name}"
        return subject, Write(Wording(f"the API server refuses to {subject}", _REFUSED, _REFUSED), send)

    async def patch(update: Update) -> None:
        await ctx.client.json_patch(update.stored, _operations(update))

    for group in (*step.delete, *step.recreate):
        yield write("delete", group, partial(ctx.client.delete, group))
    for group, annotations in step.annotate:
        yield write(
            "update", group, partial(ctx.client.patch, group, {"metadata": {"annotations": annotations}})
        )
    for update in step.update:
        yield write("update", update.stored, partial(patch, update))
    for group in step.create:
        if (holder := ctx.cache.get(RoleBasedGroup, group.key)) is None:
            yield write("create", group, partial(ctx.ensure, groupset, group, exclusive=True))
        elif is_former_member(holder, group):
            yield write("take back", group, partial(take_back, ctx, holder, groupset))


def _operations(update: Update) -> list[Json]:
    """A JSON Patch, because a merge patch would drop the nulls that a template's own patches rely on."""
    stored, wanted = update
    operations: list[Json] = []
    if stored.spec != wanted.spec:
        operations.append({"op": "replace", "path": "/spec", "value": msgspec.to_builtins(wanted.spec)})
    for part, changes in difference(stored, wanted).get("metadata", {}).items():
        if not getattr(stored.metadata, part):
            operations.append({"op": "add", "path": f"/metadata/{part}", "value": {}})
        for key, value in changes.items():
            path = f"/metadata/{part}/{key.replace('~', '~0').replace('/', '~1')}"
            operations.append(
                {"op": "remove", "path": path}
                if value is None
                else {"op": "add", "path": path, "value": value}
            )
    return operations
