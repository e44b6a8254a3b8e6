"""What only a real API server can show: its validation, admission, patches, budgets and evictions."""

from contextlib import asynccontextmanager

import pytest

from tests.support import ApiError, condition, eventually, is_ready, uids
from tests.support.groups import GROUPS, STATELESS, pod_template, policy, ready_instances, role
from tests.support.scenarios import scenarios
from tests.support.specs import manifest, variables
from understudy.controllers.api import labels
from understudy.controllers.api.surge import OPT_IN


@asynccontextmanager
async def operator_that_may_be_refused(operators):
    operators.expect_forbidden("violates PodSecurity|exceeded quota")
    await operators.start()
    yield


scenario = scenarios(operator_that_may_be_refused)


async def started(tenant, *roles, **options):
    await tenant.apply(manifest(*roles, **options))
    await tenant.wait_condition(GROUPS, "demo")
    return uids(await tenant.list("pods"))


async def stalled(tenant, reason):
    group = await tenant.wait_condition(GROUPS, "demo", "Stalled", reason=reason)
    return condition(group, "Stalled")["message"]


def quota(**hard):
    return {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": {"hard": hard}}


async def set_quota(tenant, **hard):
    await tenant.apply(quota(**hard))

    async def is_counted():
        status = (await tenant.get("resourcequotas", "q"))["status"]
        return status["hard"] == hard and status["used"].keys() == hard.keys()

    await eventually(is_counted)


@scenario
async def test_a_typo_takes_no_pod_down_and_names_the_field(tenant):
    before = await started(tenant, role(replicas=2, size=2))
    typo = {"workerTemplatePatch": {"spec": {"containers": [{"name": "main", "comand": ["x"]}]}}}
    await tenant.apply(manifest(role(replicas=2, size=2, pattern=typo)))
    message = await stalled(tenant, "InvalidPodTemplate")
    assert "workerTemplatePatch" in message and "comand" in message
    assert "comand" in await tenant.kubectl("get", "rbg")

    await tenant.apply(manifest(role(replicas=2, size=2, pod=pod_template(ports=[{"containerPort": 0}]))))
    assert "containerPort" in await stalled(tenant, "InvalidPodTemplate")
    assert await started(tenant, role(replicas=2, size=2)) == before
    assert len(await tenant.list("controllerrevisions")) == 1


@scenario
async def test_a_typo_in_a_first_spec_is_reported_and_then_corrected(tenant):
    await tenant.apply(manifest(role(pod=pod_template(imagePullPolicyy="Always"))))
    assert "imagePullPolicyy" in await stalled(tenant, "InvalidPodTemplate")
    assert len(await started(tenant, role())) == 1
    await tenant.wait_condition(GROUPS, "demo", "Stalled", "False")


@scenario
async def test_pod_security_is_found_out_before_any_pod_goes(tenant):
    level = {"pod-security.kubernetes.io/enforce": "baseline"}
    await tenant.patch("namespaces", tenant.namespace, {"metadata": {"labels": level}})
    before = await started(tenant, role())
    await tenant.apply(manifest(role(pod=pod_template(securityContext={"privileged": True}))))
    assert "violates PodSecurity" in await stalled(tenant, "PodRefused")
    assert uids(await tenant.wait_pods(1)) == before


@scenario
async def test_a_full_quota_allows_a_rollout_but_not_a_pod_that_could_never_fit(tenant):
    def asking(cpu, version):
        return role(pod=pod_template(version=version, resources={"requests": {"cpu": cpu}}))

    await set_quota(tenant, **{"requests.cpu": "500m"})
    await started(tenant, asking("500m", 1))
    before = await started(tenant, asking("500m", 2))
    await tenant.apply(manifest(asking("600m", 2)))
    assert "requests.cpu=600m" in await stalled(tenant, "QuotaExceeded")
    assert uids(await tenant.wait_pods(1)) == before


@scenario
async def test_images_change_in_place_once_the_pods_are_out_of_service(tenant):
    def roles_at(image):
        update = {"inPlaceUpdateStrategy": {"gracePeriodSeconds": 2}}
        pod = pod_template(image)
        probed = role("probed", 2, pod=pod_template(image, readinessProbe={"tcpSocket": {"port": 80}}))
        return role(replicas=2, size=2, pod=pod, update=update), role("solo", pod=pod, update=update), probed

    before = await started(tenant, *roles_at("engine:1"))
    async with tenant.record() as pods:
        assert await started(tenant, *roles_at("engine:2")) == before
    assert all(ready_instances(state, 2) for state in pods.states())
    for name in before:
        history = [pod for state in pods.states() for pod in state if pod["metadata"]["name"] == name]
        last_old = [pod for pod in history if pod["spec"]["containers"][0]["image"] == "engine:1"][-1]
        assert not is_ready(last_old) and history[-1]["status"]["containerStatuses"][0]["restartCount"] == 1


async def roll_with_a_surge_and_back(tenant, mode):
    def role_at(version):
        update = {"maxSurge": 1, "maxUnavailable": 0}
        return role(size=2, pod=pod_template(version=version), update=update, annotations=mode)

    await started(tenant, role_at(1))
    async with tenant.record() as pods:
        for version in (2, 1):
            await started(tenant, role_at(version))
            await tenant.wait_pods(2)
    assert all(ready_instances(state, 2) and len(state) <= 4 for state in pods.states())


@scenario
async def test_a_stateful_surge_rollout_and_its_rollback_never_lose_an_instance(new_tenant):
    await roll_with_a_surge_and_back(await new_tenant(ready_delay=1), {})


@scenario
async def test_a_stateless_surge_rollout_and_its_rollback_never_lose_an_instance(new_tenant):
    await roll_with_a_surge_and_back(await new_tenant(ready_delay=1), STATELESS)


@scenario
async def test_each_kind_of_failure_rebuilds_once(tenant):
    await started(tenant, role(replicas=4, size=2))
    async with tenant.record() as pods:
        await tenant.sim.crash("demo-engine-0-1")
        await tenant.sim.fail("demo-engine-1-1")
        await tenant.sim.succeed("demo-engine-2-0")
        await tenant.delete("pods", "demo-engine-3-0")
        await eventually(lambda: len(pods.created()) >= 8)
        await tenant.wait_pods(8)
        group = await tenant.wait_condition(GROUPS, "demo")
    assert len(pods.created()) == 8
    assert [each["restartCount"] for each in group["status"]["instances"]] == [1] * 4


@scenario
async def test_our_budget_refuses_a_ready_pod_and_lets_an_unready_one_go(tenant):
    await started(tenant, role(replicas=2, size=2), annotations={OPT_IN: "disabled"})
    await tenant.sim.configure("pods", "demo-engine-1-1", behaviour="never-ready")
    await tenant.patch(GROUPS, "demo", {"metadata": {"annotations": {OPT_IN: "enabled"}}})

    async def is_counted():
        status = (await tenant.get("poddisruptionbudgets", "demo-understudy"))["status"]
        return (status.get("observedGeneration"), status["currentHealthy"], status["disruptionsAllowed"]) == (
            1,
            2,
            0,
        )

    await eventually(lambda: tenant.find("poddisruptionbudgets", "demo-understudy"))
    await eventually(is_counted)
    with pytest.raises(ApiError, match="disruption budget"):
        await tenant.evict("demo-engine-0-0")
    await tenant.evict("demo-engine-1-0")


@scenario
async def test_paced_scaling_counts_instances_that_the_real_scheduler_has_placed(new_tenant):
    tenant = await new_tenant(nodes=0)
    pod = pod_template(resources={"requests": {"cpu": "1"}})
    await tenant.add_node(capacity={"cpu": "6"})
    await tenant.apply(policy(["engine"], scaling={"maxSkew": "50%", "progression": "OrderScheduled"}))
    await tenant.apply(manifest(role(replicas=4, size=4, pod=pod)))

    async def is_held():
        group = await tenant.get(GROUPS, "demo")
        return group["status"]["roleStatuses"][0]["replicas"] == 2

    await eventually(is_held)
    assert len({each["metadata"]["labels"][labels.INSTANCE_NAME] for each in await tenant.list("pods")}) == 2
    await tenant.wait_condition("coordinatedpolicies", "demo")
    await tenant.add_node(capacity={"cpu": "10"})
    await tenant.wait_pods(16)


@scenario
async def test_a_new_checksum_restarts_the_pods_within_the_budget(tenant):
    def configured(checksum):
        return role(replicas=2, size=2, pod=pod_template(annotations={"checksum/config": checksum}))

    before = await started(tenant, configured("1"))
    async with tenant.record() as pods:
        after = await started(tenant, configured("2"))
    assert after.keys() == before.keys() and set(after.values()).isdisjoint(before.values())
    assert all(ready_instances(state, 2) for state in pods.states())


@scenario
async def test_an_init_container_can_find_its_leader(tenant):
    own = [
        {"name": "LEADER", "value": "$(RBG_LWP_LEADER_ADDRESS):80"},
        {"name": "RBG_ROLE_NAME", "value": "x"},
    ]
    pod = pod_template()
    pod["spec"]["initContainers"] = [{"name": "wait", "image": "init:1", "env": own}]
    await started(tenant, role(size=2, pod=pod))
    worker = await tenant.get("pods", "demo-engine-0-1")
    leader = f"demo-engine-0-0.s-demo-engine.{tenant.namespace}:80"
    expected = variables(worker) | {"LEADER": leader, "RBG_ROLE_NAME": "x"}
    assert variables(worker, field="initContainers") == expected
    assert "/etc/rbg" in [each["mountPath"] for each in worker["spec"]["initContainers"][0]["volumeMounts"]]
