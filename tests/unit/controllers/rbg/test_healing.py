"""Healing neither stops nor takes too much, and the status does not hide a loss."""

import tracemalloc

import pytest

from tests.support.groups import GROUPS, NO_EXTRA, STATELESS, pod_template, policy, role
from tests.support.specs import manifest
from understudy.controllers.api import labels
from understudy.controllers.api.podgroup import CoschedulingPodGroup
from understudy.controllers.api.surge import OPT_IN
from understudy.runtime.testing import pods as kubelet
from understudy.runtime.testing.fake.refusals import Refusal
from understudy.runtime.testing.fake.server import refused

QUOTA = 'pods "x" is forbidden: exceeded quota: gpus, requested: pods=1, used: pods=2, limited: pods=2'


def set_node(fake, name, ready):
    status = {"conditions": [{"type": "Ready", "status": ready}]}
    fake.patch("nodes", name, {"status": status}, subresource="status")


@pytest.mark.parametrize("code", [400, 403, 409, 413, 422, 500])
@pytest.mark.parametrize("edit", [False, True], ids=["create", "dry-run"])
async def test_any_refusal_of_a_pod_is_retried_within_30_seconds(harness, fake, code, edit):
    await harness.apply(role(pod=pod_template(version=1)))
    with fake.faults.refuse(code, "not today", verb="create", kind="pods", times=None):
        if edit:
            await harness.apply(role(pod=pod_template(version=2)), wait=0)
        else:
            fake.delete("pods", "demo-engine-0")
        await fake.advance(3600)
        stalled = harness.condition("Stalled")
        assert "not today" in stalled.message and (edit or stalled.reason == "PodRefused")
    await fake.advance(30 + 10)
    assert harness.counts() == (1, 1, 1) and not harness.is_true("Stalled")


@pytest.mark.parametrize("code", [403, 409, 422, 500])
@pytest.mark.parametrize(
    "plural", ["poddisruptionbudgets", "podgroups", "services", "configmaps", "controllerrevisions"]
)
async def test_a_group_heals_and_scales_while_another_of_its_objects_is_refused(harness, fake, plural, code):
    fake.install(CoschedulingPodGroup)
    annotations = {OPT_IN: "enabled", labels.GANG: "true"}
    await harness.apply(role(replicas=2, size=2), annotations=annotations, wait=120)
    with fake.faults.refuse(code, "not today", verb="write", kind=plural, times=None):
        fake.delete(plural, fake.names(plural)[0])
        fake.delete("pods", "demo-engine-0-1")
        await harness.apply(role(replicas=3, size=2), annotations=annotations)
        assert len(harness.ready(2)) == 3 and harness.counts() == (3, 3, 3)
        assert harness.is_true("Stalled") and "not today" in harness.condition("Stalled").message
    await fake.advance(31)
    assert fake.names(plural) and harness.is_true("Ready") and not harness.is_true("Stalled")


@pytest.mark.parametrize("code", [403, 500])
async def test_a_group_heals_but_does_not_roll_while_its_status_is_refused(harness, fake, code):
    await harness.apply(role(replicas=2, size=2))
    with fake.faults.refuse(code, "not today", verb="write", kind=GROUPS, times=None):
        fake.delete("pods", "demo-engine-0-1")
        await harness.apply(role(replicas=2, size=2, pod=pod_template("engine:2")))
        assert len(harness.ready(2)) == 2 and set(harness.images()) == {"engine:1"}
        assert "not today" in fake.events("WriteRefused")[0].message
    await fake.advance(60)
    assert harness.is_true("Ready") and set(harness.images()) == {"engine:2"}


async def test_a_refusal_of_one_name_holds_up_no_other_instance(harness, fake):
    await harness.apply(role(replicas=3))
    with fake.faults.refuse(403, "not that one", verb="create", name="demo-engine-0", times=None):
        for name in ("demo-engine-0", "demo-engine-2"):
            fake.delete("pods", name)
            await fake.advance(70)
        assert harness.ready() == ["demo-engine-1", "demo-engine-2"]


async def test_a_role_that_is_refused_while_its_gang_holds_it_back_waits(harness, fake):
    fake.install(CoschedulingPodGroup)
    await fake.advance(60)
    unplaceable = pod_template()
    unplaceable["spec"]["nodeSelector"] = {"pool": "none"}
    gang = policy(["a", "b"], scheduling={"gang": {"minReplicas": {"a": 1, "b": 1}}})
    await harness.apply(role("a"), role("b", 0, pod=unplaceable), wait=0)
    fake.create(gang)
    await fake.advance(10)
    with fake.faults.refuse(403, QUOTA, verb="create", name="demo-a-1", times=None):
        await harness.apply(role("a", 2), role("b", 0, pod=unplaceable), wait=10)
        await harness.apply(role("a", 2), role("b", 1, pod=unplaceable))
        fake.forget_requests()
        await fake.advance(600)
        assert fake.passes.total() < 30


@pytest.mark.parametrize("mode", [{}, STATELESS], ids=["stateful", "stateless"])
async def test_instances_that_recovered_in_place_are_rebuilt_within_the_budget(harness, fake, mode):
    await harness.apply(role(replicas=4, size=2, annotations=mode))
    before = harness.uids()
    await harness.operator.kill()
    for instance in harness.instances():
        fake.crash(f"{instance}-0")
    await fake.advance(10)
    ready = harness.sample(lambda: len(harness.ready(2)))
    harness.start()
    await fake.advance(120)
    assert min(ready) == 3 and len(harness.replaced(before)) == 8 and harness.is_true("Ready")


async def test_an_instance_that_recovered_stays_if_the_budget_allows_none_to_be_unavailable(harness, fake):
    await harness.apply(role(size=2, update={"maxUnavailable": 0, "maxSurge": 1}))
    await harness.operator.kill()
    fake.crash("demo-engine-0-0")
    await fake.advance(10)
    harness.start()
    await fake.advance(120)
    assert harness.written("delete") == [] and harness.is_true("Ready")


@pytest.mark.parametrize("size", [1, 2])
async def test_a_restart_count_that_a_reboot_has_reset_keeps_no_instance_out_of_service(harness, fake, size):
    await harness.apply(role(size=size))
    await harness.apply(role(size=size, pod=pod_template("engine:2")))
    for pod in fake.list("pods"):
        fake.patch(
            "pods", pod["metadata"]["name"], {"status": {"containerStatuses": None}}, subresource="status"
        )
    await fake.advance(60)
    assert len(harness.ready(size)) == 1 and harness.is_true("Ready")

    before = harness.uids()
    fake.crash(min(before))
    await fake.advance(60)
    assert len(harness.replaced(before)) == (2 if size == 2 else 0)


@pytest.mark.parametrize("sign", ["node", "pod"])
async def test_the_leaders_gate_is_shut_while_a_workers_node_is_unreachable(harness, fake, sign):
    await harness.apply(role(size=2))
    worker = fake.get("pods", "demo-engine-0-1")
    node = worker["spec"]["nodeName"]
    # With no conditions the node's kubelet is silent, but the node itself does not say that it is down.
    fake.patch("nodes", node, {"status": {"conditions": None}}, subresource="status")
    if sign == "node":
        set_node(fake, node, "Unknown")
    else:
        status = kubelet.unreachable(worker, fake.clock.now())
        fake.patch("pods", "demo-engine-0-1", {"status": status}, subresource="status")
    await fake.advance(1)
    assert not harness.pods["demo-engine-0-0"].ready and not harness.is_true("Ready")

    set_node(fake, node, "True")
    await fake.advance(5)
    assert harness.is_true("Ready") and harness.written("delete") == []


@pytest.mark.parametrize(
    ("verb", "change"),
    [
        ("patch", {"pod": pod_template("engine:2")}),
        ("delete", {"pattern": {"workerTemplatePatch": {"spec": {"priorityClassName": "high"}}}}),
    ],
)
async def test_an_instance_whose_update_is_refused_serves_on(harness, fake, verb, change):
    await harness.apply(role(replicas=2, size=2))
    with fake.faults.refuse(403, "not today", verb=verb, kind="pods", subresource="", times=None):
        await harness.apply(role(replicas=2, size=2, **change))
        ready = harness.sample(lambda: len(harness.ready(2)))
        await fake.advance(600)
        assert set(ready) == {2} and harness.counts() == (2, 2, 0)
        assert "not today" in harness.condition("Stalled").message
    await fake.advance(120)
    assert harness.counts() == (2, 2, 2) and harness.is_true("Ready")


EDITS = {
    **{key: {"labels": {key: None}} for key in (labels.GROUP_NAME, labels.ROLE_NAME, labels.INSTANCE_NAME)},
    "index": {"labels": {labels.INSTANCE_INDEX: "7"}},
    "other role": {"labels": {labels.ROLE_NAME: "other"}},
    "other instance": {"labels": {labels.INSTANCE_NAME: "demo-engine-1"}},
    "all labels": {"labels": None},
    "owner": {"ownerReferences": None},
}


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("restart", [False, True])
async def test_no_edit_of_a_pods_labels_or_owner_hides_its_loss(harness, fake, edit, restart):
    await harness.apply(role(replicas=2, size=2))
    before = harness.uids()
    fake.patch("pods", "demo-engine-0-1", {"metadata": EDITS[edit]})
    if restart:
        await harness.restart()
    await fake.advance(60)
    assert {"demo-engine-1-0", "demo-engine-1-1"}.isdisjoint(harness.replaced(before))

    fake.finish("demo-engine-0-1", 1)
    await fake.advance(60)
    assert harness.replaced(before) == ["demo-engine-0-0", "demo-engine-0-1"]
    assert len(harness.ready(2)) == 2 and harness.is_true("Ready")


@pytest.mark.parametrize(
    "label", [labels.GROUP_NAME, labels.ROLE_NAME, labels.COMPONENT_NAME, labels.MATCHED_REVISION]
)
async def test_a_pod_that_is_taken_out_of_its_service_is_kept_and_reported(harness, fake, label):
    fake.create(policy(["engine"], rollingUpdate={"matchRevisions": True}))
    await harness.apply(role(size=2))
    fake.patch("pods", "demo-engine-0-0", {"metadata": {"labels": {label: None}}})
    await fake.advance(1)
    assert harness.written("delete") == [] and not harness.is_true("Ready")
    assert "pod demo-engine-0-0 has lost a label" in harness.condition("Ready").message


def with_sidecar(**fields):
    pod = pod_template()
    pod["spec"]["initContainers"] = [{"name": "side", "image": "side:1", "restartPolicy": "Always", **fields}]
    return role(size=2, pod=pod)


@pytest.mark.parametrize(
    ("resources", "rebuilt"),
    [
        ({"limits": {"nvidia.com/gpu": 1}}, 2),
        ({"claims": [{"name": "gpu"}]}, 2),
        ({"limits": {"cpu": "1", "hugepages-2Mi": "2Mi"}}, 0),
    ],
)
async def test_a_native_sidecar_counts_as_a_container_if_it_holds_a_device(harness, fake, resources, rebuilt):
    await harness.apply(with_sidecar(resources=resources))
    before = harness.uids()
    fake.crash("demo-engine-0-1", "side")
    await fake.advance(60)
    assert len(harness.replaced(before)) == rebuilt and harness.is_true("Ready")


async def test_a_sidecars_restart_from_before_an_upgrade_rebuilds_nothing(harness, fake):
    await harness.apply(with_sidecar(resources={"limits": {"nvidia.com/gpu": 1}}))
    await harness.operator.kill()
    fake.crash("demo-engine-0-1", "side")
    await fake.advance(10)
    harness.start()
    await fake.advance(60)
    assert harness.written("delete") == []


@pytest.mark.parametrize("mode", [{}, STATELESS], ids=["stateful", "stateless"])
async def test_memory_follows_the_pods_that_exist_and_not_those_that_are_refused(harness, fake, mode):
    pod = pod_template(env=[{"name": f"V{number}", "value": "x"} for number in range(200)])
    fake.faults.refuse(403, QUOTA, verb="create", kind="pods", times=None)
    tracemalloc.start()
    try:
        fake.create(manifest(role(replicas=10_000, pod=pod, annotations=mode)))
        await fake.advance(5)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 12 * 2**20 and len(fake.requests("create", "pods")) < 8


async def test_a_role_larger_than_one_pass_creates_is_one_gang_from_the_start(harness, fake):
    fake.install(CoschedulingPodGroup)
    await fake.advance(60)
    await harness.apply(role(replicas=300), annotations={labels.GANG: "true"})
    assert harness.counts() == (300, 300, 300) and len(fake.writes("podgroups")) == 1


async def test_a_group_takes_back_what_an_orphaning_deletion_left(harness, fake):
    await harness.apply(role(replicas=2, size=2, pod=pod_template(version=1)))
    canary = role(replicas=2, size=2, pod=pod_template("engine:2", 2), update={"partition": 1})
    await harness.apply(canary)
    before = harness.uids()
    fake.delete(GROUPS, "demo", propagationPolicy="Orphan")
    await fake.advance(10)
    await harness.apply(canary)
    assert harness.uids() == before and harness.is_true("Ready") and harness.counts() == (2, 2, 1)

    fake.delete("pods", "demo-engine-0-1")
    await fake.advance(60)
    assert harness.images()[::2] == ["engine:1", "engine:2"]
    fake.delete(GROUPS, "demo")
    await fake.advance(60)
    assert [fake.names(each) for each in ("pods", "services", "configmaps", "controllerrevisions")] == [
        []
    ] * 4


async def test_references_cannot_multiply_a_template_beyond_the_limit(harness):
    await harness.apply(role())
    template = {"name": "big", "template": pod_template(args=["x" * 40_000])}
    pattern = {"size": 2, "templateRef": {"name": "big", "patch": {}}}
    roles = [{"name": f"r{number}", "leaderWorkerPattern": pattern} for number in range(64)]
    await harness.apply(*roles, roleTemplates=[template])
    assert harness.condition("Stalled").reason == "TooLarge" and harness.ready() == ["demo-engine-0"]


async def test_a_lasting_refusal_stays_reported_through_a_restart_of_the_operator(harness, fake):
    await harness.apply(role())
    with fake.faults.refuse(403, QUOTA, verb="create", kind="pods", times=None):
        await harness.apply(role(replicas=2))
        stalled = harness.sample(lambda: harness.is_true("Stalled"))
        await harness.restart()
        await fake.advance(60)
        assert stalled and all(stalled)
        await harness.operator.kill()
    harness.start()
    await fake.advance(11)
    assert not harness.is_true("Stalled")


async def test_a_refusal_of_the_workers_update_leaves_the_leader_as_it_was(harness, fake):
    await harness.apply(role(size=2))
    fake.faults.refuse(403, "not today", verb="patch", name="demo-engine-0-1", subresource="", times=None)
    await harness.apply(role(size=2, pod=pod_template("engine:2"), update=NO_EXTRA))
    assert harness.images() == ["engine:1"] * 2 and harness.ready(2) and harness.is_true("Stalled")


@pytest.mark.parametrize("matched", [False, True])
async def test_a_rollouts_extra_gives_back_the_quota_that_a_lost_pod_needs(harness, fake, matched):
    def roles(version):
        update = {"maxSurge": 1, "maxUnavailable": 0}
        return role(size=2, pod=pod_template(version=version), update=update), role(
            "router", dependencies=["engine"]
        )

    def with_a_quota_of_three_pods(call):
        if (call.verb, call.resource) == ("create", "pods") and len(fake.names("pods")) >= 3:
            return refused(Refusal(403, "Forbidden", QUOTA))
        return handle(call)

    if matched:
        fake.create(policy(["engine", "router"], rollingUpdate={"matchRevisions": True}))
    await harness.apply(*roles(1))
    handle, fake.server.api.handle = fake.server.api.handle, with_a_quota_of_three_pods
    await harness.apply(*roles(2))
    await harness.operator.kill()
    fake.delete("pods", "demo-router-0", gracePeriodSeconds=0)
    harness.start()
    await fake.advance(90)
    assert harness.written("create").count("demo-engine-1-0") == 1
    assert list(harness.pods) == ["demo-engine-0-0", "demo-engine-0-1", "demo-router-0"]
