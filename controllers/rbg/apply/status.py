"""Writes a group's status, no more often than is useful."""

from typing import Any

from msgspec.structs import replace

from understudy.controllers.api.group import RoleBasedGroup
from understudy.controllers.api.group_status import (
    AVAILABLE,
    READY,
    ROLLING_UPDATE,
    STALLED,
    GroupStatus,
    InstanceRecord,
    State,
)
from understudy.controllers.rbg.plan.milestones import milestone
from understudy.controllers.rbg.plan.report import Report
from understudy.controllers.shared.stalls import Stall, set_stalled
from understudy.runtime.context import Context
from understudy.runtime.timing.pacing import backoff

FIRST_QUIET = 3.0
LONGEST_QUIET = 8.0
LONGEST_LAG = 20.0
"""Good news that changes no condition waits for a quiet spell, but never for longer than this."""
_UNAVAILABLE = (State.DOWN, State.STARTING)
_OUTDATED = {
    "Updating": "Pods of an old revision remain",  # naming the roles would cost a write as each finishes
    "Paused": "The rollout is paused in {}",
    "Partitioned": "The partition keeps the old revision in {}",
    "Waiting": "The rollout cannot go on yet in {}; the condition Ready says why",
}


class StatusWriter:
    """One for each group."""

    def __init__(self) -> None:
        self._unwritten: Report | None = None
        self._quiet_until = self._unwritten_since = 0.0
        self._progress_writes = 0

    async def write(self, ctx: Context, group: RoleBasedGroup, report: Report) -> float | None:
        """Returns when to call again, if something is left unwritten."""
        # Whoever waits for Ready or for the generation reads the others next, so they go first.
        await ctx.set_condition(group, AVAILABLE, *report.availability, show=True, any_generation=True)
        await _write_stalled(ctx, group, report.stall)
        if report.outdated:
            reason = max(report.outdated.values(), key=lambda each: (each == "Updating", each != "Waiting"))
            roles = ", ".join(role for role, state in report.outdated.items() if state == reason)
            await ctx.set_condition(group, ROLLING_UPDATE, True, reason, _OUTDATED[reason].format(roles))
        finishing = report.outdated == {} and group.status.is_true(ROLLING_UPDATE)
        if report.outdated == {} and not finishing:
            await ctx.set_condition(group, ROLLING_UPDATE, False, "AllUpdated")

        now = ctx.now().timestamp()
        if is_urgent(group.status, report):
            await self._write_ready(ctx, group, report)
            self._progress_writes = 0
        elif not _shows_progress(group.status, report):
            self._unwritten = None
        elif finishing or self._due_at(report, now, ctx.client.is_busy) <= now:
            await self._write_ready(ctx, group, report)
            self._progress_writes += 1
        if finishing:
            await ctx.set_condition(group, ROLLING_UPDATE, False, "AllUpdated")
        return self._due_at(report, now, ctx.client.is_busy) if self._unwritten else None

    def _due_at(self, report: Report, now: float, is_busy: bool) -> float:
        if self._unwritten is None:
            self._unwritten_since = now
        # Under load a group looks quiet while its pods wait their turn, and the server has least to spare.
        if report != self._unwritten or is_busy:
            self._quiet_until = now + backoff(
                self._progress_writes + 1, first=FIRST_QUIET, longest=LONGEST_QUIET
            )
        self._unwritten = report
        return min(self._quiet_until, self._unwritten_since + LONGEST_LAG)

    async def _write_ready(self, ctx: Context, group: RoleBasedGroup, report: Report) -> None:
        fields = report.fields
        extra_status: dict[str, Any] = {
            name: getattr(fields, name) or None
            for name in fields.__struct_fields__
            if name not in ("conditions", "node_history")
        }
        await ctx.set_condition(group, READY, report.ready, report.reason, report.message, **extra_status)
        if reached := milestone(group.status, report):
            ctx.event(group, *reached)
        self._unwritten = None


async def _write_stalled(ctx: Context, group: RoleBasedGroup, stall: Stall | None) -> None:
    if stall is None:
        await set_stalled(ctx, group, None)
        return
    stored = group.status.condition(STALLED)
    await ctx.set_condition(group, STALLED, True, stall.reason, stall.message)
    if stored is None or (stored.status, stored.reason) != ("True", stall.reason):
        ctx.event(group, stall.reason, stall.message, warning=True)


def is_urgent(stored: GroupStatus, report: Report) -> bool:
    """Whether the stored status misleads, or lacks something that must precede the plan's writes."""
    ready, wanted = stored.condition(READY), report.fields
    if ready is None or (ready.status, ready.reason) != (str(report.ready), report.reason):
        return True
    is_recovering = stored.state in _UNAVAILABLE and wanted.state in (State.ROLLING, State.DEGRADED)
    if _decisions(stored) != _decisions(wanted) or (stored.state != wanted.state and not is_recovering):
        return True
    for was, now in zip(stored.role_statuses, wanted.role_statuses, strict=True):
        began = (now.rolling and not was.rolling) or (now.down and not was.down)
        took = now.trial is not None and now.trial != was.trial
        if began or took or now.ready_replicas < was.ready_replicas:
            return True
    records = {record.name: record for record in stored.instances}
    return any(_adds_to(records.get(record.name), record) for record in wanted.instances)


def _decisions(status: GroupStatus) -> object:
    roles = [
        (role.name, role.revision, role.desired_replicas, role.override, role.skipped_ordinals, role.canary)
        for role in status.role_statuses
    ]
    quarantined = [record.name for record in status.instances if record.quarantine]
    return status.observed_generation, status.observed_switches, status.spare_refusals, roles, quarantined


def _adds_to(stored: InstanceRecord | None, wanted: InstanceRecord) -> bool:
    return stored is None or wanted not in (stored, replace(stored, revision=""))


def _shows_progress(stored: GroupStatus, report: Report) -> bool:
    """A record that has merely expired is worth no write, so that a settled group costs none."""
    ready, wanted = stored.condition(READY), report.fields
    return (
        (ready and ready.message) != report.message
        or (stored.role_statuses, stored.ready_instances) != (wanted.role_statuses, wanted.ready_instances)
        or (stored.state, stored.last_failures) != (wanted.state, wanted.last_failures)
        or any(
            record.revision or record.hung for record in set(stored.instances).difference(wanted.instances)
        )
    )
