"""What the daily commands write, and what they refuse."""

import json

import pytest

from tests.support.command_line import understudy
from tests.support.group_harness import GroupHarness
from tests.support.groups import GROUPS, role
from tests.support.scaling import ADAPTERS, adapter, groupset
from understudy import controlling, targets
from understudy.controllers.api import controls
from understudy.controllers.api.adapter import ScalingAdapter
from understudy.runtime.errors import SetupError
from understudy.targets import Part

T = "2030-01-01T00:00:00Z"
EARLIER = "2029-01-01T00:00:00Z"


@pytest.fixture
async def harness(fake):
    harness = GroupHarness(fake)
    await harness.apply(role("a", 2), role("a-b"))
    harness.client = harness.operator.manager.client("cli")
    return harness


@pytest.mark.parametrize(
    ("scope", "expected"),
    [
        ("", T),
        ("a", f"{EARLIER},b={EARLIER},a={T}"),
        ("a/g-a-1", f"{EARLIER},a/g-a-0={EARLIER},b={EARLIER},a/g-a-1={T}"),
    ],
)
def test_a_request_replaces_only_those_that_it_covers(scope, expected):
    earlier = f"{EARLIER}, a/g-a-0={EARLIER}, b={EARLIER}"
    assert controlling.with_restart(earlier, scope, controls.parse_time(T)) == expected


async def test_a_restart_works_though_an_earlier_one_came_from_a_clock_that_was_ahead(harness, fake):
    fake.patch(GROUPS, "demo", {"metadata": {"annotations": {controls.RESTART: "2099-01-01T00:00:00Z"}}})
    await fake.advance(60)
    before = harness.uids()
    await controlling.restart(harness.client, harness.group, Part(role="a-b"))
    await fake.advance(60)
    assert harness.replaced(before) == ["demo-a-b-0"]


async def test_an_instance_is_found_by_its_name_or_by_its_role_and_ordinal(harness):
    group = harness.group
    assert targets.part_of(group, [group], None, "demo-a-b-0") == Part("demo", "a-b", "demo-a-b-0")
    assert targets.part_of(group, [group], "a", "1") == Part("demo", "a", "demo-a-1")
    for role_name, instance in ((None, "1"), ("a", "demo-a-b-0"), (None, "demo-a-0-0")):
        with pytest.raises(SetupError, match="such as demo-a-0"):
            targets.part_of(group, [group], role_name, instance)


async def test_a_name_that_a_group_and_a_set_share_must_come_with_its_kind(harness, fake):
    fake.create(groupset(role(), name="demo"))
    with pytest.raises(SetupError, match="rbg/demo or rbgs/demo"):
        await targets.find(harness.client, harness.group.key)
    assert (await targets.find(harness.client, harness.group.key, "rbgs")).spec.replicas == 3


async def test_resume_leaves_a_size_that_a_manifest_sets(harness, fake):
    fake.create(adapter("own", role="a", replicas=3))
    await controlling.switch(harness.client, harness.group, controls.SUSPENDED, on=True)
    await fake.advance(30)
    stored = fake.get(ScalingAdapter, "own")
    await harness.client.apply(stored, {"spec": {"replicas": 1}}, manager="flux")
    (note,) = await controlling.resume(harness.client, harness.group)
    assert "stays at 1" in note and fake.get(ADAPTERS, "own")["spec"]["replicas"] == 1


def test_validate_finds_a_value_that_the_operator_could_not_read():
    document = groupset(role())
    document["metadata"]["annotations"] = {controls.SUSPENDED: "yes", controls.RESTART: "now"}
    code, output, _ = understudy("validate", "-", input=json.dumps(document))
    assert code == 1 and output.count("is not valid") == 2 and "groupTemplate" not in output
