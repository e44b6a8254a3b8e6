"""`Available`, the state that `kubectl get` shows, and the Events of a rollout."""

import anyio

from tests.support.groups import GROUPS, NO_EXTRA, nine_pods, pod_template, role
from tests.support.specs import manifest
from understudy.controllers.api import controls
from understudy.controllers.api.group_status import PROGRESS_DEADLINE

NEVER_READY = pod_template("engine:never-ready")


def health(harness):
    available = harness.condition("Available")
    return harness.group.status.state, available.status, available.reason


def milestones(fake):
    return [(event.reason, event.count) for event in fake.events() if event.reason.startswith("Rollout")]


async def test_a_role_with_no_ready_instance_is_down_at_once(harness, fake):
    await harness.apply_manifest(nine_pods())
    assert health(harness) == ("Serving", "True", "AllRolesServe")
    harness.behave("demo-prefill-0-1", "never-ready")
    await fake.advance(1)
    assert health(harness) == ("Degraded", "True", "AllRolesServe")
    harness.behave("demo-prefill-1-0", "never-ready")
    await fake.advance(1)
    assert health(harness) == ("Down", "False", "RoleDown")
    assert harness.condition("Available").message == "No instance of prefill is ready"

    await harness.restart()
    assert health(harness) == ("Down", "False", "RoleDown")
    harness.behave("demo-prefill-1-0", "run")
    await fake.advance(1)
    assert harness.is_true("Available")
    await fake.advance(10)
    assert health(harness)[0] == "Degraded"


async def test_available_has_a_field_manager_of_its_own(harness, fake):
    await harness.apply(role())
    owners = [
        each["manager"]
        for each in fake.get(GROUPS, "demo")["metadata"]["managedFields"]
        if "Available" in str(each["fieldsV1"])
    ]
    assert len(owners) == 1 and owners[0].endswith("/rbg/Available")


async def test_a_first_start_is_an_outage_only_after_the_deadline(harness, fake):
    await harness.apply(role(pod=NEVER_READY), annotations={PROGRESS_DEADLINE: "5m"})
    await harness.restart()
    await fake.advance(230)
    assert health(harness) == ("Starting", "False", "Starting")
    await fake.advance(11)
    assert health(harness) == ("Down", "False", "RoleDown")


async def test_a_role_at_zero_is_not_down_and_neither_is_its_return(harness, fake):
    await harness.apply(role(), role("other"))
    await harness.apply(role(replicas=0), role("other"))
    assert health(harness) == ("Serving", "True", "AllRolesServe")
    await harness.apply(role(replicas=0), role("other", 0))
    assert health(harness) == ("Idle", "True", "AllRolesServe")
    await harness.apply(role(), role("other", 0), wait=1)
    assert health(harness) == ("Starting", "False", "Starting")
    await fake.advance(2)
    assert health(harness) == ("Serving", "True", "AllRolesServe")


async def test_an_outage_shows_while_the_spec_is_refused(harness, fake):
    await harness.apply(role())
    await harness.apply(role(dependencies=["nobody"]))
    assert harness.is_true("Stalled") and health(harness) == ("Serving", "True", "AllRolesServe")
    harness.behave("demo-engine-0", "never-ready")
    await fake.advance(1)
    assert health(harness) == ("Down", "False", "RoleDown")


async def test_a_group_that_never_had_a_sound_spec_is_not_down(harness):
    await harness.apply(role(dependencies=["nobody"]))
    assert health(harness) == ("Starting", "False", "Starting")


async def test_each_stage_of_a_rollout_has_its_state_and_event(harness, fake):
    def release(**update):
        return role(replicas=3, pod=pod_template(version=2), update=update)

    await harness.apply(role(replicas=3))
    assert milestones(fake) == []
    await harness.apply(release(partition=2), wait=1)
    assert health(harness)[0] == "Rolling"
    await fake.advance(60)
    assert health(harness)[0] == "Canary"
    assert fake.events("RolloutHeld")[0].message.endswith("with engine 1/3 updated")
    await harness.apply(release(paused=True))
    assert health(harness)[0] == "Paused"
    await harness.restart()
    await harness.apply(release())
    assert health(harness) == ("Serving", "True", "AllRolesServe")
    reasons = ["RolloutStarted", "RolloutHeld", "RolloutStarted", "RolloutFinished"]
    assert milestones(fake) == [(reason, 1) for reason in reasons]
    assert fake.events("RolloutFinished")[0].message == "Rolled out generation 4: engine 3/3"


async def test_a_rollout_that_never_becomes_ready_does_not_finish(harness, fake):
    await harness.apply(role())
    await harness.apply(role(pod=NEVER_READY, update=NO_EXTRA))
    assert health(harness) == ("Down", "False", "RoleDown") and milestones(fake) == [("RolloutStarted", 1)]
    await harness.apply(role())
    assert [reason for reason, _ in milestones(fake)] == ["RolloutStarted"] * 2 + ["RolloutFinished"]


async def test_an_edit_that_leaves_it_available_does_not_write_the_condition(harness, fake):
    await harness.apply(role(replicas=2))
    fake.forget_requests()
    await harness.apply(role(replicas=3, pod=pod_template(version=2)))
    assert not [call for call in fake.writes(GROUPS) if b'"Available"' in call.request.body]


async def test_a_rise_in_the_counts_waits_while_the_operator_is_busy_but_not_for_over_20_s(harness, fake):
    await harness.apply(role(replicas=3))
    for ordinal in (0, 1):
        harness.behave(f"demo-engine-{ordinal}", "never-ready")
    await fake.advance(1)
    fake.faults.delay(3, times=None, verb="create", kind="pods")
    fake.create(manifest(role(replicas=400)) | {"metadata": {"name": "crowd"}})
    await anyio.sleep(7)
    harness.behave("demo-engine-0", "run")
    await anyio.sleep(18)
    assert harness.counts() == (3, 1, 3)
    await anyio.sleep(8)
    assert harness.counts() == (3, 2, 3)


async def test_an_invalid_spec_is_no_pause(harness):
    await harness.apply(role(replicas=3))
    await harness.apply(role(replicas=3, pod=pod_template(version=2)), wait=1)
    await harness.apply(role(replicas=3, pod=pod_template(version=2), dependencies=["nobody"]))
    assert harness.is_true("Stalled") and health(harness)[0] == "Serving"
    assert harness.condition("RollingUpdateInProgress").reason == "Waiting"


async def test_a_canary_stays_one_under_an_invalid_spec(harness):
    canary = {"replicas": 3, "pod": pod_template(version=2), "update": {"partition": 2}}
    await harness.apply(role(replicas=3))
    await harness.apply(role(**canary))
    await harness.apply(role(**canary, dependencies=["nobody"]))
    assert harness.is_true("Stalled") and health(harness)[0] == "Canary"


async def test_a_release_that_waits_for_a_resumed_group_is_no_pause(harness, fake):
    await harness.apply(role(replicas=2), role("other"))
    release = role(replicas=2, pod=NEVER_READY), role("other")
    await harness.apply(*release)
    await harness.apply(*release, annotations={controls.SUSPENDED: "true"})
    fake.forget_requests()
    fake.patch(GROUPS, "demo", {"metadata": {"annotations": {controls.SUSPENDED: None}}})
    await fake.advance(60)
    written = b"".join(call.request.body for call in fake.writes(GROUPS))
    assert b'"Paused"' not in written and b'"Waiting"' in written
