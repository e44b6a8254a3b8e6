"""One pass over one group: observe, plan, write what pods need, store the status, and write to pods."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from understudy.controllers.api.core import Pod
from understudy.controllers.api.group import RoleBasedGroup
from understudy.controllers.api.policy import CoordinatedPolicy
from understudy.controllers.rbg import orphans
from understudy.controllers.rbg.acceptance import Acceptance
from understudy.controllers.rbg.apply.port_ledger import PortLedger
from understudy.controllers.rbg.apply.status import StatusWriter
from understudy.controllers.rbg.apply.writer import Writer
from understudy.controllers.rbg.objects import gang
from understudy.controllers.rbg.plan import publishing
from understudy.controllers.rbg.plan.group import plan_group
from understudy.controllers.rbg.plan.index import GroupInstances
from understudy.controllers.rbg.plan.model import Accepted, Inputs, Memory, Plan, Subject, Verb
from understudy.controllers.rbg.plan.report import plan_without_spec, report_of
from understudy.controllers.rbg.plan.revisions import Revisions
from understudy.controllers.rbg.plan.survey import Survey
from understudy.controllers.rbg.resolver import Resolver, profiles_of
from understudy.controllers.shared import scale_up
from understudy.controllers.shared.drafts import report_drafts
from understudy.controllers.shared.draining_nodes import is_lost
from understudy.controllers.shared.refusals import STALL_AFTER, Refusals, Wording
from understudy.controllers.shared.stalls import Stall
from understudy.metrics.rbg import Cause, GroupMetrics
from understudy.runtime.context import Context
from understudy.runtime.tasks import for_each

_STATUS = Subject(Verb.STORE, RoleBasedGroup.resource.kind, "status")
_LONGEST_STATUS_RETRY = 5.0
_TIME_TO_MEET_A_REFUSAL = 3.0
"""Seconds in which a new process has tried every write that is due, and retried any 5xx."""


class Shared(NamedTuple):
    """What all groups have in common."""

    scheduler: gang.Scheduler
    ports: PortLedger
    metrics: GroupMetrics
    survey: Survey


class GroupReconciler:
    """Lives as long as its group does, and holds what this process remembers about it."""

    def __init__(self, group: RoleBasedGroup, pods: Iterable[Pod], shared: Shared) -> None:
        self.uid = group.metadata.uid
        self.changed_pods: dict[str, Pod | None] = {pod.metadata.name: pod for pod in pods}
        """Since the last pass. The controller adds to it, so that no pass has to look at every pod."""
        self.rebuilds = Counter[tuple[str, Cause]]()
        """By role and cause, for the metrics."""
        self._shared = shared
        self._instances = GroupInstances(group.metadata.name)
        self._memory = Memory()
        self._published: publishing.Published | None = None
        self._refusals = Refusals[Subject]()
        self._resolver = Resolver(shared.scheduler)
        self._acceptance = Acceptance(self._resolver, self._instances, self._refusals)
        self._writer = Writer(self._refusals, shared.ports)
        self._status = StatusWriter()
        self._unsure_until = 0.0

    async def reconcile(self, ctx: Context, group: RoleBasedGroup) -> float | None:
        if not await self._take_back_orphans(ctx, group):
            return None
        self._observe(ctx, group)
        revisions = Revisions(ctx.cache, group, self._resolver.restore)
        accepted, mistake = await self._acceptance.decide(ctx, group, revisions, self._memory)
        if accepted is None:
            plan = plan_without_spec(group, self._instances)
            self._shared.survey.promise(group.key, ())
            await self._store_status(ctx, group, plan, mistake)
            return self._end_pass(ctx, plan, self._refusals.standing)

        await self._ask_about_nodes(ctx)
        # What the server refuses, or takes again, changes what else may be done. So the plan is made anew.
        while True:
            self._observe(ctx, group)  # a pod may have failed while we waited for an answer
            inputs = self._inputs(ctx, accepted, revisions)
            self._published = publishing.published(accepted, self._instances, self._published)
            # No await may come between these, or another group could be planned into the same room.
            self._shared.survey.promise(group.key, ())
            plan = plan_group(inputs, self._published)
            self._shared.survey.promise(group.key, plan.promises)
            await self._writer.write_supports(ctx, group, plan)
            if self._refusals.standing.keys() == inputs.refused:
                await self._store_status(ctx, group, plan, mistake)
            if self._refusals.standing.keys() == inputs.refused:
                break
        if _is_being_deleted(ctx, group):
            return None

        self._memory = plan.memory
        self._instances.departed.clear()
        self._announce(ctx, accepted, plan)
        await self._writer.write_pods(ctx, inputs, plan)
        if not plan.outdated and accepted.is_latest:
            self._resolver.forget_restored()
        return self._end_pass(ctx, plan, inputs.refused)

    async def _take_back_orphans(self, ctx: Context, group: RoleBasedGroup) -> bool:
        """False if they are orphans because the group is being deleted, which its watch has yet to show."""
        if not (adoptions := list(orphans.adoptions(ctx.cache, group, self._shared.scheduler.kind))):
            return True
        await ctx.client.get(RoleBasedGroup, group.key)
        if _is_being_deleted(ctx, group):
            return False
        await for_each(adoptions, partial(self._writer.write, ctx, group))
        return True

    async def _ask_about_nodes(self, ctx: Context) -> None:
        for role, extra in self._memory.extras.items():
            if extra.asks_about:
                is_coming = await scale_up.is_under_way(ctx, extra.asks_about)
                answered = extra._replace(asks_about=None, node_is_coming=is_coming)
                self._memory = replace(self._memory, extras={**self._memory.extras, role: answered})

    def _observe(self, ctx: Context, group: RoleBasedGroup) -> None:
        if self.changed_pods:
            roles = {*(role.name for role in group.spec.roles), *self._memory.roles}
            self._instances.update(self.changed_pods, roles, partial(is_lost, ctx.cache))
            self.changed_pods.clear()

    def _inputs(self, ctx: Context, accepted: Accepted, revisions: Revisions) -> Inputs:
        standing = self._refusals.standing
        return Inputs(
            accepted=accepted,
            instances=self._instances,
            revisions=revisions,
            policy=ctx.cache.get(CoordinatedPolicy, accepted.group.key),
            cache=ctx.cache,
            memory=self._memory,
            refused=standing.keys(),
            retry_times=self._refusals.retry_times,
            over_quota={
                subject.role: refusal.stalls_at - STALL_AFTER
                for subject, refusal in standing.items()
                if subject.kind == "Pod" and refusal.stall.reason == "QuotaExceeded"
            },
            survey=self._shared.survey,
            scheduler=self._shared.scheduler,
            now=ctx.now().timestamp(),
        )

    async def _store_status(
        self, ctx: Context, group: RoleBasedGroup, plan: Plan, mistake: Stall | None
    ) -> None:
        refusals = self._refusals.among(plan.subjects)
        refusals.pop(_STATUS, None)
        now = ctx.now().timestamp()
        self._unsure_until = self._unsure_until or now + _TIME_TO_MEET_A_REFUSAL
        report = report_of(group, plan, mistake, refusals, now, self._unsure_until)
        if report.stall and now < self._unsure_until:
            plan.wake_by(self._unsure_until)

        async def store() -> None:
            await report_drafts(ctx, group, profiles_of(ctx.cache, group))
            plan.wake_by(await self._status.write(ctx, group, report))

        wording = Wording("the API server refuses the group's status")
        if not await self._refusals.attempt(ctx, _STATUS, wording, store, longest_wait=_LONGEST_STATUS_RETRY):
            ctx.event(group, *self._refusals.standing[_STATUS].stall, warning=True)

    def _announce(self, ctx: Context, accepted: Accepted, plan: Plan) -> None:
        for instance, role, cause, why in plan.rebuilds:
            self._shared.metrics.rebuilds.labels(cause).inc()
            self.rebuilds[role, cause] += 1
            ctx.event(accepted.group, "ReCreateInstance", f"Rebuilding {instance}, since {why}")
            ctx.log.info("rebuilding instance", instance=instance, cause=why)
        for warning in plan.warnings:
            ctx.event(accepted.group, *warning, warning=True)
        _warn_of_kept_sizes(ctx, accepted.group, plan)

    def _end_pass(self, ctx: Context, plan: Plan, reported: Iterable[Subject]) -> float | None:
        now = ctx.now().timestamp()
        self._refusals.end_pass(now)
        if self._refusals.standing.keys() != set(reported):
            return 0  # a refused write has no echo to bring on the pass that reports it
        plan.wake_by(self._refusals.next_change(now))
        return None if plan.wake_at is None else max(0.0, plan.wake_at - now)


def _warn_of_kept_sizes(ctx: Context, group: RoleBasedGroup, plan: Plan) -> None:
    for role in plan.roles:
        if role.override and role.size_kept and not ((was := group.status.role(role.name)) and was.size_kept):
            message = (
                f'role "{role.name}" has lost its scaling adapter, and stays at {role.last_size} replicas, '
                f"not its own {role.override.declared_replicas}, until you edit its replicas"
            )
            ctx.event(group, "SizeKept", message, warning=True)


def _is_being_deleted(ctx: Context, group: RoleBasedGroup) -> bool:
    """A request of this pass can be the first news of it."""
    latest = ctx.cache.get(RoleBasedGroup, group.key)
    return latest is None or latest.deleting or latest.metadata.uid != group.metadata.uid
