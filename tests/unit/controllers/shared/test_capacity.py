"""The capacity model: what a pod asks for, where it may run, and how many places are certain."""

import random
from collections import Counter

import msgspec
import pytest

from understudy.controllers.api.core import Node, Pod
from understudy.controllers.api.pod_parts import PodSpec
from understudy.controllers.shared.capacity import Demand, Room, describe, gpus
from understudy.runtime.cache.reader import Cache

GPU = "nvidia.com/gpu"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def container(restart="", **requests):
    return {"name": "c", "restartPolicy": restart, "resources": {"requests": requests}}


def demand(gpu=0, cpu=0, **spec):
    return Demand.of(msgspec.convert({"containers": [container(cpu=cpu, **{GPU: gpu})]} | spec, PodSpec))


def node(name="n", gpu=8, cpu=64, labels=None, **spec):
    status = {"allocatable": {GPU: gpu, "cpu": cpu, "pods": 110}}
    return msgspec.convert(
        {"metadata": {"name": name, "labels": labels or {}}, "spec": spec, "status": status}, Node
    )


def pod(labels=None, phase="Running", namespace="a", **spec):
    metadata = {"name": str(spec), "namespace": namespace, "resourceVersion": "1", "labels": labels or {}}
    return msgspec.convert({"metadata": metadata, "spec": spec, "status": {"phase": phase}}, Pod)


def room(nodes, *pods):
    cache = Cache()
    cache.load(Pod, pods)
    return Room(cache, nodes)


def affinity(*terms):
    return {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}}


def rule(key, operator, *values):
    return [{"key": key, "operator": operator, "values": values}]


def test_requests_are_what_the_scheduler_counts():
    requests = demand(
        initContainers=[container("Always", cpu="500m"), container(cpu="4", memory="1Ki")],
        containers=[
            container(cpu="1", memory="1e3"),
            container(cpu="1", memory="1k", **{"amd.com/gpu": "2"}),
        ],
        overhead={"cpu": "100m"},
    ).requests
    assert requests == {"cpu": 4600, "memory": 2_000_000, "amd.com/gpu": 2000, "pods": 1000}
    assert (gpus(requests), describe(requests)) == (2, "2 GPUs, 4.6 CPU and 0Mi of memory")


@pytest.mark.parametrize(
    ("spec", "admitted"),
    [
        ({"nodeSelector": {"zone": "a"}}, True),
        ({"nodeSelector": {"zone": "b"}}, False),
        (
            affinity(
                {"matchExpressions": rule("zone", "In", "b")}, {"matchExpressions": rule("cores", "Gt", "9")}
            ),
            True,
        ),
        (affinity({"matchExpressions": rule("zone", "In", "a") + rule("cores", "Lt", "9")}), False),
        (affinity({"matchExpressions": rule("zone", "Gt", "1")}), False),
        (affinity({"matchFields": rule("metadata.name", "NotIn", "n")}), False),
        (affinity({}), False),
    ],
)
def test_selectors_and_required_affinity_rule_nodes_out(spec, admitted):
    assert demand(**spec).admits(node(labels={"zone": "a", "cores": "10"})) is admitted


@pytest.mark.parametrize(
    ("toleration", "admitted"),
    [
        ({"key": "pool", "value": "gpu"}, True),
        ({"key": "pool", "value": "cpu"}, False),
        ({"key": "pool", "operator": "Exists", "effect": "NoExecute"}, False),
        ({"operator": "Exists"}, True),
    ],
)
def test_a_taint_must_be_tolerated_unless_it_is_only_a_preference(toleration, admitted):
    taints = [
        {"key": "pool", "value": "gpu", "effect": "NoSchedule"},
        {"key": "x", "effect": "PreferNoSchedule"},
    ]
    assert demand(tolerations=[toleration]).admits(node(taints=taints)) is admitted


def test_an_instance_that_fits_only_in_part_takes_nothing():
    running = pod(nodeName="a", containers=[container(**{GPU: 6})])
    ended = pod(phase="Succeeded", nodeName="b", containers=[container(**{GPU: 8})])
    free = room([node("a"), node("b"), node("c", unschedulable=True)], running, ended)
    assert free.place([demand(8), demand(8)]) is None
    assert free.place([demand(2), demand(8)]) == ["a", "b"]
    assert free.place([demand(1)]) is None


def test_small_pods_make_no_gpu_place_uncertain_while_cores_are_plenty():
    free = room([node("a"), node("b")])
    assert free.sure_places(demand(8, cpu=8), Counter({demand(cpu=1): 20})) == 2
    assert free.sure_places(demand(8, cpu=8), Counter({demand(1): 1})) == 1


def test_no_order_or_choice_of_the_scheduler_leaves_fewer_than_the_sure_places():
    dice, promised = random.Random(1), 0
    for _ in range(400):
        nodes = [node(str(n), dice.randint(0, 8), dice.randint(4, 30)) for n in range(dice.randint(1, 4))]
        wanted, *rivals = (demand(dice.randint(0, 4), dice.randint(1, 8)) for _ in range(dice.randint(1, 5)))
        rivals = [rival for rival in rivals if rival is not wanted]
        sure = room(nodes).sure_places(wanted, Counter(rivals))
        free, arrivals = room(nodes), rivals + [wanted] * sure
        for each in dice.sample(arrivals, len(arrivals)):
            if fitting := [name for name in free.nodes if each.times_in(free.free(name))]:
                free.take(dice.choice(fitting), each)
            assert fitting or each is not wanted
        promised += sure
    assert promised > 400


@pytest.mark.parametrize(
    ("spec", "named"),
    [
        ({"topologySpreadConstraints": [{"whenUnsatisfiable": "ScheduleAnyway"}]}, None),
        (
            {"topologySpreadConstraints": [{"whenUnsatisfiable": "DoNotSchedule"}]},
            "a topology spread constraint",
        ),
        ({"affinity": {"podAffinity": {REQUIRED: [{}]}}}, "pod affinity"),
        ({"containers": [{"name": "c", "ports": [{"hostPort": 80}]}]}, "a host port"),
        ({"resourceClaims": [{"name": "gpu"}]}, "a resource claim"),
        ({"schedulerName": "volcano"}, "the scheduler volcano"),
        ({"labels": {"app": "shunned"}, "namespace": "b"}, None),
        ({"labels": {"app": "shunned"}}, "another pod's anti-affinity"),
    ],
)
def test_a_rule_that_the_model_does_not_follow_is_named(spec, named):
    other = pod(
        affinity={"podAntiAffinity": {REQUIRED: [{"labelSelector": {"matchLabels": {"app": "shunned"}}}]}}
    )
    assert room([node()], other).unknown_rule(pod(**spec)) == named


def test_cached_replicas_share_what_they_ask_for():
    first, second = (pod(nodeName=name, containers=[container(cpu="1")]).compact() for name in "ab")
    assert first.spec.containers is second.spec.containers
    assert (first.spec.node_name, Demand.of(first.spec).requests["cpu"]) == ("a", 1000)


def test_a_full_fleet_is_scanned_once_and_room_that_is_given_back_is_found(monkeypatch):
    fleet, looks, times_in = room([node(f"n{index}", gpu=1) for index in range(100)]), [], Demand.times_in
    monkeypatch.setattr(Demand, "times_in", lambda *given: looks.append(1) or times_in(*given))
    assert [fleet.place([demand(1)]) for _ in range(200)] == [[f"n{n}"] for n in range(100)] + [None] * 100
    assert len(looks) == 200
    fleet.give_back("n7", demand(1))
    assert (fleet.without("n7").place([demand(1)]), fleet.place([demand(1)])) == (None, ["n7"])


def test_what_a_part_of_the_room_has_taken_can_be_rolled_back():
    both = room([node("a", gpu=1), node("b", gpu=1)])
    before = both.checkpoint()
    assert [both.without("a").place([demand(1)]) for _ in range(2)] == [["b"], None]
    both.roll_back(before)
    assert sorted(both.place([demand(1)] * 2)) == ["a", "b"]
