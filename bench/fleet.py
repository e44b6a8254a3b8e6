"""Fleet and its two larger relatives: many groups, and one large group."""

import statistics
import time
from collections.abc import Sequence

import anyio

from bench.groups import Fleet, Shape, State, fleet
from bench.options import UNDERSTUDY, Figures, Options
from bench.rig import Rig, read_crds, rig, say
from understudy.controllers.api.crds import definitions
from understudy.runtime.objects import Json
from understudy.runtime.testing.cluster import ADMIN

_SCRAPES = 10


async def ours(options: Options) -> Figures:
    return await _all_steps(options, options.operator, definitions())


async def peer(options: Options) -> Figures:
    return await _all_steps(options, options.peer, read_crds(options.peer_crds))


async def scale(options: Options) -> Figures:
    async with rig(definitions(), options) as bench, fleet(bench, options.scale_groups) as groups:
        await _create_and_roll_out(bench, groups, options.operator)
        await _restart(bench, groups, options.operator)
        await _plan_a_drain(bench)
        await _scrape(bench, groups)

        # The last names, which a backlog taken in order would reach last.
        failures = min(options.failures, len(groups.names) // 3)
        early, late = groups.names[-failures:], groups.names[-2 * failures : -failures]
        await bench.stop()
        await bench.start(options.operator)
        await _time_first_writes(bench, groups, "backlog", early, pause=0.05)
        await groups.ready()
        await bench.rest()

        # These groups do not roll, so that a write for one of them can only answer its failure.
        await groups.change_variable([name for name in groups.names if name not in late])
        await groups.pods.until(lambda: groups.pods.counts[State(True, groups.version)] > 0)
        await _time_first_writes(bench, groups, "busy", late, pause=options.quiet / 2)
        await bench.stop()
        return bench.figures


async def large(options: Options) -> Figures:
    shape = Shape(max(1, options.large_pods // 4), options.large_max_unavailable)
    async with rig(definitions(), options) as bench, fleet(bench, 1, shape) as group:
        await _create_and_roll_out(bench, group, options.operator)
        await bench.stop()
        return bench.figures


async def _all_steps(options: Options, command: Sequence[str], crds: Sequence[Json]) -> Figures:
    async with rig(crds, options) as bench, fleet(bench, options.groups) as groups:
        async with bench.step("floor"):
            await groups.create_bare_pods()
        await groups.delete_bare_pods()
        await _create_and_roll_out(bench, groups, command)
        await _rebuild(bench, groups)
        await _restart(bench, groups, command)
        async with bench.step("delete"):
            await groups.delete()
        await bench.stop()
        return bench.figures


async def _create_and_roll_out(bench: Rig, groups: Fleet, command: Sequence[str]) -> None:
    await bench.start(command)
    await bench.rest()
    async with bench.step("create"):
        await groups.create()
    async with bench.step("rollout"):
        await groups.roll_out()
    bench.figures |= {"groups": len(groups.names), "pods": groups.pod_count, "memory_mib": bench.memory_mib()}


async def _rebuild(bench: Rig, groups: Fleet) -> None:
    """One rebuild is too short to time well, so this keeps the median of several."""
    samples = []
    for group in groups.names[: bench.options.failures]:
        old = await groups.instance_uids(group)
        async with bench.step("rebuild"):
            await groups.fail(group)
            await groups.replaced(old)
            await groups.ready()
        samples.append({name: value for name, value in bench.figures.items() if name.startswith("rebuild_")})
    bench.figures |= {name: statistics.median(sample[name] for sample in samples) for name in samples[0]}


async def _restart(bench: Rig, groups: Fleet, command: Sequence[str]) -> None:
    changes = len(groups.pods.history)
    await bench.stop()
    async with bench.step("restart"):
        await bench.start(command)
    bench.figures["restart_pod_changes"] = len(groups.pods.history) - changes
    await groups.ready()


async def _plan_a_drain(bench: Rig) -> None:
    began = time.monotonic()
    await anyio.run_process([UNDERSTUDY, "drain-plan", "node-0", f"--kubeconfig={bench.cluster.kubeconfig}"])
    bench.figures["drain_plan_seconds"] = time.monotonic() - began


async def _scrape(bench: Rig, groups: Fleet) -> None:
    """Times scrapes at rest, and then heals while one scrape follows another."""
    seconds = []
    for _ in range(_SCRAPES):
        began = time.monotonic()
        text = await bench.operator.metrics()
        seconds.append(time.monotonic() - began)
    assert text.count("\nunderstudy_group_state{") == len(groups.names), "not every group is in the scrape"
    series = sum(not line.startswith("#") for line in text.splitlines())
    say(f"  scrape: {series} series in {[round(each * 1000) for each in seconds]} ms")
    bench.figures |= {"scrape_ms": max(seconds) * 1000, "scrape_series": series}

    async def keep_scraping() -> None:
        while True:
            await bench.operator.metrics()

    victims = groups.names[: min(bench.options.failures, len(groups.names) // 3)]
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(keep_scraping)
        await _time_first_writes(bench, groups, "scraped", victims, pause=bench.options.quiet / 2)
        tasks.cancel_scope.cancel()
    await groups.ready()


async def _time_first_writes(bench: Rig, groups: Fleet, name: str, victims: list[str], pause: float) -> None:
    """From the server's receiving each failure to its receiving the operator's first write for that group."""
    mark = bench.operator.mark()
    queued = await bench.operator.metric("workqueue_depth")
    for group in victims:
        await groups.fail(group)
        await anyio.sleep(pause)

    def delays() -> list[float]:
        writes = bench.cluster.audit.requests(since=mark).writes()
        failures = writes.where(user=ADMIN, resource="pods/status", code=200)
        answers = writes.where(user=bench.operator.user)
        found = []
        for group in victims:
            failed = next(write.received for write in failures if write.name.startswith(group))
            if times := [w.received for w in answers if w.name.startswith(group) and w.received > failed]:
                found.append((min(times) - failed).total_seconds() * 1000)
        return found

    with anyio.fail_after(600):
        await anyio.sleep(bench.options.quiet)
        while len(found := delays()) < len(victims):
            await anyio.sleep(5 * bench.options.quiet)
    say(f"  {name}: {queued:.0f} keys queued, first writes after {[round(delay) for delay in found]} ms")
    bench.figures |= {f"{name}_first_write_ms": max(found), f"{name}_queued": queued}
