"""Topology constraints, with the real scheduler and the real rules for changing a gated pod."""

import yaml

from tests.support import condition, eventually
from tests.support.drains import ENABLED
from tests.support.fleets import GPU, gpu_template
from tests.support.groups import GROUPS
from tests.support.paths import ROOT
from tests.support.racks import BLOCK, RACK, colocating, packed, whereabouts
from tests.support.scenarios import scenarios
from tests.support.specs import manifest

PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"

scenario = scenarios()


async def with_racks(new_tenant, gpus=1, **nodes):
    """Each keyword is a rack and its number of nodes. Every rack is a block of its own."""
    tenant = await new_tenant(nodes=0)
    for rack, count in nodes.items():
        for _ in range(count):
            await tenant.add_node({RACK: rack, BLOCK: rack}, capacity={GPU: str(gpus)})
    return tenant


async def where(tenant):
    return whereabouts(await tenant.list("pods"), await tenant.list("nodes"))


async def reaches(tenant, *domains):
    async def is_there():
        assert sorted((await where(tenant)).values()) == list(domains)
        return True

    await eventually(is_there, f"instances in {domains}")


@scenario
async def test_of_two_groups_that_want_the_last_block_one_is_whole_and_one_holds_nothing(new_tenant):
    tenant = await with_racks(new_tenant, a=6, b=3)
    roles = packed("prefill"), packed("decode")
    async with tenant.record() as pods:
        for name in ("one", "two"):
            await tenant.create(colocating(name, near=(["prefill", "decode"], {"required": BLOCK})))
        for name in ("one", "two"):
            await tenant.create(manifest(*roles, name=name))
        await reaches(tenant, "--", "--", "aa", "aa")
    [loser] = {name[:3] for name, racks in (await where(tenant)).items() if racks == "--"}
    assert not any(
        "nodeName" in pod["spec"] for _, pod in pods.changes if pod["metadata"]["name"].startswith(loser)
    )

    async def says_why():
        message = condition(await tenant.get(GROUPS, loser), "Ready")["message"]
        assert 'the rule "near" needs 4 GPUs for 4 pods' in message and '"b", has room for 3' in message
        return (
            condition(await tenant.get("pods", f"{loser}-decode-0-0"), "PodScheduled")["reason"]
            == "Unschedulable"
        )

    await eventually(says_why)
    await tenant.delete(GROUPS, "one" if loser == "two" else "two")
    await tenant.wait_condition(GROUPS, loser)
    await reaches(tenant, "aa", "aa")


@scenario
async def test_a_rule_that_the_model_lacks_costs_one_more_try(new_tenant):
    """Rack a has the GPUs, but the two pods cannot share its node's port."""
    tenant = await with_racks(new_tenant, gpus=2, a=1, b=2)
    pod = gpu_template(1)
    pod["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 80}]
    await tenant.create(manifest(packed(pod=pod)))
    await reaches(tenant, "-a")
    await reaches(tenant, "bb")
    [event] = await tenant.events(reason="PlacementFailed")
    assert "free ports" in event["message"]


@scenario
async def test_the_pods_own_gates_and_affinity_are_kept(new_tenant):
    tenant = await with_racks(new_tenant, a=2)
    has_rack = {"matchExpressions": [{"key": RACK, "operator": "Exists"}]}
    own = {
        "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [has_rack]},
        PREFERRED: [{"weight": 7, "preference": has_rack}],
    }
    gates = [{"name": "example.com/quota"}]
    await tenant.create(
        manifest(packed(pod=gpu_template(1, affinity={"nodeAffinity": own}, schedulingGates=gates)))
    )

    async def placed():
        pods = await tenant.list("pods")
        assert [pod["spec"]["schedulingGates"] for pod in pods] == [gates] * 2
        return pods

    for pod in await eventually(placed):
        assert pod["spec"]["nodeSelector"][RACK] == "a"
        assert [term["weight"] for term in pod["spec"]["affinity"]["nodeAffinity"][PREFERRED]] == [7, 100]
        await tenant.patch("pods", pod["metadata"]["name"], {"spec": {"schedulingGates": None}})
    await reaches(tenant, "aa")


@scenario
async def test_a_drained_instance_moves_behind_a_spare_in_another_rack(new_tenant):
    tenant = await with_racks(new_tenant, a=2, b=1, c=4)
    await tenant.create(manifest(packed(), annotations=ENABLED))
    await tenant.wait_condition(GROUPS, "demo")
    await reaches(tenant, "aa")
    async with tenant.record() as pods:
        await tenant.kubectl("drain", tenant.nodes[0])
        await reaches(tenant, "cc")
    assert pods.fewest_ready() >= 2


@scenario
async def test_the_example_puts_each_instance_in_a_rack_and_all_in_a_block(new_tenant):
    tenant = await new_tenant(nodes=0)
    for rack, block, count in (("a", "X", 5), ("b", "X", 1), ("c", "Y", 2), ("d", "Y", 4)):
        for _ in range(count):
            await tenant.add_node({RACK: rack, BLOCK: block}, capacity={GPU: "8"})
    for document in yaml.safe_load_all((ROOT / "examples/topology.yaml").read_text()):
        await tenant.create(document)
    await reaches(tenant, "cc", "dd", "dd")


@scenario
async def test_single_pods_under_a_rule_leave_whole_the_racks_that_a_later_role_needs(new_tenant):
    """Left to itself, the scheduler would put a prefill pod in nearly every rack."""
    tenant = await new_tenant(nodes=0)
    for rack in "aabbccdd":
        await tenant.add_node({RACK: rack, BLOCK: "X"}, capacity={GPU: "1"})
    await tenant.create(colocating(near=(["prefill", "decode"], {"required": BLOCK})))
    prefill = packed("prefill", replicas=4, size=1, pack={})
    await tenant.create(manifest(prefill, packed("decode", replicas=2, dependencies=["prefill"])))
    await tenant.wait_condition(GROUPS, "demo")
    assert not await tenant.events(reason="PlacementFailed")
