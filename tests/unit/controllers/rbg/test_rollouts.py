"""Budgets, order, in-place updates, revisions and the deadline."""

import pytest

from tests.support import specs
from tests.support.groups import NO_EXTRA, STATELESS, pod_template, role
from understudy.controllers.api import labels
from understudy.controllers.api.core import ControllerRevision
from understudy.controllers.api.group_status import PROGRESS_DEADLINE
from understudy.controllers.shared.availability import budget_of

BAD = "engine:never-ready"
BOTH_MODES = pytest.mark.parametrize("mode", [{}, STATELESS], ids=["stateful", "stateless"])


def release(version=1, replicas=2, size=1, image="engine:1", mode=None, fields=None, **update):
    pod = pod_template(image, version)
    return role(
        replicas=replicas, size=size, pod=pod, update=update, annotations=mode or {}, **(fields or {})
    )


@pytest.mark.parametrize(
    ("replicas", "update", "mode", "expected"),
    [
        (4, {}, {}, (1, 0, 0)),
        (4, {"maxUnavailable": "10%"}, {}, (1, 0, 0)),
        (4, {"maxUnavailable": "30%"}, {}, (2, 0, 0)),
        (4, {"maxUnavailable": "30%", "maxSurge": "1%"}, {}, (1, 1, 0)),
        (4, {"maxUnavailable": "10%", "maxSurge": 9}, {}, (0, 4, 0)),
        (4, {"partition": "30%"}, {}, (1, 0, 1)),
        (4, {"partition": "30%"}, STATELESS, (1, 0, 2)),
        (2, {"partition": 7}, {}, (1, 0, 2)),
    ],
)
def test_percentages_round_as_upstream_does(replicas, update, mode, expected):
    spec = specs.group(release(mode=mode, **update)).spec.roles[0]
    assert budget_of(spec, replicas, ())[1:] == expected


@BOTH_MODES
@pytest.mark.parametrize(("unavailable", "surge"), [(1, 0), (0, 1), (2, 1)])
async def test_a_rollout_uses_its_budget_and_no_more(harness, mode, unavailable, surge):
    options = {"replicas": 4, "size": 2, "mode": mode, "maxUnavailable": unavailable, "maxSurge": surge}
    await harness.apply(release(1, **options))
    before = harness.uids()
    samples = harness.sample(lambda: (len(harness.ready(2)), len(harness.instances())))
    await harness.apply(release(2, **options))
    ready, existing = zip(*samples, strict=True)
    assert (min(ready), max(existing)) == (4 - unavailable, 4 + surge)
    assert len(harness.replaced(before)) == 8 and harness.counts() == (4, 4, 4)
    assert harness.is_true("Ready") and harness.condition("RollingUpdateInProgress").status == "False"


async def test_the_status_never_claims_more_than_the_pods_show(harness, fake):
    await harness.apply(release(1, replicas=3))
    old = harness.group.status.role("engine").revision

    def lies():
        group, revisions = (
            harness.group,
            [pod.metadata.labels[labels.REVISION] for pod in harness.pods.values()],
        )
        if group.status.observed_generation < 2:
            return False
        claims_done = group.status.is_true("Ready") or not group.status.is_true("RollingUpdateInProgress")
        _, ready, updated = harness.counts()
        overstates = ready > len(harness.ready()) or updated > len(revisions) - revisions.count(old)
        return overstates or (claims_done and old in revisions)

    samples = harness.sample(lies)
    await harness.apply(release(2, replicas=3))
    assert samples and not any(samples)
    assert harness.written("delete") == ["demo-engine-2", "demo-engine-1", "demo-engine-0"]


@BOTH_MODES
async def test_a_corrected_release_proceeds_by_itself_in_every_role(harness, mode):
    def both(**options):
        engine = release(mode=mode, maxUnavailable=2, type="RecreatePod", **options)
        return engine, engine | {"name": "other"}

    await harness.apply(*both())
    await harness.apply(*both(image=BAD), wait=4)
    await harness.apply(*both(image="engine:2"))
    assert harness.images() == ["engine:2"] * 4 and harness.is_true("Ready")


async def test_a_rollback_keeps_its_surge_across_a_restart(harness, fake):
    options = {"replicas": 1, "maxSurge": 1, "maxUnavailable": 0}
    await harness.apply(release(1, **options))
    first = harness.group.status.role("engine").revision
    ready = harness.sample(lambda: len(harness.ready()))
    await harness.apply(release(2, **options))
    await harness.apply(release(1, **options), wait=0)
    for _ in range(20):
        await harness.restart()
        await fake.advance(0.7)
    assert min(ready) == 1 and list(harness.pods) == ["demo-engine-0"]
    assert harness.pods["demo-engine-0"].metadata.labels[labels.REVISION] == first


@pytest.mark.parametrize("broken", [["demo-engine-0"], ["demo-engine-0", "demo-engine-1"]])
async def test_broken_instances_go_first(harness, broken):
    await harness.apply(release(1))
    for name in broken:
        harness.behave(name, "never-ready")
    ready = harness.sample(lambda: len(harness.ready()))
    await harness.apply(release(2))
    assert min(ready) == 2 - len(broken) and harness.counts() == (2, 2, 2)


@BOTH_MODES
async def test_a_bad_release_stops_and_a_failed_old_instance_comes_back_old(harness, fake, mode):
    await harness.apply(release(1, size=2, mode=mode))
    await harness.apply(release(2, size=2, mode=mode, image=BAD))
    (healthy,) = harness.ready(2)
    fake.crash(f"{healthy}-1")
    await fake.advance(120)
    assert harness.ready(2) == [healthy] and sorted(harness.images()) == ["engine:1"] * 2 + [BAD] * 2


async def test_a_rollout_with_no_progress_stalls_at_its_deadline_naming_the_pod(harness, fake):
    notes = {PROGRESS_DEADLINE: "10m"}
    await harness.apply(release(1), annotations=notes)
    await harness.apply(release(2, image="engine:unpullable"), wait=300)
    await harness.restart()
    await fake.advance(290)
    assert harness.condition("Stalled") is None
    await fake.advance(20)
    stalled = harness.condition("Stalled")
    assert stalled.reason == "ProgressDeadlineExceeded"
    assert "demo-engine-1" in stalled.message and "ImagePullBackOff" in stalled.message
    await harness.apply(release(3))
    assert harness.is_true("Ready") and not harness.is_true("Stalled")


async def test_the_deadline_is_half_an_hour_by_default_and_does_not_run_while_paused(harness, fake):
    await harness.apply(release(1))
    await harness.apply(release(2, image=BAD))
    await harness.apply(release(2, image=BAD, paused=True), wait=7200)
    await harness.apply(release(2, image=BAD), wait=1790)
    assert not harness.is_true("Stalled")
    await fake.advance(20)
    assert harness.is_true("Stalled")


@BOTH_MODES
async def test_a_partition_keeps_old_instances_even_when_they_are_lost(harness, fake, mode):
    await harness.apply(release(1, replicas=3, mode=mode))
    await harness.apply(release(2, replicas=3, mode=mode, image="engine:2", partition=2))
    assert harness.counts() == (3, 3, 1) and harness.is_true("Ready")
    assert harness.condition("RollingUpdateInProgress").reason == "Partitioned"
    await harness.operator.kill()
    for name, pod in harness.pods.items():
        if pod.spec.containers[0].image == "engine:1":
            fake.delete("pods", name, gracePeriodSeconds=0)
    harness.start()
    await fake.advance(30)
    assert sorted(harness.images()) == ["engine:1", "engine:1", "engine:2"]


@BOTH_MODES
async def test_a_paused_role_heals_and_scales_on_its_old_revision(harness, fake, mode):
    await harness.apply(release(1, mode=mode))
    await harness.apply(release(2, replicas=3, mode=mode, image="engine:2", paused=True))
    fake.delete("pods", next(iter(harness.pods)))
    await fake.advance(30)
    assert (
        harness.images() == ["engine:1"] * 3
        and harness.condition("RollingUpdateInProgress").reason == "Paused"
    )
    await harness.apply(release(2, replicas=3, mode=mode, image="engine:2"))
    assert harness.images() == ["engine:2"] * 3


async def test_min_ready_seconds_paces_a_rollout(harness, fake):
    slow = {"minReadySeconds": 30}
    await harness.apply(release(1, fields=slow), wait=5)
    assert harness.is_true("Ready")
    await fake.advance(60)
    await harness.apply(release(2, fields=slow), wait=32)
    assert harness.written("delete") == ["demo-engine-1"]
    await fake.advance(5)
    assert harness.written("delete") == ["demo-engine-1", "demo-engine-0"]


@BOTH_MODES
async def test_scale_in_during_a_rollout_spares_the_updated_instances_or_says_that_it_waits(harness, mode):
    await harness.apply(release(1, replicas=4, mode=mode))
    await harness.apply(release(2, replicas=4, mode=mode, image="engine:2", partition=2))
    await harness.apply(release(2, replicas=2, mode=mode, image="engine:2", paused=True))
    assert harness.images().count("engine:2") == 2
    assert len(harness.pods) == 2 or "scale-in of 2 waits" in harness.condition("Ready").message
    ready = harness.sample(lambda: len(harness.ready()))
    await harness.apply(release(2, replicas=2, mode=mode, image="engine:2"))
    assert harness.images() == ["engine:2"] * 2 and min(ready) >= 2


async def test_switching_between_stateful_and_stateless_rolls_within_the_budget(harness):
    await harness.apply(release(replicas=3))
    ready = harness.sample(lambda: len(harness.ready()))
    await harness.apply(release(replicas=3, mode=STATELESS))
    assert harness.counts() == (3, 3, 3) and "demo-engine-0" not in harness.pods
    await harness.apply(release(replicas=3, mode={labels.INSTANCE_PATTERN: "Stateful"}))
    assert list(harness.pods) == [f"demo-engine-{each}" for each in range(3)] and min(ready) == 2


async def test_an_in_place_restart_is_no_crash_but_a_further_one_is(harness, fake):
    def two_containers(main, side):
        pod = pod_template(main)
        pod["spec"]["containers"].append({"name": "side", "image": side})
        return role(size=2, pod=pod)

    await harness.apply(two_containers("engine:1", "side:1"))
    before = harness.uids()
    await harness.apply(two_containers("engine:2", "side:1"))
    await harness.restart()
    await harness.apply(two_containers("engine:2", "side:2"))
    assert harness.replaced(before) == [] and harness.counts() == (1, 1, 1) and harness.is_true("Ready")
    assert [each.restart_count for each in harness.pods["demo-engine-0-1"].status.container_statuses] == [
        1,
        1,
    ]
    fake.crash("demo-engine-0-1")
    await fake.advance(10)
    assert len(harness.replaced(before)) == 2


@pytest.mark.parametrize("size", [1, 2])
async def test_the_grace_period_takes_a_pod_out_of_service_before_its_image_changes(harness, fake, size):
    options = {"replicas": 1, "size": size, "inPlaceUpdateStrategy": {"gracePeriodSeconds": 30}, **NO_EXTRA}
    await harness.apply(release(**options))
    before = harness.uids()
    await harness.apply(release(image="engine:2", **options), wait=15)
    await harness.restart()
    await fake.advance(14)
    assert not any(pod.ready for pod in harness.pods.values()) and set(harness.images()) == {"engine:1"}
    await fake.advance(10)
    assert (
        harness.is_true("Ready") and set(harness.images()) == {"engine:2"} and harness.replaced(before) == []
    )


async def test_a_grace_period_set_with_the_image_still_delays_it(harness, fake):
    await harness.apply(release(replicas=1))
    grace = {"inPlaceUpdateStrategy": {"gracePeriodSeconds": 30}, **NO_EXTRA}
    await harness.apply(release(replicas=1, image="engine:2", **grace), wait=29)
    assert harness.images() == ["engine:1"]
    await fake.advance(10)
    assert harness.images() == ["engine:2"] and harness.is_true("Ready")


async def test_an_unpullable_image_is_corrected_in_place(harness):
    await harness.apply(release(size=2, image="engine:unpullable"))
    before = harness.uids()
    for image in ("engine:1", "engine:unpullable", "engine:1"):
        await harness.apply(release(size=2, image=image))
    assert harness.is_true("Ready") and harness.replaced(before) == []


async def test_an_image_change_that_never_reaches_the_kubelet_is_not_waited_for(harness, fake):
    await harness.apply(release(replicas=1))
    node = harness.pods["demo-engine-0"].spec.node_name

    def set_kubelet(ready):
        status = {"conditions": [{"type": "Ready", "status": ready}]}
        fake.patch("nodes", node, {"status": status}, subresource="status")

    set_kubelet("Unknown")
    await harness.apply(release(replicas=1, image="engine:2"))
    assert harness.counts() == (1, 0, 1)
    mirrored = {"spec": {"containers": [{"name": "main", "image": "engine:1"}]}}
    fake.patch("pods", "demo-engine-0", mirrored, strategic=True)
    set_kubelet("True")
    await fake.advance(10)
    assert harness.is_true("Ready")


async def test_recreate_pod_recreates_even_for_an_image(harness):
    await harness.apply(release(type="RecreatePod"))
    before = harness.uids()
    await harness.apply(release(type="RecreatePod", image="engine:2"))
    assert len(harness.replaced(before)) == 2


async def test_a_change_to_the_workers_alone_keeps_the_leader(harness, fake):
    await harness.apply(role(size=3))
    before = harness.uids()
    patch = {"spec": {"containers": [{"name": "main", "args": ["--fast"]}]}}
    await harness.apply(role(size=3, pattern={"workerTemplatePatch": patch}))
    assert harness.replaced(before) == ["demo-engine-0-1", "demo-engine-0-2"]
    assert harness.counts() == (1, 1, 1) and fake.events("ReCreateInstance") == []


async def test_in_place_only_stalls_rather_than_recreate(harness):
    await harness.apply(release(1, type="InPlaceOnly"))
    await harness.apply(release(2, type="InPlaceOnly"))
    assert harness.condition("Stalled").reason == "InPlaceUpdateImpossible"
    await harness.apply(release(1, type="InPlaceOnly", image="engine:2"))
    assert harness.written("delete") == [] and harness.images() == ["engine:2"] * 2
    assert harness.is_true("Ready") and not harness.is_true("Stalled")


async def test_an_equivalent_spec_restarts_nothing(harness, fake):
    policy = "RecreateRoleInstanceOnPodRestart"
    await harness.apply(role(size=2, pattern={"restartPolicy": policy}))
    fake.forget_requests()
    await harness.apply(role(size=2, pattern={"restartPolicyConfig": {"type": policy}}))
    assert fake.writes("pods") == []


async def test_five_revisions_are_kept_and_any_that_a_pod_still_needs(harness, fake):
    def numbers():
        return sorted(each.revision for each in fake.list(ControllerRevision))

    await harness.apply(release(1, partition=1))
    await harness.apply(release(1, replicas=3, partition=1))
    assert numbers() == [1]
    for version in range(2, 9):
        await harness.apply(release(version, partition=1), wait=10)
    assert numbers() == [1, 4, 5, 6, 7, 8]
    await harness.apply(release(7))
    assert numbers() == [5, 6, 7, 8, 9]
    newest = max(fake.list(ControllerRevision), key=lambda each: each.revision).metadata
    assert newest.name == f"demo-{newest.labels[labels.GROUP_REVISION]}-9"
