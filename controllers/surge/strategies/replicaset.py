"""A ReplicaSet's pod is handed over to another owner, so that the ReplicaSet makes its replacement."""

from datetime import datetime, timedelta

from understudy.controllers.api.core import Deployment, StatefulSet
from understudy.controllers.api.surge import HELD_FROM, NUDGED, Cause, Phase, Surge, Why
from understudy.controllers.shared import handover
from understudy.controllers.shared.draining_nodes import is_lost, was_lost_with_node
from understudy.controllers.shared.workload_pods import (
    WorkloadPods,
    is_held,
    is_kind,
    replacement_of,
    workload_pods_of,
)
from understudy.controllers.surge.strategies.protocol import (
    WORKLOAD_LEAVING,
    Ending,
    Progress,
    Strategy,
    unsupported,
    waiting_for,
)
from understudy.controllers.surge.subject import Subject
from understudy.runtime.cache.reader import Cache
from understudy.runtime.context import Context

_DEFAULT_MAX_SURGE = "25%"
_NUDGE_EVERY = timedelta(seconds=5)
_AVAILABLE = Why(
    Cause.REPLACEMENT_AVAILABLE, "The replacement is available. The eviction's next retry passes."
)


class HandOver(Strategy):
    def refusal(self, subject: Subject) -> Why | None:
        workload = subject.workload
        if is_kind(subject.reference, StatefulSet):
            return Why(
                Cause.STATEFUL_SET,
                "A StatefulSet cannot run two pods of one ordinal. Add a replica, or give its budget room.",
            )
        if isinstance(workload, Deployment) and workload.spec.strategy.type == "Recreate":
            return Why(
                Cause.RECREATE_STRATEGY,
                "The Recreate strategy says that two copies must not overlap. "
                "If they may, use RollingUpdate.",
            )
        if subject.replica_set is None:
            return unsupported(subject)
        if workload is None or workload.deleting or not subject.replica_set.spec.replicas:
            return WORKLOAD_LEAVING
        return None

    def max_surge(self, subject: Subject) -> int | str:
        if isinstance(subject.workload, Deployment):
            return subject.workload.spec.strategy.rolling_update.max_surge
        return _DEFAULT_MAX_SURGE

    def progress(self, cache: Cache, surge: Surge, subject: Subject, now: datetime) -> Progress:
        if not is_held(subject.pod):
            return Progress()
        workload = workload_pods_of(cache, subject.pod)
        replacements = workload.replacements(now)
        pod = replacements.get(subject.pod.metadata.uid)
        if pod is None:
            return _not_created(workload, subject)
        name, node = pod.metadata.name, pod.spec.node_name
        if subject.covered:
            # A new replacement for any held pod means that a sibling has left: the drain is moving.
            newest = max(each.metadata.creation_timestamp or now for each in replacements.values())
            return Progress(
                _AVAILABLE, name, [pod], available_since=workload.available_from(pod), advanced_at=newest
            )
        if is_lost(cache, node):
            message = f"{name} is on {node}, which is deleted or not Ready."
            return Progress(Why(Cause.REPLACEMENT_DRAINING, message), name)
        if node in workload.draining:
            message = f"{name} is on {node}, which is draining too. Does the pod tolerate the drain's taint?"
            return Progress(Why(Cause.REPLACEMENT_DRAINING, message), name)
        return waiting_for([pod], name)._replace(changes_at=workload.available_from(pod))

    def is_replacement(self, cache: Cache, subject: Subject, now: datetime) -> bool:
        if subject.replica_set is None:
            return False
        return subject.pod in workload_pods_of(cache, subject.pod).replacements(now).values()

    async def start(self, ctx: Context, surge: Surge, subject: Subject) -> None:
        if subject.replica_set and not is_held(subject.pod):
            await handover.hand_over(
                ctx.cache, ctx.client, subject.pod, subject.replica_set, surge, ctx.now()
            )

    async def keep(self, ctx: Context, subject: Subject) -> datetime | None:
        pod, now = subject.pod, ctx.now()
        if not is_held(pod):
            return None
        await handover.keep_holding(ctx.cache, ctx.client, pod)
        # Kubernetes would take five minutes over this, or for ever if the pod tolerates a lost node.
        replacement = replacement_of(ctx.cache, pod, now)
        if replacement and was_lost_with_node(ctx.cache, replacement):
            await ctx.client.delete(replacement)
        # Kubernetes is slow to retry a PDB that failed because it did not know of the Surge kind yet.
        if not (is_kind(pod.controller, Surge) and any(budget.sync_failure for budget in subject.budgets)):
            return None
        period = str(int(now.timestamp() // _NUDGE_EVERY.total_seconds()))
        if pod.metadata.annotations.get(NUDGED) != period:
            await ctx.client.patch(pod, {"metadata": {"annotations": {NUDGED: period}}})
        return now + _NUDGE_EVERY

    async def undo(self, ctx: Context, subject: Subject) -> handover.Waiting | None:
        return await handover.hand_back(ctx.cache, ctx.client, subject.pod.key, ctx.now())

    async def end_if_overtaken(self, ctx: Context, subject: Subject) -> Ending | None:
        """By a rollout, a scale to zero, an orphaning or the loss of the node."""
        if HELD_FROM not in subject.pod.metadata.annotations:
            return None
        step = handover.next_step(ctx.cache, subject.pod, ctx.now())
        if step not in (handover.Step.RETIRE, handover.Step.LET_GO):
            return None
        await self.undo(ctx, subject)
        if step is handover.Step.RETIRE:
            return Ending(
                Phase.COMPLETED,
                Why(Cause.SUPERSEDED, "The workload no longer needs the pod, so it was deleted."),
            )
        return Ending(Phase.UNDONE, Why(Cause.OWNER_CHANGED, "The pod has another owner now, or none."))


def _not_created(workload: WorkloadPods, subject: Subject) -> Progress:
    for replica_set in workload.replica_sets:
        failure = replica_set.status.condition("ReplicaFailure")
        if failure and failure.status == "True":
            # A PDB adds up the scale of its pods' controllers, which leaves out a ReplicaSet with no pod.
            own = replica_set.as_owner().uid
            left_out = is_kind(subject.pod.controller, Surge) and not any(
                pod.controller and pod.controller.uid == own for pod in workload.pods
            )
            exposed = left_out and any(
                each.status.disruptions_allowed and not isinstance(each.spec.min_available, int)
                for each in subject.budgets
            )
            return Progress(Why(Cause.NOT_CREATED, failure.message), exposed=exposed)
    return Progress()
