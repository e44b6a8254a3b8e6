"""Start order, scaling, adapters, and what a group costs."""

import pytest
import yaml

from tests.support import specs
from tests.support.groups import GROUPS, NO_EXTRA, STATELESS, nine_pods, pod_template, role
from understudy.controllers.api import labels
from understudy.controllers.api.group import API_VERSION
from understudy.controllers.rbg.plan import instances, marks

NEVER_READY = pod_template("engine:never-ready")


def adapter(replicas):
    spec = {"scaleTargetRef": {"name": "demo", "role": "engine"}, "replicas": replicas}
    kind = "RoleBasedGroupScalingAdapter"
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": "scaler"}, "spec": spec}


@pytest.mark.parametrize("ready_delay", [0, 1, 3, 7, 60])
async def test_the_write_budgets_hold_however_slowly_pods_start(harness, fake, ready_delay):
    for node in fake.names("nodes"):
        fake.patch(
            "nodes", node, {"metadata": {"annotations": {"sim.understudy.dev/ready-delay": str(ready_delay)}}}
        )
    await harness.apply_manifest(nine_pods(), wait=300)
    assert harness.is_true("Ready")
    assert len(fake.writes()) <= 30 - 1  # one is the finalizer's
    fake.forget_requests()
    await harness.apply_manifest(nine_pods(version=2), wait=300)
    assert harness.counts("prefill") == (2, 2, 2)
    assert len(fake.writes()) <= 40
    fake.forget_requests()
    fake.crash("demo-decode-0-1")
    await fake.advance(300)
    assert harness.written("create") == ["demo-decode-0-0", "demo-decode-0-1"]
    assert len(fake.writes()) <= 12


async def test_a_settled_group_costs_nothing_even_across_a_restart_and_after_a_rebuild(harness, fake):
    await harness.apply_manifest(nine_pods())
    fake.crash("demo-decode-0-1")
    await fake.advance(60)
    fake.forget_requests()
    await fake.advance(7200)
    assert not fake.passes
    await harness.restart()
    await fake.advance(7200)
    assert fake.writes() == []


async def test_a_pod_change_that_the_planner_does_not_read_wakes_nothing(harness, fake):
    await harness.apply(role())
    fake.forget_requests()
    fake.patch("pods", "demo-engine-0", {"metadata": {"annotations": {"a": "b"}, "labels": {"c": "d"}}})
    fake.patch("pods", "demo-engine-0", {"status": {"podIP": "10.0.0.9"}}, subresource="status")
    fake.create({"apiVersion": "v1", "kind": "Pod", **pod_template(), "metadata": {"name": "other"}})
    await fake.advance(10)
    assert not fake.passes


async def test_one_failure_in_a_large_group_looks_at_one_instance_and_keeps_the_status_small(
    harness, fake, monkeypatch
):
    await harness.apply(role(replicas=100, size=2))
    examined, original = set(), instances.Instance.__init__

    def examine(self, group, role, name, *args, **options):
        examined.add(name)
        original(self, group, role, name, *args, **options)

    monkeypatch.setattr(instances.Instance, "__init__", examine)
    fake.crash("demo-engine-50-1")
    await fake.advance(60)
    assert examined == {"demo-engine-50"}
    assert len(str(fake.get(GROUPS, "demo")["status"])) < 1000


async def test_dependencies_order_the_first_start_and_nothing_later(harness, fake):
    router = role("router", dependencies=["engine"])
    await harness.apply(role(pod=NEVER_READY), router, role("zeta"))
    assert list(harness.pods) == ["demo-engine-0", "demo-zeta-0"]
    assert "router: waiting for engine" in harness.condition("Ready").message
    await harness.apply(role(), router, role("zeta"))
    assert harness.is_true("Ready")

    await harness.apply(role(pod=NEVER_READY, update=NO_EXTRA), router | {"replicas": 0})
    await harness.restart()
    await harness.apply(role(pod=NEVER_READY, update=NO_EXTRA), router | {"replicas": 2})
    assert harness.ready() == ["demo-router-0", "demo-router-1"]


async def test_a_dependency_of_no_replicas_passes_on_the_wait_for_its_own(harness):
    middle, last = role("b", 0, dependencies=["a"]), role("c", dependencies=["b"])
    await harness.apply(role("a", pod=NEVER_READY), middle, last)
    assert list(harness.pods) == ["demo-a-0"]
    await harness.apply(role("a"), middle, last)
    assert harness.ready() == ["demo-a-0", "demo-c-0"]


async def test_a_removed_role_takes_its_pods_service_and_status_with_it(harness, fake):
    await harness.apply(role(), role("extra"))
    await harness.apply(role())
    assert list(harness.pods) == ["demo-engine-0"] and fake.names("services") == ["s-demo-engine"]
    assert [each.name for each in harness.group.status.role_statuses] == ["engine"]


async def test_scale_in_takes_the_highest_ordinals_at_once_and_rewrites_discovery(harness, fake):
    await harness.apply(role(replicas=4))
    harness.behave("demo-engine-0", "never-ready")
    await harness.apply(role(replicas=2), wait=5)
    assert list(harness.pods) == ["demo-engine-0", "demo-engine-1"]
    assert (
        yaml.safe_load(fake.get("configmaps", "demo")["data"]["config.yaml"])["roles"]["engine"]["size"] == 2
    )


async def test_ordered_ready_starts_one_at_a_time_and_shrinks_only_when_all_are_ready(harness, fake):
    def ordered(replicas):
        return role(replicas=replicas, podManagementPolicy="OrderedReady")

    unready = harness.sample(lambda: len(harness.pods) - len(harness.ready()))
    await harness.apply(ordered(3))
    assert len(harness.ready()) == 3 and max(unready) == 1
    harness.behave("demo-engine-0", "never-ready")
    await harness.apply(ordered(2))
    assert len(harness.pods) == 3
    harness.behave("demo-engine-0", "run")
    await fake.advance(10)
    assert len(harness.pods) == 2


async def test_stateless_scale_in_takes_the_unready_then_the_cheapest_then_the_newest(harness, fake):
    born = []
    for replicas in range(1, 5):
        await harness.apply(role(replicas=replicas, annotations=STATELESS), wait=10)
        born += harness.pods.keys() - set(born)
    harness.behave(born[1], "never-ready")
    fake.patch("pods", born[0], {"metadata": {"annotations": {marks.DELETION_COST: "-5"}}})
    for replicas in (3, 2, 1):
        await harness.apply(role(replicas=replicas, annotations=STATELESS), wait=10)
    assert harness.written("delete") == [born[1], born[0], born[3]]
    assert labels.INSTANCE_INDEX not in harness.pods[born[2]].metadata.labels


async def test_an_adapter_wins_over_a_reapplied_manifest_and_the_spec_is_never_written(harness, fake):
    await harness.apply(role(replicas=2))
    fake.create(adapter(8))
    await fake.advance(30)
    without_replicas = {key: value for key, value in role().items() if key != "replicas"}
    await harness.apply(without_replicas)
    assert harness.counts() == (8, 8, 8) and harness.written("delete") == []
    assert {call.subresource for call in fake.writes(GROUPS)} == {"status"}


async def test_an_adapter_still_scales_a_group_whose_spec_is_refused(harness, fake):
    await harness.apply(role())
    await harness.apply(role(dependencies=["nobody"]))
    fake.create(adapter(3))
    await fake.advance(30)
    assert len(harness.ready()) == 3 and harness.is_true("Stalled")


async def test_components_start_in_order_and_stop_in_reverse(harness, fake):
    def parts(replicas):
        follower = specs.component("follower", 2, depends={"startAfter": ["head"]})
        return specs.custom("engine", specs.component("head"), follower, replicas=replicas)

    states = harness.sample(lambda: {name[14:]: pod.ready for name, pod in harness.pods.items()})
    await harness.apply(parts(1))
    assert harness.ready(3) == ["demo-engine-0"]
    assert all(state["head-0"] for state in states if len(state) > 1)

    states.clear()
    fake.crash("demo-engine-0-follower-1")
    await fake.advance(60)
    assert harness.ready(3) == ["demo-engine-0"] and len(harness.written("create")) == 6
    assert harness.written("delete")[-1] == "demo-engine-0-head-0"
    assert all("head-0" in state for state in states if state)


async def test_nothing_is_created_for_a_group_that_is_being_deleted(harness, fake):
    await harness.apply(role(size=2))
    fake.patch(GROUPS, "demo", {"metadata": {"finalizers": ["example.com/hold"]}})
    fake.forget_requests()
    fake.delete(GROUPS, "demo", propagationPolicy="Foreground")
    await fake.advance(30)
    assert harness.pods == {} and fake.writes() == []


async def test_an_orphaned_pod_is_not_taken_for_a_lost_one_when_the_deletion_is_seen_late(harness, fake):
    await harness.apply(role(size=2))
    fake.patch(GROUPS, "demo", {"metadata": {"finalizers": ["example.com/hold"]}})
    await fake.settle()
    with fake.faults.delayed_watches(GROUPS):
        fake.delete(GROUPS, "demo")
        fake.patch("pods", "demo-engine-0-1", {"metadata": {"ownerReferences": None}})
        await fake.advance(5)
    assert harness.ready(2) == ["demo-engine-0"]


async def test_a_group_made_again_under_its_name_inherits_nothing(harness, fake):
    await harness.apply(role(size=2))
    fake.crash("demo-engine-0-0")
    await fake.advance(10)
    fake.delete(GROUPS, "demo")
    await harness.apply(role(size=2))
    assert harness.is_true("Ready") and harness.group.status.instances == ()
    assert harness.condition("Stalled") is None


async def test_a_predecessors_objects_that_are_yet_to_be_collected_give_no_warning(
    harness, fake, monkeypatch
):
    await harness.apply(role())
    with monkeypatch.context() as slow:
        slow.setattr(fake.server.api.collector, "run", lambda: None)
        fake.delete(GROUPS, "demo")
        await harness.apply(role(), wait=3)
    fake.server.api.collector.run()
    await fake.advance(20)
    assert harness.is_true("Ready")
    assert [each["reason"] for each in fake.list("events") if each["type"] == "Warning"] == []


async def test_the_gauges_follow_the_groups(harness, fake):
    await harness.apply(role(replicas=2), role("broken", pod=NEVER_READY))
    metric = harness.operator.metric
    assert metric("understudy_groups", ready="false", stalled="false") == 1
    assert [metric("understudy_group_instances", state=each) for each in ("desired", "ready")] == [3, 2]
    fake.delete(GROUPS, "demo")
    await fake.settle()
    assert metric("understudy_groups") == 0
