"""A Deployment under each modelled drainer, on that drainer's default settings."""

import asyncio

import msgspec
import pytest

from tests.support import budget, template
from tests.support.drains import ALWAYS, ENABLED, replica_set
from understudy.controllers.api.core import (
    DO_NOT_DISRUPT,
    SAFE_TO_EVICT,
    Node,
    Pod,
    PodDisruptionBudget,
    ReplicaSet,
)
from understudy.controllers.api.surge import Surge
from understudy.runtime.testing.drainers import (
    Aks,
    ArgoRollouts,
    ClusterAutoscaler,
    Eks,
    Gke,
    Karpenter,
    OneShot,
    OnFake,
    TerminationHandler,
)
from understudy.runtime.testing.reviews import eviction_review

MINUTE = 60


async def serving(drills, load, mode=ALWAYS, webhook=True, authentic=True, **pod_fields):
    """One pod on `old`, and a node on which its replacement takes `load` seconds.

    Returns a list of how many pods were Ready after each change.
    """
    fake = drills.fake
    drills.deploy(
        annotations=mode, pdb=mode is ENABLED, template=template(labels={"app": "web"}, **pod_fields)
    )
    await fake.settle()
    fake.add_node("new", ready_delay=load)
    drills.start_with_webhook(authentic) if webhook else drills.start()
    await fake.settle()
    fake.forget_requests()
    return drills.count_ready()


@pytest.mark.parametrize("webhook", [True, False])
@pytest.mark.parametrize("load", [1, 100])
async def test_cluster_autoscaler_removes_the_node_of_a_held_pod(drills, fake, load, webhook):
    ready = await serving(drills, load, webhook=webhook)
    assert await ClusterAutoscaler(OnFake(fake)).scale_down("old")
    await fake.advance(load)
    assert drills.ready() == ["web-1"]
    assert min(ready) == 1 or not webhook  # `always` needs it


@pytest.mark.parametrize("authentic", [True, False])
async def test_a_slow_replacement_outlives_cluster_autoscalers_giving_up(drills, fake, authentic):
    ready = await serving(drills, 8 * MINUTE, authentic=authentic)
    assert await ClusterAutoscaler(OnFake(fake)).scale_down("old", rounds=2)
    assert (drills.ready(), min(ready)) == (["web-1"], 1)


async def test_a_replacement_goes_if_cluster_autoscaler_never_comes_back(drills, fake):
    await serving(drills, 8 * MINUTE, authentic=False)
    assert not await ClusterAutoscaler(OnFake(fake)).scale_down("old")
    await fake.advance(30 * MINUTE)
    assert (drills.phases(), fake.names(Pod)) == ([("Undone", "NotEvicted")], ["web-0"])
    assert fake.get(Pod, "web-0").metadata.annotations == {}


async def test_a_replacement_with_no_room_goes_when_cluster_autoscaler_gives_up(drills, fake):
    await serving(drills, 1)
    autoscaler = ClusterAutoscaler(OnFake(fake))
    fake.faults.refuse(403, "exceeded quota", verb="create", kind=Pod, times=None)
    assert not await autoscaler.scale_down("old")
    await fake.advance(1, allow_errors=True)
    assert (drills.phases(), drills.held()) == ([("Undone", "Uncordoned")], [])


async def test_the_users_own_word_to_cluster_autoscaler_stands(drills, fake):
    await serving(drills, MINUTE, webhook=False, annotations={SAFE_TO_EVICT: "false"})
    for cordoned in (True, False):
        await drills.cordon(cordoned=cordoned)
        assert fake.get(Pod, "web-0").metadata.annotations[SAFE_TO_EVICT] == "false"


@pytest.mark.parametrize("mode", [ALWAYS, ENABLED])
async def test_karpenter_seeks_room_for_a_moving_pod_once(drills, fake, mode):
    ready = await serving(drills, MINUTE, mode)
    fake.delete(Node, "new")
    karpenter = Karpenter(OnFake(fake))
    terminating = asyncio.create_task(karpenter.terminate("old"))
    await fake.advance(90)
    fake.add_node("launched", ready_delay=MINUTE)
    await terminating
    assert (karpenter.most_provisioned_for, drills.ready(), min(ready)) == (1, ["web-1"], 1)


async def test_a_pod_is_not_kept_from_karpenter_once_its_taint_has_gone(drills, fake):
    await serving(drills, 5 * MINUTE)
    karpenter = Karpenter(OnFake(fake))
    for tainted in (True, False):
        await karpenter.taint("old", karpenter.TAINT, tainted)
        await fake.settle()
        assert (DO_NOT_DISRUPT in fake.get(Pod, "web-0").metadata.annotations) is tainted
    await fake.advance(6 * MINUTE)
    assert await karpenter.consolidate("old")
    assert drills.ready() == ["web-1"]


@pytest.mark.parametrize(
    "fields",
    [
        {"annotations": {DO_NOT_DISRUPT: "true"}},
        {"annotations": {DO_NOT_DISRUPT: "2h"}},
        {"tolerations": [{"operator": "Exists"}]},
    ],
)
async def test_nothing_surges_for_a_pod_that_karpenter_will_not_evict(drills, fake, fields):
    await serving(drills, 1, **fields)
    await Karpenter(OnFake(fake)).taint("old", Karpenter.TAINT)
    await fake.advance(3 * MINUTE)
    assert fake.writes() == []


async def test_a_pod_surges_once_karpenter_may_evict_it(drills, fake):
    await serving(drills, 1, annotations={DO_NOT_DISRUPT: "true"})
    terminating = asyncio.create_task(Karpenter(OnFake(fake)).terminate("old"))
    await fake.advance(MINUTE)
    fake.patch(Pod, "web-0", {"metadata": {"annotations": {DO_NOT_DISRUPT: None}}})
    await fake.advance(15)
    assert (terminating.done(), drills.ready()) == (True, ["web-1"])


async def test_the_replacement_stays_when_karpenter_runs_out_of_patience(drills, fake):
    await serving(drills, 20 * MINUTE)
    await Karpenter(OnFake(fake)).terminate("old", grace_period=5 * MINUTE)
    await fake.advance(20 * MINUTE)
    assert (drills.ready(), drills.phases()) == (["web-1"], [("Completed", "PodLeft")])


@pytest.mark.parametrize(("interrupted", "mode"), [(True, ALWAYS), (True, ENABLED), (False, ALWAYS)])
async def test_a_pod_leaves_in_time_when_karpenter_has_had_a_spot_notice(drills, fake, interrupted, mode):
    await serving(drills, 3 * MINUTE, mode)
    node = fake.patch(Node, "old", {"metadata": {"labels": {"karpenter.sh/capacity-type": "spot"}}})
    terminating = asyncio.create_task(Karpenter(OnFake(fake)).terminate("old"))
    await fake.advance(3)
    event = {"apiVersion": "v1", "kind": "Event", "metadata": {"name": "notice"}}
    reason = "SpotInterrupted" if interrupted else "DisruptionTerminating"
    fake.create(event | {"involvedObject": {"kind": "Node", "uid": node.metadata.uid}, "reason": reason})
    await fake.advance(78)
    assert drills.ready() == ["web-0"]
    await fake.advance(3)
    assert drills.ready() == ([] if interrupted else ["web-0"])
    await terminating


def handler(fake):
    return TerminationHandler(OnFake(fake, TerminationHandler.USER))


@pytest.mark.parametrize(("taints", "webhook"), [(False, True), (True, True), (True, False)])
async def test_a_rebalance_notice_costs_no_extra_pod(drills, fake, taints, webhook):
    await serving(drills, 1, ENABLED, webhook)
    await handler(fake).recommend_rebalance("old", taints=taints)
    await fake.advance(3 * MINUTE)
    assert (fake.names(Pod), fake.writes(Surge)) == (["web-0"], [])


@pytest.mark.parametrize("taints", [False, True])
@pytest.mark.parametrize("mode", [ALWAYS, ENABLED])
async def test_a_quick_replacement_beats_a_spot_interruption(drills, fake, mode, taints):
    ready = await serving(drills, 60, mode)
    assert await handler(fake).interrupt("old", taints=taints) == []
    assert (drills.ready(), min(ready)) == (["web-1"], 1)


@pytest.mark.parametrize(
    ("mode", "taints", "authentic"),
    [
        (ALWAYS, False, True),
        (ALWAYS, False, False),
        (ALWAYS, True, False),
        (ENABLED, True, False),
        (ENABLED, False, True),
    ],
)
@pytest.mark.parametrize(("grace", "leaves_at"), [(30, 80), (600, 50)])
async def test_a_pod_leaves_in_time_to_stop_before_its_machine(
    drills, fake, mode, taints, authentic, grace, leaves_at
):
    await serving(drills, 10 * MINUTE, mode, authentic=authentic, terminationGracePeriodSeconds=grace)
    interruption = asyncio.create_task(handler(fake).interrupt("old", taints=taints))
    await fake.advance(leaves_at - 1)
    assert drills.ready() == ["web-0"]
    await fake.advance(7)
    assert (drills.ready(), await interruption, fake.names(Pod)) == ([], [], ["web-1"])


async def test_a_pod_that_cannot_surge_stops_before_its_machine_too(drills, fake):
    await serving(drills, 1, ENABLED)
    fake.patch("deployments", "web", {"spec": {"strategy": {"type": "Recreate"}}})
    assert await handler(fake).interrupt("old") == []


@pytest.mark.parametrize(
    ("runs_on", "taint", "authentic", "stays"),
    [
        ("old", None, True, False),
        ("new", None, True, True),
        ("old", "rebalance-recommendation", True, True),
        ("old", "asg-lifecycle-termination", True, True),
        ("old", None, False, True),
    ],
)
async def test_a_budget_is_overruled_only_for_a_machine_that_is_known_to_stop(
    drills, fake, runs_on, taint, authentic, stays
):
    """A handler on another node reads a queue, and drains for a mere recommendation too."""
    await serving(drills, 10 * MINUTE, ENABLED, authentic=authentic)
    if taint:
        await handler(fake).taint("old", f"aws-node-termination-handler/{taint}")
    await drills.cordon()
    user = {
        "username": TerminationHandler.USER,
        "extra": {"authentication.kubernetes.io/node-name": [runs_on]},
    }
    review = eviction_review("default", "web-0", userInfo=user)
    fake.server.api.registry.webhooks.evictions(msgspec.json.encode(review))
    await fake.advance(2 * MINUTE)
    assert drills.ready() == ["web-0"] * stays


async def test_pods_on_a_machine_that_is_about_to_stop_wait_for_no_turn(drills, fake):
    drills.deploy(replicas=4, max_surge=1)
    await fake.settle()
    fake.add_node("new", ready_delay=MINUTE)
    drills.start_with_webhook(limit=1)
    await fake.settle()
    ready = drills.count_ready()
    assert (await handler(fake).interrupt("old", taints=True), min(ready)) == ([], 4)


async def test_a_deadline_written_by_hand_deletes_no_pod(drills, fake):
    await serving(drills, 10 * MINUTE, ENABLED, webhook=False)
    await drills.cordon()
    fake.patch(
        Surge,
        "web-0",
        {"spec": {"evictedBy": "NodeTerminationHandler", "lastEvictionTime": fake.clock.now()}},
    )
    fake.patch(Surge, "web-0", {"status": {"leaveBy": fake.clock.now()}}, subresource="status")
    await fake.advance(5 * MINUTE)
    assert drills.ready() == ["web-0"]


@pytest.mark.parametrize(("cloud", "mode"), [(Eks, ENABLED), (Eks, ALWAYS), (Aks, ALWAYS), (Gke, ENABLED)])
async def test_a_managed_upgrade_passes_with_a_slow_model(drills, fake, cloud, mode):
    ready = await serving(drills, 12 * MINUTE, mode)
    assert await cloud(OnFake(fake)).upgrade("old")
    assert (drills.ready(), min(ready)) == (["web-1"], 1)


async def test_a_caller_that_never_comes_back_for_a_held_pod_gets_it_moved(drills, fake):
    ready = await serving(drills, 3 * MINUTE)
    assert not await OneShot(OnFake(fake)).move("web-0")
    await fake.advance(3 * MINUTE + 1)
    assert (fake.names(Pod), min(ready)) == (["web-1"], 1)


async def rollout(drills, load, labels=None):
    """A ReplicaSet that no Deployment controls, as an Argo Rollout's is."""
    fake, made = drills.fake, replica_set("web", annotations=ENABLED)
    made["spec"]["template"]["metadata"]["labels"] |= labels or {}
    fake.create(made)
    fake.create(budget("web", minAvailable=1))
    await fake.settle()
    fake.add_node("new", ready_delay=load)
    drills.start_with_webhook(authentic=False)
    await fake.settle()
    return ArgoRollouts(OnFake(fake))


async def test_a_ready_replacement_waits_out_argo_rollouts_retry(drills, fake):
    argo = await rollout(drills, load=1)
    ready, restart = drills.count_ready(), asyncio.create_task(argo.restart("web"))
    await fake.advance(2)
    fake.delete(Surge, "web-0")
    await fake.advance(27)
    assert drills.ready() == ["web-0", "web-1"]
    await restart
    assert (drills.ready(), min(ready)) == (["web-1"], 1)


async def test_a_held_pod_follows_its_rollouts_canary_labels(drills, fake):
    argo = await rollout(drills, 10 * MINUTE, {"role": "canary", "preview": "yes"})
    fake.patch(Pod, "web-0", {"metadata": {"labels": {"mine": "kept"}}})
    await OneShot(OnFake(fake)).move("web-0")
    await fake.settle()
    await argo.relabel("web", {"role": "stable", "preview": None})
    await fake.settle()
    assert drills.held() == ["web-0"]
    assert fake.get(Pod, "web-0").metadata.labels == {"app": "web", "role": "stable", "mine": "kept"}


async def test_a_budget_that_has_lost_sight_of_a_replica_set_releases_nothing(drills, fake):
    await rollout(drills, load=1)
    fake.faults.refuse(403, "exceeded quota", verb="create", kind=Pod, times=None)
    await OneShot(OnFake(fake)).move("web-0")
    await fake.advance(1, allow_errors=True)
    await drills.kubernetes.kill()
    # What Kubernetes makes of `maxUnavailable: 0` once the ReplicaSet has no pod.
    fake.patch(PodDisruptionBudget, "web", {"spec": {"minAvailable": None, "maxUnavailable": 0}})
    opened = {"observedGeneration": 2, "desiredHealthy": 0, "disruptionsAllowed": 1}
    fake.patch(PodDisruptionBudget, "web", {"status": opened}, subresource="status")
    await fake.settle()
    assert drills.ask("web-0").refusal

    failure = {"type": "ReplicaFailure", "status": "True", "message": "exceeded quota"}
    fake.patch(ReplicaSet, "web", {"status": {"conditions": [failure]}}, subresource="status")
    await fake.settle()
    assert (drills.phases(), drills.held()) == ([("Undone", "NotCreated")], [])
