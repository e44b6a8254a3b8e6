"""The adapter controller. Its keys are adapters' names, so a group that has none never wakes it."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from prometheus_client import CollectorRegistry

from understudy.controllers.adapter import binding, counting
from understudy.controllers.api import labels
from understudy.controllers.api.adapter import ADAPTERS_BY_GROUP, ScalingAdapter, replicas_in_force
from understudy.controllers.api.core import Pod
from understudy.controllers.api.drafts import FIELDS_IGNORED
from understudy.controllers.api.group import Role, RoleBasedGroup
from understudy.controllers.api.group_status import READY, STALLED
from understudy.controllers.shared.bulk_writes import BulkWritesByKey, Write
from understudy.controllers.shared.drafts import report_drafts
from understudy.controllers.shared.ownership import ORPHANED_PODS, is_orphaned_copy, take_back
from understudy.controllers.shared.refusals import Wording
from understudy.controllers.shared.stalls import Stall, set_stalled
from understudy.runtime.cache.reader import Cache
from understudy.runtime.cache.store import Index
from understudy.runtime.context import Context
from understudy.runtime.controller import Controller, Watch
from understudy.runtime.objects import Key

_GROUPS_BY_REQUEST = Index(RoleBasedGroup, lambda group: [key for key, _ in binding.requested(group)])


def controllers(registry: CollectorRegistry) -> list[Controller[Any]]:
    writers = BulkWritesByKey()
    return [
        Controller(
            "adapter",
            ScalingAdapter,
            partial(_reconcile, writers),
            gone=partial(_create, writers),
            conditions=[READY, STALLED, FIELDS_IGNORED],
            watches=[
                Watch(RoleBasedGroup, keys=_adapters_of, when=lambda old, new: _inputs(old) != _inputs(new)),
                Watch(ScalingAdapter, keys=_others_of_same_role, when=lambda old, new: old.spec != new.spec),
                Watch(Pod, keys=_adapters_counting, when=lambda old, new: old.live != new.live),
            ],
        )
    ]


def _inputs(group: RoleBasedGroup) -> object:
    counts = [counting.counts(group, role) for role in group.spec.roles]
    surging = [counting.may_have_extras(group, role) for role in group.spec.roles]
    gaps = [role.skipped_ordinals for role in group.status.role_statuses if role.skipped_ordinals]
    return group.metadata.generation, counts, surging, gaps, counting.is_dormant(group)


def _adapters_of(cache: Cache, group: RoleBasedGroup) -> Iterator[Key]:
    yield from (key for key, _ in binding.requested(group))
    yield from (adapter.key for adapter in cache.find(ADAPTERS_BY_GROUP, group.key))


def _adapters_counting(cache: Cache, pod: Pod) -> list[Key]:
    """Pods matter only during a rollout with a surge, whose extras the selector names."""
    given = pod.metadata.labels
    key = Key(pod.metadata.namespace, given.get(labels.GROUP_NAME, ""))
    if labels.INSTANCE_LEAD not in given or not (adapters := cache.find(ADAPTERS_BY_GROUP, key)):
        return []
    group = cache.get(RoleBasedGroup, key)
    role = group.spec.role(given.get(labels.ROLE_NAME, "")) if group else None
    if not (group and role and counting.may_have_extras(group, role)):
        return []
    return [adapter.key for adapter in adapters if adapter.spec.scale_target_ref.role == role.name]


def _others_of_same_role(cache: Cache, adapter: ScalingAdapter) -> Iterator[Key]:
    for other in cache.find(ADAPTERS_BY_GROUP, adapter.group_key):
        if other.spec.scale_target_ref == adapter.spec.scale_target_ref and other.key != adapter.key:
            yield other.key


def _requests(cache: Cache, key: Key) -> Iterator[tuple[RoleBasedGroup, Role]]:
    for group in cache.find(_GROUPS_BY_REQUEST, key):
        yield from ((group, role) for wanted, role in binding.requested(group) if wanted == key)


async def _create(writers: BulkWritesByKey, ctx: Context, key: Key) -> float | None:
    for group, role in _requests(ctx.cache, key):
        if group.deleting:
            continue
        pods = [*ctx.cache.owned(Pod, group), *ctx.cache.find(ORPHANED_PODS, group.key)]
        replicas = replicas_in_force(group, role, ctx.cache.find(ADAPTERS_BY_GROUP, group.key), pods)
        send = partial(ctx.ensure, group, binding.generate(group, role, replicas), exclusive=True)
        write = Write(Wording(f'role "{role.name}" gets no adapter'), send)
        await writers[key].send(ctx, {"create": write}, group.metadata.generation)
        outcome = writers[key].end_pass(ctx)
        if outcome.stall:
            ctx.event(group, "FailedCreateScalingAdapter", outcome.stall.message, warning=True)
        return outcome.conclude()
    await writers.forget(ctx, key)
    return None


async def _reconcile(writers: BulkWritesByKey, ctx: Context, adapter: ScalingAdapter) -> float | None:
    if adapter.deleting:
        return None
    writer, wording = writers[ctx.key], Wording("the API server refuses to change this adapter")
    for subject, change in (("keep", _keep_as_requested), ("fill in", _fill_in_replicas)):
        write = Write(wording, partial(change, ctx, adapter))
        await writer.send(ctx, {subject: write}, adapter.metadata.generation)
        if (latest := ctx.cache.get(ScalingAdapter, ctx.key)) is None:
            return None
        adapter = latest
    outcome = writer.end_pass(ctx)
    await report_drafts(ctx, adapter)
    await _report(ctx, adapter, outcome.stall)
    return outcome.conclude()


def _bind(cache: Cache, adapter: ScalingAdapter) -> binding.Binding:
    group = cache.get(RoleBasedGroup, adapter.group_key)
    return binding.bind(adapter, group, cache.find(ADAPTERS_BY_GROUP, adapter.group_key))


async def _fill_in_replicas(ctx: Context, adapter: ScalingAdapter) -> None:
    found = _bind(ctx.cache, adapter)
    if found.replicas is None:
        return
    if not found.bound and adapter.status.observed_generation not in (0, adapter.metadata.generation):
        ctx.event(adapter, "FailedScale", found.message, warning=True)
    # Guarded, since an autoscaler's first write must not be overwritten by the starting value.
    await ctx.client.patch(adapter, {"spec": {"replicas": found.replicas}}, if_unchanged=True)


async def _keep_as_requested(ctx: Context, adapter: ScalingAdapter) -> None:
    """Repairs a generated adapter, or deletes it once no role asks for it."""
    owner = adapter.controller
    for group, role in _requests(ctx.cache, adapter.key):
        wanted = binding.generate(group, role, adapter.spec.replicas)
        if owner and owner.uid == group.metadata.uid:
            await ctx.ensure(group, wanted, exclusive=True)
            return
        if adapter.spec.scale_target_ref != wanted.spec.scale_target_ref:
            message = f'role "{role.name}" gets no adapter: "{ctx.key.name}" scales something else; rename it'
            ctx.event(group, "FailedCreateScalingAdapter", message, warning=True)
        elif is_orphaned_copy(adapter, wanted, labels.GROUP_NAME, labels.ROLE_NAME) and not group.deleting:
            await take_back(ctx, adapter, group)
    if owner and adapter.generated:
        # If the group has gone, the garbage collector decides: it may have been asked to orphan.
        holder = ctx.cache.get(RoleBasedGroup, Key(ctx.key.namespace, owner.name))
        if holder and holder.metadata.uid == owner.uid and not holder.deleting:
            await ctx.client.delete(adapter)


async def _report(ctx: Context, adapter: ScalingAdapter, refusal: Stall | None) -> None:
    group, found = ctx.cache.get(RoleBasedGroup, adapter.group_key), _bind(ctx.cache, adapter)
    before, generation = adapter.status, adapter.metadata.generation
    selector, overridden, scaled_at = None, None, before.last_scale_time
    replicas, ready = counting.counts(group, found.role) if group and found.role else (0, 0)
    # Unbound or dormant, it gets no selector, so that its HPA reports an error and does not scale in vain.
    if group and found.role and found.bound:
        pods = ctx.cache.owned(Pod, group) if counting.may_have_extras(group, found.role) else ()
        if not counting.is_dormant(group):
            selector = counting.selector(group, found.role, adapter.spec.replicas or replicas, pods)
        overridden = found.role.replicas
        if before.phase == "Bound" and before.observed_generation != generation:
            scaled_at = ctx.now().replace(microsecond=0)
        if before.overridden_replicas not in (None, overridden) and overridden != adapter.spec.replicas:
            message = (
                f'role "{found.role.name}" stays at {adapter.spec.replicas} replicas, not {overridden}; '
                f"use: kubectl scale rbgsa {ctx.key.name} --replicas={overridden}"
            )
            ctx.event(group, "ReplicasOverriddenByAdapter", message, warning=True)
    await ctx.set_condition(
        adapter,
        READY,
        found.bound,
        found.reason,
        found.message,
        observed_generation=generation,
        phase="Bound" if found.bound else "NotBound",
        replicas=replicas,
        ready_replicas=ready,
        selector=selector,
        last_scale_time=scaled_at,
        overridden_replicas=overridden,
    )
    await set_stalled(ctx, adapter, (found.reason, found.message) if found.stalled else refusal)
