"""The serving benchmark's short form, with the real routers, and examples/sglang.yaml on the same models."""

from dataclasses import replace

import anyio

from bench.serving.clients import Load, traffic
from bench.serving.scenario import SETUPS, measure
from bench.serving.site import Served, own_nodes
from tests.support import eventually, is_serving
from tests.support.paths import ROOT
from tests.support.scenarios import scenarios

scenario = scenarios()

LOAD = Load(rate=10, tokens=4)


def nodes_of(tenant, **options):
    return own_nodes(tenant.cluster, tenant, lambda _, **node: tenant.add_node(**node), **options)


async def counts_of(new_tenant, operator, setup, change):
    async with nodes_of(await new_tenant(nodes=0)) as kubelet:
        counts, timeline = await measure(kubelet, operator, replace(SETUPS[setup], decodes=2), change, LOAD)
    assert counts["sent"] > 50 and (counts["cut"], counts["failed"], counts["stuck"]) == (0, 0, 0), timeline
    return counts


@scenario
async def test_an_in_place_update_loses_no_request_through_smg(new_tenant, shared):
    await counts_of(new_tenant, shared, "smg", "image")


@scenario
async def test_a_new_image_loses_no_request_through_sglang_router(new_tenant, shared):
    await counts_of(new_tenant, shared, "sglang-router", "image")


@scenario
async def test_a_matched_rollout_loses_and_mixes_none_through_sglang_router(new_tenant, shared):
    assert (await counts_of(new_tenant, shared, "matched", "recreate"))["mixed"] == 0


@scenario
async def test_the_clients_notice_when_a_worker_stops_before_its_leader(new_tenant):
    tenant = await new_tenant(nodes=0)
    async with nodes_of(tenant) as kubelet:
        served = Served(kubelet, replace(SETUPS["smg"], prefills=1, decodes=1, routers=1, pre_stop_seconds=1))
        await served.create()
        async with served.traffic(LOAD) as flow:
            await anyio.sleep(2)
            await tenant.delete("pods", "llm-decode-0-1")
    assert flow.counts()["cut"] > 0


@scenario
async def test_the_sglang_example_serves_and_can_be_scaled(new_tenant):
    tenant = await new_tenant(nodes=0)
    port = tenant.cluster.workspace.reserve_port()
    example = (ROOT / "examples/sglang.yaml").read_text().replace("8000", str(port))
    await add_model_volume(tenant)
    async with nodes_of(tenant, gpus=8) as kubelet:
        await tenant.kubectl("apply", "--validate=strict", "--warnings-as-errors", "-f", "-", input=example)
        await tenant.wait_condition("rolebasedgroups", "llm")
        await eventually(lambda: [is_serving(each.pod) for each in kubelet.pods.values()] == [True] * 12)
        async with traffic(kubelet, await tenant.get("services", "llm"), LOAD) as flow:
            await anyio.sleep(2)
        assert flow.outcomes and not flow.mishaps()

        await tenant.wait_condition("horizontalpodautoscalers", "llm-decode", "AbleToScale")
        await tenant.patch("horizontalpodautoscalers", "llm-decode", {"spec": {"minReplicas": 4}})
        await tenant.wait_pods(14)


async def add_model_volume(tenant):
    size, shared = {"storage": "1Ti"}, {"accessModes": ["ReadOnlyMany"], "storageClassName": ""}
    claimed = {"claimRef": {"namespace": tenant.namespace, "name": "models"}, "hostPath": {"path": "/models"}}
    for kind, name, spec in (
        ("PersistentVolume", tenant.namespace, {"capacity": size, **claimed}),
        ("PersistentVolumeClaim", "models", {"resources": {"requests": size}}),
    ):
        await tenant.create(
            {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "spec": spec | shared}
        )
