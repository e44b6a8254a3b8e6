"""Runs one controller for one term of leadership: takes keys, calls the reconciler, files the result."""

import asyncio
import math
from contextlib import closing
from typing import Any

import anyio
from anyio.abc import TaskGroup

from understudy.runtime import errors
from understudy.runtime.context import Context
from understudy.runtime.controller import Controller
from understudy.runtime.kube.client import Client, Target, WriteObserver
from understudy.runtime.kube.gate import Caller
from understudy.runtime.objects import Key
from understudy.runtime.tasks import no_stray_cancellation
from understudy.runtime.work.hot_loops import HotLoop, LoopDetector, PassWrites
from understudy.runtime.work.queue import Priority, Queue, Work
from understudy.runtime.work.shared import Shared
from understudy.runtime.work.triggers import Triggers

STUCK_AFTER = 2.0
"""If no pass ends for this long, fresh workers take over, so that hung keys cannot hold up the others."""
_REPORT_AFTER = 5
"""Failures in a row before they are worth an Event. Fewer are usually a race that a retry wins."""


class Runner:
    def __init__(self, controller: Controller[Any], shared: Shared) -> None:
        self.controller = controller
        self.queue = Queue(controller.name, shared.metrics.queue)
        self.errors: dict[Key, Exception] = {}
        """The last failure of each key that is backing off."""
        self.started = False
        self.loops = LoopDetector(shared.clock, shared.edits)
        self.shared = shared
        self._triggers = Triggers(controller, shared.cache, self.queue)
        self._unconfirmed_writes: dict[Key, set[Target]] = {}
        self._dispatching = anyio.CancelScope()
        self._now = asyncio.get_running_loop().time
        self._metrics = metrics = shared.metrics.reconcile
        self._seconds = metrics.seconds.labels(controller.name)
        self._results = {
            result: metrics.total.labels(controller.name, result)
            for result in ("success", "error", "requeue_after")
        }
        for counter in (metrics.errors, metrics.panics, metrics.timeouts):
            counter.labels(controller.name)
        for cause in ("fight", "loop"):
            metrics.hot_loops.labels(controller.name, cause)
        metrics.max_workers.labels(controller.name).set(controller.workers)
        metrics.active_workers.labels(controller.name).set_function(lambda: self.queue.running)

    def stop(self) -> None:
        """Starts no more passes. `run` returns once those under way have finished."""
        self._dispatching.cancel()

    async def run(self) -> None:
        with closing(self.queue), self.controller.term(self.shared.cache):
            async with anyio.create_task_group() as passes:
                with self._dispatching:
                    await self._dispatch(passes)

    def resting_keys(self) -> list[Key]:
        """The keys that would get no pass without a further change."""
        if not (
            self.started and self.shared.gate.may_write() and self.shared.watches.is_current(self.controller)
        ):
            return []
        keys, lost = self._triggers.all_keys(), self.shared.cache.lost_namespaces
        return [key for key in keys if self.queue.is_resting(key) and key.namespace not in lost]

    def context(
        self, key: Key, shared: Shared, observer: WriteObserver | None = None, *, urgent: bool = False
    ) -> Context:
        client = Client(shared.gate, Caller(self.controller.name, urgent=urgent), shared.cache, observer)
        return Context(
            key, shared.cache, client, shared.clock, shared.recorder, self.controller.conditions, shared.gate
        )

    async def _dispatch(self, passes: TaskGroup) -> None:
        watches, resync = self.shared.watches, self._triggers.queue_everything
        await watches.until_current(self.controller)
        with self._triggers.subscribed(), watches.on_recovery(self.controller, resync):
            resync()
            self.started = True
            async with anyio.create_task_group() as pools:
                pools.start_soon(self._run_pool, passes, Priority.BACKLOG)
                if any(watch.urgent for watch in self.controller.watches):
                    pools.start_soon(self._run_pool, passes, Priority.URGENT)  # workers of their own

    async def _run_pool(self, passes: TaskGroup, least: Priority) -> None:
        workers = asyncio.Semaphore(self.controller.workers)
        while True:
            if not await _acquired(workers):
                # While requests queue, every pass is slow, and more passes would only make them slower.
                if not self.shared.gate.limit.saturated:
                    workers = asyncio.Semaphore(self.controller.workers)
                continue
            await self.queue.wait(least)
            await self.shared.watches.until_current(self.controller)
            if self.queue.has(least):
                passes.start_soon(self._work, self.queue.take(), workers)
                await asyncio.sleep(0)  # a batch of passes in one turn of the loop would delay all else
            else:
                workers.release()

    async def _work(self, work: Work, workers: asyncio.Semaphore) -> None:
        try:
            await self._pass(work)
        finally:
            workers.release()

    async def _pass(self, work: Work) -> None:
        shared, key = self.shared, work.key
        if key.namespace in shared.cache.lost_namespaces:  # its return queues every key again
            self.errors.pop(key, None)
            self.queue.succeeded(key)
            return
        if obj := shared.cache.get(self.controller.kind, key):
            self.loops.notice_edit(obj, self._now())
        writes = self.loops.observer()
        ctx = self.context(key, shared, writes, urgent=work.priority is Priority.URGENT)
        client = ctx.client
        client.unconfirmed_writes |= self._unconfirmed_writes.pop(key, set())
        uid = self._uid(key)
        began = shared.clock.monotonic()
        try:
            with anyio.fail_after(self.controller.timeout):
                await client.confirm_writes()
                again_in = _checked_delay(await self.reconcile(ctx))
                await client.confirm_writes()  # the reconciler may have caught a write's timeout
        except Exception as error:
            if client.unconfirmed_writes:
                self._unconfirmed_writes[key] = client.unconfirmed_writes
            writes.fight = None  # a retry repeats its writes even if nobody undid them
            wait = error.retry_after if isinstance(error, errors.ApiError) else 0
            if hot := self.loops.judge(work, writes, None, self._now()):
                wait = max(wait, self._slow_down(ctx, hot, writes))
            self.queue.failed(key, wait, client.own_changes)
            self._report_failure(ctx, error, uid)
        else:
            self.errors.pop(key, None)
            self._results["success" if again_in is None else "requeue_after"].inc()
            if hot := self.loops.judge(work, writes, again_in, self._now()):
                again_in = self._slow_down(ctx, hot, writes)
            self.queue.succeeded(key, again_in, client.own_changes)
        self._seconds.observe(shared.clock.monotonic() - began)

    async def reconcile(self, ctx: Context) -> float | None:
        controller = self.controller
        with no_stray_cancellation():
            if broken := ctx.cache.store(controller.kind).undecodable.get(ctx.key):
                return await controller.undecodable(ctx, broken[0]) if controller.undecodable else None
            if (obj := ctx.cache.get(controller.kind, ctx.key)) is not None:
                return await controller.reconcile(ctx, obj)
            return await controller.gone(ctx, ctx.key) if controller.gone else None

    def _uid(self, key: Key) -> str | None:
        obj = self.shared.cache.get(self.controller.kind, key)
        return obj and obj.metadata.uid

    def _slow_down(self, ctx: Context, hot: HotLoop, writes: PassWrites) -> float:
        self._metrics.hot_loops.labels(self.controller.name, hot.cause).inc()
        ctx.log.warning("hot loop", cause=hot.cause, detail=hot.message, hold_seconds=hot.hold)
        self._warn(ctx, "WriteFight" if hot.cause == "fight" else "HotLoop", hot.message)
        if writes.made:  # a key that only spins on its timer may still answer changes at once
            self.queue.hold(ctx.key)
        return hot.hold

    def _report_failure(self, ctx: Context, error: Exception, uid: str | None) -> None:
        name, key = self.controller.name, ctx.key
        self.errors[key] = error
        self._results["error"].inc()
        self._metrics.errors.labels(name).inc()
        failures = self.queue.failures(key)
        message = str(error)
        if isinstance(error, TimeoutError):
            self._metrics.timeouts.labels(name).inc()
            message = message or f"no result within {self.controller.timeout:g} s"
            ctx.log.error("reconcile timed out", error=message)
        elif isinstance(error, errors.KubeError | errors.NameTaken):
            raced = isinstance(error, errors.Outdated) and failures < _REPORT_AFTER
            (ctx.log.debug if raced else ctx.log.warning)(
                "reconcile failed", error=message, failures=failures
            )
        else:
            self._metrics.panics.labels(name).inc()
            message = f"{type(error).__name__}: {error}"
            ctx.log.error("reconcile raised", exc_info=error, failures=failures)
        server_is_struggling = isinstance(error, errors.Unreachable | errors.Throttled | errors.NotLeader)
        if failures >= _REPORT_AFTER and not server_is_struggling and self._uid(key) == uid:
            self._warn(ctx, "ReconcileFailed", message)

    def _warn(self, ctx: Context, reason: str, message: str) -> None:
        if (obj := ctx.cache.get(self.controller.kind, ctx.key)) is not None:
            ctx.event(obj, reason, message, warning=True)


async def _acquired(workers: asyncio.Semaphore) -> bool:
    """False if no worker came free within `STUCK_AFTER`."""
    if not workers.locked():
        return await workers.acquire()
    with anyio.move_on_after(STUCK_AFTER):
        return await workers.acquire()
    return False


def _checked_delay(returned: object) -> float | None:
    if returned is None or (isinstance(returned, int | float) and not math.isnan(returned)):
        return returned
    raise TypeError(f"a reconciler must return None or a number of seconds, not {returned!r:.80}")
