"""Pods that are not ours. A proxy replays them, since two cores cannot host a server that holds 50,000."""

from functools import partial

import anyio
import msgspec

from bench.options import Figures, Options
from bench.replay import Replay, foreign_pod, real_pod
from bench.rig import Rig, rig
from understudy.controllers.api.crds import definitions
from understudy.runtime.objects import Json
from understudy.runtime.testing.proxy import fault_proxy
from understudy.runtime.testing.waiting import eventually

_CHANGES_A_SECOND = 500
_PODS_A_NODE = 100


async def ours(options: Options) -> Figures:
    count = options.foreign_pods
    async with rig(definitions(), options) as bench, fault_proxy(bench.cluster) as proxy:
        await bench.add_nodes()
        model = await real_pod(bench)

        def encoded(number: int) -> bytes:
            return msgspec.json.encode(_pod(model, number))

        proxy.routes["/api/v1/pods"] = Replay(0, encoded).serve
        await bench.start(options.operator, server=proxy.url)
        await bench.rest()
        empty_mib, empty_reconciles = bench.memory_mib(), await _reconciles(bench)
        await bench.stop()

        replay = Replay(count, encoded)
        proxy.routes["/api/v1/pods"] = replay.serve
        async with bench.step("list"):
            await bench.start(options.operator, server=proxy.url)
        async with bench.step("churn"):
            await _churn(replay, model, count, options.churn)
            await eventually(partial(_has_cached, bench, count + 2), "the replay to arrive")
        bench.figures |= {
            "pods": count,
            "bytes_a_pod": (bench.memory_mib() - empty_mib) * 2**20 / count,
            "reconciles": await _reconciles(bench) - empty_reconciles,
        }
        await bench.stop()
        return bench.figures


def _pod(model: Json, number: int, *, ready: bool = True) -> Json:
    return foreign_pod(model, number, number // _PODS_A_NODE, ready=ready)


async def _churn(replay: Replay, model: Json, count: int, changes: int) -> None:
    """Replaces the oldest pod again and again, and ends two pods up, which shows that all arrived."""
    began, replaced = anyio.current_time(), changes // 4
    for oldest in range(replaced):
        replay.emit("ADDED", _pod(model, count + oldest, ready=False))
        replay.emit("MODIFIED", _pod(model, count + oldest))
        replay.emit("MODIFIED", _pod(model, oldest, ready=False))
        replay.emit("DELETED", _pod(model, oldest, ready=False))
        await anyio.sleep_until(began + 4 * oldest / _CHANGES_A_SECOND)
    for number in (count + replaced, count + replaced + 1):
        replay.emit("ADDED", _pod(model, number))


async def _has_cached(bench: Rig, pods: int) -> bool:
    return await bench.operator.metric("understudy_cache_objects", resource="pods") == pods


async def _reconciles(bench: Rig) -> float:
    return await bench.operator.metric("controller_runtime_reconcile_total")
