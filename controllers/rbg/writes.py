"""Carries out a plan's writes to pods, side by side."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from controllers.api.core import Pod
from controllers.api.group import RoleBasedGroup
from controllers.api.surge import SPARE_FOR
from controllers.rbg.plan import PatchPod, Plan, Stall
from controllers.rbg.refusals import NAME_POLL, Refusal, Refusals, is_refusal
from controllers.rbg.render import PodOrder
from runtime import errors
from runtime.context import Context
from runtime.objects import Json, Key
from runtime.tasks import for_each


class Lane(NamedTuple):
    """Pods that the server would refuse for the same reason. A refusal holds up no other lane."""

    role: str
    revision: str
    component: str
    spare_for: str


def _lane_of(order: PodOrder) -> Lane:
    blueprint = order.blueprint
    return Lane(blueprint.role, blueprint.revision, order.slot.component, order.labels.get(SPARE_FOR, ""))


class PodWriter:
    """One for each group."""

    def __init__(self) -> None:
        self._refusals: Refusals[Lane] = Refusals()

    @property
    def refusals(self) -> dict[Lane, Refusal]:
        return self._refusals.current

    def creatable(self, ctx: Context, group: RoleBasedGroup, plan: Plan) -> list[PodOrder]:
        """The plan's new pods, less those that were just refused and those whose names are not free."""
        now = ctx.now().timestamp()
        self._refusals.keep_only({_lane_of(order) for order in plan.creates})
        holders = {
            order.instance: holder
            for order in plan.creates
            if (holder := ctx.cache.get(Pod, Key(group.metadata.namespace, order.name)))
        }
        if holders:
            _report_holder(group, next(iter(holders.values())), plan)
            plan.wake_by(now + NAME_POLL)
        return [
            order
            for order in plan.creates
            if order.instance not in holders and self._refusals.may_try(_lane_of(order), now)
        ]

    async def write(
        self,
        ctx: Context,
        creates: Sequence[tuple[PodOrder, Json]],
        deletes: Sequence[Pod],
        patches: Sequence[PatchPod],
    ) -> None:
        steps: list[Callable[[], Awaitable[None]]] = [
            *(partial(_delete, ctx, pod) for pod in deletes),
            *(partial(_patch, ctx, patch) for patch in patches),
        ]
        # One pod finds out whether a refusal still stands, in place of all of them.
        retried = {lane: each for each in reversed(creates) if (lane := _lane_of(each[0])) in self.refusals}
        fresh = [each for each in creates if _lane_of(each[0]) not in retried]
        steps += (partial(self._create, ctx, order, body) for order, body in (*retried.values(), *fresh))
        await for_each(steps, lambda step: step())

    async def _create(self, ctx: Context, order: PodOrder, body: Json) -> None:
        lane = _lane_of(order)
        if not self._refusals.may_try(lane, ctx.now().timestamp()):
            return
        retrying = lane in self.refusals
        try:
            await ctx.client.create(Pod, body)
        except errors.AlreadyExists:
            await ctx.client.get(Pod, Key(ctx.key.namespace, order.name))  # the cache is behind
            raise
        except errors.ApiError as error:
            if not is_refusal(error):
                raise
            if self._refusals.may_try(lane, now := ctx.now().timestamp()):
                self._refusals.note(lane, f"the API server refuses the pods of role {lane.role}", error, now)
        else:
            if retrying:
                self._refusals.clear(lane)


def _report_holder(group: RoleBasedGroup, holder: Pod, plan: Plan) -> None:
    name, owner = holder.metadata.name, holder.controller
    of_predecessor = owner and (owner.kind, owner.name) == (group.resource.kind, group.metadata.name)
    if holder.deleting or of_predecessor:
        plan.unready.append(f"waiting for an earlier pod {name} to go")
    else:
        message = f"Pod {name} already exists and belongs to someone else; delete it, or rename the group"
        plan.stalls.append(Stall("NameTaken", message))


async def _delete(ctx: Context, pod: Pod) -> None:
    await ctx.client.delete(pod)


async def _patch(ctx: Context, patch: PatchPod) -> None:
    subresource = "status" if "status" in patch.changes else ""
    with suppress(errors.NotFound):
        await ctx.client.patch(patch.pod, patch.changes, subresource=subresource, strategic=True)
