"""Bad releases, refusals and dead nodes, with the real server's admission and garbage collection."""

from contextlib import asynccontextmanager

from tests.support import ApiError, condition, eventually, is_ready, uids
from tests.support.groups import GROUPS, NO_EXTRA, pod_template, policy, ready_instances, role
from tests.support.scenarios import scenarios
from tests.support.specs import manifest
from understudy.controllers.api import labels
from understudy.controllers.api.surge import OPT_IN

BAD = "engine:never-ready"


@asynccontextmanager
async def operator(operators):
    operators.expect_forbidden("not today")
    operators.expect_forbidden("exceeded quota")
    await operators.start()
    yield


scenario = scenarios(operator)


async def started(tenant, *roles, **options):
    await tenant.apply(manifest(*roles, **options))
    await tenant.wait_condition(GROUPS, "demo")
    return uids(await tenant.list("pods"))


async def wait_for_pods(tenant, holds):
    async def check():
        pods = await tenant.list("pods")
        assert holds(pods), [(pod["metadata"]["name"], image(pod), is_ready(pod)) for pod in pods]
        return True

    await eventually(check)


def image(pod):
    return pod["spec"]["containers"][0]["image"]


@asynccontextmanager
async def refusing(tenant, group, resource, operation, allowed="false"):
    """An admission policy for the tenant's namespace. It takes a moment to come into force."""
    version, metadata = "admissionregistration.k8s.io/v1", {"name": tenant.namespace}
    rule = {"apiGroups": [group], "apiVersions": ["v1"], "operations": [operation], "resources": [resource]}
    probes = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["secrets"]}
    selector = {"matchLabels": {"kubernetes.io/metadata.name": tenant.namespace}}
    spec = {
        "matchConstraints": {"resourceRules": [rule, probes], "namespaceSelector": selector},
        "validations": [
            {"expression": f"request.resource.resource != 'secrets' && ({allowed})", "message": "not today"}
        ],
    }
    binding = {"policyName": tenant.namespace, "validationActions": ["Deny"]}
    for kind, body in (("ValidatingAdmissionPolicy", spec), ("ValidatingAdmissionPolicyBinding", binding)):
        await tenant.create({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": body})

    async def is_in_force():
        try:
            await tenant.create(
                {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "x"}}, dryRun="All"
            )
        except ApiError as error:
            return "not today" in str(error)

    try:
        await eventually(is_in_force)
        yield
    finally:
        await tenant.delete("validatingadmissionpolicybindings", tenant.namespace)
        await tenant.delete("validatingadmissionpolicies", tenant.namespace)


@scenario
async def test_a_bad_release_gets_no_second_instance_from_a_failure_or_from_scaling(tenant):
    await started(tenant, role(replicas=3, size=2))
    async with tenant.record() as pods:
        for replicas, ready in ((3, 2), (2, 2), (1, 1), (3, 2)):
            await tenant.apply(manifest(role(replicas=replicas, size=2, pod=pod_template(BAD, 2))))
            await tenant.wait_condition(GROUPS, "demo", status="False")
            await wait_for_pods(
                tenant,
                lambda now, ready=ready: len(ready_instances(now, 2)) == ready and len(now) == 2 * ready + 2,
            )
        before = uids(await tenant.list("pods"))
        await tenant.delete("pods", "demo-engine-0-1")
        await wait_for_pods(
            tenant,
            lambda now: (
                len(ready_instances(now, 2)) == 2
                and uids(now)["demo-engine-0-0"] != before["demo-engine-0-0"]
            ),
        )
    assert max(pods.counts(lambda pod: image(pod) == BAD)) == 2


@scenario
async def test_a_pod_that_a_limit_range_makes_invalid_is_tried_again(tenant):
    await started(tenant, role(pod=pod_template(resources={"requests": {"cpu": "500m"}})))
    limits = {"limits": [{"type": "Container", "default": {"cpu": "100m"}}]}
    await tenant.create({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "l"}, "spec": limits})
    await tenant.delete("pods", "demo-engine-0")
    await tenant.wait_condition(GROUPS, "demo", status="False", reason="PodRefused")
    await tenant.delete("limitranges", "l")
    await tenant.wait_condition(GROUPS, "demo")


@scenario
async def test_an_instance_serves_on_while_its_update_in_place_is_refused(tenant):
    before = await started(tenant, role(size=2))
    async with refusing(tenant, "", "pods", "UPDATE", "object.spec.containers == oldObject.spec.containers"):
        await tenant.apply(manifest(role(size=2, pod=pod_template("engine:2"), update=NO_EXTRA)))
        group = await tenant.wait_condition(GROUPS, "demo", "Stalled", reason="WriteRefused")
        assert "not today" in condition(group, "Stalled")["message"]
        assert {image(pod) for pod in await tenant.wait_pods(2)} == {"engine:1"}
    await tenant.wait_condition(GROUPS, "demo")
    pods = await tenant.list("pods")
    assert uids(pods) == before and {image(pod) for pod in pods} == {"engine:2"}


@scenario
async def test_a_group_heals_while_its_budget_is_refused(tenant):
    async with refusing(tenant, "policy", "poddisruptionbudgets", "CREATE"):
        before = await started(tenant, role(size=2), annotations={OPT_IN: "enabled"})
        await tenant.delete("pods", "demo-engine-0-1")
        await wait_for_pods(
            tenant,
            lambda now: ready_instances(now, 2) and set(uids(now).values()).isdisjoint(before.values()),
        )
        await tenant.wait_condition(GROUPS, "demo", "Stalled", reason="WriteRefused")
    await tenant.wait_condition(GROUPS, "demo", "Stalled", "False")


@scenario
async def test_a_leader_gets_no_traffic_while_its_workers_node_is_unreachable(new_tenant):
    tenant = await new_tenant(nodes=0)
    for name in ("leader", "worker"):
        await tenant.add_node({"for": name})
    pattern = {
        f"{name}TemplatePatch": {"spec": {"nodeSelector": {"for": name}}} for name in ("leader", "worker")
    }
    before = await started(tenant, role(size=2, pattern=pattern))
    await tenant.sim.kill_node(tenant.nodes[1])
    await wait_for_pods(tenant, lambda now: not any(map(is_ready, now)))
    await tenant.sim.revive_node(tenant.nodes[1])
    assert uids(await tenant.wait_pods(2)) == before


@scenario
async def test_a_group_that_is_made_again_takes_back_its_orphans(tenant):
    before = await started(tenant, role(replicas=2, size=2))
    await tenant.kubectl("delete", "rbg", "demo", "--cascade=orphan")
    assert await started(tenant, role(replicas=2, size=2)) == before
    assert all(pod["metadata"]["ownerReferences"] for pod in await tenant.list("pods"))


@scenario
async def test_matched_roles_roll_with_every_router_keeping_its_engines_and_workers_their_leader(new_tenant):
    def roles(version):
        router = role("router", dependencies=["engine"])
        return role(replicas=2, size=2, pod=pod_template(version=version)), router

    def revisions(pods, name):
        own = (
            pod["metadata"]["labels"] for pod in pods if pod["metadata"]["labels"][labels.ROLE_NAME] == name
        )
        return {each[labels.MATCHED_REVISION] for each in own}

    tenant = await new_tenant(stop_delay=1)
    await tenant.create(policy(["engine", "router"], rollingUpdate={"matchRevisions": True}))
    await tenant.wait_condition("coordinatedpolicies", "demo", status="False")
    before = await started(tenant, *roles(1))
    async with tenant.record() as pods:
        await started(tenant, *roles(2))
        assert set(uids(await tenant.wait_pods(5)).values()).isdisjoint(before.values())
    for state in pods.states():
        by_name = {pod["metadata"]["name"]: pod for pod in state}
        serving = [by_name[f"{instance}-0"] for instance in ready_instances(state, 2)]
        assert revisions(state, "router") <= revisions(serving, "engine")
        for name in ("demo-engine-0", "demo-engine-1"):
            if "deletionTimestamp" in by_name.get(f"{name}-1", {}).get("metadata", {}):
                assert f"{name}-0" not in by_name


@scenario
async def test_a_role_of_one_serves_through_a_bad_release_and_a_good_one(tenant):
    before = await started(tenant, role(update={"paused": False}))
    async with tenant.record() as pods:
        await tenant.apply(manifest(role(pod=pod_template(BAD), update={"paused": False})))
        await wait_for_pods(tenant, lambda pods: [image(pod) for pod in pods] == ["engine:1", BAD])
        await tenant.apply(manifest(role(pod=pod_template("engine:2"), update={"paused": False})))
        await wait_for_pods(tenant, lambda pods: [image(pod) for pod in pods] == ["engine:2"])
    assert pods.fewest_ready() == 1 and uids(await tenant.list("pods")) == before


@scenario
async def test_a_role_of_one_is_replaced_without_an_extra_that_its_quota_refuses(tenant):
    before = await started(tenant, role())
    quota = {"metadata": {"name": "q"}, "spec": {"hard": {"pods": "1"}}}
    await tenant.apply({"apiVersion": "v1", "kind": "ResourceQuota", **quota})

    async def is_counted():
        return (await tenant.get("resourcequotas", "q")).get("status", {}).get("used") == {"pods": "1"}

    await eventually(is_counted)
    await tenant.apply(manifest(role(pod=pod_template("engine:2"))))
    await wait_for_pods(tenant, lambda pods: [image(pod) for pod in pods if is_ready(pod)] == ["engine:2"])
    await eventually(lambda: tenant.events(reason="ReplacedWithoutExtra"))
    assert uids(await tenant.list("pods")) == before
