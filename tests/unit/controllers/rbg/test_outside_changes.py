"""What people, autoscalers and admission policies do to a running group."""

import pytest

from tests.support import specs
from tests.support.groups import GROUPS, NO_EXTRA, STATELESS, pod_template, policy, role
from tests.support.specs import manifest
from understudy.controllers.api import labels
from understudy.controllers.api.group import RoleBasedGroup
from understudy.runtime.testing.pods import READY_DELAY


@pytest.mark.parametrize(
    "field", ["conditions", "roleStatuses", "readyInstances", "state", "observedGeneration"]
)
async def test_a_status_field_that_is_deleted_by_hand_comes_back(harness, fake, field):
    await harness.apply(role(size=2))
    before = harness.uids()
    fake.patch(GROUPS, "demo", {"status": {field: None}}, subresource="status")
    await fake.advance(30)
    assert fake.get(GROUPS, "demo")["status"].get(field)
    assert harness.is_true("Ready") and harness.uids() == before


@pytest.mark.parametrize("mode", [{}, STATELESS], ids=["stateful", "stateless"])
async def test_a_role_edited_at_zero_replicas_never_starts_its_old_revision(harness, mode):
    slow = "engine:never-ready"
    await harness.apply(role(annotations=mode))
    await harness.apply(role(replicas=0, annotations=mode))
    for replicas in (0, 1, 4):
        await harness.apply(role(replicas=replicas, pod=pod_template(slow), annotations=mode))
    assert harness.images() == [slow] * 4


@pytest.mark.parametrize(("update", "old"), [({"paused": True}, 2), ({"partition": 1}, 1)])
async def test_a_pause_or_partition_outlasts_a_spell_at_zero_replicas(harness, update, old):
    await harness.apply(role(replicas=2))
    for replicas in (0, 2):
        await harness.apply(role(replicas=replicas, pod=pod_template("engine:2"), update=update))
    assert harness.images().count("engine:1") == old


async def test_components_keep_their_order_in_an_update_that_spares_some_pods(harness, fake):
    def parts(version):
        head = specs.component("head")
        follower = specs.component("follower", depends={"startAfter": ["head"]})
        for part in (head, follower):
            part["template"]["spec"] = pod_template(version=version)["spec"]
        strategy = {"rollingUpdate": NO_EXTRA}
        return specs.custom("engine", head, follower, specs.component("cache"), rolloutStrategy=strategy)

    await harness.apply(parts(1))
    before = harness.uids()
    fake.forget_requests()
    states = harness.sample(lambda: {name.split("-")[3]: pod for name, pod in harness.pods.items()})
    await harness.apply(parts(2))
    assert harness.is_true("Ready") and harness.counts() == (1, 1, 1)
    assert harness.written("create") == ["demo-engine-0-head-0", "demo-engine-0-follower-0"]
    assert "demo-engine-0-cache-0" not in harness.replaced(before)
    for state in (each for each in states if "follower" in each):
        head = state["head"]
        assert not head.deleting and head.status.is_true("ContainersReady")
        assert head.metadata.labels[labels.REVISION] == state["follower"].metadata.labels[labels.REVISION]


async def test_a_rollout_that_a_paused_role_holds_back_says_so(harness, fake):
    fake.create(policy(["a", "b"], rollingUpdate={"maxSkew": "1%"}))
    await harness.apply(role("a", 4), role("b", 2))
    new = pod_template(version=2)
    await harness.apply(role("a", 4, pod=new, update={"paused": True}), role("b", 2, pod=new))
    assert harness.counts("b") == (2, 2, 0)
    assert "the CoordinatedPolicy holds it in step with a (paused)" in harness.condition("Ready").message


@pytest.mark.parametrize(("verb", "edit"), [("patch", {"image": "engine:2"}), ("delete", {"version": 2})])
async def test_a_lasting_refusal_to_change_a_pod_stalls_the_group_until_it_ends(harness, fake, verb, edit):
    await harness.apply(role(replicas=2), role("other"))
    denial = 'admission webhook "guard" denied the request'
    with fake.faults.refuse(403, denial, verb=verb, kind="pods", times=None) as fault:
        await harness.apply(role(replicas=2, pod=pod_template(**edit)), role("other", 2), wait=120)
        stalled = harness.condition("Stalled")
        assert (stalled.status, stalled.reason) == ("True", "WriteRefused")
        assert "demo-engine-1" in stalled.message and denial in stalled.message
        assert len(harness.ready()) == 4 and fault.hits < 15
    await fake.advance(60)
    assert harness.is_true("Ready") and not harness.is_true("Stalled") and harness.counts() == (2, 2, 2)


async def test_a_worker_that_restarts_once_in_every_start_does_not_keep_its_instance_down(harness, fake):
    await harness.apply(role(size=2, pod=pod_template(annotations={READY_DELAY: "20"})), wait=5)
    for _ in range(2):
        fake.crash("demo-engine-0-1")
        await fake.advance(5)
    before = harness.uids()
    await fake.advance(600)
    assert harness.is_true("Ready") and harness.replaced(before) == []

    fake.crash("demo-engine-0-1")
    await fake.advance(60)
    assert harness.replaced(before) == sorted(before)


async def test_a_patch_that_meets_a_namesake_of_its_object_stalls_nothing(harness, fake):
    await harness.apply(role())
    stale = 'Pod "demo-engine-0" is invalid: metadata.uid: Invalid value: "1": field is immutable'
    for kind in ("pods", "services"):
        fake.faults.refuse(422, stale, verb="patch", kind=kind)
    await harness.apply(role(replicas=2, pod=pod_template("engine:2")))
    assert harness.condition("Stalled") is None and harness.counts() == (2, 2, 2)


async def test_progress_shows_within_20_seconds_however_many_groups_have_some(harness, fake):
    for number in range(120):
        fake.create(manifest(role(), role("stuck", pod=pod_template("never-ready")), name=f"g{number}"))
    await fake.advance(22)
    assert {group.status.role("engine").ready_replicas for group in fake.list(RoleBasedGroup)} == {1}


async def test_a_label_that_a_switcher_has_set_outlasts_an_in_place_update(harness, fake):
    def release(tag):
        pod = pod_template(f"engine:{tag}")
        pod["metadata"]["labels"] = {"pd-role": "unassigned", "release": tag}
        return role(pod=pod)

    await harness.apply(release("1"))
    fake.patch("pods", "demo-engine-0", {"metadata": {"labels": {"pd-role": "prefill"}}})
    await harness.apply(release("2"))
    assert fake.names("pods", "pd-role=prefill,release=2") == ["demo-engine-0"]
