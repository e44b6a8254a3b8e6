"""Topology constraints under the whole operator, with a scheduler that counts GPUs."""

from contextlib import asynccontextmanager
from itertools import pairwise

import anyio
import pytest

from tests.simulation.fleets import site
from tests.support import condition
from tests.support.drains import ENABLED
from tests.support.fleets import gpu_template
from tests.support.groups import GROUPS, STATELESS, policy
from tests.support.racks import BLOCK, RACK, colocating, packed, whereabouts
from tests.support.scaling import SETS, groupset
from tests.support.specs import component, custom, manifest
from understudy.controllers.api import controls, labels
from understudy.runtime.testing.drainers import Kubectl

MINUTE = 60
BOTH = ["prefill", "decode"]
IN_A_BLOCK = {"required": BLOCK}


class Racks:
    def __init__(self, here):
        self.here, self.world, self.objects = here, here.world, here.objects

    def add(self, rack, *gpus, block="X"):
        for count in gpus:
            self.world.nodes.add(count)
            name = f"n{len(self.world.nodes.names()) - 1}"
            self.objects.patch("nodes", name, {"metadata": {"labels": {RACK: rack, BLOCK: block}}})

    async def create(self, *objects, wait=20):
        for each in objects:
            self.objects.create(each)
        await anyio.sleep(wait)

    async def change(self, *roles, wait=MINUTE):
        self.objects.patch(GROUPS, "demo", {"spec": {"roles": list(roles)}})
        await anyio.sleep(wait)

    def where(self, level=RACK):
        return whereabouts(self.objects.list("pods"), self.objects.list("nodes"), level)

    def domains(self, level=RACK):
        return sorted(self.where(level).values())

    def ready(self, group="demo"):
        return condition(self.objects.get(GROUPS, group), "Ready")

    def events(self, reason):
        return [each["message"] for each in self.objects.list("events") if each["reason"] == reason]

    def note_bindings(self):
        bound = set()
        self.world.cluster.on("pods", lambda _, new: new and bound.add(new.body["spec"].get("nodeName")))
        return bound


@asynccontextmanager
async def racks(blocks=None, **gpus):
    """Each keyword is a rack, with the GPUs of its nodes. It is in block X, or the one in `blocks`."""
    async with site(nodes=0, racks=1, webhook=True) as here:
        made = Racks(here)
        for rack, counts in gpus.items():
            made.add(rack, *counts, block=(blocks or {}).get(rack, "X"))
        yield made


async def test_instances_take_the_tightest_racks_that_hold_them():
    async with racks(a=[1] * 6, b=[1], c=[1, 1, 1], d=[1, 1]) as site:
        await site.create(manifest(packed(replicas=2)))
        assert site.domains() == ["cc", "dd"]
        assert site.ready()["status"] == "True"


async def test_sizes_are_arranged_so_that_all_fit():
    async with racks(a=[1] * 6, b=[1] * 4) as site:
        await site.create(manifest(packed("prefill", 2, 3), packed("decode", 2, 2)))
        assert site.domains() == ["aaa", "aaa", "bb", "bb"]


async def test_small_pods_leave_whole_nodes_to_large_ones():
    parts = component("small", 2, pod=gpu_template(2)), component("large", pod=gpu_template(4))
    role = custom("engine", *reversed(parts), instanceTopologyConstraint={"pack": {"required": RACK}})
    async with racks(a=[4, 4]) as site:
        await site.create(manifest(role), wait=10)
        assert site.domains() == ["aaa"]


async def test_with_no_rack_that_fits_it_holds_nothing_says_why_and_starts_when_there_is_room():
    async with racks(a=[8, 8, 4], b=[8]) as site:
        bound = site.note_bindings()
        await site.create(manifest(packed(size=3, gpus=8)), wait=5 * MINUTE)
        assert bound == {None}
        why = (
            "engine: demo-engine-0 waits for room, since an instance needs 24 GPUs for 3 pods in one "
            f'{RACK}, and the roomiest of 2, "a", has room for 2 (20 GPUs free)'
        )
        assert why in site.ready()["message"]
        assert site.events("NoDomainFits") == [why]
        writes = site.world.operator.writes
        await anyio.sleep(5 * MINUTE)
        assert site.world.operator.writes == writes

        site.add("b", 8, 8)
        await anyio.sleep(20)
        assert (site.domains(), site.ready()["status"]) == (["bbb"], "True")


async def test_a_misspelt_level_is_named():
    async with racks(a=[8]) as site:
        await site.create(manifest(packed(pack={"required": "rack"})))
        assert "no node has the label rack" in site.ready()["message"]


@pytest.mark.parametrize("pattern", [{}, STATELESS])
async def test_a_half_placed_instance_gives_its_nodes_back_and_tries_another_rack(pattern):
    async with racks(a=[1, 1], b=[1, 1, 1]) as site:
        site.world.scheduler.jam("n0")
        await site.create(manifest(packed(annotations=pattern)), wait=10)
        assert site.domains() == ["-a"]
        await anyio.sleep(20)
        assert (site.domains(), site.ready()["status"]) == (["bb"], "True")
        assert len(site.events("PlacementFailed")) == 1
        assert not site.events("ReCreateInstance")


async def test_tries_grow_further_apart():
    async with racks(a=[1, 1]) as site:
        site.world.scheduler.jam("n0")
        times, cluster = [], site.world.cluster
        cluster.on(
            "pods", lambda old, new: old or not new.key.name.endswith("-1") or times.append(cluster.now)
        )
        await site.create(manifest(packed()), wait=30 * MINUTE)
        gaps = [later - earlier for earlier, later in pairwise(times)]
        assert gaps[0] < 25 and gaps[-1] > 300 and len(gaps) < 15


async def test_it_waits_for_a_neighbour_that_is_slow_to_exit():
    async with racks(a=[1, 1]) as site:
        slow = gpu_template(1, terminationGracePeriodSeconds=120)
        slow["metadata"]["annotations"] = {"sim.understudy.dev/stop-delay": "100"}
        await site.create(manifest(packed(size=1, pod=slow, pack={}), name="old"))
        site.objects.delete(GROUPS, "old")
        await anyio.sleep(1)
        await site.create(manifest(packed()), wait=2 * MINUTE)
        assert (site.domains(), site.events("PlacementFailed")) == (["aa"], [])


async def test_a_rebuild_is_placed_afresh():
    async with racks(a=[1, 1], b=[1, 1, 1]) as site:
        await site.create(manifest(packed()))
        site.world.nodes.remove("n1")
        await anyio.sleep(2 * MINUTE)
        assert site.domains() == ["bb"]


async def test_a_single_replaced_pod_joins_its_peers():
    async with racks(a=[1] * 4) as site:
        await site.create(manifest(packed(pattern={"restartPolicy": "None"})))
        site.add("b", 1)
        site.objects.delete("pods", "demo-engine-0-1")
        await anyio.sleep(10)
        assert site.domains() == ["aa"]


async def test_components_that_start_later_have_their_room_kept():
    later = component("shard", 2, pod=gpu_template(1), depends={"startAfter": ["head"]})
    constraint = {"pack": {"required": RACK}}
    role = custom(
        "engine", component("head", pod=gpu_template(1)), later, instanceTopologyConstraint=constraint
    )
    async with racks(a=[1, 1], b=[1, 1, 1]) as site:
        await site.create(manifest(role), wait=1)
        await site.create(manifest(packed(replicas=2), name="rival"))
        assert site.domains() == ["--", "aa", "bbb"]


async def test_groups_that_are_planned_side_by_side_never_count_on_the_same_room():
    async with racks(**{rack: [1] * 3 for rack in "abcd"}) as site:
        await site.create(*(manifest(packed(), name=f"g{n}") for n in range(6)), wait=10)
        assert site.domains() == ["--", "--", "aa", "bb", "cc", "dd"]


async def test_a_preferred_level_gives_way_and_spans_as_few_domains_as_it_can():
    async with racks(a=[1], b=[1, 1], c=[1], d=[1] * 3) as site:
        await site.create(manifest(packed(replicas=2, size=3, pack={"preferred": RACK})))
        assert site.domains() == ["abb", "ddd"]


async def test_a_preferred_level_lies_within_the_required_one():
    async with racks({"c": "Y", "d": "Y"}, a=[1], b=[1], c=[1], d=[1, 1]) as site:
        await site.create(manifest(packed(replicas=2, pack=IN_A_BLOCK | {"preferred": RACK})))
        assert site.domains() == ["ab", "dd"]


async def test_constraints_nest():
    """Block X is tighter and has the GPUs, but not two to a rack."""
    blocks = dict.fromkeys("def", "Y")
    async with racks(blocks, a=[1] * 3, b=[1], d=[1, 1], e=[1, 1], f=[1]) as site:
        await site.create(colocating(near=(BOTH, IN_A_BLOCK)), manifest(*map(packed, BOTH)))
        assert site.domains() == ["dd", "ee"]


async def test_of_two_groups_that_want_the_last_block_one_is_whole_and_the_other_holds_nothing():
    roles = packed("prefill", pack={}), packed("decode", pack={}, dependencies=["prefill"])
    async with racks({"b": "Y"}, a=[1] * 6, b=[1] * 3) as site:
        bound = site.note_bindings()
        policies = (colocating(name, near=(BOTH, IN_A_BLOCK)) for name in ("one", "two"))
        await site.create(*policies, *(manifest(*roles, name=name) for name in ("one", "two")), wait=MINUTE)
        assert site.where() == {"one-decode-0": "aa", "one-prefill-0": "aa", "two-prefill-0": "--"}
        assert len(bound - {None}) == 4
        assert 'the rule "near" needs 4 GPUs for 4 pods' in site.ready("two")["message"]


async def test_a_rule_that_is_half_started_moves_as_a_whole():
    slow = gpu_template(1)
    slow["metadata"]["annotations"] = {"sim.understudy.dev/ready-delay": "300"}
    async with racks({"b": "Y"}, a=[1] * 4, b=[1] * 5) as site:
        site.world.scheduler.jam("n0")
        roles = (packed(name, pod=slow) for name in BOTH)
        await site.create(colocating(near=(BOTH, IN_A_BLOCK)), manifest(*roles), wait=4 * MINUTE)
        assert site.domains() == ["bb", "bb"]


async def test_roles_that_have_served_take_what_room_there_is():
    async with racks({"b": "Y"}, a=[1] * 8, b=[1] * 4) as site:
        await site.create(colocating(near=(BOTH, IN_A_BLOCK)), manifest(*(packed(n, 2) for n in BOTH)))
        for index in range(8):
            site.world.nodes.remove(f"n{index}")
        await anyio.sleep(3 * MINUTE)
        assert [name[:-2] for name, racks in site.where().items() if racks == "bb"] == [
            "demo-decode",
            "demo-prefill",
        ]
        assert f"{BLOCK}=Y" in site.ready()["message"]


async def test_roles_that_have_served_hold_nothing_where_one_of_them_would_be_left_out():
    async with racks({"b": "Y"}, a=[1] * 4, b=[1] * 3) as site:
        await site.create(colocating(near=(BOTH, IN_A_BLOCK)), manifest(*map(packed, BOTH)))
        for index in range(4):
            site.world.nodes.remove(f"n{index}")
        await anyio.sleep(3 * MINUTE)
        assert site.domains() == ["--", "--"]


async def test_in_place_scheduling_outweighs_a_tighter_rack():
    async with racks(a=[1] * 4) as site:
        await site.create(manifest(packed(annotations={labels.INPLACE_SCHEDULING: "Preferred"})))
        site.add("b", 1, 1)
        site.objects.delete("pods", "demo-engine-0-0")
        await anyio.sleep(MINUTE)
        assert site.domains() == ["aa"]


async def test_a_rule_added_later_gathers_the_group_by_a_rollout():
    async with racks({"b": "Y"}, a=[1] * 3, b=[1]) as site:
        await site.create(manifest(packed(replicas=2, pack={})))
        site.add("a", 1)
        serving = site.here.count_serving("demo", size=2)
        await site.create(colocating(near=(["engine"], IN_A_BLOCK)), wait=3 * MINUTE)
        assert (site.domains(), min(serving)) == (["aa", "aa"], 1)


async def test_a_gang_is_sent_whole_or_not_at_all():
    async with racks(a=[1, 1], b=[1]) as site:
        await site.create(manifest(packed(replicas=2), annotations={labels.GANG: "true"}), wait=MINUTE)
        await site.create(manifest(packed(), name="rival"))
        assert (site.where()["rival-engine-0"], site.events("PlacementFailed")) == ("aa", [])


async def test_a_gang_minimum_is_enough_to_start_a_rule():
    scheduling = {"gang": {"minReplicas": {"engine": 1}}, "topologyConstraint": {"pack": IN_A_BLOCK}}
    async with racks(a=[1, 1]) as site:
        await site.create(policy(["engine"], scheduling=scheduling), manifest(packed(replicas=2)))
        assert site.domains() == ["--", "aa"]


async def test_exclusive_groups_are_steered_to_domains_that_hold_them_and_are_free():
    exclusive = {labels.EXCLUSIVE_TOPOLOGY: RACK}
    async with racks(a=[3], b=[2] * 4, c=[2] * 5) as site:
        groups = (
            manifest(packed(replicas=2, pack={}), name=n, annotations=exclusive) for n in ("one", "two")
        )
        await site.create(*groups)
        assert site.domains() == ["bb", "bb", "cc", "cc"]


async def test_an_exclusive_group_that_fits_nowhere_is_left_to_the_scheduler():
    async with racks(a=[1]) as site:
        await site.create(manifest(packed(pack={}), annotations={labels.EXCLUSIVE_TOPOLOGY: RACK}))
        assert not any(pod["spec"].get("schedulingGates") for pod in site.objects.list("pods"))


async def test_a_spare_gets_a_rack_of_its_own_as_drain_plan_says():
    async with racks(a=[1, 1], b=[1] * 2, c=[1] * 3) as site:
        await site.create(manifest(packed(), annotations=ENABLED))
        serving = site.here.count_serving("demo", size=2)
        assert [row.action for row in (await site.here.plan("n0")).forecast.rows] == ["surge"]
        assert await Kubectl(site.here.api).drain("n0", timeout=2 * MINUTE)
        await anyio.sleep(MINUTE)
        assert (site.domains(), min(serving)) == (["cc"], 1)


@pytest.mark.parametrize("rule", [False, True])
async def test_drain_plan_counts_no_room_that_the_constraint_forbids(rule):
    spread = {"b": [1], "c": [1], "d": [1]}
    async with racks({"b": "Y"}, a=[1, 1], **({"b": [1] * 3} if rule else spread)) as site:
        policies = [colocating(near=(["engine"], IN_A_BLOCK))] if rule else []
        await site.create(*policies, manifest(packed(), annotations=ENABLED))
        [row] = (await site.here.plan("n0")).forecast.rows
        assert row.action == "block" and (BLOCK if rule else RACK) in row.why.message
        assert not await Kubectl(site.here.api).drain("n0", timeout=3 * MINUTE)
        assert site.where()["demo-engine-0"] == "aa"


async def test_a_group_without_constraints_is_never_gated_or_patched():
    async with racks(a=[1, 1]) as site:
        seen = []
        site.world.cluster.on("pods", lambda old, new: seen.append(new.body))
        await site.create(manifest(packed(pack={})))
        assert not any({"schedulingGates", "nodeSelector", "affinity"} & pod["spec"].keys() for pod in seen)
        assert not any(
            "packing" in key or "planned" in key for p in seen for key in p["metadata"]["annotations"]
        )


@pytest.mark.parametrize("inner", ["instance", "rule"])
async def test_a_single_pod_prefers_its_planned_rack_if_another_role_needs_one(inner):
    rules = {"near": ([*BOTH, "router"], IN_A_BLOCK)}
    rules |= {"close": (["decode"], {"required": RACK})} if inner == "rule" else {}
    decode = packed("decode", replicas=2, size=1, pack={}) if inner == "rule" else packed("decode")
    roles = packed("prefill", 2, size=1, pack={}), decode, packed("router", size=1, gpus=0, pack={})
    async with racks(a=[1, 1], b=[1, 1]) as site:
        await site.create(colocating(**rules), manifest(*roles))
        affinity = site.objects.get("pods", "demo-prefill-0")["spec"]["affinity"]["nodeAffinity"]
        [term] = affinity["preferredDuringSchedulingIgnoredDuringExecution"]
        [wish] = term["preference"]["matchExpressions"]
        assert wish["key"] == RACK and wish["values"] != [site.where()["demo-decode-0"][0]]
        assert "affinity" not in site.objects.get("pods", "demo-router-0")["spec"]


async def test_the_drainer_is_told_what_a_spare_lacks():
    async with racks(a=[1, 1], b=[1]) as site:
        await site.create(manifest(packed(), annotations=ENABLED))
        assert not await Kubectl(site.here.api).drain("n0", timeout=30)
        [surge] = site.objects.list("surges")
        assert f"needs 2 GPUs for 2 pods in one {RACK}" in surge["status"]["message"]
        assert "Ready condition" not in surge["status"]["message"]


def blue_green(image, replicas=2):
    pod = gpu_template(1)
    pod["spec"]["containers"][0]["image"] = image
    roles = packed(size=1, pod=pod, pack={}), packed("router", size=1, pack={}, dependencies=["engine"])
    strategy = {"type": "Recreate", "maxSurge": "100%", "maxUnavailable": 0}
    return groupset(*roles, replicas=replicas, rolloutStrategy=strategy)


@pytest.mark.parametrize("event", ["resume", "scale-out"])
async def test_a_sets_bad_extras_give_their_gpus_to_its_own_groups(event):
    async with racks(a=[1] * (5 if event == "resume" else 6)) as site:
        await site.create(blue_green("engine:1"))
        site.objects.patch(SETS, "fleet", {"spec": blue_green("engine:never-ready")["spec"]})
        await anyio.sleep(MINUTE)
        if event == "resume":
            for value in ("true", None):
                site.objects.patch(SETS, "fleet", {"metadata": {"annotations": {controls.SUSPENDED: value}}})
                await anyio.sleep(4 * MINUTE)
        else:
            site.objects.patch(SETS, "fleet", {"spec": {"replicas": 3}})
            await anyio.sleep(4 * MINUTE)
        own = 2 if event == "resume" else 3
        assert [site.ready(f"fleet-{index}")["status"] for index in range(own)] == ["True"] * own
        assert len(site.objects.list(GROUPS)) == 2 * own


async def test_a_group_that_can_never_be_placed_does_not_keep_a_sets_fix_from_being_tried():
    async with racks(a=[2]) as site:
        await site.create(blue_green("engine:1", replicas=1))
        site.world.nodes.cordon("n0")
        site.objects.patch(SETS, "fleet", {"spec": blue_green("engine:never-ready", replicas=1)["spec"]})
        await anyio.sleep(MINUTE)
        site.objects.patch(SETS, "fleet", {"spec": {"replicas": 2}})
        await anyio.sleep(MINUTE)
        assert len(site.objects.list(GROUPS)) == 2
        await anyio.sleep(3 * MINUTE)
        assert len(site.objects.list(GROUPS)) == 4
