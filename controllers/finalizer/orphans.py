"""Lets a group be deleted with `--cascade=orphan`, and removes what only its controller could have lifted."""

from collections import defaultdict
from datetime import timedelta

from understudy.controllers.api import labels
from understudy.controllers.api.core import ControllerRevision, Pod, PodDisruptionBudget
from understudy.controllers.api.group import RoleBasedGroup
from understudy.controllers.api.surge import OWN_BUDGET
from understudy.controllers.shared import retirement
from understudy.controllers.shared.ownership import ORPHANED_PODS
from understudy.runtime.cache.store import Index
from understudy.runtime.context import Context
from understudy.runtime.objects import Key
from understudy.runtime.tasks import for_each

_COLLECTOR_PATIENCE = timedelta(seconds=3)


def group_of_budget(budget: PodDisruptionBudget) -> list[Key]:
    meta = budget.metadata
    name = meta.labels.get(labels.GROUP_NAME)
    is_orphan = OWN_BUDGET in meta.labels and not meta.owner_references
    return [Key(meta.namespace, name)] if name and is_orphan else []


_BUDGETS = Index(PodDisruptionBudget, group_of_budget)


async def unblock_collector(ctx: Context, group: RoleBasedGroup) -> float | None:
    """Deletes the revisions that the garbage collector fails to orphan, which would hold the group for ever.

    Its patch encodes a revision's immutable data again, and the first release did not encode it as Go does.
    """
    deleted_at = group.metadata.deletion_timestamp
    if deleted_at is None or "orphan" not in group.metadata.finalizers:
        return None
    if (left := deleted_at + _COLLECTOR_PATIENCE - ctx.now()) > timedelta():
        return left.total_seconds()
    namespace, name = group.key
    for revision in await ctx.client.list(
        ControllerRevision, namespace, labels=f"{labels.GROUP_NAME}={name}"
    ):
        if revision.controller and revision.controller.uid == group.metadata.uid:
            await ctx.client.delete(revision, if_unchanged=True)
    return None


async def delete_budgets(ctx: Context) -> None:
    """Ours allows no eviction, so with no group to move the pods it would block every drain."""
    await for_each(
        [each for each in ctx.cache.find(_BUDGETS, ctx.key) if not each.deleting], ctx.client.delete
    )


async def open_gates(ctx: Context) -> None:
    """Lets an instance that was still starting or updating serve, once all its pods run."""
    instances: dict[str, list[Pod]] = defaultdict(list)
    for pod in ctx.cache.find(ORPHANED_PODS, ctx.key):
        if pod.live:
            instances[pod.metadata.labels.get(labels.INSTANCE_NAME, "")].append(pod)

    async def open_gates_of(pod: Pod) -> None:
        declared = (gate.condition_type for gate in pod.spec.readiness_gates)
        if shut := [gate for gate in declared if gate in labels.GATES and not pod.status.is_true(gate)]:
            state = {"status": "True", "reason": "Orphaned", "lastTransitionTime": ctx.now()}
            changes = {"status": {"conditions": [{"type": gate, **state} for gate in shut]}}
            await ctx.client.patch(pod, changes, subresource="status", strategic=True)

    whole = (pods for pods in instances.values() if len(pods) >= retirement.size_of(pods))
    running = (pods for pods in whole if all(pod.containers_ready for pod in pods))
    await for_each([pod for pods in running for pod in pods], open_gates_of)
