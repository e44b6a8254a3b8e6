"""A role of one with no budget of its own starts an extra first, unless none can run beside it."""

from itertools import groupby

import pytest

from tests.support import specs
from tests.support.group_drains import ENABLED, surge
from tests.support.groups import GROUPS, STATELESS, pod_template, policy, role
from understudy.controllers.api.controls import RESTART
from understudy.controllers.rbg.spec.resolution import resolve

# A stateless role has no own ordinal.
only_stateful = pytest.mark.parametrize("mode", [{}], ids=["stateful"])
QUOTA = 'pods "x" is forbidden: exceeded quota: gpus, requested: cpu=4, used: cpu=4, limited: cpu=4'
NODES = ("n0", "n1", "n2")


@pytest.fixture(params=[{}, STATELESS], ids=["stateful", "stateless"])
def mode(request):
    return request.param


def release(mode, version=1, image="engine:1", spec=None, **fields):
    pod = pod_template(image, version)
    pod["spec"] |= spec or {}
    return role(pod=pod, annotations=mode, **fields)


async def change(harness, how, mode, wait=60, **fields):
    if how == "restart":
        harness.fake.patch(GROUPS, "demo", {"metadata": {"annotations": {RESTART: "2020-01-01T00:00:00Z"}}})
        await harness.fake.advance(wait)
    else:
        edit = {"image": "engine:2"} if how == "image" else {"version": 2}
        await harness.apply(release(mode, **edit, **fields), wait=wait)


def watch(harness, size=1):
    """Gives the fewest instances that were ready, and the most that existed."""
    samples = harness.sample(lambda: (len(harness.ready(size)), len(harness.instances())))
    return lambda: (min(ready for ready, _ in samples), max(existing for _, existing in samples))


def excuses(fake):
    return [event.message for event in fake.events("ReplacedWithoutExtra")]


@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.parametrize("how", ["version", "image", "restart"])
async def test_it_serves_throughout_and_ends_with_the_pods_it_always_did(harness, fake, mode, how, size):
    await harness.apply(release(mode, size=size, update={"paused": False}))
    before, extremes = harness.uids(), watch(harness, size)
    await change(harness, how, mode, size=size, update={"paused": False})
    assert extremes() == (1, 2) and harness.is_true("Ready") and harness.counts() == (1, 1, 1)
    assert harness.replaced(before) == ([] if how == "image" else sorted(before))
    assert (mode or harness.pods.keys() == before.keys()) and not excuses(fake)


@pytest.mark.parametrize("image", ["engine:never-ready", "engine:unpullable", "engine:crash-loop"])
async def test_a_bad_release_leaves_the_old_instance_serving(harness, fake, mode, image):
    await harness.apply(release(mode))
    before, extremes = harness.uids(), watch(harness)
    await harness.apply(release(mode, image=image), wait=700)
    await harness.restart()
    assert harness.is_true("Available") and not harness.replaced(before)
    await change(harness, "image", mode)
    assert extremes() == (1, 2) and harness.images() == ["engine:2"] and not harness.replaced(before)


async def test_an_instance_lost_during_a_bad_release_comes_back_as_it_was(harness, fake, mode):
    await harness.apply(release(mode))
    (name,) = harness.pods
    await harness.apply(release(mode, image="engine:never-ready"))
    fake.delete("pods", name)
    await fake.advance(60)
    assert len(harness.ready()) == 1


async def leave_only_a_stand_in(harness, mode, how="update", size=1, update=None):
    """Gives the own ordinal a bad release, and returns the leader of the instance that serves for it."""
    fake, fields = harness.fake, {"size": size, "update": update}
    await harness.apply(release(mode, **fields), annotations=ENABLED)
    suffix = "-0" if size > 1 else ""
    own, before = f"demo-engine-0{suffix}", harness.uids()
    if how == "drain":
        surge(harness, "demo-engine-0", pod=own)
        await fake.advance(20)
    else:
        await harness.apply(release(mode, version=2, **fields), wait=0)
        while harness.uids().get(own) == before[own]:
            await fake.advance(0.5)
    await harness.apply(release(mode, 3, "engine:never-ready", **fields))
    if how == "drain":
        fake.delete("surges", "demo-engine-0")
        await fake.advance(60)
    assert harness.pods[own].spec.containers[0].image == "engine:never-ready"
    assert len(harness.ready(size)) == 1
    return f"demo-engine-1{suffix}"


@only_stateful
@pytest.mark.parametrize("update", [None, {"maxSurge": 1, "maxUnavailable": 0}], ids=["default", "explicit"])
@pytest.mark.parametrize(("how", "size"), [("update", 1), ("drain", 2)])
@pytest.mark.parametrize("loss", ["deleted", "failed", "unseen"])
async def test_a_lost_stand_in_for_a_bad_release_is_replaced(harness, fake, mode, how, size, update, loss):
    name = await leave_only_a_stand_in(harness, mode, how, size, update)
    for _ in range(2):
        lost, created = harness.uids()[name], len(harness.written("create"))
        if loss == "failed":
            fake.patch("pods", name, {"status": {"phase": "Failed"}}, subresource="status")
        elif loss == "deleted":
            fake.delete("pods", name)
        else:
            await harness.operator.kill()
            for each in [each for each in harness.pods if each.startswith("demo-engine-1")]:
                fake.delete("pods", each)
            await fake.advance(10)
            harness.start()
        await fake.advance(100)
        assert len(harness.ready(size)) == 1 and harness.uids()[name] != lost
        assert len(harness.written("create")) == created + size
    extremes = watch(harness, size)
    await change(harness, "image", mode, size=size, update=update)
    assert extremes() == (1, 2) and harness.counts() == (1, 1, 1) and harness.is_true("Ready")


@only_stateful
async def test_a_stand_in_that_is_stuck_terminating_is_replaced(harness, fake, mode):
    name = await leave_only_a_stand_in(harness, mode)
    fake.patch("pods", name, {"metadata": {"finalizers": ["example.com/never"]}})
    fake.delete("pods", name)
    await fake.advance(200)
    assert harness.pods["demo-engine-2"].ready and len(harness.pods) == 3


@only_stateful
@pytest.mark.parametrize("version", [1, 4], ids=["undo", "correction"])
async def test_a_stand_in_with_no_node_waits_and_holds_up_no_release(harness, fake, mode, version):
    name = await leave_only_a_stand_in(harness, mode)
    created = len(harness.written("create"))
    harness.cordon(*NODES)
    fake.delete("pods", name)
    await fake.advance(700)
    await harness.restart()
    assert harness.written("create")[created:] == [name] and name in harness.pods
    await harness.apply(release(mode, version), wait=5)
    harness.cordon(*NODES, value=False)
    await fake.advance(60)
    assert harness.counts() == (1, 1, 1) and harness.is_true("Ready")


@pytest.mark.parametrize("update", [None, {"maxUnavailable": 1}], ids=["no room", "no surge"])
async def test_a_bad_release_that_had_no_extra_gets_no_stand_in(harness, fake, mode, update):
    await harness.apply(release(mode, update=update))
    with fake.faults.refuse(403, QUOTA, verb="create", kind="pods", times=None):
        await harness.apply(release(mode, 2, "engine:never-ready", update=update), wait=3)
    await fake.advance(60)
    await harness.restart()
    await fake.advance(60)
    assert harness.images() == ["engine:never-ready"] and len(harness.written("create")) == 2


@pytest.mark.parametrize("budget", [{"maxUnavailable": 1}, {"maxSurge": 0}, None])
async def test_a_budget_of_the_role_or_of_a_policy_keeps_its_meaning(harness, fake, mode, budget):
    if budget is None:
        fake.create(policy(["engine"], rollingUpdate={"maxUnavailable": 1}))
    await harness.apply(release(mode, update=budget))
    extremes = watch(harness)
    await change(harness, "version", mode, update=budget)
    assert extremes() == (0, 1) and harness.is_true("Ready") and not excuses(fake)


def test_the_budget_that_earlier_crds_filled_in_is_no_part_of_the_hash(mode):
    filled, plain = (release(mode, update=each) for each in ({"maxUnavailable": 1, "maxSurge": 0}, {}))
    assert resolve(specs.group(filled), None)[:2] == resolve(specs.group(plain), None)[:2]


async def test_no_extra_starts_for_new_metadata_or_for_an_instance_that_does_not_serve(harness, fake, mode):
    await harness.apply(release(mode))
    extremes = watch(harness)
    await harness.apply(role(pod=pod_template(version=1, annotations={"team": "a"}), annotations=mode))
    assert extremes() == (1, 1) and harness.counts() == (1, 1, 1)
    harness.behave(*harness.pods, "never-ready")
    await fake.advance(1)
    await change(harness, "version", mode, wait=6)
    assert extremes() == (0, 1) and harness.is_true("Ready") and not excuses(fake)


@pytest.mark.parametrize("how", ["version", "image", "restart"])
@pytest.mark.parametrize(("event", "wait"), [("FailedScheduling", 60), ("TriggeredScaleUp", 480)])
async def test_an_extra_that_finds_no_node_is_given_up(harness, fake, mode, how, event, wait):
    await harness.apply(release(mode))
    before = harness.uids()
    fake.add_node("full")
    down = {"conditions": [{"type": "Ready", "status": "False"}]}  # the fake's nodes never run out of room
    fake.patch("nodes", "full", {"status": down}, subresource="status")
    await fake.advance(500)
    harness.cordon(*NODES)
    await change(harness, how, mode, wait=1)
    (extra,) = (uid for name, uid in harness.uids().items() if name not in before)
    about = {"involvedObject": {"uid": extra, "namespace": "default"}, "reason": event}
    fake.create({"apiVersion": "v1", "kind": "Event", "metadata": {"name": "autoscaler"}, **about})
    await fake.advance(wait - 3)
    assert len(harness.ready()) == 1 and extra in harness.uids().values() and not excuses(fake)
    await fake.advance(10)
    assert "cannot be scheduled" in excuses(fake)[0] and extra not in harness.uids().values()
    harness.cordon(*NODES, value=False)
    await fake.advance(10)
    assert harness.is_true("Ready") and harness.replaced(before) == ([] if how == "image" else list(before))


async def test_a_release_that_no_node_could_hold_leaves_the_old_instance_serving(harness, fake, mode):
    await harness.apply(release(mode))
    before = harness.uids()
    await change(harness, "version", mode, wait=700, spec={"nodeSelector": {"pool": "misspelt"}})
    assert len(harness.ready()) == 1 and not harness.replaced(before)
    assert "no node could hold" in harness.condition("Ready").message


@pytest.mark.parametrize("how", ["version", "restart"])
async def test_an_extra_that_the_quota_refuses_is_given_up_at_once(harness, fake, mode, how):
    await harness.apply(release(mode))
    before = harness.uids()
    with fake.faults.refuse(403, QUOTA, verb="create", kind="pods", times=None):
        await change(harness, how, mode, wait=3)
        assert not harness.pods and "quota" in excuses(fake)[0]
    await fake.advance(20)
    assert harness.is_true("Ready") and harness.replaced(before) == list(before)


@pytest.mark.parametrize(("access", "expected"), [("ReadWriteOnce", (0, 1)), ("ReadWriteMany", (1, 2))])
async def test_only_a_shared_claim_allows_an_extra(harness, fake, mode, access, expected):
    claim = {"metadata": {"name": "weights"}, "spec": {"accessModes": [access]}}
    fake.create({"apiVersion": "v1", "kind": "PersistentVolumeClaim", **claim})
    spec = {"volumes": [{"name": "weights", "persistentVolumeClaim": {"claimName": "weights"}}]}
    await harness.apply(release(mode, spec=spec))
    extremes = watch(harness)
    await change(harness, "version", mode, wait=20, spec=spec)
    assert extremes() == expected and harness.is_true("Ready")
    assert bool(excuses(fake)) == (access == "ReadWriteOnce")


async def test_an_extra_that_crashes_on_the_old_ones_host_network_is_given_up(harness, fake, mode):
    spec = {"hostNetwork": True, "nodeName": "n0"}
    await harness.apply(release(mode, spec=spec))
    before = harness.uids()
    await change(harness, "version", mode, wait=1, spec=spec)
    fake.crash(*(harness.pods.keys() - before.keys()))
    await fake.advance(20)
    assert harness.counts() == (1, 1, 1) and "host network" in excuses(fake)[0]


async def test_a_scale_out_in_mid_restart_starts_no_second_spare(harness, fake, mode):
    await harness.apply(release(mode))
    await change(harness, "restart", mode, wait=1)
    await harness.apply(release(mode, replicas=2))
    assert harness.counts() == (2, 2, 2) and len(harness.written("create")) == 3


@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.parametrize("budget", [None, {"maxSurge": 1, "maxUnavailable": 0}])
async def test_a_restart_is_in_progress_until_its_last_instance_is_ready(harness, fake, mode, budget, size):
    await harness.apply(release(mode, size=size, update=budget))
    before = harness.uids()

    def is_done():
        """A stateless role keeps its extra. A stateful one comes back under its own names."""
        new = [name for name, uid in harness.uids().items() if uid not in before.values()]
        return sum(harness.pods[name].ready for name in new if mode or name in before) == size

    samples = harness.sample(lambda: (harness.condition("Ready").reason, is_done()))
    await change(harness, "restart", mode)
    reasons = [reason for reason, _ in groupby(reason for reason, done in samples if not done)]
    assert reasons == ["AllRolesReady", "RolloutInProgress"] and harness.is_true("Ready")


async def test_a_restart_of_the_operator_does_not_prolong_the_wait_for_a_node(harness, fake, mode):
    await harness.apply(release(mode))
    fake.add_node("full")
    down = {"conditions": [{"type": "Ready", "status": "False"}]}
    fake.patch("nodes", "full", {"status": down}, subresource="status")
    await fake.advance(500)
    harness.cordon(*NODES)
    await change(harness, "version", mode, wait=40)
    assert "has 1m to find a node" in harness.condition("Ready").message
    await harness.restart()
    await fake.advance(25)
    assert excuses(fake)
