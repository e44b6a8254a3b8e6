"""What the person on call sees, and what mends a hang, on a real control plane."""

from contextlib import asynccontextmanager

from tests.support import condition, eventually, is_ready, uids
from tests.support.drains import understudy
from tests.support.groups import GROUPS, ready_instances, role
from tests.support.scenarios import scenarios
from tests.support.specs import manifest
from understudy.controllers.api.group_status import KEEP_FAILED, UNREADY_DEADLINE
from understudy.runtime.testing.pods import BEHAVIOUR


@asynccontextmanager
async def one_operator(operators):
    await operators.start()
    yield


scenario = scenarios(one_operator)


async def started(tenant, annotations):
    await tenant.apply(manifest(role(size=2), annotations=annotations))
    await tenant.wait_condition(GROUPS, "demo")
    return uids(await tenant.list("pods"))


async def hang(tenant, pod):
    await tenant.patch("pods", pod, {"metadata": {"annotations": {BEHAVIOUR: "never-ready"}}})


@scenario
async def test_a_hang_shows_as_down_and_is_mended_at_its_deadline(new_tenant, shared):
    tenant = await new_tenant()
    before = await started(tenant, {})
    await hang(tenant, "demo-engine-0-1")

    async def is_shown():
        return (await tenant.kubectl("get", "rbg", "--no-headers")).split()[1:3] == ["False", "Down"]

    await eventually(is_shown)
    assert condition(await tenant.get(GROUPS, "demo"), "Available")["reason"] == "RoleDown"
    await tenant.kubectl("annotate", "rbg", "demo", f"{UNREADY_DEADLINE}=2s")
    await tenant.kubectl("wait", "rbg/demo", "--for=condition=Available", "--timeout=60s")
    assert set(uids(await tenant.list("pods")).values()).isdisjoint(before.values())
    (failure,) = (await tenant.get(GROUPS, "demo"))["status"]["lastFailures"]
    assert (failure["pod"], failure["reason"]) == ("demo-engine-0-1", "Unready")


@scenario
async def test_a_failed_instance_is_kept_while_a_stand_in_serves(new_tenant, shared):
    tenant = await new_tenant()
    before = await started(tenant, {KEEP_FAILED: "1h"})
    await tenant.sim.crash("demo-engine-0-1")

    async def only_serving(instance, pods):
        found = await tenant.list("pods")
        return ready_instances(found, 2) == [instance] and len(found) == pods and found

    pods = await eventually(lambda: only_serving("demo-engine-1", 4))
    assert before.items() <= uids(pods).items() and sum(map(is_ready, pods)) == 2
    summary = "container main: Error, exit code 1"
    _, shown, _ = await understudy(tenant.kubeconfig, "status", "demo")
    assert "kept for debugging" in shown and summary in shown

    async def is_warned_of():
        return summary in await tenant.kubectl("events", "--for=rbg/demo", "--types=Warning")

    await eventually(is_warned_of)
    await tenant.kubectl("delete", "pod", "demo-engine-0-1", "--wait=false")
    pods = await eventually(lambda: only_serving("demo-engine-0", 2))
    assert set(uids(pods).values()).isdisjoint(before.values())
