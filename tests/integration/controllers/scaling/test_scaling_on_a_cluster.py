"""Adapters, sets and warmups under one operator, with the real HPA controller and scheduler."""

import json
import ssl
from contextlib import asynccontextmanager
from datetime import UTC, datetime

from aiohttp import web

from tests.support import condition, eventually, is_serving, names, template, uids
from tests.support.scaling import (
    ADAPTERS,
    AUTOSCALED,
    GROUPS,
    SETS,
    WARMUPS,
    action,
    adapter,
    groupset,
    preload,
    warmup,
)
from tests.support.scenarios import scenarios
from tests.support.specs import leader_worker, manifest, standalone
from understudy.controllers.api import labels
from understudy.runtime.host.endpoints import serving
from understudy.runtime.host.flags import Address

METRICS = "metrics.k8s.io"
TOTAL_MIB = 400

scenario = scenarios()


@asynccontextmanager
async def metrics_api(tenant):
    """A metrics server at which the selected pods share a fixed load, each with a whole instance's part."""

    async def discovery(request):
        pods = {
            "name": "pods",
            "singularName": "",
            "kind": "PodMetrics",
            "namespaced": True,
            "verbs": ["list"],
        }
        listing = {"kind": "APIResourceList", "groupVersion": f"{METRICS}/v1beta1", "resources": [pods]}
        return web.json_response(listing)

    async def usage(request):
        pods = await tenant.list("pods", request.query["labelSelector"])
        instances = {pod["metadata"]["labels"][labels.INSTANCE_NAME] for pod in pods}
        reading = {
            "timestamp": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
            "window": "15s",
            "containers": [{"name": "main", "usage": {"memory": f"{TOTAL_MIB // max(1, len(instances))}Mi"}}],
        }
        items = [{"metadata": {"name": name}, **reading} for name in names(pods)]
        return web.json_response(
            {"apiVersion": f"{METRICS}/v1beta1", "kind": "PodMetricsList", "items": items}
        )

    port, root, name = (
        tenant.cluster.workspace.reserve_port(),
        f"/apis/{METRICS}/v1beta1",
        f"v1beta1.{METRICS}",
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*tenant.cluster.authority.issue("metrics"))
    routes = [web.get(root, discovery), web.get(f"{root}/namespaces/{tenant.namespace}/pods", usage)]
    service = {"type": "ExternalName", "externalName": "localhost"}
    registration = {
        "group": METRICS,
        "version": "v1beta1",
        "service": {"namespace": tenant.namespace, "name": "metrics", "port": port},
        "insecureSkipTLSVerify": True,
        "groupPriorityMinimum": 100,
        "versionPriority": 100,
    }
    async with serving(Address("127.0.0.1", port), routes, tls):
        await tenant.create(
            {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "metrics"}, "spec": service}
        )
        head = {"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": name}}
        await tenant.create(head | {"spec": registration})
        try:
            await tenant.wait_condition("apiservices", name, "Available")
            yield
        finally:
            await tenant.delete("apiservices", name)


@scenario
async def test_an_hpa_scales_by_instances(tenant):
    """200 MiB each against a target of 100 asks for 4 instances. Counting pods would ask for 8."""
    target = {"type": "AverageValue", "averageValue": "100Mi"}
    hand_written = adapter("mine", role="engine")
    autoscaler = {
        "scaleTargetRef": {key: hand_written[key] for key in ("apiVersion", "kind")} | {"name": "mine"},
        "maxReplicas": 10,
        "metrics": [{"type": "Resource", "resource": {"name": "memory", "target": target}}],
        "behavior": {"scaleUp": {"policies": [{"type": "Pods", "value": 10, "periodSeconds": 15}]}},
    }
    async with metrics_api(tenant):
        await tenant.apply(manifest(leader_worker(size=2, replicas=2, **AUTOSCALED)))
        await tenant.apply(hand_written)
        await tenant.wait_pods(4)
        await tenant.wait_condition(ADAPTERS, "mine")
        head = {
            "apiVersion": "autoscaling/v2",
            "kind": "HorizontalPodAutoscaler",
            "metadata": {"name": "hpa"},
        }
        await tenant.apply(head | {"spec": autoscaler})

        async def decided():
            wanted = (await tenant.get(ADAPTERS, "mine"))["spec"]["replicas"]
            assert wanted != 2, (await tenant.get("horizontalpodautoscalers", "hpa")).get("status")
            return wanted

        assert await eventually(decided, "the HPA to scale") == 4
        await tenant.delete("horizontalpodautoscalers", "hpa")
        await tenant.wait_pods(8)
        await an_hpa_scales_a_set_by_groups(tenant, head, autoscaler)
    await eventually(lambda: scale_shows(tenant, ADAPTERS, "mine", 4))


async def an_hpa_scales_a_set_by_groups(tenant, head, autoscaler):
    """A cluster has only one metrics API, so this is part of that scenario."""
    await tenant.apply(groupset(leader_worker(size=2, replicas=2), name="scaled", replicas=2))
    selector = (await tenant.wait_condition(SETS, "scaled"))["status"]["selector"]
    before = uids(await tenant.list("pods"))
    target = autoscaler["scaleTargetRef"] | {"kind": "RoleBasedGroupSet", "name": "scaled"}
    await tenant.apply(
        head | {"metadata": {"name": "of-set"}, "spec": autoscaler | {"scaleTargetRef": target}}
    )
    await tenant.wait_pods(4, selector)
    assert (await tenant.get(SETS, "scaled"))["spec"]["replicas"] == 4
    assert before.items() <= uids(await tenant.list("pods")).items()
    await tenant.delete("horizontalpodautoscalers", "of-set")


async def scale_shows(tenant, kind, name, replicas):
    return (await tenant.get(f"{kind}/scale", name))["status"].get("replicas") == replicas


@scenario
async def test_kubectl_scales_and_reapplying_does_not(tenant, shared):
    await tenant.kubectl("apply", "-f", "-", input=json.dumps(manifest(standalone(replicas=2, **AUTOSCALED))))
    await tenant.wait_pods(2)
    await eventually(lambda: tenant.find(ADAPTERS, "demo-web"))
    await tenant.kubectl("scale", "rbgsa", "demo-web", "--replicas=4")
    before = uids(await tenant.wait_pods(4))
    await tenant.kubectl("apply", "-f", "-", input=json.dumps(manifest(standalone(**AUTOSCALED))))
    group = await tenant.wait_condition(GROUPS, "demo")
    assert group["spec"]["roles"][0]["replicas"] == 1 and uids(await tenant.list("pods")) == before
    await eventually(lambda: scale_shows(tenant, ADAPTERS, "demo-web", 4))
    await tenant.delete(GROUPS, "demo")
    await tenant.wait_gone(ADAPTERS, "demo-web")
    assert not shared.writes().where(resource=GROUPS, namespace=tenant.namespace)


@scenario
async def test_a_role_keeps_its_size_without_its_adapter_until_replicas_is_edited(tenant):
    await tenant.apply(manifest(standalone(replicas=0, **AUTOSCALED)))
    await eventually(lambda: tenant.find(ADAPTERS, "demo-web"))
    await tenant.kubectl("scale", "rbgsa", "demo-web", "--replicas=3")
    before = uids(await tenant.wait_pods(3))
    await tenant.apply(manifest(standalone(replicas=0)))
    await tenant.wait_gone(ADAPTERS, "demo-web")
    [status] = (await tenant.wait_condition(GROUPS, "demo"))["status"]["roleStatuses"]
    assert status["override"] == {"declaredReplicas": 0, "adapterRemoved": True}
    assert status["desiredReplicas"] == 3 and uids(await tenant.list("pods")) == before
    await tenant.apply(manifest(standalone(replicas=1)))
    await tenant.wait_pods(1)


@scenario
async def test_an_invalid_spec_holds_a_rollout_and_is_no_pause(tenant):
    stuck = {"replicas": 2, "pod": template("never-ready")}
    await tenant.apply(manifest(standalone(replicas=2)))
    await tenant.wait_condition(GROUPS, "demo")
    await tenant.apply(manifest(standalone(**stuck)))
    await tenant.wait_condition(GROUPS, "demo", "RollingUpdateInProgress", reason="Updating")
    await tenant.apply(manifest(standalone(**stuck, dependencies=["nobody"])))
    await tenant.wait_condition(GROUPS, "demo", "RollingUpdateInProgress", reason="Waiting")

    async def state():
        return (found := (await tenant.get(GROUPS, "demo"))["status"]["state"]) != "Rolling" and found

    assert await eventually(state) in ("Degraded", "Serving")


@scenario
async def test_a_set_rolls(tenant):
    def fleet(version):
        # The null takes a label out, and must reach the groups as it is.
        patch = {"metadata": {"labels": {"dropped": None}}, "spec": {"priorityClassName": None}}
        base = template(labels={"dropped": "yes"})
        base["spec"]["containers"][0]["env"] = [{"name": "VERSION", "value": version}]
        role = {"name": "web", "standalonePattern": {"templateRef": {"name": "base", "patch": patch}}}
        return groupset(role, replicas=2, group_spec={"roleTemplates": [{"name": "base", "template": base}]})

    await tenant.create(fleet("1"))
    await tenant.wait_condition(SETS, "fleet")
    await tenant.kubectl("scale", "rbgs", "fleet", "--replicas=3")
    before = uids(await tenant.wait_pods(3))
    await tenant.wait_condition(SETS, "fleet")
    async with tenant.record("pods") as history:
        edit = {"op": "replace", "path": "/spec/groupTemplate", "value": fleet("2")["spec"]["groupTemplate"]}
        await tenant.patch(SETS, "fleet", [edit])
        done = await tenant.wait_condition(SETS, "fleet")
        pods = await tenant.list("pods")
    assert history.fewest_ready() == 3
    assert history.deleted() == [f"fleet-{n}-web-{ordinal}" for n in (2, 1, 0) for ordinal in (0, 1)]
    assert all(map(is_serving, pods)) and set(uids(pods).values()).isdisjoint(before.values())
    assert not any("dropped" in pod["metadata"]["labels"] for pod in pods)
    assert done["status"]["updatedReplicas"] == 3 and await scale_shows(tenant, SETS, "fleet", 3)

    await tenant.create(groupset(standalone(), name="x" * 58))
    refused = await tenant.wait_condition(SETS, "x" * 58, "Stalled", reason="GroupRefused")
    assert "60 characters" in condition(refused, "Stalled")["message"]


@scenario
async def test_nodes_are_warmed(tenant):
    restricted = {"pod-security.kubernetes.io/enforce": "restricted"}
    await tenant.create(warmup("typo", targetNodes={"nodeNames": tenant.nodes, **action("")}))
    await tenant.wait_condition(WARMUPS, "typo", "Stalled", reason="PodRefused")
    await tenant.patch("namespaces", tenant.namespace, {"metadata": {"labels": restricted}})
    await tenant.create(
        warmup(targetNodes={"nodeNames": tenant.nodes, **preload("exit-0", "no-shell:exit-1")})
    )
    done = await tenant.wait_condition(WARMUPS, "warm", "Complete")
    assert (done["status"]["succeeded"], done["status"]["failed"]) == (2, 0)
    assert sorted(pod["spec"]["nodeName"] for pod in await tenant.list("pods")) == tenant.nodes
    await tenant.patch(WARMUPS, "warm", {"spec": {"policies": {"ttlSecondsAfterFinished": 0}}})
    await tenant.wait_gone(WARMUPS, "warm")
    await tenant.wait_pods(0)


@scenario
async def test_a_planner_that_compares_with_the_groups_spec_scales_out_and_back(tenant):
    async def plan(wanted):
        """As rbg-planner does: nothing unless the group is Ready and its spec has another count."""
        group = await tenant.wait_condition(GROUPS, "demo")
        if group["spec"]["roles"][0]["replicas"] != wanted:
            await tenant.patch(f"{ADAPTERS}/scale", "demo-web", {"spec": {"replicas": wanted}})

    await tenant.apply(manifest(standalone(replicas=0, **AUTOSCALED)))
    await eventually(lambda: tenant.find(ADAPTERS, "demo-web"))
    await tenant.kubectl("scale", "rbgsa", "demo-web", "--replicas=1")
    await tenant.wait_pods(1)
    for wanted in (4, 1):
        await plan(wanted)
        await tenant.wait_pods(wanted)


@scenario
async def test_the_scale_subresource_leaves_out_a_rollouts_extra(tenant):
    def version(image):
        surge = {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}
        return manifest(standalone(pod=template(image), replicas=2, rolloutStrategy=surge, **AUTOSCALED))

    async def shows_only_its_own():
        assert (await tenant.get(GROUPS, "demo"))["status"]["roleStatuses"][0]["replicas"] == 3
        scale = (await tenant.get(f"{ADAPTERS}/scale", "demo-web"))["status"]
        selected = names(await tenant.list("pods", scale["selector"]))
        assert (scale["replicas"], selected) == (2, ["demo-web-0", "demo-web-1"])
        return True

    await tenant.apply(version("engine:1"))
    await tenant.wait_condition(GROUPS, "demo")
    await tenant.apply(version("engine:never-ready"))
    await eventually(shows_only_its_own)


@scenario
async def test_a_lost_group_comes_back_on_the_template_that_last_served(tenant):
    await tenant.apply(groupset(standalone(), replicas=2))
    await tenant.wait_condition(SETS, "fleet")
    await tenant.apply(groupset(standalone(pod=template("engine:never-ready")), replicas=2))
    await tenant.wait_condition(GROUPS, "fleet-1", status="False")
    async with tenant.record() as pods:
        await tenant.delete(GROUPS, "fleet-0")
        await eventually(pods.created)
    await tenant.wait_pods(1, f"{labels.GROUP_NAME}=fleet-0")
    await tenant.apply(groupset(standalone(), replicas=2))
    assert "trial" not in (await tenant.wait_condition(SETS, "fleet"))["status"]
