"""`unready-deadline` and `keep-failed`."""

import pytest

from tests.support.groups import GROUPS, NO_EXTRA, STATELESS, pod_template, role
from understudy.controllers.api import controls
from understudy.controllers.api.group_status import KEEP_FAILED, UNREADY_DEADLINE
from understudy.runtime.testing.pods import BEHAVIOUR, READY_DELAY

DEADLINE = {UNREADY_DEADLINE: "2m"}
KEEP = {KEEP_FAILED: "10m"}

shapes = pytest.mark.parametrize(
    ("size", "mode"), [(1, {}), (2, {}), (1, STATELESS), (2, STATELESS)], ids=str
)


def last_pod(harness, instance):
    return max(name for name in harness.pods if name.startswith(instance))


def rebuilds(harness, cause):
    return harness.operator.metric("understudy_instance_rebuilds_total", cause=cause)


def annotate_nodes(fake, annotations):
    for node in ("n0", "n1", "n2"):
        fake.patch("nodes", node, {"metadata": {"annotations": annotations}})


@shapes
async def test_an_instance_that_hangs_is_rebuilt_at_its_deadline(harness, fake, size, mode):
    await harness.apply(role(replicas=2, size=size, annotations=mode), annotations=DEADLINE)
    before, victim = harness.uids(), last_pod(harness, harness.instances()[0])
    harness.behave(victim, "never-ready")
    await fake.advance(60)
    await harness.restart()
    await fake.advance(58)
    assert not harness.replaced(before)
    await fake.advance(30)
    assert len(harness.replaced(before)) == size and harness.is_true("Ready")
    (failure,) = harness.group.status.last_failures
    assert (failure.pod, failure.container, failure.reason) == (victim, "main", "Unready")
    assert rebuilds(harness, "unready") == 1


@pytest.mark.parametrize("annotations", [{}, {UNREADY_DEADLINE: ""}])
async def test_without_the_annotation_a_hang_is_left_alone(harness, fake, annotations):
    await harness.apply(role(size=2, annotations=annotations), annotations=annotations and DEADLINE)
    before = harness.uids()
    harness.behave("demo-engine-0-1", "never-ready")
    await fake.advance(3600)
    assert harness.uids() == before


@shapes
@pytest.mark.parametrize("keep", [{}, KEEP], ids=["", "kept"])
async def test_a_shared_outage_costs_one_instance(harness, fake, size, mode, keep):
    await harness.apply(role(replicas=4, size=size, annotations=mode | DEADLINE), annotations=keep)
    before = harness.uids()
    annotate_nodes(fake, {BEHAVIOUR: "never-ready"})
    for pod in before:
        fake.patch("pods", pod, {"metadata": {"annotations": {"looked-at": "now"}}})
    await fake.advance(1000)
    await harness.restart()
    await fake.advance(3000)
    assert len(harness.replaced(before)) == size
    assert "3 past the unready deadline must wait" in harness.condition("Ready").message


@shapes
async def test_hangs_that_a_rebuild_cures_are_mended_one_after_another(harness, fake, size, mode):
    await harness.apply(role(replicas=3, size=size, annotations=mode), annotations=DEADLINE)
    before = harness.uids()
    for instance in harness.instances():
        harness.behave(last_pod(harness, instance), "never-ready")
    under_way = harness.sample(lambda: len(harness.replaced(before)) / size - len(harness.ready(size)))
    await fake.advance(125)
    assert len(harness.replaced(before)) == size
    await fake.advance(60)
    assert len(harness.replaced(before)) == 3 * size and harness.is_true("Ready") and max(under_way) <= 1


@pytest.mark.parametrize("size", [1, 2])
async def test_a_model_that_loads_for_longer_than_the_deadline_is_no_hang(harness, fake, size):
    annotate_nodes(fake, {READY_DELAY: "300"})
    await harness.apply(role(size=size), annotations=DEADLINE, wait=400)
    updated = role(size=size, pod=pod_template("engine:2"), update=NO_EXTRA)
    await harness.apply(updated, annotations=DEADLINE, wait=400)
    assert harness.is_true("Ready") and not harness.written("delete")
    harness.behave(max(harness.pods), "never-ready")
    await fake.advance(125)
    assert rebuilds(harness, "unready") == 1


@pytest.mark.parametrize("annotation", [UNREADY_DEADLINE, KEEP_FAILED])
async def test_a_duration_that_cannot_be_read_stalls_the_group(harness, annotation):
    await harness.apply(role(), annotations={annotation: "5 minutes"})
    stalled = harness.condition("Stalled")
    assert stalled.reason == "InvalidAnnotation" and annotation in stalled.message


@shapes
async def test_a_failed_instance_is_kept_out_of_service_with_a_stand_in(harness, fake, size, mode):
    await harness.apply(role(replicas=2, size=size, annotations=mode), annotations=KEEP)
    before, failed = harness.uids(), harness.instances()[0]
    victim = last_pod(harness, failed)
    fake.crash(victim) if size > 1 else fake.finish(victim, 1)
    await fake.advance(300)
    await harness.restart()
    await fake.advance(290)
    assert not harness.replaced(before) and len(harness.pods) == 3 * size
    assert len(harness.ready(size)) == 2 and not harness.pods[victim].ready
    assert harness.is_true("Ready") and failed in fake.events("FailedInstanceKept")[0].message

    serving = harness.sample(lambda: len(harness.ready(size)))
    await fake.advance(60)
    assert len(harness.replaced(before)) == size and len(harness.pods) == 2 * size and min(serving) >= 2
    assert rebuilds(harness, "failure") == len(harness.group.status.last_failures) == 1


async def test_only_one_is_kept_and_the_others_are_rebuilt(harness, fake):
    await harness.apply(role(replicas=3, size=2), annotations=KEEP)
    before = harness.uids()
    for instance in harness.instances():
        fake.crash(f"{instance}-1")
    await fake.advance(60)
    assert len(harness.replaced(before)) == 4 and len(harness.ready(2)) == 3


ENDINGS = {
    "a pod is deleted": lambda harness: harness.fake.delete("pods", "demo-engine-0-0"),
    "the annotation goes": lambda harness: harness.fake.patch(
        GROUPS, "demo", {"metadata": {"annotations": {KEEP_FAILED: None}}}
    ),
    "a rollout reaches it": lambda harness: harness.fake.patch(
        GROUPS, "demo", {"spec": {"roles": [role(size=2, pod=pod_template("engine:2"))]}}
    ),
}


@pytest.mark.parametrize("ending", ENDINGS)
async def test_the_keeping_ends_early_when(harness, fake, ending):
    await harness.apply(role(size=2), annotations=KEEP)
    before = harness.uids()
    fake.crash("demo-engine-0-1")
    await fake.advance(60)
    ENDINGS[ending](harness)
    await fake.advance(60)
    assert harness.replaced(before) == sorted(harness.pods) and harness.is_true("Ready")
    assert not any(record.quarantine for record in harness.group.status.instances)


async def test_a_successor_with_the_same_name_is_not_kept(harness, fake):
    await harness.apply(role(update={"inPlaceUpdateStrategy": {"gracePeriodSeconds": 5}}), annotations=KEEP)
    fake.finish("demo-engine-0", 1)
    await fake.advance(60)
    fake.delete("pods", "demo-engine-0", gracePeriodSeconds=0)
    await fake.advance(30)
    assert harness.ready() == harness.instances() == ["demo-engine-0"]


async def test_the_stand_in_for_a_bad_release_runs_the_last_good_one(harness, fake):
    await harness.apply(role(replicas=3, size=2), annotations=KEEP)
    await harness.apply(role(replicas=3, size=2, pod=pod_template("engine:crash-loop", version=2)), wait=300)
    assert len(harness.ready(2)) == 3 and harness.images().count("engine:crash-loop") == 2


async def test_a_deleted_pod_leaves_nothing_to_debug(harness, fake):
    await harness.apply(role(size=2), annotations=KEEP)
    fake.delete("pods", "demo-engine-0-1")
    await fake.advance(30)
    assert harness.ready(2) == harness.instances() == ["demo-engine-0"]


async def test_with_no_room_it_is_still_kept_and_then_gets_its_own_room_back(harness, fake):
    await harness.apply(role(replicas=2, size=2), annotations=KEEP)
    before = harness.uids()
    fake.crash("demo-engine-0-1")
    for node in ("n0", "n1", "n2"):
        fake.patch("nodes", node, {"spec": {"taints": [{"key": "full", "effect": "NoSchedule"}]}})
    await fake.advance(300)
    assert not harness.replaced(before) and harness.group.status.state == "Degraded"
    assert "no stand-in serves yet" in harness.condition("Ready").message
    await fake.advance(330)
    assert harness.instances() == ["demo-engine-0", "demo-engine-1"] and len(harness.replaced(before)) == 2


async def test_a_hang_is_kept_too_and_its_stand_in_lets_the_next_be_mended(harness, fake):
    await harness.apply(role(replicas=2, size=2), annotations=KEEP | DEADLINE)
    before = harness.uids()
    for instance in harness.instances():
        harness.behave(f"{instance}-1", "never-ready")
    await fake.advance(180)
    assert harness.replaced(before) == ["demo-engine-1-0", "demo-engine-1-1"]
    harness.behave("demo-engine-0-1", "run")
    await fake.advance(30)
    assert harness.ready(2) == ["demo-engine-1", "demo-engine-2"]
    await fake.advance(600)
    assert harness.ready(2) == ["demo-engine-0", "demo-engine-1"] and rebuilds(harness, "unready") == 2


async def test_a_lone_pod_that_recovers_while_it_is_kept_serves_on(harness, fake):
    await harness.apply(role(), annotations=KEEP | DEADLINE)
    before = harness.uids()
    harness.behave("demo-engine-0", "never-ready")
    await fake.advance(180)
    assert harness.ready() == ["demo-engine-1"]
    harness.behave("demo-engine-0", "run")
    await fake.advance(900)
    assert harness.uids() == before and harness.is_true("Ready")


async def test_a_suspension_forgets_the_kept_instance(harness, fake):
    await harness.apply(role(size=2), annotations=KEEP)
    fake.crash("demo-engine-0-1")
    await fake.advance(60)
    await harness.apply(role(size=2), annotations={controls.SUSPENDED: "true"})
    await harness.apply(role(size=2), annotations={controls.SUSPENDED: None})
    assert harness.ready(2) == harness.instances() == ["demo-engine-0"]
