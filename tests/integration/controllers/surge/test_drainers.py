"""The modelled drainers against a real control plane, which also pins what the models take for granted."""

from contextlib import asynccontextmanager
from datetime import UTC, datetime

import anyio

from tests.support import budget, chart, deployment, eventually, is_serving, names, pod, rbac, specs, template
from tests.support.drains import (
    ALWAYS,
    ENABLED,
    crowded,
    drain,
    engines,
    eviction_code,
    fewest_ready_instances,
    fill,
    guarded,
    of_app,
    wait_clean,
    wait_surge,
    wait_webhook,
)
from tests.support.groups import role
from tests.support.scenarios import scenarios
from understudy.runtime.testing.api import Api
from understudy.runtime.testing.drainers import ClusterAutoscaler, Karpenter, OneShot


@asynccontextmanager
async def with_webhook(operators):
    """As the chart's defaults set it up, but on a loopback port in place of its Service."""
    home = operators.home
    objects, port = chart.render(namespace=home.namespace), home.cluster.workspace.reserve_port()
    configurations = chart.of_kind(objects, "ValidatingWebhookConfiguration")
    (configuration,) = (each for each in configurations if each["metadata"]["name"] == "understudy")
    client = configuration["webhooks"][0]["clientConfig"]
    client["url"] = f"https://127.0.0.1:{port}{client.pop('service').get('path', '')}"
    await home.apply(chart.only(objects, "Secret"))
    await home.apply(configuration)
    flags = [arg for arg in chart.container(chart.only(objects, "Deployment"))["args"] if "--webhook-" in arg]
    operator = await operators.start(
        *flags, f"--webhook-bind-address=127.0.0.1:{port}", "--webhook-host=127.0.0.1"
    )
    async with home.cluster.api() as elsewhere:  # it leaves out the operator's own namespace
        await wait_webhook(elsewhere)
    yield operator


scenario = scenarios(with_webhook)


@scenario
async def test_cluster_autoscaler_removes_a_node_with_a_deployment_and_a_group(new_tenant):
    tenant = await crowded(
        new_tenant, deployment("web", annotations=ALWAYS), engines(replicas=1, size=2), pods=3
    )
    async with tenant.record() as pods:
        assert await ClusterAutoscaler(tenant).scale_down(tenant.nodes[0])
        await wait_clean(tenant, 3)
    assert (pods.fewest_ready(of_app("web")), fewest_ready_instances(pods, "llm", 2)) == (1, 1)


@scenario
async def test_karpenter_removes_a_node_with_a_held_pod(new_tenant):
    tenant = await crowded(new_tenant, *guarded("web"), pods=1, ready_delay=2)
    async with tenant.record() as pods:
        await Karpenter(tenant).terminate(tenant.nodes[0])
        await wait_clean(tenant, 1)
    assert (pods.fewest_ready(), len(pods.created())) == (1, 1)


@scenario
async def test_a_replacement_stays_when_a_spot_node_is_deleted_before_any_eviction(new_tenant):
    tenant = await crowded(new_tenant, *guarded("web"), pods=1)
    await Karpenter(tenant).taint(tenant.nodes[0], "aws-node-termination-handler/spot-itn")
    surge = await wait_surge(tenant, "Released")
    await tenant.delete("nodes", tenant.nodes[0])
    await wait_surge(tenant, "Completed", "Superseded")
    assert names(filter(is_serving, await tenant.list("pods"))) == [surge["status"]["replacement"]]


@scenario
async def test_under_a_shared_budget_each_pod_waits_for_its_own_replacement(new_tenant):
    objects = [budget("all", ENABLED, minAvailable=3, selector={})] + [deployment(name) for name in "abc"]
    tenant = await crowded(new_tenant, *objects, pods=3, spare_node="never-ready")
    async with tenant.record() as pods:
        await tenant.cordon(tenant.nodes[0])
        old = names(await tenant.list("pods"))
        assert [(await eviction_code(tenant, name))[0] for name in old] == [429] * 3
        await eventually(lambda: len(pods.created()) == 3)
        await tenant.sim.configure("pods", max(pods.created()), behaviour="run")
        await wait_surge(tenant, "Completed", workload="c")
        assert [(await eviction_code(tenant, name))[0] for name in old[:2]] == [429] * 2
        await tenant.sim.configure("nodes", tenant.nodes[1], behaviour="run")
        await drain(tenant)
    assert [pods.fewest_ready(of_app(name)) for name in "abc"] == [1] * 3


@scenario
async def test_a_rollouts_extra_pod_frees_no_other_workloads_pod(new_tenant):
    tenant = await crowded(new_tenant, deployment("a"), deployment("b"), pods=2)
    await tenant.cordon(tenant.nodes[0])
    rolling = deployment("c")
    rolling["spec"]["minReadySeconds"] = 500
    await fill(tenant, rolling, budget("all", ENABLED, minAvailable=3, selector={}), pods=3)
    async with tenant.record() as pods:
        # The old pod stays until the new one is available, which is as soon as the wait is lifted.
        await fill(
            tenant, rolling | {"spec": rolling["spec"] | deployment("c", image="engine:2")["spec"]}, pods=4
        )
        (first,) = names(await tenant.list("pods", "app=a"))
        assert (await eviction_code(tenant, first))[0] == 429
        await tenant.patch("deployments", "c", {"spec": {"minReadySeconds": 0}})
        await drain(tenant)
        await wait_clean(tenant, 3)
    assert pods.fewest_ready() == 3


@scenario
async def test_a_caller_that_asks_once_gets_its_pod_moved(new_tenant):
    tenant = await crowded(new_tenant, *guarded("web"), pods=1)
    (old,) = names(await tenant.list("pods"))
    async with tenant.record() as pods:
        assert not await OneShot(tenant).move(old, namespace=tenant.namespace)
        await wait_surge(tenant, "Completed", "PodLeft")
    assert pods.fewest_ready() == 1


@asynccontextmanager
async def as_termination_handler(tenant, node):
    """A client with the token of the handler's pod on that node."""
    name, cluster = "aws-node-termination-handler", tenant.cluster
    await cluster.service_account_token(tenant.namespace, name)
    rules = [{"apiGroups": [""], "resources": ["pods/eviction"], "verbs": ["create"]}]
    await rbac.grant(
        tenant, f"system:serviceaccount:{tenant.namespace}:{name}", name, rules, tenant.namespace
    )
    await tenant.create(pod(node, serviceAccountName=name, nodeName=node))
    token = await tenant.kubectl(
        "create", "token", name, "--bound-object-kind=Pod", f"--bound-object-name={node}"
    )
    async with Api(cluster.server, cluster.authority.certificate, token.strip(), tenant.namespace) as api:
        yield api


@scenario
async def test_a_closed_budget_holds_no_pod_until_its_spot_machine_stops(new_tenant):
    tenant = await crowded(new_tenant, *guarded("far"), *guarded("near"), pods=2, spare_node="never-ready")
    far, near = names(await tenant.list("pods"))
    await tenant.cordon(tenant.nodes[0])
    for name, node in ((far, tenant.nodes[1]), (near, tenant.nodes[0])):
        async with as_termination_handler(tenant, node) as handler:
            assert (await eviction_code(handler, name))[0] == 429
        status = (await wait_surge(tenant, "Surging", workload=name.partition("-")[0]))["status"]
        hold = datetime.fromisoformat(status["leaveBy"]) - datetime.fromisoformat(status["startTime"])
        assert 79 <= hold.total_seconds() <= 81
        await tenant.patch("surges/status", name, {"status": {"leaveBy": datetime.now(UTC)}})
    await tenant.wait_gone("pods", near)
    assert is_serving(await tenant.get("pods", far))


@scenario
async def test_a_drain_goes_on_when_the_node_of_its_replacements_dies(new_tenant):
    objects = *guarded("web"), engines(replicas=1, size=2)
    tenant = await crowded(new_tenant, *objects, pods=3, spare_node="never-ready")
    async with tenant.record() as pods, anyio.create_task_group() as tasks:
        tasks.start_soon(drain, tenant)

        async def replacements_are_placed():
            return len(await tenant.list("pods", fieldSelector=f"spec.nodeName={tenant.nodes[1]}")) == 3

        await eventually(replacements_are_placed)
        await anyio.sleep(1)  # timestamps count whole seconds
        await tenant.add_node()
        await tenant.sim.kill_node(tenant.nodes[1])
    assert (pods.fewest_ready(of_app("web")), fewest_ready_instances(pods, "llm", 2)) == (1, 1)


@scenario
async def test_a_spare_stays_off_a_node_that_it_tolerates_and_prefers(new_tenant):
    tenant = await new_tenant(nodes=2)
    here = {
        "matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": tenant.nodes[:1]}]
    }
    preferred = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": here}]}
    tolerant = template(tolerations=[{"operator": "Exists"}], affinity={"nodeAffinity": preferred})
    await tenant.apply(specs.manifest(role(pod=tolerant), name="llm", annotations=ENABLED))
    (before,) = await tenant.wait_pods(1)
    assert before["spec"]["nodeName"] == tenant.nodes[0]
    async with tenant.record() as pods:
        await drain(tenant)
        (after,) = await wait_clean(tenant, 1)
    assert (after["spec"]["nodeName"], len(pods.created())) == (tenant.nodes[1], 2)


@scenario
async def test_three_instances_leave_a_node_for_four_model_loads(new_tenant):
    tenant = await crowded(new_tenant, engines(replicas=3, size=1), pods=3, ready_delay=1)
    async with tenant.record() as pods:
        await drain(tenant)
        await wait_clean(tenant, 3)
    assert (len(pods.created()), fewest_ready_instances(pods, "llm", 1)) == (4, 3)
