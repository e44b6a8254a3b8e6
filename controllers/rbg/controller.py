"""Wires the group controller, and the one that reports on CoordinatedPolicies."""

from typing import Any

from prometheus_client import CollectorRegistry

from controllers.api.group import RoleBasedGroup
from controllers.api.group_status import READY, ROLLING_UPDATE, STALLED
from controllers.rbg import policies, wakeups
from controllers.rbg.provision import Provisioner
from controllers.rbg.reconciler import GroupReconciler
from controllers.rbg.tally import Tally
from metrics.rbg import GroupMetrics
from runtime.context import Context
from runtime.controller import Controller
from runtime.objects import Key


def controllers(registry: CollectorRegistry, **options: Any) -> list[Controller[Any]]:
    """`options` are those of `Provisioner`."""
    groups = _Groups(Provisioner(**options), GroupMetrics(registry))
    return [
        Controller(
            "rbg",
            RoleBasedGroup,
            groups.reconcile,
            when=wakeups.group_matters,
            watches=[*wakeups.watches(), *groups.provisioner.watches],
            conditions=[READY, ROLLING_UPDATE, STALLED],
            gone=groups.forget,
        ),
        policies.controller(),
    ]


class _Groups:
    def __init__(self, provisioner: Provisioner, metrics: GroupMetrics) -> None:
        self.provisioner = provisioner
        self._metrics = metrics
        self._tally = Tally(metrics)
        self._reconcilers: dict[Key, GroupReconciler] = {}

    async def reconcile(self, ctx: Context, group: RoleBasedGroup) -> float | None:
        self._tally.cache = ctx.cache
        if group.deleting:
            return None
        reconciler = self._reconcilers.get(group.key)
        if reconciler is None or reconciler.uid != group.metadata.uid:
            reconciler = GroupReconciler(group.metadata.uid, self.provisioner, self._metrics)
            self._reconcilers[group.key] = reconciler
        return await reconciler.reconcile(ctx, group)

    async def forget(self, ctx: Context, key: Key) -> None:
        self._reconcilers.pop(key, None)
        self.provisioner.forget(key)
