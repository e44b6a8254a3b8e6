"""Wires the finalizer controller."""

from functools import partial
from typing import Any

from prometheus_client import CollectorRegistry

from understudy.controllers.api import teardown
from understudy.controllers.api.core import Node, Pod, PodDisruptionBudget
from understudy.controllers.api.group import RoleBasedGroup
from understudy.controllers.api.surge import Surge
from understudy.controllers.finalizer import groups, orphans, surges, tally
from understudy.controllers.shared.handover import WATCHED
from understudy.controllers.shared.ownership import former_group
from understudy.metrics.finalizer import FinalizerMetrics
from understudy.runtime.context import Context
from understudy.runtime.controller import Controller, Watch
from understudy.runtime.finalizers import Strategy
from understudy.runtime.objects import Key


def controllers(registry: CollectorRegistry, *, strategy: Strategy = "patch") -> list[Controller[Any]]:
    metrics = FinalizerMetrics(registry)
    return [
        Controller(
            "finalizer",
            RoleBasedGroup,
            partial(_reconcile_group, strategy),
            gone=_group_gone,
            term=partial(tally.reporting, metrics, RoleBasedGroup),
            when=groups.matters,
            undecodable=groups.let_go,
            watches=[
                Watch(Pod, keys=groups.deleted_owner, when=groups.pod_matters),
                Watch(Pod, keys=lambda _, pod: former_group(pod)),
                Watch(PodDisruptionBudget, keys=lambda _, pdb: orphans.group_of_budget(pdb), optional=True),
            ],
            conditions=[teardown.TERMINATING],
        ),
        Controller(
            "surge-finalizer",
            Surge,
            partial(surges.reconcile, strategy),
            term=partial(tally.reporting, metrics, Surge),
            undecodable=surges.let_go,
            conditions=[teardown.TERMINATING],
            # These only fill the cache: a deleted Surge looks again on a timer.
            watches=[
                Watch(kind, keys=lambda *_: (), optional=kind is Node)
                for kind in WATCHED
                if kind is not Surge
            ],
        ),
    ]


async def _reconcile_group(strategy: Strategy, ctx: Context, group: RoleBasedGroup) -> float | None:
    again_in = await groups.reconcile(strategy, ctx, group)
    await orphans.delete_budgets(ctx)
    return await orphans.unblock_collector(ctx, group) or again_in


async def _group_gone(ctx: Context, key: Key) -> None:
    await orphans.delete_budgets(ctx)
    await orphans.open_gates(ctx)
