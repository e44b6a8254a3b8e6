"""What each step in the life of the nine-pod group costs. Each scenario has a group of its own."""

from contextlib import asynccontextmanager

import anyio

from tests.support import condition, eventually, is_serving, uids
from tests.support.groups import GROUPS, nine_pods, ready_instances
from tests.support.scenarios import Barrier, scenarios

QUIET = 9
"""Seconds. A status that is put off lands within 8 of the last change, and belongs to its step's cost."""


class Restart(Barrier):
    """The operator restarts once, when every scenario's group is Ready and its creation is paid for."""

    def __init__(self, operator):
        super().__init__(self._restart)
        self.operator = operator

    async def _restart(self):
        self.ready_groups = await self.operator.metric("understudy_groups", ready="true", stalled="false")
        self.mark = self.operator.mark()
        await self.operator.restart()

    async def cost(self, tenant, since):
        """The writes in the tenant's namespace or in none, once there has been no more for a while."""

        def count():
            return sum(each.namespace in (tenant.namespace, "") for each in self.operator.writes(since))

        writes, changed_at = count(), anyio.current_time()
        while anyio.current_time() < changed_at + QUIET:
            await anyio.sleep(0.5)
            if (latest := count()) != writes:
                writes, changed_at = latest, anyio.current_time()
        return writes


@asynccontextmanager
async def one_restart(operators):
    yield Restart(await operators.start("--no-leader-elect"))


scenario = scenarios(one_restart)


async def settled_across_the_restart(new_tenant, shared):
    """The tenant, and its pods' UIDs."""
    tenant = await new_tenant(ready_delay=1)
    await tenant.apply(nine_pods())
    await tenant.wait_condition(GROUPS, "demo")
    await shared.cost(tenant, None)
    before = uids(await tenant.wait_pods(9))
    await shared.wait()
    return tenant, before


@scenario
async def test_creation_starts_the_router_last_and_costs_at_most_30_writes(new_tenant, shared):
    tenant = await new_tenant(ready_delay=1)
    async with tenant.record() as pods:
        await tenant.apply(nine_pods())
        group = await tenant.wait_condition(GROUPS, "demo")
        await tenant.wait_pods(9)
    assert await shared.cost(tenant, None) <= 30
    at_router_start = next(state for state in pods.states() if any("router" in name for name in uids(state)))
    assert len(ready_instances(at_router_start, 2)) == 4
    assert {each["type"] for each in group["status"]["conditions"]} == {"Available", "Ready"}
    assert "prefill 2/2, decode 2/2, router 1/1" in await tenant.kubectl("get", "rbg")
    await shared.wait()
    assert shared.ready_groups == len(await tenant.list(GROUPS, namespace=""))


@scenario
async def test_a_rollout_keeps_each_role_serving_and_costs_at_most_40_writes(new_tenant, shared):
    tenant, before = await settled_across_the_restart(new_tenant, shared)
    async with tenant.record() as pods:
        await tenant.apply(nine_pods(version=2))
        await tenant.wait_condition(GROUPS, "demo")
    assert await shared.cost(tenant, shared.mark) <= 40
    assert set(uids(await tenant.wait_pods(9)).values()).isdisjoint(before.values())
    for role in ("prefill", "decode"):
        assert all(any(role in name for name in ready_instances(state, 2)) for state in pods.states())
    group = await tenant.get(GROUPS, "demo")
    assert condition(group, "RollingUpdateInProgress")["status"] == "False"
    assert [role["updatedReplicas"] for role in group["status"]["roleStatuses"]] == [2, 2, 1]


@scenario
async def test_a_rebuild_replaces_one_instance_and_costs_at_most_12_writes(new_tenant, shared):
    tenant, before = await settled_across_the_restart(new_tenant, shared)
    async with tenant.record() as pods:
        await tenant.sim.crash("demo-decode-1-1")
        await eventually(lambda: len(pods.created()) >= 2)
    await tenant.wait_condition(GROUPS, "demo")
    assert await shared.cost(tenant, shared.mark) <= 12
    now = uids(await tenant.wait_pods(9))
    assert [name for name in before if now[name] != before[name]] == ["demo-decode-1-0", "demo-decode-1-1"]


@scenario
async def test_a_restart_of_the_operator_costs_no_write(new_tenant, shared):
    tenant, before = await settled_across_the_restart(new_tenant, shared)
    await eventually(lambda: shared.operator.metric("controller_runtime_reconcile_total", controller="rbg"))
    assert await shared.cost(tenant, shared.mark) == 0
    after = await tenant.list("pods")
    assert uids(after) == before and all(map(is_serving, after))
