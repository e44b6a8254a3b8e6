"""`understudy.dev/pre-pull`, with the warmup controller and nodes that take 20 s to pull an image."""

import pytest
from prometheus_client import CollectorRegistry

from tests.support.group_harness import GroupHarness
from tests.support.groups import pod_template, role
from understudy.controllers.api import labels
from understudy.controllers.api.controls import PRE_PULL, SUSPENDED
from understudy.controllers.api.warmup import Warmup
from understudy.controllers.warmup.controller import controllers
from understudy.runtime.testing.images import PULL_DELAY

ON = {PRE_PULL: "true"}
NODES = ("n0", "n1", "n2")


def engines(image, update="RecreatePod", replicas=3, **spec):
    pod = pod_template(image=image)
    pod["spec"] |= spec
    return role(replicas=replicas, pod=pod, rolloutStrategy={"rollingUpdate": {"type": update}})


@pytest.fixture
async def harness(fake):
    harness = GroupHarness(fake)
    harness.warmups = fake.start(*controllers(CollectorRegistry()))
    await harness.apply(engines("engine:1"), annotations=ON)
    for node in NODES:
        fake.patch("nodes", node, {"metadata": {"annotations": {PULL_DELAY: "20"}}})
    return harness


def engine_pods(harness):
    return {name: pod for name, pod in harness.pods.items() if labels.ROLE_NAME in pod.metadata.labels}


def images(harness):
    return [pod.spec.containers[0].image for pod in engine_pods(harness).values()]


async def seconds_lost(harness, during=120):
    lost = 0
    for _ in range(during):
        await harness.fake.advance(1)
        lost += 3 - sum(pod.ready for pod in engine_pods(harness).values())
    return lost


@pytest.mark.parametrize("update", ["RecreatePod", "InPlaceIfPossible"])
async def test_no_instance_is_out_of_service_for_a_pull(harness, update):
    await harness.apply(engines("engine:2", update), annotations={PRE_PULL: "false"}, wait=0)
    assert await seconds_lost(harness) > 3 * 20
    await harness.apply(engines("engine:3", update), annotations=ON, wait=0)
    assert await seconds_lost(harness) <= 3 * 5
    assert images(harness) == ["engine:3"] * 3
    assert harness.is_true("Ready")
    assert (harness.fake.list(Warmup), len(harness.pods)) == ([], 3)


async def test_the_rollout_counts_as_under_way_and_says_what_it_waits_for(harness):
    await harness.apply(engines("engine:2"), annotations=ON, wait=5)
    assert harness.condition("RollingUpdateInProgress").reason == "Updating"
    assert not harness.is_true("Ready")
    assert "0 of 3 nodes are warm" in harness.condition("Ready").message


async def test_an_image_that_cannot_be_pulled_costs_no_instance(harness):
    before = harness.uids()
    await harness.apply(engines("engine:unpullable"), annotations=ON)
    assert "ImagePullBackOff for engine:unpullable" in harness.condition("Ready").message
    await harness.restart()
    await harness.fake.advance(3600)
    assert harness.replaced(before) == []
    assert harness.condition("Stalled").reason == "ImagePullFailed"

    harness.fake.delete("pods", "demo-engine-1")
    await harness.fake.advance(30)
    assert (images(harness), harness.counts()) == (["engine:1"] * 3, (3, 3, 0))

    await harness.apply(engines("engine:2"), annotations=ON, wait=120)
    assert (images(harness), harness.is_true("Stalled")) == (["engine:2"] * 3, False)


async def test_a_node_that_cannot_pull_for_a_while_is_waited_for(harness):
    def behave(behaviour):
        for pod in harness.pods.values():
            if pod.metadata.labels.get(labels.WARMUP_NODE) == "n1":
                harness.behave(pod.metadata.name, behaviour)

    await harness.apply(engines("engine:2"), annotations=ON, wait=1)
    behave("unpullable")
    await harness.fake.advance(590)
    assert images(harness) == ["engine:1"] * 3
    await harness.fake.advance(120)
    assert images(harness) == ["engine:2"] * 3


@pytest.mark.parametrize("obstacle", ["pod", "warmup", "controller"])
async def test_a_pull_that_cannot_run_lets_the_rollout_go_on(harness, obstacle):
    if obstacle == "controller":
        await harness.warmups.kill()
    elif obstacle == "warmup":
        harness.fake.faults.refuse(403, verb="create", kind="rolebasedgroupwarmups", times=None)
    else:
        await harness.warmups.kill()
        await harness.apply(engines("engine:2"), annotations=ON, wait=1)
        refusal = harness.fake.faults.refuse(403, verb="create", kind="pods", times=None)
        harness.fake.start(*controllers(CollectorRegistry()))
        with refusal:
            await harness.fake.advance(40)
    await harness.apply(engines("engine:2"), annotations=ON, wait=240)
    assert images(harness) == ["engine:2"] * 3
    assert (harness.is_true("Ready"), harness.is_true("Stalled")) == (True, False)
    assert "PrePullSkipped" in {event["reason"] for event in harness.fake.list("events")}


async def test_the_pull_has_the_credentials_and_tolerations_of_the_roles_pods(harness):
    gpu = {"key": "gpu", "operator": "Exists"}
    await harness.apply(engines("engine:1", tolerations=[gpu]), annotations=ON)
    spec = {"serviceAccountName": "models", "imagePullSecrets": [{"name": "registry"}], "tolerations": [gpu]}
    await harness.apply(engines("engine:2", **spec), annotations=ON, wait=1)
    pull = harness.fake.list("pods", labels.WARMUP_UID)[0]["spec"]
    assert (pull["serviceAccountName"], pull["imagePullSecrets"]) == ("models", [{"name": "registry"}])
    assert "gpu" in [each["key"] for each in pull["tolerations"]]


async def test_new_pods_prefer_the_nodes_that_have_pulled(harness):
    await harness.apply(engines("engine:1", replicas=2), annotations=ON)
    used = sorted(pod.spec.node_name for pod in harness.pods.values())
    await harness.apply(engines("engine:2", replicas=2), annotations=ON, wait=120)
    for pod in harness.fake.list("pods"):
        [term] = pod["spec"]["affinity"]["nodeAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"]
        assert sorted(term["preference"]["matchExpressions"][0]["values"]) == used


async def test_a_change_that_keeps_the_images_pulls_nothing(harness):
    await harness.apply(engines("engine:1", terminationGracePeriodSeconds=9), annotations=ON, wait=120)
    assert harness.counts() == (3, 3, 3)
    assert harness.fake.requests("create", "rolebasedgroupwarmups") == []


async def test_going_back_from_a_bad_release_waits_for_no_pull(harness):
    await harness.apply(engines("engine:never-ready"), annotations=ON)
    await harness.apply(engines("engine:1"), annotations=ON, wait=30)
    assert harness.counts() == (3, 3, 3)
    assert len(harness.fake.requests("create", "rolebasedgroupwarmups")) == 1


async def test_a_suspended_group_pulls_nothing(harness):
    await harness.apply(engines("engine:unpullable"), annotations=ON)
    await harness.apply(engines("engine:unpullable"), annotations=ON | {SUSPENDED: "true"})
    assert (harness.fake.list(Warmup), harness.pods) == ([], {})


async def test_a_node_that_is_cordoned_meanwhile_is_not_waited_for(harness):
    harness.fake.patch("nodes", "n1", {"metadata": {"annotations": {PULL_DELAY: "3000"}}})
    await harness.apply(engines("engine:2"), annotations=ON)
    assert images(harness) == ["engine:1"] * 3
    harness.cordon("n1")
    await harness.fake.advance(60)
    assert images(harness) == ["engine:2"] * 3
