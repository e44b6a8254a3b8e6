"""A group's spares under the whole operator: shared, moved, updated, and kept off draining nodes."""

import asyncio
from datetime import timedelta

import anyio
import pytest

from tests.simulation.fleets import site
from tests.support import deployment
from tests.support.drains import ALWAYS, ENABLED
from tests.support.fleets import gpu_group, gpu_template
from tests.support.groups import STATELESS
from understudy.controllers.api.core import DO_NOT_DISRUPT, SAFE_TO_EVICT, Pod
from understudy.controllers.api.surge import OPT_IN, SPARE_FOR, Surge
from understudy.release import Release
from understudy.runtime.testing.drainers import (
    Aks,
    ClusterAutoscaler,
    Karpenter,
    Kubectl,
    OneShot,
    TerminationHandler,
)

MINUTE = 60


def note_new_pods(here):
    made = []
    here.world.cluster.on("pods", lambda old, new: made.append(new) if old is None else None)
    return made


def note_deletions(here):
    """By name, when a pod was first deleted."""
    times, cluster = {}, here.world.cluster
    cluster.on("pods", lambda old, new: new and new.deleting and times.setdefault(new.key.name, cluster.now))
    return times


def placement(here):
    return {pod.key.name: pod.spec.node_name for pod in here.objects.list(Pod) if pod.live}


@pytest.mark.parametrize(("webhook", "size"), [(True, 1), (False, 2), (True, 2)])
async def test_one_spare_serves_all_the_instances_that_leave_a_node(webhook, size):
    async with site(nodes=1, gpus=8, start=30, webhook=webhook) as here:
        await here.apply(gpu_group(replicas=4, size=size))
        here.world.nodes.add(16)
        names, made, serving = placement(here), note_new_pods(here), here.count_serving(size=size)
        assert (await here.plan("n0")).forecast.loads == 5
        assert await Kubectl(here.api).drain("n0", timeout=6 * MINUTE)
        await anyio.sleep(2 * MINUTE)
        assert (len(made), min(serving), placement(here)) == (5 * size, 4, dict.fromkeys(names, "n1"))


async def with_a_stand_in(here, replicas):
    """Instance 0 is stranded on the dead node n0. Returns the node of its spare."""
    await here.apply(gpu_group(replicas=replicas))
    here.world.nodes.disconnect("n0")
    await anyio.sleep(8 * MINUTE)
    (spare,) = here.objects.list(Pod, SPARE_FOR)
    assert spare.ready
    return spare.spec.node_name


@pytest.mark.parametrize("webhook", [True, False])
async def test_a_lasting_spare_moves_behind_another(webhook):
    async with site(nodes=3, start=20, webhook=webhook) as here:
        node = await with_a_stand_in(here, replicas=1)
        assert [row.action for row in (await here.plan(node)).forecast.rows] == ["surge"]
        serving = here.count_serving()
        assert await Kubectl(here.api).drain(node, timeout=MINUTE)
        await anyio.sleep(MINUTE)
        assert (min(serving), len(here.objects.list(Pod, SPARE_FOR))) == (1, 1)

        here.world.nodes.reconnect("n0")
        await anyio.sleep(2 * MINUTE)
        assert (min(serving), list(placement(here))) == (1, ["llm-engine-0"])


async def test_the_relief_of_a_spare_goes_when_the_drain_is_called_off():
    async with site(nodes=3, start=20) as here:
        node = await with_a_stand_in(here, replicas=1)
        before = placement(here)
        here.world.nodes.cordon(node)
        await anyio.sleep(MINUTE)
        assert len(placement(here)) == 2
        here.world.nodes.cordon(node, False)
        await anyio.sleep(MINUTE)
        assert placement(here) == before


@pytest.mark.parametrize("replicas", [1, 2])
@pytest.mark.parametrize(("image", "served"), [("engine:2", "engine:2"), ("engine:never-ready", "engine:1")])
async def test_a_lasting_spare_is_rolled_but_never_onto_a_bad_release(replicas, image, served):
    async with site(nodes=3, start=20) as here:
        await with_a_stand_in(here, replicas)
        serving, template = here.count_serving(), gpu_template(1)
        template["spec"]["containers"][0]["image"] = image
        here.objects.patch(
            "rolebasedgroups", "llm", {"spec": gpu_group(replicas=replicas, pod=template)["spec"]}
        )
        await anyio.sleep(5 * MINUTE)
        spares = [pod.spec.containers[0].image for pod in here.objects.list(Pod, SPARE_FOR) if pod.ready]
        assert (spares, min(serving)) == ([served], 1)


async def test_a_spare_avoids_a_draining_node_that_it_tolerates():
    async with site(nodes=1, gpus=16, webhook=True) as here:
        await here.apply(gpu_group(replicas=1, pod=gpu_template(1, tolerations=[{"operator": "Exists"}])))
        here.world.nodes.add(2)  # the scheduler prefers the emptier n0
        made = note_new_pods(here)
        await ClusterAutoscaler(here.api).taint("n0", ClusterAutoscaler.TAINT)
        await anyio.sleep(MINUTE)
        assert (len(made), placement(here)["llm-engine-1"]) == (1, "n1")


@pytest.mark.parametrize(("gpus", "is_named"), [(1, False), (2, True)])
async def test_a_spare_names_no_full_node_since_karpenter_would_then_launch_nothing(gpus, is_named):
    async with site(nodes=1, gpus=gpus) as here:
        await here.apply(gpu_group(replicas=1, pod=gpu_template(1, tolerations=[{"operator": "Exists"}])))
        here.objects.patch("nodes", "n0", {"metadata": {"labels": {"karpenter.sh/nodepool": "gpus"}}})
        here.world.nodes.cordon("n0")
        await anyio.sleep(1)
        (spare,) = here.objects.list(Pod, SPARE_FOR)
        assert (spare.spec.node_name, bool(spare.spec.affinity.node_affinity.required)) == ("", is_named)


@pytest.mark.parametrize("mode", [ENABLED, ALWAYS])
@pytest.mark.parametrize("start", [20, 5 * MINUTE])
async def test_cluster_autoscaler_removes_a_node_with_a_groups_pods(mode, start):
    async with site(nodes=2, start=start, webhook=True) as here:
        await here.apply(gpu_group(replicas=1, size=2, mode=mode))
        serving, made = here.count_serving(size=2), note_new_pods(here)
        assert await ClusterAutoscaler(here.api).scale_down("n0", rounds=2)
        await anyio.sleep(2 * start + MINUTE)
        assert (min(serving), len(made), set(placement(here).values())) == (1, 4, {"n1"})


@pytest.mark.parametrize(("gpus", "fewest"), [(2, 1), (3, 2)])
async def test_a_scale_down_leaves_no_instance_pending_behind_its_spare(gpus, fewest):
    async with site(nodes=2, gpus=gpus, webhook=True) as here:
        await here.apply(gpu_group(replicas=2))
        serving = here.count_serving()
        assert await ClusterAutoscaler(here.api).scale_down("n0")
        await anyio.sleep(MINUTE)
        assert (placement(here), min(serving)) == ({"llm-engine-0": "n1", "llm-engine-1": "n1"}, fewest)


@pytest.mark.parametrize(("mode", "neighbour"), [(ENABLED, False), (ALWAYS, True)])
async def test_a_scale_down_that_would_bring_the_node_back_is_declined_until_there_is_room(mode, neighbour):
    async with site(nodes=1, gpus=2, webhook=True) as here:
        web = deployment("web")
        web["spec"]["template"] = gpu_template(1, {"app": "web"})
        await here.apply(gpu_group(replicas=1, mode=mode), *[web] * neighbour)
        here.world.nodes.add(1 + neighbour)  # a place for each pod, and none for a spare
        made = note_new_pods(here)
        assert not await ClusterAutoscaler(here.api).scale_down("n0", rounds=2)
        assert made == []
        here.world.nodes.add(1)
        serving = here.count_serving()
        assert await ClusterAutoscaler(here.api).scale_down("n0", rounds=8)
        await anyio.sleep(MINUTE)
        assert (min(serving), all(placement(here).values())) == (1, True)


@pytest.mark.parametrize("mode", [ENABLED, ALWAYS])
@pytest.mark.parametrize(("pattern", "copies"), [(STATELESS, 1), ({}, 2)])
async def test_karpenter_seeks_no_more_room_than_a_move_takes(mode, pattern, copies):
    """A stateful instance comes back while its spare still serves, so that takes room for both."""
    async with site(nodes=1, start=30, stop=20, webhook=True) as here:
        await here.apply(gpu_group(replicas=1, size=2, mode=mode, annotations=pattern))
        serving, karpenter, most = here.count_serving(size=2), Karpenter(here.api), []
        here.world.cluster.on("pods", lambda *_: most.append(len(here.world.kubelets.pods_on("n1"))))
        here.world.cluster.later(45, here.world.nodes.add, 16)
        with anyio.fail_after(5 * MINUTE):
            await karpenter.terminate("n0")
        await anyio.sleep(3 * MINUTE)
        assert (karpenter.most_provisioned_for, max(most), min(serving)) == (2 * copies, 2 * copies, 1)
        assert not any(DO_NOT_DISRUPT in pod.metadata.annotations for pod in here.objects.list(Pod))


async def test_an_instance_is_not_kept_from_karpenter_once_its_taint_has_gone():
    async with site(nodes=2, start=5 * MINUTE, webhook=True) as here:
        await here.apply(gpu_group(replicas=1, annotations=STATELESS))
        for tainted in (True, False):
            await Karpenter(here.api).taint("n0", Karpenter.TAINT, tainted)
            await anyio.sleep(1)
            assert (
                sum(DO_NOT_DISRUPT in pod.metadata.annotations for pod in here.objects.list(Pod)) == tainted
            )


@pytest.mark.parametrize("then", ["room appears", "the node expires"])
async def test_karpenter_does_not_consolidate_again_the_node_that_its_consolidation_needed(then):
    async with site(nodes=2, gpus=1, webhook=True) as here:
        await here.apply(gpu_group(replicas=1, mode=ALWAYS))
        karpenter, serving = Karpenter(here.api), here.count_serving()
        assert await karpenter.consolidate("n0")
        here.world.nodes.add(1)  # for the instance, whose place its spare has taken
        here.objects.patch("nodes", "n2", {"metadata": {"labels": {"karpenter.sh/nodepool": "gpus"}}})
        await anyio.sleep(11 * MINUTE)
        assert (placement(here), await karpenter.consolidate("n2")) == ({"llm-engine-0": "n2"}, False)
        with anyio.fail_after(20 * MINUTE):
            if then == "room appears":
                here.world.nodes.add(1)
                await anyio.sleep(11 * MINUTE)
                assert await karpenter.consolidate("n2")
            else:
                await karpenter.terminate("n2")
        assert min(serving) == 1


async def test_a_scale_down_with_room_for_a_spare_alone_says_what_else_must_fit():
    async with site(nodes=1, gpus=2, webhook=True) as here:
        await here.apply(gpu_group(replicas=2))
        here.world.nodes.add(2)
        await ClusterAutoscaler(here.api).taint("n0", ClusterAutoscaler.TAINT)
        await anyio.sleep(1)
        (moving,) = (each for each in here.objects.list(Surge) if each.status.phase == "Moving")
        assert "a spare and the pods from this node: 3 GPUs in 3 pods" in moving.status.message


async def test_release_stops_a_serving_spare_leader_first_and_unmarks_what_stays():
    async with site(nodes=1, stop=5) as here:
        await here.apply(gpu_group(replicas=1, size=2))
        here.world.nodes.add(16)
        before, cluster = placement(here), here.world.cluster
        here.world.nodes.cordon("n0")
        await anyio.sleep(20)
        await here.world.operator.end()
        deleted = note_deletions(here)
        assert await Release(here.client, [""], lambda change: None, cluster.clock).run(timedelta(minutes=1))
        assert deleted["llm-engine-1-1"] - deleted["llm-engine-1-0"] >= 5
        assert placement(here) == before
        assert not any(
            SAFE_TO_EVICT in pod.metadata.annotations for pod in here.objects.list(Pod) if pod.live
        )


async def test_pods_are_safe_to_evict_only_while_they_are_opted_in_and_the_user_has_not_said():
    async with site() as here:
        template = gpu_template(1)
        template["metadata"]["annotations"] = {SAFE_TO_EVICT: "false"}
        await here.apply(gpu_group("a", 1, mode={}), gpu_group("b", 1, pod=template))
        uids = [pod.metadata.uid for pod in here.objects.list(Pod)]
        for mode, expected in (("enabled", "true"), ("disabled", None)):
            here.objects.patch("rolebasedgroups", "a", {"metadata": {"annotations": {OPT_IN: mode}}})
            await anyio.sleep(1)
            found = [
                (pod.metadata.uid, pod.metadata.annotations.get(SAFE_TO_EVICT))
                for pod in here.objects.list(Pod)
            ]
            assert found == list(zip(uids, (expected, "false"), strict=True))


async def test_our_own_budget_does_not_stop_aks_from_upgrading():
    async with site(webhook=True) as here:
        await here.apply(gpu_group(replicas=1))
        serving = here.count_serving()
        assert (await Aks(here.api).upgrade("n0"), min(serving)) == (True, 1)


@pytest.mark.parametrize("taints", [True, False])
async def test_our_own_budget_holds_no_pod_until_its_machine_stops(taints):
    async with site(nodes=1, start=5 * MINUTE, webhook=True) as here:
        await here.apply(gpu_group(replicas=1, size=2))
        here.world.nodes.add(16)
        handler = TerminationHandler(here.api.as_user(TerminationHandler.USER))
        assert await handler.interrupt("n0", taints=taints) == []


@pytest.mark.parametrize("mode", [ENABLED, ALWAYS])
@pytest.mark.parametrize(("nodes", "interrupted"), [(1, "n0"), (2, "n1")])
async def test_an_instance_that_is_out_of_time_still_loses_its_leader_first(mode, nodes, interrupted):
    async with site(nodes=nodes, gpus=2 // nodes, stop=15, webhook=True) as here:
        await here.apply(gpu_group(replicas=1, size=2, mode=mode))
        deleted = note_deletions(here)
        handler = TerminationHandler(here.api.as_user(TerminationHandler.USER))
        assert await handler.interrupt(interrupted) == []
        assert deleted["llm-engine-0-1"] - deleted["llm-engine-0-0"] >= 15


@pytest.mark.parametrize("taints", [True, False])
@pytest.mark.parametrize("pattern", ["Stateful", "Stateless"])
async def test_instances_on_a_machine_that_is_about_to_stop_all_get_spares_at_once(pattern, taints):
    async with site(nodes=1, gpus=6, start=60, webhook=True) as here:
        group = gpu_group(replicas=3, size=2)
        group["spec"]["roles"][0]["annotations"] = {"rbg.workloads.x-k8s.io/role-instance-pattern": pattern}
        await here.apply(group)
        here.world.nodes.add(16)
        serving = here.count_serving(size=2)
        handler = TerminationHandler(here.api.as_user(TerminationHandler.USER))
        assert await handler.interrupt("n0", taints=taints) == []
        await anyio.sleep(5 * MINUTE)
        assert (min(serving), list(placement(here).values())) == (3, ["n1"] * 6)


async def test_spares_after_a_spot_notice_do_not_compete_for_too_few_gpus():
    async with site(nodes=1, gpus=8, start=60, webhook=True) as here:
        await here.apply(gpu_group(replicas=4, size=2))
        here.world.nodes.add(3)
        await TerminationHandler(here.api).taint("n0", "aws-node-termination-handler/spot-itn")
        await anyio.sleep(30)
        assert [pod.spec.node_name for pod in here.objects.list(Pod, SPARE_FOR)] == ["n1"] * 3 + [""]


@pytest.mark.parametrize("start", [1, 100])
async def test_the_spare_of_an_instance_on_a_deleted_node_stays(start):
    async with site(nodes=2, start=start) as here:
        await here.apply(gpu_group(replicas=1))
        here.world.nodes.cordon("n0")
        await anyio.sleep(10)
        (spare,) = here.objects.list(Pod, SPARE_FOR)
        here.world.nodes.remove("n0")
        await anyio.sleep(39)
        assert here.objects.get(Pod, spare.key.name).metadata.uid == spare.metadata.uid


@pytest.mark.parametrize("lose", ["disconnect", "remove"])
@pytest.mark.parametrize("pattern", [{}, STATELESS])
@pytest.mark.parametrize("size", [1, 2])
async def test_a_spare_on_a_lost_node_is_made_again_at_once(lose, pattern, size):
    async with site(nodes=1, start=20, webhook=True) as here:
        await here.apply(gpu_group(replicas=1, size=size, annotations=pattern))
        here.world.nodes.add(16)
        serving, drain = here.count_serving(size=size), asyncio.create_task(Kubectl(here.api).drain("n0", 58))
        await anyio.sleep(10)
        here.world.nodes.add(16)
        getattr(here.world.nodes, lose)("n1")
        assert (await drain, min(serving)) == (True, 1)


async def test_a_caller_that_asks_once_for_a_worker_has_the_leader_stopped_first():
    async with site(nodes=3, stop=5, webhook=True) as here:
        await here.apply(gpu_group(replicas=1, size=2))
        assert len(set(placement(here).values())) == 2
        deleted = note_deletions(here)
        assert not await OneShot(here.api).evict(here.objects.get("pods", "llm-engine-0-1"))
        await anyio.sleep(MINUTE)
        assert deleted["llm-engine-0-1"] - deleted["llm-engine-0-0"] >= 5


async def test_a_caller_that_asks_once_gets_an_instance_moved():
    async with site(webhook=True) as here:
        await here.apply(gpu_group(replicas=1))
        (old,), serving = here.objects.list("pods"), here.count_serving()
        assert not await OneShot(here.api).evict(old)
        await anyio.sleep(MINUTE)
        (new,) = here.objects.list(Pod)
        assert (new.metadata.uid != old["metadata"]["uid"], min(serving)) == (True, 1)
