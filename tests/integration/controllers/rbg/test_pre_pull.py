"""`understudy.dev/pre-pull`, with the real scheduler and admission."""

from contextlib import asynccontextmanager

from tests.support import eventually, uids
from tests.support.groups import GROUPS, pod_template, role
from tests.support.scenarios import scenarios
from tests.support.specs import manifest
from understudy.controllers.api import labels
from understudy.controllers.api.controls import PRE_PULL

WARMUPS = "rolebasedgroupwarmups"


@asynccontextmanager
async def operator_under_a_quota(operators):
    operators.expect_forbidden("failed quota")
    yield await operators.start()


scenario = scenarios(operator_under_a_quota)


def release(image):
    pod = pod_template(image, resources={"requests": {"cpu": "1"}})
    engines = role(replicas=2, pod=pod, update={"type": "RecreatePod"})
    return manifest(engines, annotations={PRE_PULL: "true"})


async def rolled_out(tenant, image):
    async def check():
        pods = await tenant.list("pods")
        return [pod["spec"]["containers"][0]["image"] for pod in pods] == [image] * 2

    await eventually(check, timeout=90)
    assert await tenant.list(WARMUPS) == []
    return await tenant.wait_pods(2)


@scenario
async def test_a_bad_image_takes_nothing_and_a_good_one_lands_where_it_was_pulled(new_tenant):
    tenant = await new_tenant(nodes=5)
    await tenant.apply(release("engine:1"))
    before = await tenant.wait_pods(2)
    await tenant.apply(release("engine:unpullable"))

    async def says_why():
        return "ImagePullBackOff" in str((await tenant.get(GROUPS, "demo"))["status"]["conditions"])

    await eventually(says_why)
    assert uids(await tenant.list("pods", labels.ROLE_NAME)) == uids(before)
    await tenant.apply(release("engine:2"))
    after = await rolled_out(tenant, "engine:2")
    assert {pod["spec"]["nodeName"] for pod in after} <= {pod["spec"]["nodeName"] for pod in before}


@scenario
async def test_a_quota_that_refuses_the_pull_holds_up_no_rollout(tenant):
    await tenant.apply(release("engine:1"))
    await tenant.wait_pods(2)
    quota = {"metadata": {"name": "q"}, "spec": {"hard": {"requests.cpu": "10"}}}
    await tenant.apply({"apiVersion": "v1", "kind": "ResourceQuota", **quota})

    async def is_counted():
        return (await tenant.get("resourcequotas", "q")).get("status", {}).get("used")

    await eventually(is_counted)
    await tenant.apply(release("engine:2"))
    await rolled_out(tenant, "engine:2")
    assert "PrePullSkipped" in {event["reason"] for event in await tenant.list("events")}
