"""Each failure leads to exactly one rebuild, and none to a storm."""

from itertools import pairwise

import pytest

from tests.support.groups import GROUPS, STATELESS, pod_template, role
from understudy.controllers.api import labels
from understudy.runtime.testing.pods import BEHAVIOUR

FAILURES = {
    "crashed": lambda fake, pod: fake.crash(pod),
    "failed": lambda fake, pod: fake.finish(pod, 1),
    "succeeded": lambda fake, pod: fake.finish(pod, 0),
    "deleted": lambda fake, pod: fake.delete("pods", pod),
    "vanished": lambda fake, pod: fake.delete("pods", pod, gracePeriodSeconds=0),
}
FIRST = ["demo-engine-0-0", "demo-engine-0-1", "demo-engine-0-2"]


def workers(**template):
    return {"workerTemplatePatch": template}


def kill_node(fake, name, ready="False"):
    status = {"conditions": [{"type": "Ready", "status": ready}]}
    fake.patch("nodes", name, {"status": status}, subresource="status")


@pytest.mark.parametrize("victim", FIRST[:2])
@pytest.mark.parametrize("failure", FAILURES)
async def test_a_failure_rebuilds_its_instance_once(harness, fake, failure, victim):
    await harness.apply(role(replicas=2, size=3))
    fake.forget_requests()
    FAILURES[failure](fake, victim)
    await fake.advance(600)
    assert sorted(harness.written("create")) == FIRST and harness.is_true("Ready")
    assert harness.pods[victim].metadata.annotations[labels.INCARNATION] == "1"
    assert victim in fake.events("ReCreateInstance")[0].message
    assert harness.operator.metric("understudy_instance_rebuilds_total", cause="failure") == 1


@pytest.mark.parametrize("failure", FAILURES)
async def test_under_the_policy_none_only_the_pod_is_replaced(harness, fake, failure):
    await harness.apply(role(size=3, pattern={"restartPolicy": "None"}), role("solo"))
    fake.forget_requests()
    for victim in ("demo-engine-0-1", "demo-solo-0"):
        FAILURES[failure](fake, victim)
    await fake.advance(30)
    assert sorted(harness.written("create")) == (
        [] if failure == "crashed" else ["demo-engine-0-1", "demo-solo-0"]
    )
    assert harness.is_true("Ready")


@pytest.mark.parametrize("writes_before_the_crash", range(9))
async def test_a_controller_crash_after_any_write_still_gives_one_rebuild(
    harness, fake, writes_before_the_crash
):
    await harness.apply(role(size=3))
    fake.forget_requests()
    cut = []

    def crash_point(call):
        if not cut and sum(each.status > 0 for each in fake.writes()) >= writes_before_the_crash:
            cut.append(fake.faults.drop(verb="write", times=None))

    fake.server.before_request.append(crash_point)
    fake.crash("demo-engine-0-1")
    await fake.advance(5, allow_errors=True)
    await harness.operator.kill()
    cut[0].clear()
    harness.start()
    await fake.advance(120)
    created = [call.name for call in fake.requests("create", "pods") if call.status == 201]
    assert sorted(created) == FIRST and harness.is_true("Ready")
    assert harness.group.status.instances[0].restart_count == 1


async def test_a_pod_lost_while_the_controller_is_down_rebuilds_its_instance(harness, fake):
    await harness.apply(role(size=3))
    before = harness.uids()
    await harness.operator.kill()
    fake.delete("pods", "demo-engine-0-2", gracePeriodSeconds=0)
    harness.start()
    await fake.advance(30)
    assert harness.replaced(before) == FIRST and harness.is_true("Ready")


async def test_the_backoff_doubles_survives_restarts_and_starts_over_after_a_quiet_spell(harness, fake):
    config = {"restartPolicyConfig": {"baseDelaySeconds": 30, "maxDelaySeconds": 100}}
    await harness.apply(role(size=2, pattern=config))

    async def next_rebuild():
        before = harness.uids()
        fake.crash("demo-engine-0-1")
        await harness.restart()
        while not harness.replaced(before):
            await fake.advance(5)
        await fake.advance(5)
        return harness.group.status.instances[0].last_restart_time.timestamp()

    moments = [await next_rebuild() for _ in range(4)]
    assert [round(b - a) for a, b in pairwise(moments)] == [30, 60, 100]
    await fake.advance(600)
    await next_rebuild()
    assert harness.group.status.instances[0].restart_count == 1


async def test_an_instance_that_never_gets_ready_again_is_still_rebuilt_with_backoff(harness, fake):
    await harness.apply(role(size=2, pod=pod_template("engine:crash-loop")), wait=100)
    assert harness.written("create").count("demo-engine-0-0") == 4  # at once, then after 30 s and 60 s more
    assert "is rebuilt at" in harness.condition("Ready").message


async def test_restarts_while_a_peer_pulls_its_image_rebuild_nothing_then_or_later(harness, fake):
    await harness.apply(role(size=4, pattern=workers(metadata={"annotations": {BEHAVIOUR: "unpullable"}})))
    before = harness.uids()
    for _ in range(3):
        fake.crash("demo-engine-0-0")
        await fake.advance(30)
    for name in harness.pods:
        harness.behave(name, "run")
    await harness.restart()
    await fake.advance(30)
    assert harness.replaced(before) == [] and harness.is_true("Ready")
    fake.crash("demo-engine-0-0")
    await fake.advance(5)
    assert len(harness.replaced(before)) == 4


async def test_a_failing_init_container_rebuilds_nothing(harness):
    init = [{"name": "fetch", "image": "fetch:crash-loop"}]
    await harness.apply(role(size=2, pattern=workers(spec={"initContainers": init})), wait=600)
    assert harness.written("delete") == []


@pytest.mark.parametrize("annotations", [{}, STATELESS])
async def test_a_pod_that_keeps_failing_is_replaced_ever_more_slowly(harness, annotations):
    await harness.apply(role(pod=pod_template("engine:exit-1"), annotations=annotations), wait=600)
    assert 5 <= len(harness.written("create")) <= 12


@pytest.mark.parametrize("failure", FAILURES)
async def test_a_pod_whose_trigger_policy_is_ignore_rebuilds_no_peer(harness, fake, failure):
    ignored = workers(metadata={"annotations": {labels.RESTART_TRIGGER_POLICY: "Ignore"}})
    await harness.apply(role(size=2, pattern=ignored))
    before = harness.uids()
    FAILURES[failure](fake, "demo-engine-0-1")
    await fake.advance(30)
    assert "demo-engine-0-0" not in harness.replaced(before) and harness.is_true("Ready")
    before = harness.uids()
    fake.crash("demo-engine-0-0")
    await fake.advance(30)
    assert len(harness.replaced(before)) == 2


async def test_turning_rebuilds_on_does_not_count_old_restarts(harness, fake):
    await harness.apply(role(size=2, pattern={"restartPolicy": "None"}))
    fake.crash("demo-engine-0-1")
    await fake.advance(10)
    await harness.apply(role(size=2))
    assert harness.written("delete") == []


async def test_one_unready_worker_takes_its_leader_out_of_service_and_a_lone_pod_has_no_gate(harness, fake):
    await harness.apply(role(size=2), role("solo"))
    assert harness.pods["demo-solo-0"].spec.readiness_gates == ()
    harness.behave("demo-engine-0-1", "never-ready")
    await fake.settle()
    assert not harness.pods["demo-engine-0-0"].ready and harness.counts() == (1, 0, 1)
    harness.behave("demo-engine-0-1", "run")
    await fake.advance(5)
    assert harness.is_true("Ready") and harness.written("delete") == []


async def test_a_dead_node_frees_the_peers_and_a_stand_in_serves_until_the_name_is_free(harness, fake):
    await harness.apply(role(size=3))
    node = harness.pods["demo-engine-0-0"].spec.node_name
    kill_node(fake, node)
    fake.delete("pods", "demo-engine-0-0")
    await fake.advance(10)
    assert list(harness.pods) == ["demo-engine-0-0"]
    assert (
        f"waiting for pod demo-engine-0-0 to terminate on node {node}" in harness.condition("Ready").message
    )

    await fake.advance(120)
    stalled = harness.condition("Stalled")
    assert stalled.reason == "PodStuckTerminating" and "demo-engine-0-0" in stalled.message
    assert harness.ready(3) == ["demo-engine-1"]

    ready = harness.sample(lambda: len(harness.ready(3)))
    fake.delete("pods", "demo-engine-0-0", gracePeriodSeconds=0)
    await fake.advance(30)
    assert list(harness.pods) == FIRST and min(ready) == 1 and not harness.is_true("Stalled")


async def test_a_stuck_pod_of_an_earlier_group_of_that_name_stalls_it(harness, fake):
    await harness.apply(role())
    kill_node(fake, harness.pods["demo-engine-0"].spec.node_name)
    fake.delete(GROUPS, "demo")
    await fake.advance(10)
    await harness.apply(role())
    assert "waiting for an earlier pod" in harness.condition("Ready").message
    await fake.advance(120)
    stalled = harness.condition("Stalled")
    assert stalled.reason == "PodStuckTerminating" and "demo-engine-0" in stalled.message

    fake.delete("pods", "demo-engine-0", gracePeriodSeconds=0)
    await fake.advance(30)
    assert harness.is_true("Ready") and not harness.is_true("Stalled")


async def test_a_stateless_instance_on_a_dead_node_is_replaced_under_a_new_name(harness, fake):
    await harness.apply(role(size=3, annotations=STATELESS))
    name, leader = next(iter(harness.pods.items()))
    kill_node(fake, leader.spec.node_name)
    fake.delete("pods", name)
    await fake.advance(120)
    assert len(harness.pods) == 4 and len(harness.ready(3)) == 1 and harness.is_true("Ready")
