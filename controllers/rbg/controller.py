"""Wires the group controller, and the one that reports on CoordinatedPolicies."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from prometheus_client import CollectorRegistry

from understudy.controllers.api.core import PODS_BY_NODE, Node, Pod
from understudy.controllers.api.drafts import FIELDS_IGNORED
from understudy.controllers.api.group import RoleBasedGroup
from understudy.controllers.api.group_status import AVAILABLE, READY, ROLLING_UPDATE, STALLED
from understudy.controllers.rbg import orphans, policies, tally, wakeups
from understudy.controllers.rbg.apply.port_ledger import PortLedger
from understudy.controllers.rbg.objects import gang
from understudy.controllers.rbg.objects.ports import DEFAULT_RANGE
from understudy.controllers.rbg.plan.survey import Survey
from understudy.controllers.rbg.reconciler import GroupReconciler, Shared
from understudy.metrics.rbg import Cause, GroupMetrics
from understudy.metrics.roles import RoleMetrics
from understudy.runtime.cache.reader import Cache
from understudy.runtime.context import Context
from understudy.runtime.controller import Controller
from understudy.runtime.objects import Key


def controllers(
    registry: CollectorRegistry,
    scheduler_name: str = gang.COSCHEDULING.name,
    ports: range = DEFAULT_RANGE,
    *,
    role_metrics: bool = True,
) -> list[Controller[Any]]:
    scheduler = gang.SCHEDULERS[scheduler_name]
    groups = _Groups(scheduler, PortLedger(ports), GroupMetrics(registry))
    if role_metrics:
        registry.register(groups.role_metrics)
    return [
        Controller(
            "rbg",
            RoleBasedGroup,
            groups.reconcile,
            when=wakeups.group_matters,
            watches=wakeups.watches(scheduler.kind),
            conditions=[AVAILABLE, READY, ROLLING_UPDATE, STALLED, FIELDS_IGNORED],
            gone=groups.forget,
            term=groups.leading,
        ),
        policies.controller(),
    ]


class _Groups:
    """Keeps a reconciler for each group, and tells it which of its pods to look at again."""

    def __init__(self, scheduler: gang.Scheduler, ports: PortLedger, metrics: GroupMetrics) -> None:
        self.role_metrics = RoleMetrics()
        self._shared = Shared(scheduler, ports, metrics, Survey())
        self._reconcilers: dict[Key, GroupReconciler] = {}

    @contextmanager
    def leading(self, cache: Cache) -> Iterator[None]:
        """Another replica may act between two terms, so nothing is remembered from one to the next."""
        node_changed = partial(self._node_changed, cache)
        cache.store(Pod).listeners.append(self._pod_changed)
        cache.store(Node).listeners.append(node_changed)
        try:
            with (
                self._shared.survey.following(cache),
                tally.reporting(self._shared.metrics, cache),
                tally.reporting_roles(self.role_metrics, cache, self._rebuilds_of),
            ):
                yield
        finally:
            cache.store(Pod).listeners.remove(self._pod_changed)
            cache.store(Node).listeners.remove(node_changed)
            self._reconcilers.clear()

    def _rebuilds_of(self, group: RoleBasedGroup) -> Mapping[tuple[str, Cause], int]:
        reconciler = self._reconcilers.get(group.key)
        return reconciler.rebuilds if reconciler and reconciler.uid == group.metadata.uid else {}

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        for pod, present in ((old, None), (new, new)):
            if pod is None:
                continue
            for reconciler in filter(None, map(self._reconcilers.get, wakeups.groups_of(pod))):
                if pod.controller is None or pod.controller.uid == reconciler.uid:
                    reconciler.changed_pods[pod.metadata.name] = present

    def _node_changed(self, cache: Cache, old: Node | None, new: Node | None) -> None:
        """The pods of a node that dies or comes back may not change at all."""
        if (node := new or old) and not (old and new and old.status.down == new.status.down):
            for pod in cache.find(PODS_BY_NODE, node.metadata.name):
                self._pod_changed(None, pod)

    async def reconcile(self, ctx: Context, group: RoleBasedGroup) -> float | None:
        if group.deleting:
            self._shared.survey.promise(group.key, ())
            return None
        reconciler = self._reconcilers.get(group.key)
        if reconciler is None or reconciler.uid != group.metadata.uid:
            pods = [*ctx.cache.owned(Pod, group), *orphans.of(ctx.cache, group, Pod)]
            reconciler = self._reconcilers[group.key] = GroupReconciler(group, pods, self._shared)
        return await reconciler.reconcile(ctx, group)

    async def forget(self, ctx: Context, key: Key) -> None:
        self._reconcilers.pop(key, None)
        self._shared.survey.promise(key, ())
