"""Pausing, suspending and restarting a group by annotation."""

import pytest

from tests.support.groups import GROUPS, STATELESS, nine_pods, pod_template, policy, role
from understudy.controllers.api import labels
from understudy.controllers.api.controls import PAUSED, PRE_PULL, RESTART, SUSPENDED
from understudy.controllers.api.group_status import PROGRESS_DEADLINE

EARLY, LATE = "2030-01-01T00:00:00Z", "2030-01-02T00:00:00Z"
BAD = pod_template("engine:never-ready")
SURGE_ONLY = {"maxUnavailable": 0, "maxSurge": 1}
MATCHED = policy(["engine", "router"], rollingUpdate={"matchRevisions": True})
ROUTER = role("router", dependencies=["engine"])


async def annotate(harness, key, value, wait=120):
    harness.fake.patch(GROUPS, "demo", {"metadata": {"annotations": {key: value}}})
    await harness.fake.advance(wait)


def hashes(harness):
    return {pod.metadata.labels[labels.REVISION] for pod in harness.pods.values()}


@pytest.mark.parametrize("annotations", [{}, STATELESS])
@pytest.mark.parametrize(
    ("update", "fewest"),
    [({}, 2), ({"maxUnavailable": 2}, 1), (SURGE_ONLY, 3), ({"type": "InPlaceOnly", "partition": 2}, 2)],
)
async def test_a_restart_replaces_each_pod_once_within_the_budget(harness, fake, annotations, update, fewest):
    await harness.apply(role(replicas=3, size=2, update=update, annotations=annotations))
    before, revisions = harness.uids(), hashes(harness)
    ready = harness.sample(lambda: len(harness.ready(2)))
    await annotate(harness, RESTART, EARLY, wait=0.5)
    assert harness.condition("Ready").reason == "RolloutInProgress"
    for _ in range(30):
        await harness.restart()
        await fake.advance(1.3)
    assert harness.replaced(before) == sorted(before) and min(ready) == fewest
    assert len(harness.written("create")) == 12 + 2 * (update == SURGE_ONLY and not annotations)
    assert harness.is_true("Ready") and len(harness.pods) == 6
    assert hashes(harness) == revisions and len(fake.list("controllerrevisions")) == 1


async def test_a_restart_takes_only_what_it_names_and_losing_the_annotation_takes_nothing(harness):
    await harness.apply_manifest(nine_pods())
    before = harness.uids()
    await annotate(harness, RESTART, f"router={EARLY},decode/demo-decode-1={LATE}")
    assert harness.replaced(before) == ["demo-decode-1-0", "demo-decode-1-1", "demo-router-0"]
    before = harness.uids()
    await annotate(harness, RESTART, None)
    assert harness.replaced(before) == []


async def test_the_only_instance_of_a_matched_role_is_restarted_behind_a_spare(harness, fake):
    fake.create(MATCHED)
    await harness.apply(role(), ROUTER)
    before = harness.uids()
    ready = harness.sample(lambda: sum("engine" in name for name in harness.ready()))
    await annotate(harness, RESTART, f"engine={EARLY}")
    assert harness.replaced(before) == ["demo-engine-0"] and min(ready) == 1 and len(harness.pods) == 2


async def test_a_restart_whose_pods_fail_stops_at_one_batch_and_goes_on_when_asked_again(harness, fake):
    await harness.apply(role(replicas=3), annotations={PROGRESS_DEADLINE: "1m"})
    before = harness.uids()
    await annotate(harness, RESTART, EARLY, wait=1.5)
    harness.behave("demo-engine-2", "never-ready")
    await fake.advance(90)
    assert harness.replaced(before) == ["demo-engine-2"]
    assert "pod demo-engine-2" in harness.condition("Stalled").message
    await annotate(harness, RESTART, LATE)
    assert harness.replaced(before) == sorted(before) and harness.is_true("Ready")


@pytest.mark.parametrize("annotations", [{}, STATELESS])
@pytest.mark.parametrize("replicas", [1, 2])
async def test_a_restart_is_under_way_until_its_last_instance_is_ready(harness, fake, replicas, annotations):
    await harness.apply(role(replicas=replicas, size=2, annotations=annotations))
    reasons = harness.sample(lambda: harness.condition("Ready").reason)
    states = harness.sample(lambda: harness.group.status.state)
    await annotate(harness, RESTART, EARLY)
    assert set(reasons) == {"RolloutInProgress", "AllRolesReady"} and "Degraded" not in states

    fake.delete("pods", min(harness.pods))
    await fake.advance(0.5)
    assert harness.condition("Ready").reason == "RoleNotReady"


@pytest.mark.parametrize("annotations", [{}, STATELESS])
@pytest.mark.parametrize("behaviour", ["never-ready", "crash-loop"])
@pytest.mark.parametrize("replicas", [1, 2])
async def test_a_restart_whose_pods_fail_stalls(harness, fake, replicas, behaviour, annotations):
    engines = role(replicas=replicas, size=2, annotations=annotations)
    await harness.apply(engines, annotations={PROGRESS_DEADLINE: "100s"})
    known = set(harness.uids().values())
    await annotate(harness, RESTART, EARLY, wait=0)
    for second in range(250):
        for name, uid in harness.uids().items():
            if uid not in known:
                known.add(uid)
                harness.behave(name, behaviour)
        await fake.advance(1)
        if second == 60:
            await harness.restart()
        if not 95 < second < 110:
            assert harness.is_true("Stalled") == (second > 100), second
    assert "the restart of role engine" in harness.condition("Stalled").message
    await annotate(harness, RESTART, None, wait=30)
    reason = "AllRolesReady" if replicas == 1 else "RoleNotReady"  # only its spare has failed
    assert not harness.is_true("Stalled") and harness.condition("Ready").reason == reason


async def test_a_restart_that_cannot_delete_starts_no_pod_after_pod(harness, fake):
    await harness.apply(role(replicas=2, annotations=STATELESS))
    with fake.faults.refuse(403, "not today", verb="delete", kind="pods", times=None):
        await annotate(harness, RESTART, EARLY, wait=40)
        assert len(harness.written("create")) == 3
    await fake.advance(60)
    assert harness.is_true("Ready") and len(harness.pods) == 2


async def test_the_restart_of_one_instance_does_not_wait_for_another_that_is_broken(harness):
    await harness.apply(role(replicas=2, update={"maxUnavailable": 2}))
    harness.behave("demo-engine-0", "never-ready")
    await annotate(harness, RESTART, f"engine/demo-engine-1={EARLY}")
    assert harness.group.status.state == "Degraded"


async def test_a_pause_holds_releases_and_restarts_but_for_a_named_instance(harness):
    await harness.apply_manifest(nine_pods())
    before = harness.uids()
    await annotate(harness, PAUSED, "true")
    await harness.apply_manifest(nine_pods(2))
    await annotate(harness, RESTART, f"{EARLY},router/demo-router-0={LATE}")
    assert harness.replaced(before) == ["demo-router-0"] and harness.counts("router") == (1, 1, 0)
    assert harness.condition("RollingUpdateInProgress").reason == "Paused"
    created = len(harness.written("create"))
    await annotate(harness, PAUSED, None)
    assert len(harness.written("create")) == created + 10 and harness.is_true("Ready")  # with an extra router


async def test_a_suspended_group_stops_and_starts_in_order(harness, fake):
    await harness.apply_manifest(nine_pods())
    await annotate(harness, SUSPENDED, "true", wait=0.5)
    assert harness.written("delete") == ["demo-router-0"]
    assert harness.condition("Ready").reason == "Suspending"
    await harness.restart()
    await fake.advance(60)
    assert [name[-1] for name in harness.written("delete")[1:]] == list("00001111")
    assert not harness.pods and harness.condition("Ready").reason == "Suspended"

    await annotate(harness, SUSPENDED, None, wait=1)
    assert len(harness.pods) == 8 and harness.group.status.state == "Starting"
    await fake.advance(30)
    assert len(harness.pods) == 9 and harness.is_true("Ready")
    assert not any(each.suspension for each in harness.group.status.role_statuses)


@pytest.mark.parametrize("matched", [False, True])
@pytest.mark.parametrize("update", [{}, SURGE_ONLY])
async def test_a_bad_release_does_not_keep_a_resumed_group_from_serving(harness, fake, update, matched):
    if matched:
        fake.create(MATCHED)
    await harness.apply(role(replicas=2, update=update), ROUTER)
    await harness.apply(role(replicas=2, update=update, pod=BAD), ROUTER)
    await annotate(harness, SUSPENDED, "true")
    await harness.restart()
    await annotate(harness, SUSPENDED, None)
    assert harness.is_true("Available") and harness.images().count("engine:never-ready") == 1


async def test_a_group_that_is_edited_while_suspended_starts_only_the_new_revision(harness):
    await harness.apply(role(replicas=3))
    await annotate(harness, SUSPENDED, "true")
    await harness.apply(role(replicas=4, pod=pod_template("engine:2")))
    await annotate(harness, SUSPENDED, None, wait=1)
    assert harness.images() == ["engine:2"] * 4


async def test_a_role_comes_back_under_its_own_names_though_it_was_resized_meanwhile(harness):
    await harness.apply(role(replicas=2, annotations={labels.EXCLUDED_ORDINALS: "1"}))
    await annotate(harness, SUSPENDED, "true")
    for replicas in (0, 2):
        await harness.apply(role(replicas=replicas))
    await annotate(harness, SUSPENDED, None)
    assert sorted(harness.pods) == ["demo-engine-0", "demo-engine-2"]


async def test_a_mistake_made_while_suspended_is_refused_and_the_sizes_survive_it(harness):
    await harness.apply(role(replicas=3))
    await annotate(harness, SUSPENDED, "true")
    await harness.apply(role(replicas=3, pod=pod_template("")))
    assert harness.condition("Stalled").reason == "InvalidPodTemplate"
    await harness.restart()
    await annotate(harness, SUSPENDED, None)
    assert harness.images() == ["engine:1"] * 3


async def test_a_pod_on_a_dead_node_holds_up_a_suspension_only_until_it_is_stuck(harness, fake):
    await harness.apply(role(), ROUTER)
    fake.patch("pods", "demo-router-0", {"metadata": {"finalizers": ["example.com/stuck"]}})
    await annotate(harness, SUSPENDED, "true")
    assert list(harness.pods) == ["demo-router-0"]
    assert harness.condition("Stalled").reason == "PodStuckTerminating"


@pytest.mark.parametrize(
    ("key", "value"), [(SUSPENDED, "yes"), (PAUSED, "True"), (RESTART, "now"), (PRE_PULL, "enabled")]
)
async def test_a_value_that_cannot_be_read_is_reported_and_does_nothing(harness, key, value):
    await harness.apply(role())
    before = harness.uids()
    await annotate(harness, key, value)
    assert harness.replaced(before) == [] and harness.condition("Stalled").message.startswith(key)


async def test_a_deadline_of_zero_is_called_too_short(harness):
    await harness.apply(role(), annotations={PROGRESS_DEADLINE: "0s"})
    assert "'0s' is too short" in harness.condition("Stalled").message
