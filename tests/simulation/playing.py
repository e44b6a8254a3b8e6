"""Plays one story: the steps, a calm in which the workload must converge, and perhaps one last test."""

import asyncio
import random
from collections import Counter
from contextlib import contextmanager
from typing import NamedTuple
from unittest.mock import patch

import anyio
from structlog.testing import capture_logs

from tests.simulation.actors import ACTIONS, Stage, failures
from tests.simulation.actors.owners import mend, release_again_if_asked
from tests.simulation.checks import CHECKS
from tests.simulation.checks.check import Violation
from tests.simulation.checks.convergence import shortfall
from tests.simulation.checks.judge import Judge
from tests.simulation.shortcuts import shortcuts
from tests.simulation.workload import Workload
from tests.simulation.world.cluster import GROUPS
from tests.simulation.world.whole import World
from understudy.runtime.testing.fake.virtual_time import virtual_time

CONVERGES_WITHIN = 1200
"""Seconds. It is below the default progress deadline, so that no rollout gets by on that."""
QUIET = 35
"""Longer than any retry, so that a converged workload is seen to stay so."""
_OFF_BEAT = 0.0137
"""Added to waits, or steps would coincide with the operator's timers, in no defined order."""


class Outcome(NamedTuple):
    violation: Violation | None
    trace: list


def play(story, *, rule="", prepare=lambda world: None):
    """Only rules that begin with `rule` count. `prepare` gets the world before anything happens in it."""
    with _seeded(story["seed"]), capture_logs(), shortcuts(story.get("hurried")):
        return asyncio.run(_play(story, rule, prepare))


@contextmanager
def _seeded(seed):
    """Generators that the operator makes without a seed get theirs from the story's."""
    state, seed_with = random.getstate(), random.Random.seed
    random.seed(seed)

    def seed_from_story(self, given=None, version=2):
        seed_with(self, random.random() if given is None else given, version)

    try:
        with patch.object(random.Random, "seed", seed_from_story):
            yield
    finally:
        random.setstate(state)


async def _play(story, rule, prepare):
    with virtual_time() as clock:
        world = World(clock, **story.get("world", {}))
        judge = Judge(world, CHECKS, rule)
        own_errors = []

        def note_error(loop, context):
            own_errors.append(context.get("exception") or RuntimeError(context["message"]))
            judge.is_over.set()

        asyncio.get_running_loop().set_exception_handler(note_error)
        prepare(world)
        telling = asyncio.create_task(_tell(story, world, judge))
        telling.add_done_callback(lambda _: judge.is_over.set())
        await judge.is_over.wait()
        outcome = Outcome(judge.violation, list(world.cluster.trace))
        if telling.done():
            telling.result()
        telling.cancel()
        await world.operator.end()
    for error in (*own_errors, *world.cluster.server.unfaithful):
        raise error
    return outcome


async def _tell(story, world, judge):
    stage = Stage(world, Workload(world.cluster, **story["workload"]))
    stage.workload.apply()
    world.operator.start()
    if not story.get("early"):
        await _until(lambda: _has_started(judge), within=120)
    for step in story["steps"]:
        world.cluster.note(step)
        arguments = {key: value for key, value in step.items() if key not in ("do", "then_wait")}
        ACTIONS[step["do"]].act(stage, **arguments)
        if wait := step.get("then_wait", 5):
            await anyio.sleep(wait + _OFF_BEAT)
    await anyio.sleep(story.get("linger", 45) + _OFF_BEAT)

    world.cluster.note("the world calms down")
    stage.calm_down()
    for _ in range(world.nodes.racks or 1):
        world.nodes.add(gpus=1000)
    mend(stage.workload)
    if await _converges(stage, judge) and (ending := story.get("ending")):
        world.cluster.note(f"one last {ending}")
        await (_restart(stage, judge) if ending == "restart" else _fail_once(stage, judge, ending))


def _has_started(judge):
    return judge.groups and all(group.is_true("Ready") for group in judge.groups.values())


async def _until(holds, *, within):
    deadline, wait = anyio.current_time() + within, 1 + _OFF_BEAT
    while not holds() and anyio.current_time() < deadline:
        await anyio.sleep(wait)
        wait = min(2 * wait, 8 + _OFF_BEAT)


async def _converges(stage, judge):
    def has_arrived():
        release_again_if_asked(stage.workload)
        return not shortfall(judge, stage.workload)

    deadline = anyio.current_time() + CONVERGES_WITHIN
    while anyio.current_time() < deadline:
        await _until(has_arrived, within=deadline - anyio.current_time())
        writes = stage.world.operator.writes
        await anyio.sleep(QUIET)
        if writes == stage.world.operator.writes and not shortfall(judge, stage.workload):
            return True
    judge.fail("does-not-converge", shortfall(judge, stage.workload) or "the operator keeps writing")
    return False


async def _restart(stage, judge):
    operator = stage.world.operator
    writes = operator.writes
    operator.kill()
    operator.start()
    await anyio.sleep(QUIET)
    if operator.writes != writes:
        judge.fail("restart-writes", f"a restart cost {operator.writes - writes} writes, with nothing to do")


async def _fail_once(stage, judge, how):
    """One failure costs exactly one rebuild, or one pod, or nothing, as the restart policy says."""
    role, created = stage.workload.roles["a"], Counter()
    if not stage.instances("a"):
        return
    status = stage.cluster.list(GROUPS)[0].body["status"]
    backs_off = any(each.get("restartCount") for each in status.get("instances", ()))
    stage.cluster.on("pods", lambda old, new: created.update([new.key.name] if old is None else []))
    if how == "crash":
        failures.crash(stage, pod=1, sidecar=True)
    else:
        {"end": failures.end_pod, "delete": failures.delete_pod}[how](stage, pod=1)
    await anyio.sleep(1)
    expected = role.size if role.size > 1 and role.rebuilds else int(how != "crash")
    if expected and how != "delete" and stage.workload.annotated.get("keep_failed"):
        expected = role.size * (1 if role.stateless else 2)  # a stand-in, which a stateless role keeps
    # The instance may serve again during a backoff, and be rebuilt only afterwards.
    await _until(lambda: created.total() >= expected, within=4 * role.backoff + 60)
    # One that does is never rebuilt under a budget that allows no loss.
    may_stay = how == "crash" and backs_off and role.unavailable == 0
    if await _converges(stage, judge) and created.total() not in (expected, 0 if may_stay else expected):
        judge.fail("not-one-repair", f"one {how} cost the pods {dict(created)}, and should cost {expected}")
