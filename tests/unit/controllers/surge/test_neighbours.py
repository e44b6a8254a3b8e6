"""Workloads that share a PDB, the cluster's limit or the controller must not pay for each other."""

import asyncio

import pytest

from tests.support import budget, template
from tests.support.drains import ENABLED, replica_set
from tests.support.replica_sets import replica_set_of
from understudy.controllers.api.core import ROLLOUT_SIZE, Pod
from understudy.controllers.api.surge import Surge
from understudy.runtime.testing.drainers import Kubectl, OneShot, OnFake
from understudy.runtime.testing.pods import READY_DELAY

STUCK = {"nodeSelector": {"pool": "none"}}


def change_template(fake, name, namespace="default", **spec):
    """For the pods that the ReplicaSet makes from now on."""
    fake.patch("replicasets", name, {"spec": {"template": {"spec": spec}}}, namespace=namespace)


@pytest.mark.parametrize("webhook", ["authentic", "plain", None])
async def test_under_a_shared_budget_each_pod_waits_for_its_own_replacement(drills, fake, webhook):
    loads = {"a": 25, "b": 25, "c": 25, "d": 1}
    for name, load in loads.items():
        pods = template(labels={"app": name, "tier": "models"}, annotations={READY_DELAY: str(load)})
        drills.deploy(name, pdb=False, template=pods)
    fake.create(budget("all", minAvailable=4, selector={"matchLabels": {"tier": "models"}}))
    await fake.advance(30)
    fake.add_node("new")
    drills.start_with_webhook(authentic=webhook == "authentic") if webhook else drills.start()
    await fake.settle()
    ready = [drills.count_ready(name) for name in loads]
    assert await Kubectl(OnFake(fake)).drain("old", timeout=60)
    assert [min(each) for each in ready] == [1] * 4


async def test_under_a_shared_budget_one_replacement_does_not_let_two_siblings_go(drills, fake):
    """kubectl asks for all at once, so each is judged before any has left."""
    for name, replicas in (("a", 2), ("b", 1)):
        drills.deploy(name, replicas, pdb=False, template=template(labels={"app": name, "tier": "models"}))
    fake.create(budget("all", minAvailable=3, selector={"matchLabels": {"tier": "models"}}))
    await fake.settle()
    asked = drills.ready()
    fake.add_node("new")
    fake.faults.refuse(429, "the budget is a moment behind", subresource="eviction", times=None)
    drills.start()
    await drills.cordon()
    assert (len(drills.held()), len(drills.ready())) == (2, 5)
    assert [name for name in asked if not drills.ask(name).refusal] == drills.held()


async def test_a_replacement_that_is_ready_but_not_yet_available_opens_nothing(drills, fake):
    drills.deploy(minReadySeconds=30)
    await fake.advance(31)
    fake.add_node("new")
    drills.start()
    await drills.cordon()
    await fake.advance(10)
    assert drills.ask("web-0").refusal


@pytest.mark.parametrize(
    ("namespace", "trouble"),
    [
        ("other", STUCK),
        ("default", STUCK),
        ("other", {"containers": [{"name": "main", "image": "never-ready"}]}),
    ],
)
async def test_surges_that_get_nowhere_keep_no_one_else_waiting(drills, fake, namespace, trouble):
    fake.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "other"}})
    drills.deploy("big", replicas=6, max_surge=6, namespace=namespace)
    await fake.settle()
    change_template(fake, "big", namespace, **trouble)
    fake.add_node("next")
    drills.start(limit=4)
    await drills.cordon()
    assert drills.phases().count(("Pending", "ClusterLimit")) == 2

    drills.deploy("web")
    await fake.settle()
    fake.add_node("new")
    await drills.cordon("next")
    (surge,) = (each for each in fake.list(Surge) if each.spec.workload.name == "web")
    assert surge.status.phase == "Released"


async def test_one_write_that_hangs_holds_up_no_other_surge_and_keeps_its_place(drills, fake):
    for name in "abc":
        drills.deploy(name)
    await fake.settle()
    fake.add_node("new")
    drills.start(limit=2)
    fake.faults.delay(20, verb="patch", kind=Surge, subresource="status")
    await drills.cordon()
    await fake.advance(1)
    assert len(drills.held()) == 1
    await fake.advance(30)
    assert len(drills.held()) == 2


async def test_a_lasting_conflict_is_backed_off_and_logged(drills, fake):
    drills.deploy()
    await fake.settle()
    drills.start()
    fake.faults.refuse(409, "the object has been modified", verb="patch", kind=Surge, times=None)
    fake.patch("nodes", "old", {"spec": {"unschedulable": True}})
    await fake.advance(60, allow_errors=True)
    assert len(fake.requests("patch", Surge)) < 20
    assert any(
        entry["event"] == "reconcile failed" and entry["log_level"] == "warning" for entry in fake.logs
    )


@pytest.mark.parametrize("code", [500, 429, 403, 503, None])
async def test_a_probe_that_goes_wrong_does_not_turn_a_cordon_into_a_drain(drills, fake, code):
    drills.deploy()
    await fake.settle()
    drills.start_with_webhook()
    await fake.settle()
    webhooks = fake.server.api.registry.webhooks
    served = webhooks.evictions
    if code:
        fake.faults.refuse(code, "trouble", subresource="eviction", times=3)
    else:  # the API server's call fails, and it lets the request through
        webhooks.evictions = None
    await drills.cordon()
    webhooks.evictions = served
    await fake.advance(120)
    assert (fake.list(Surge), fake.names(Pod)) == ([], ["web-0"])


TIER = {"tier": "models"}


async def sharing(drills, least, opted_out=(), **sizes):
    """Deployments on `old` under one PDB. Pods on `new` take a minute to start."""
    fake = drills.fake
    for name, replicas in sizes.items():
        mode = {} if name in opted_out else ENABLED
        drills.deploy(name, replicas, mode, pdb=False, template=template(labels={"app": name} | TIER))
    fake.create(budget("all", minAvailable=least, selector={"matchLabels": TIER}))
    await fake.settle()
    fake.add_node("new", ready_delay=60)
    drills.start_with_webhook()
    await fake.settle()


async def begin_rollout(fake, name):
    """Its extra pod is Ready, and the Deployment has yet to remove an old one."""
    made = replica_set_of(fake.get("deployments", name))
    made["metadata"]["name"] = f"{name}-next"
    made["spec"]["replicas"] = 1
    made["spec"]["template"]["spec"]["nodeName"] = "new"
    fake.create(made)
    await fake.advance(61)


def finish_rollout(fake, name):
    fake.patch("replicasets", name, {"spec": {"replicas": 0}})


def pod_of(drills, name):
    return next(each for each in drills.ready() if each.startswith(name))


async def test_the_room_that_a_rollout_makes_is_not_another_workloads(drills, fake):
    await sharing(drills, 3, a=1, b=1, c=1)
    await begin_rollout(fake, "c")
    ready, drain = drills.count_ready(), asyncio.create_task(Kubectl(OnFake(fake)).drain("old"))
    await fake.advance(1)
    finish_rollout(fake, "c")
    await drain
    assert min(ready) == 3


async def test_a_budget_that_still_counts_a_removed_pod_frees_no_other(drills, fake):
    await sharing(drills, 3, a=1, b=1, c=1)
    await begin_rollout(fake, "a")
    await drills.kubernetes.kill()
    fake.delete(Pod, "a-0")
    await fake.settle()
    assert drills.ask(pod_of(drills, "b")).refusal


@pytest.mark.parametrize(("least", "passing"), [(1, 2), (2, 0)])
async def test_pods_that_are_asked_for_together_cannot_all_take_the_one_lasting_place(
    drills, fake, least, passing
):
    await sharing(drills, least, a=1, b=1, c=1)
    await begin_rollout(fake, "a")
    fake.patch(Pod, "a-0", {"metadata": {"labels": {"tier": None}}})
    fake.patch("replicasets", "a-next", {"spec": {"replicas": 2}})
    await fake.advance(61)
    assert sum(not drills.ask(pod_of(drills, name)).refusal for name in "bc") == passing


async def test_an_argo_rollouts_extra_pod_is_known_by_its_stated_size(drills, fake):
    await sharing(drills, 2, b=1)
    owner = {
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "Rollout",
        "name": "a",
        "uid": "a",
        "controller": True,
    }
    for name in ("stable", "canary"):
        made = replica_set(name, annotations={ROLLOUT_SIZE: "1"}, ownerReferences=[owner])
        made["spec"]["template"]["metadata"]["labels"] |= TIER
        fake.create(made)
    await fake.advance(61)
    assert (len(drills.ready()), bool(drills.ask("b-0").refusal)) == (3, True)


async def test_room_that_will_last_is_used_during_a_rollout(drills, fake):
    await sharing(drills, 1, a=1, b=1)
    await begin_rollout(fake, "a")
    finish_rollout(fake, "a")
    fake.patch("replicasets", "a-next", {"spec": {"replicas": 2}})
    await fake.advance(61)
    assert not drills.ask(pod_of(drills, "b")).refusal


@pytest.mark.parametrize("why", ["opted out", "cannot surge"])
async def test_a_pod_that_gets_no_replacement_does_not_take_anothers(drills, fake, why):
    await sharing(drills, 2, ["b"] * (why == "opted out"), a=1, b=1)
    fake.patch("deployments", "b", {"spec": {"strategy": {"type": "Recreate"}}})
    fake.faults.refuse(429, "a moment behind", subresource="eviction", name="a-0", times=None)
    await OneShot(OnFake(fake)).move("a-0")
    await fake.advance(61)
    assert len(drills.ready()) == 3
    assert "has room only" in drills.ask(pod_of(drills, "b")).refusal


async def test_a_pod_that_is_not_opted_in_is_left_to_its_budget_while_nothing_surges(drills, fake):
    await sharing(drills, 2, ["b"], a=1, b=1)
    await begin_rollout(fake, "a")
    assert not drills.ask(pod_of(drills, "b")).refusal
