"""The warmup controller: starts pods, stores the status, and then stops the pods that are not needed."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from msgspec.structs import asdict, replace
from prometheus_client import CollectorRegistry

from understudy.controllers.api import labels
from understudy.controllers.api.adapter import ScalingAdapter
from understudy.controllers.api.core import Node, Pod
from understudy.controllers.api.drafts import FIELDS_IGNORED
from understudy.controllers.api.group import RoleBasedGroup
from understudy.controllers.api.group_status import READY, STALLED
from understudy.controllers.api.warmup import COMPLETED, Warmup, WarmupStatus
from understudy.controllers.shared.bulk_writes import BulkWrites, BulkWritesByKey, Write
from understudy.controllers.shared.drafts import report_drafts
from understudy.controllers.shared.refusals import Wording
from understudy.controllers.shared.stalls import Stall, set_stalled
from understudy.controllers.warmup import pods
from understudy.controllers.warmup.plan import plan, plan_without_targets
from understudy.controllers.warmup.targets import NoTargets, targets
from understudy.runtime.cache.reader import Cache
from understudy.runtime.cache.store import Index
from understudy.runtime.context import Context
from understudy.runtime.controller import Controller, Watch
from understudy.runtime.objects import Key

COMPLETE = "Complete"
FAILED = "Failed"
VOLUME_CONFLICT = "VolumeConflict"

_SELECTED_NODES = "selected nodes"
_POD_REFUSED = Wording("the API server refuses a pod", "PodRefused", "PodRefused")
_DELETE_REFUSED = Wording("the API server refuses a deletion")


def _target_of(warmup: Warmup) -> Iterator[Key | str]:
    spec = warmup.spec
    if warmup.status.finished:
        return
    if spec.target_role_based_group:
        yield Key(warmup.metadata.namespace, spec.target_role_based_group.name)
    elif spec.target_nodes and spec.target_nodes.node_selector:
        yield _SELECTED_NODES


_WARMUPS_BY_TARGET = Index(Warmup, _target_of)


def controllers(registry: CollectorRegistry) -> list[Controller[Any]]:
    watches: list[Watch[Any]] = [
        Watch(Pod, keys=_warmups_woken_by, when=_pod_matters),
        Watch(
            RoleBasedGroup,
            keys=lambda cache, group: _warmups_for(cache, group.key),
            when=lambda old, new: old.metadata.generation != new.metadata.generation,
        ),
        Watch(
            ScalingAdapter,
            keys=lambda cache, adapter: _warmups_for(cache, adapter.group_key),
            when=lambda old, new: old.spec != new.spec,
        ),
        Watch(
            Node,
            keys=lambda cache, node: _warmups_for(cache, _SELECTED_NODES),
            when=lambda old, new: old.metadata.labels != new.metadata.labels,
            optional=True,
        ),
    ]
    conditions = [READY, STALLED, COMPLETE, FAILED, VOLUME_CONFLICT, FIELDS_IGNORED]
    writers = BulkWritesByKey()
    reconcile = partial(_reconcile, writers)
    return [
        Controller("warmup", Warmup, reconcile, gone=writers.forget, watches=watches, conditions=conditions)
    ]


def _warmups_for(cache: Cache, target: Key | str) -> list[Key]:
    return [warmup.key for warmup in cache.find(_WARMUPS_BY_TARGET, target)]


def _pod_matters(old: Pod, new: Pod) -> bool:
    return old.spec.node_name != new.spec.node_name or labels.WARMUP_UID in new.metadata.labels


def _warmups_woken_by(cache: Cache, pod: Pod) -> list[Key]:
    if (owner := pod.controller) is None:
        return []
    if owner.kind == Warmup.resource.kind:
        return [Key(pod.metadata.namespace, owner.name)]
    if owner.kind == RoleBasedGroup.resource.kind and pod.spec.node_name:
        return _warmups_for(cache, Key(pod.metadata.namespace, owner.name))
    return []


async def _reconcile(writers: BulkWritesByKey, ctx: Context, warmup: Warmup) -> float | None:
    if warmup.deleting:
        return None
    writer = writers[ctx.key]
    if warmup.status.finished:
        stall, wake_at = None, await _wind_up(ctx, writer, warmup)
    else:
        stall, wake_at = await _advance(ctx, writer, warmup)
    outcome = writer.end_pass(ctx)
    if ctx.cache.get(Warmup, ctx.key):
        await report_drafts(ctx, warmup)
        await set_stalled(ctx, warmup, stall or outcome.stall)
    return outcome.conclude(*([max(0, (wake_at - ctx.now()).total_seconds())] if wake_at else []))


async def _advance(ctx: Context, writer: BulkWrites, warmup: Warmup) -> tuple[Stall | None, datetime | None]:
    """Returns what a person must see to, and when to look again."""
    owned = {pod.metadata.name: pod for pod in ctx.cache.owned(Pod, warmup)}
    try:
        work, stall = targets(ctx.cache, warmup), None
    except NoTargets as missing:
        work, stall = {}, Stall(missing.reason, str(missing)) if missing.stalled else None
        live = {name for name, pod in owned.items() if pod.live}
        step = plan_without_targets(warmup, missing.reason, str(missing), live, ctx.now())
    else:
        step = plan(warmup, work, owned, ctx.now())
        if clashes := ", ".join(sorted({name for each in work.values() for name in each.clashes})):
            clashes = f"defined in two ways, of which the first is used: {clashes}"
        await ctx.set_condition(warmup, VOLUME_CONFLICT, bool(clashes), VOLUME_CONFLICT, clashes)

    started: set[str] = set()

    async def start(node: str, attempt: int) -> None:
        body = pods.pod(warmup, node, work[node], attempt)
        await ctx.client.create(Pod, body)
        started.add(body["metadata"]["name"])

    starts = {f"start on {node}": Write(_POD_REFUSED, partial(start, node, n)) for node, n in step.due}
    await writer.send(ctx, starts, warmup.metadata.generation, most=step.room)
    await _store(
        ctx, warmup, replace(step.status, active=step.status.active + len(started)), step.reason, step.message
    )
    needed = step.running | started
    await _stop(ctx, writer, warmup, [pod for name, pod in owned.items() if name not in needed])
    return stall, step.wake_at


async def _stop(ctx: Context, writer: BulkWrites, warmup: Warmup, needless: list[Pod]) -> None:
    """Pods that have ended stay, for their logs."""
    stops = {
        f"stop {pod.metadata.name}": Write(_DELETE_REFUSED, partial(ctx.client.delete, pod))
        for pod in needless
        if pod.live
    }
    await writer.send(ctx, stops, warmup.metadata.generation)


async def _wind_up(ctx: Context, writer: BulkWrites, warmup: Warmup) -> datetime | None:
    """Returns when the warmup is to be deleted."""
    status = warmup.status
    outcome = status.condition(READY)
    reason, message = (outcome.reason, outcome.message) if outcome else (status.phase, "")
    if status.observed_generation != warmup.metadata.generation:
        advice = "a finished warmup reads only ttlSecondsAfterFinished; create a new one to run again"
        ctx.event(warmup, "AlreadyFinished", advice)
    await _store(ctx, warmup, status, reason, message)
    await ctx.set_condition(warmup, COMPLETE if status.phase == COMPLETED else FAILED, True, reason, message)
    await _stop(ctx, writer, warmup, ctx.cache.owned(Pod, warmup))

    ttl = warmup.spec.policies.ttl_seconds_after_finished
    if ttl is None or status.completion_time is None:
        return None
    if (expiry := status.completion_time + timedelta(seconds=ttl)) > ctx.now():
        return expiry
    deletion = Write(_DELETE_REFUSED, partial(ctx.client.delete, warmup))
    await writer.send(ctx, {"delete": deletion}, warmup.metadata.generation)
    return None


async def _store(ctx: Context, warmup: Warmup, status: WarmupStatus, reason: str, message: str) -> None:
    extra_status = asdict(replace(status, observed_generation=warmup.metadata.generation))
    del extra_status["conditions"]
    all_warm = status.phase == COMPLETED and not status.failed
    await ctx.set_condition(warmup, READY, all_warm, reason, message, **extra_status)
