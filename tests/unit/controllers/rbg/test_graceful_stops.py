"""In a planned stop the leader goes first, while Ready, and its workers stay until it has exited."""

import pytest

from tests.support import specs
from tests.support.group_drains import ENABLED, OURS, surge
from tests.support.groups import NO_EXTRA, STATELESS, pod_template, role
from understudy.controllers.api.core import PodDisruptionBudget
from understudy.controllers.api.surge import RELEASED
from understudy.runtime.testing.pods import STOP_DELAY

LEADER, WORKER = "demo-engine-0-0", "demo-engine-0-1"


def engine(version=1, replicas=1, image="engine:1", **fields):
    """Its leader takes 20 s to finish its requests."""
    slow = {"leaderTemplatePatch": {"metadata": {"annotations": {STOP_DELAY: "20"}}}}
    pattern = slow | fields.pop("pattern", {})
    fields.setdefault("update", NO_EXTRA)
    return role("engine", replicas, 2, pod_template(image, version), pattern=pattern, **fields)


STOPS = {
    "rollout": lambda **fields: [engine(version=2, **fields)],
    "scale-in": lambda **fields: [engine(replicas=0, **fields)],
    "removal": lambda **fields: [role("other")],
}


@pytest.mark.parametrize("stop", STOPS)
@pytest.mark.parametrize("mode", [{}, STATELESS], ids=["stateful", "stateless"])
@pytest.mark.parametrize("restart", [False, True], ids=["calm", "operator-killed"])
async def test_the_workers_outlive_their_leader(harness, fake, stop, mode, restart):
    await harness.apply(engine(annotations=mode))
    leader, worker = harness.pods
    before = harness.uids()
    await harness.apply(*STOPS[stop](annotations=mode), wait=5)
    if restart:
        await harness.restart()
    await fake.advance(14)
    assert harness.pods[leader].deleting and harness.pods[leader].ready
    assert harness.pods[worker].live and harness.pods[worker].ready

    await fake.advance(30)
    assert harness.replaced(before) == [leader, worker] and harness.is_true("Ready")
    assert fake.events("ReCreateInstance") == []


async def test_the_workers_wait_no_longer_than_the_leaders_grace_period(harness, fake):
    await harness.apply(engine())
    fake.patch("pods", LEADER, {"metadata": {"finalizers": ["example.com/hold"]}})
    await fake.advance(1)
    await harness.operator.kill()
    fake.delete("pods", LEADER, gracePeriodSeconds=5)
    harness.start()
    await fake.advance(8)
    assert WORKER not in harness.pods


async def test_a_broken_instance_goes_at_once(harness, fake):
    await harness.apply(engine())
    fake.finish(WORKER, 1)
    await fake.settle()
    assert sorted(harness.written("delete")) == [LEADER, WORKER]


async def test_components_with_no_declared_order_stop_the_one_named_leader_first(harness, fake):
    parts = specs.component("worker", 2), specs.component("leader")
    await harness.apply(specs.custom("engine", *parts))
    await harness.apply(specs.custom("engine", *parts, replicas=0), wait=0)
    assert harness.written("delete") == ["demo-engine-0-leader-0"]


async def test_in_place_the_workers_restart_only_once_the_leader_has_exited(harness, fake):
    await harness.apply(engine())
    leader = fake.get("pods", LEADER)

    def silence_kubelet(call):
        is_real = "dryRun" not in call.request.params
        if is_real and call.verb == "patch" and call.name == LEADER and not call.subresource:
            assert not harness.pods[LEADER].ready
            node = leader["spec"]["nodeName"]
            fake.patch("nodes", node, {"status": {"conditions": None}}, subresource="status")

    fake.server.before_request.append(silence_kubelet)
    await harness.apply(engine(image="engine:2"), wait=29)
    assert harness.images() == ["engine:2", "engine:1"]
    await fake.advance(5)
    assert harness.images() == ["engine:2", "engine:2"]


async def test_a_change_to_the_workers_alone_waits_out_the_leaders_grace_period(harness, fake):
    await harness.apply(engine())
    patch = {"spec": {"containers": [{"name": "main", "args": ["--fast"]}]}}
    await harness.apply(engine(pattern={"workerTemplatePatch": patch}), wait=29)
    assert not harness.pods[LEADER].ready and harness.pods[WORKER].ready and harness.written("delete") == []
    await fake.advance(10)
    assert harness.written("delete") == [WORKER] and harness.is_true("Ready")


async def test_the_last_other_instance_must_have_been_ready_long_enough_for_routers_to_know_it(harness, fake):
    await harness.apply(role(replicas=2, pod=pod_template(version=1)))
    await harness.apply(role(replicas=2, pod=pod_template(version=2)), wait=0)
    while len(harness.written("create")) < 3 or not harness.pods["demo-engine-1"].ready:
        await fake.advance(0.25)
    await fake.advance(1.5)
    assert harness.written("delete") == ["demo-engine-1"]
    await fake.advance(2)
    assert harness.written("delete") == ["demo-engine-1", "demo-engine-0"]


def is_protected(harness, name):
    pod = harness.pods[name]
    return pod.ready and harness.fake.get(PodDisruptionBudget, OURS).selects(pod.metadata.labels)


async def test_under_a_drain_only_the_leader_leaves_the_budget(harness, fake):
    await harness.apply(engine(), annotations=ENABLED)
    surge(harness, "demo-engine-0")
    await fake.advance(30)
    assert RELEASED in harness.pods[LEADER].metadata.labels and harness.written("delete") == []
    fake.delete("pods", LEADER)
    await fake.advance(19)
    assert is_protected(harness, WORKER) and harness.written("delete") == []
    await fake.advance(2)
    assert harness.written("delete") == [WORKER]


async def test_a_drain_of_a_workers_node_stops_the_leader_first(harness, fake):
    await harness.apply(engine(), annotations=ENABLED)
    surge(harness, "demo-engine-0", pod=WORKER)
    await fake.advance(20)
    assert harness.written("delete") == [LEADER] and is_protected(harness, WORKER)
    assert "demo-engine-1" in harness.ready(2)
    await fake.advance(10)
    assert harness.written("delete") == [LEADER, WORKER]
