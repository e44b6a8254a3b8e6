"""Drains where GPUs are finite: what `drain-plan` says, and what happens when there is no room."""

import asyncio

import anyio
import pytest

from tests.simulation.fleets import plan_and_drain, prediction_of, site
from tests.support.drains import ALWAYS, ENABLED
from tests.support.fleets import gpu_group
from tests.support.groups import policy
from understudy.commands.drain_plan import _report, _text
from understudy.controllers.api import labels
from understudy.controllers.api.core import Pod
from understudy.controllers.api.surge import MOVE_ANYWAY, SPARE_FOR, Surge
from understudy.runtime.testing.drainers import Eks, Kubectl

MINUTE = 60


def reasons(here):
    return sorted((each.status.phase, each.status.reason) for each in here.objects.list(Surge))


def spare_pods(here):
    return here.objects.list(Pod, SPARE_FOR)


async def test_a_drain_that_is_said_to_pass_does():
    outcomes = [await plan_and_drain(seed, only_if_passing=True) for seed in range(12)]
    assert ("pass", False) not in outcomes
    assert {"pass", "block"} <= {said for said, _ in outcomes}


@pytest.mark.parametrize("mode", [ENABLED, ALWAYS])
async def test_a_fleet_with_every_gpu_in_use_is_upgraded_node_by_node(mode):
    async with site(nodes=3, gpus=8, start=60, webhook=True) as here:
        await here.apply(
            gpu_group("prefill", 3, gpus=4, mode=mode), gpu_group("decode", 3, gpus=4, mode=mode)
        )
        steps = await here.plan_pool()
        assert [(prediction_of(step), step.forecast.loads) for step in steps] == [("pass", 2)] * 3
        serving = [here.count_serving(name) for name in ("prefill", "decode")]
        kubectl = Kubectl(here.api)
        for (node,) in (step.nodes for step in steps):
            assert await kubectl.drain(node, timeout=2 * MINUTE)
            await kubectl.cordon(node, False)
        await anyio.sleep(2 * MINUTE)
        assert [(min(each), each[-1]) for each in serving] == [(2, 3)] * 2
        assert spare_pods(here) == []


async def test_half_a_spare_gives_its_gpus_back_and_tries_again_when_there_is_room():
    async with site(nodes=3, gpus=8) as here:
        await here.apply(gpu_group(replicas=1, size=2, gpus=8))
        assert prediction_of(await here.plan("n0")) == "block"
        serving, drain = here.count_serving(size=2), asyncio.create_task(Kubectl(here.api).drain("n0"))
        await anyio.sleep(10)
        assert sorted(pod.spec.node_name for pod in spare_pods(here)) == ["", "n2"]
        await anyio.sleep(55)
        assert (spare_pods(here), reasons(here)) == ([], [("Pending", "NoRoom")])
        assert "16 GPUs in 2 pods" in here.objects.list(Surge)[0].status.message

        await anyio.sleep(10 * MINUTE)
        here.world.nodes.add(8)
        await anyio.sleep(45)
        assert (drain.done(), min(serving)) == (True, 1)


async def test_no_instance_is_taken_for_a_drain_that_cannot_finish_unless_told_to():
    async with site(nodes=1, gpus=8) as here:
        await here.apply(gpu_group(replicas=2, gpus=4))
        assert prediction_of(await here.plan("n0")) == "block"
        serving, drain = here.count_serving(), asyncio.create_task(Kubectl(here.api).drain("n0"))
        await anyio.sleep(2)
        (message,) = (each.status.message for each in here.objects.list(Surge) if each.under_way)
        assert "(4 GPUs)" in message and f"kubectl annotate node n0 {MOVE_ANYWAY}=true" in message
        await anyio.sleep(90)
        assert reasons(here) == [("Pending", "DrainCannotFinish")] * 2
        await anyio.sleep(10 * MINUTE)
        assert min(serving) == 2

        here.objects.patch("nodes", "n0", {"metadata": {"annotations": {MOVE_ANYWAY: "true"}}})
        await anyio.sleep(90)
        assert (min(serving), drain.done()) == (1, False)
        drain.cancel()


async def test_no_instance_is_taken_while_another_workload_pins_the_node():
    async with site(nodes=2, gpus=8) as here:
        await here.apply(
            gpu_group(replicas=2, gpus=4), gpu_group("solo", 1, gpus=4), gpu_group("other", 1, gpus=4)
        )
        serving = here.count_serving()
        assert not await Kubectl(here.api).drain("n0", timeout=10 * MINUTE)
        assert min(serving) == 2


def announce_node(here, reason):
    (pod,) = spare_pods(here)
    about = {"kind": "Pod", "namespace": "default", "name": pod.key.name, "uid": pod.metadata.uid}
    event = {"apiVersion": "v1", "kind": "Event", "metadata": {"name": "up"}}
    here.objects.create(event | {"involvedObject": about, "reason": reason})


@pytest.mark.parametrize(
    ("event", "node_after", "fewest"), [("TriggeredScaleUp", 6 * MINUTE, 2), ("Nominated", None, 1)]
)
async def test_an_autoscaler_is_waited_for_but_not_past_the_patience_of_eks(event, node_after, fewest):
    async with site(nodes=2, gpus=8) as here:
        await here.apply(gpu_group(replicas=2, gpus=8))
        serving, upgrade = here.count_serving(), asyncio.create_task(Eks(here.api).upgrade("n0"))
        await anyio.sleep(15)
        announce_node(here, event)
        if node_after:
            here.world.cluster.later(node_after, here.world.nodes.add, 8)
        await anyio.sleep(5 * MINUTE)
        assert reasons(here) == [("Surging", "NodeComing")]
        await anyio.sleep(4 * MINUTE)
        assert (upgrade.result(), min(serving)) == (True, fewest)


async def test_a_node_that_is_not_ready_yet_is_waited_for():
    async with site(nodes=2, gpus=8, noticed_after=0) as here:
        await here.apply(gpu_group(replicas=2, gpus=8))
        here.world.nodes.add(8)
        here.world.nodes.disconnect("n2")
        await anyio.sleep(1)
        here.world.cluster.later(4 * MINUTE, here.world.nodes.reconnect, "n2")
        serving = here.count_serving()
        assert (await Eks(here.api).upgrade("n0"), min(serving)) == (True, 2)


@pytest.mark.parametrize(("matched", "said"), [(True, "block"), (False, "pass")])
async def test_a_plan_knows_that_a_matched_revision_keeps_its_last_instance(matched, said):
    async with site(nodes=2, gpus=8) as here:
        await here.apply(gpu_group(replicas=2, gpus=8))
        await here.world.operator.end()
        here.objects.create(policy(["engine"], name="llm", rollingUpdate={"matchRevisions": matched}))
        here.objects.patch(Pod, "llm-engine-1", {"metadata": {"labels": {labels.REVISION: "next"}}})
        assert prediction_of(await here.plan("n0")) == said


async def test_a_plan_says_that_surges_need_room_only_where_some_surge():
    async with site(nodes=3, gpus=1) as here:
        await here.apply(gpu_group(replicas=3))
        assert _text(_report(await here.plan_pool(), None)).splitlines()[-3] == (
            "0 evict, 0 surge, 3 move, 0 block. "
            "Replacements that cannot start would need 0 CPU, 0Mi of memory and 3 GPUs."
        )


async def test_a_plan_for_a_pool_puts_off_a_node_that_would_hang():
    async with site(nodes=1, gpus=2) as here:
        await here.apply(gpu_group("solo", 1, gpus=2))
        here.world.nodes.add(8)
        here.world.nodes.add(8)
        await here.apply(gpu_group(replicas=2, gpus=8))
        steps = await here.plan_pool()
        said = [(*step.nodes, prediction_of(step)) for step in steps]
        assert said == [("n1", "pass"), ("n2", "pass"), ("n0", "block")]
        assert [step.forecast.extra_gpus for step in steps] == [16, 16, 4]
