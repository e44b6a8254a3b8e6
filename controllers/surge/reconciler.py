"""Records a Surge for each pod that needs one, and carries out what `lifecycle` decides for it."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import cache, partial

import msgspec
from msgspec.structs import replace

from understudy.controllers.api.core import Pod
from understudy.controllers.api.surge import Cause, Phase, Surge, SurgeStatus, Why
from understudy.controllers.shared import handover
from understudy.controllers.shared.draining_nodes import drainer_on, drainer_retry, is_lost, retry_for_pods_on
from understudy.controllers.surge import evictions, lifecycle, records, room, spot_notices
from understudy.controllers.surge.assessment import Outcome, assess
from understudy.controllers.surge.lifecycle import Next, Situation, enter
from understudy.controllers.surge.reporting import Reporter
from understudy.controllers.surge.settings import Settings
from understudy.controllers.surge.signals import PROBE_AGAIN, Signals
from understudy.controllers.surge.spot_notices import SpotNotice
from understudy.controllers.surge.strategies import strategy_of
from understudy.controllers.surge.strategies.group import marked_pods
from understudy.controllers.surge.subject import Subject, anchor_of, subject_of
from understudy.controllers.surge.turns import Turns, is_in_the_way
from understudy.runtime.cache.reader import Cache
from understudy.runtime.context import Context
from understudy.runtime.objects import Key


class Reconciler:
    """A Surge has the name of its pod, so one key stands for both, whichever of them exists."""

    def __init__(self, settings: Settings, reporter: Reporter) -> None:
        self._settings = settings
        self._reporter = reporter
        self._signals = Signals(webhook=settings.webhook)
        self._notices = spot_notices.SpotNotices()
        self._turns = Turns(settings.limit)

    @contextmanager
    def leading(self, cache: Cache) -> Iterator[None]:
        self._turns.starting.clear()
        with self._reporter.while_leading(cache):
            yield

    async def without_surge(self, ctx: Context, key: Key) -> float | None:
        self._reporter.forget(key)
        self._turns.starting.pop(key, None)
        return await self._detect(ctx, None)

    async def reconcile(self, ctx: Context, surge: Surge) -> float | None:
        self._turns.starting.pop(surge.key, None)  # by now the cache shows what became of that write
        if surge.deleting:  # the finalizer controller gives its pod back
            return None
        pod = ctx.cache.get(Pod, Key(surge.metadata.namespace, surge.spec.pod.name))
        if pod is None or pod.metadata.uid != surge.spec.pod.uid or not pod.live:
            remaining, deadline = marked_pods(ctx.cache, surge), self._settings.deadline
            if remaining:
                deadline = subject_of(ctx.cache, remaining[0], ctx.now()).deadline(deadline)
            step = lifecycle.after_pod_left(surge, deadline, ctx.now(), pods_remain=bool(remaining))
            return await self._close(ctx, surge, step)
        subject = subject_of(ctx.cache, pod, ctx.now())
        if not records.describes(surge, subject):
            return await self._close(ctx, surge, _mismatch(surge, ctx.now()))
        if ending := await strategy_of(subject).end_if_overtaken(ctx, subject):
            return await self._close(ctx, surge, Next(enter(surge.status, *ending, ctx.now())))
        asked = evictions.was_asked(
            self._settings.signer, surge, subject.deadline(self._settings.deadline), ctx.now()
        )
        notice = await self._notices.of(ctx, surge, subject, asked=asked)
        seen = await self._situation(ctx, surge, subject, urgent=notice is not None)
        return await self._advance(ctx, subject, seen, notice, asked=asked)

    async def _detect(self, ctx: Context, finished: Surge | None) -> float | None:
        """Looks at a pod that no Surge describes."""
        pod = ctx.cache.get(Pod, ctx.key)
        if pod is None or not pod.live:
            return None
        subject = subject_of(ctx.cache, pod, ctx.now())
        again_in = None
        if assess(subject).needs_record and anchor_of(ctx.cache, pod) is pod:
            if signal := await self._signals.of(ctx, subject):
                await records.record(ctx.client, records.new_surge(subject, signal, ctx.now()), finished)
                return None
            again_in = PROBE_AGAIN.total_seconds() if subject.drainer else None
        waiting = await handover.hand_back(ctx.cache, ctx.client, ctx.key, ctx.now())
        return waiting.seconds if waiting else again_in

    async def _situation(self, ctx: Context, surge: Surge, subject: Subject, *, urgent: bool) -> Situation:
        strategy, assessment, node = strategy_of(subject), assess(subject), subject.pod.spec.node_name
        progress, can_move = (
            strategy.progress(ctx.cache, surge, subject, ctx.now()),
            strategy.can_move(subject),
        )
        signal = (
            await self._signals.of(ctx, subject) if assessment.needs_record and not surge.under_way else None
        )
        node_coming = (can_move or progress.holds_room) and await room.is_node_coming(ctx, surge, progress)
        # No request from here until the start is decided, so that the caps and the mark are those of now.
        now, drainer = ctx.now(), drainer_on(ctx.cache, node)
        may_start = assessment.needs_record and not surge.under_way
        is_new = surge.finished or not surge.status.phase
        return Situation(
            surge,
            assessment,
            progress,
            subject.deadline(self._settings.deadline),
            opted_in=subject.opt_in.active,
            drainer=drainer,
            node_lost=is_lost(ctx.cache, node),
            signalled=signal is not None and drainer is not None,
            retry=(retry_for_pods_on if is_new else drainer_retry)(ctx.cache, node),
            queued=self._turns.why_queued(ctx.cache, surge, subject, now, urgent=urgent),
            in_the_way=surge.status.phase == Phase.RELEASED and is_in_the_way(ctx.cache, surge),
            can_move=can_move,
            room_in_doubt=may_start and room.is_in_doubt(ctx.cache, surge, subject, now),
            node_coming=node_coming,
            outlook=cache(partial(room.outlook, ctx.cache, subject, now)),
        )

    async def _advance(
        self, ctx: Context, subject: Subject, seen: Situation, notice: SpotNotice | None, *, asked: bool
    ) -> float | None:
        now, surge, strategy, outcome = ctx.now(), seen.surge, strategy_of(subject), seen.assessment.outcome
        status, look_at = lifecycle.advance(seen, now)
        wanted = replace(surge, status=replace(status, leave_by=notice.leave_by if notice else None))
        if wanted.under_way and not surge.under_way:
            self._turns.starting[surge.key] = wanted
        # Started after the record says so, and undone before it says so: a crash strands nothing.
        if not wanted.wants_spare and (waiting := await strategy.undo(ctx, subject)):
            wanted = replace(surge, status=enter(surge.status, surge.status.phase, waiting.why, now))
            look_at = now + timedelta(seconds=waiting.seconds)
        surge = await self._write(ctx, surge, wanted.status, subject)
        if notice and notice.may_delete and now >= notice.leave_by:
            return await spot_notices.stop_gracefully(ctx, subject)

        times = [look_at]
        if notice and now < notice.leave_by:
            times.append(notice.leave_by)
        elif spot_notices.karpenters_spot_node(ctx, subject):
            times.append(now + spot_notices.LOOK_AGAIN)
        if status.phase in (Phase.SURGING, Phase.RELEASED):
            times.append(await strategy.keep(ctx, subject))
            if outcome is Outcome.SURGE:
                await strategy.start(ctx, surge, subject)
        free_since = seen.progress.available_since
        if (
            free_since
            and outcome is Outcome.EVICT
            and surge.under_way
            and status.reason != Cause.WAITING_FOR_DRAINER
        ):
            times.append(await evictions.evict_if_due(ctx, surge, subject, free_since, asked=asked))

        blocked = outcome is not Outcome.EVICT and (seen.drainer is not None or not surge.finished)
        self._reporter.observe(ctx, surge, blocked=blocked)
        if surge.finished:
            if not (seen.drainer and seen.assessment.needs_record):
                return await self._expire(ctx, surge)
            times.append(look_at or now + PROBE_AGAIN)  # it stays, to explain a stuck drain
        return _seconds_until(min(filter(None, times), default=None), now)

    async def _close(self, ctx: Context, surge: Surge, step: Next) -> float | None:
        """For a Surge that is not, or no longer, about the pod that has its name."""
        surge = await self._write(ctx, surge, step.status, None)
        self._reporter.observe(ctx, surge, blocked=False)
        if not surge.finished:
            return _seconds_until(step.at, ctx.now())
        waits = (await self._detect(ctx, surge), await self._expire(ctx, surge))
        return min((wait for wait in waits if wait is not None), default=None)

    async def _expire(self, ctx: Context, surge: Surge) -> float | None:
        now = ctx.now()
        if now < (expiry := (surge.status.phase_time or now) + self._settings.keep):
            return _seconds_until(expiry, now)
        await ctx.client.delete(surge, if_unchanged=True)
        return None

    async def _write(self, ctx: Context, surge: Surge, status: SurgeStatus, subject: Subject | None) -> Surge:
        if status == surge.status:
            return surge
        cleared = dict.fromkeys(msgspec.to_builtins(surge.status))
        changes = {"status": cleared | msgspec.to_builtins(status)}
        written = await ctx.client.patch(surge, changes, subresource="status")
        self._turns.starting.pop(surge.key, None)
        self._reporter.announce(ctx, surge.status, written, subject.workload if subject else None)
        return written


def _mismatch(surge: Surge, now: datetime) -> Next:
    if surge.finished:
        return Next(surge.status)
    why = Why(Cause.MISMATCH, "The record does not match the pod's name, node or workload as they are now.")
    return Next(enter(surge.status, Phase.UNDONE if surge.under_way else Phase.REFUSED, why, now))


def _seconds_until(time: datetime | None, now: datetime) -> float | None:
    return None if time is None else max(0.0, (time - now).total_seconds())
