"""Which revision `rollout undo` goes back to."""

import pytest

from tests.support.group_harness import GroupHarness
from tests.support.groups import pod_template, role
from understudy import rollouts


@pytest.mark.parametrize(
    ("edits", "expected"),
    [
        ([("engine:2", {})], 1),
        ([("engine:2", {}), ("engine:2", {"paused": True})], 1),
        ([("engine:2", {}), ("engine:2", {"paused": True}), ("engine:2", {"maxSurge": 1})], 1),
        ([("engine:2", {}), ("engine:3", {})], 2),
        ([("engine:1", {"paused": True})], 1),
    ],
)
async def test_undo_goes_back_to_the_last_revision_that_had_other_pods(fake, edits, expected):
    harness = GroupHarness(fake)
    for image, update in [("engine:1", {}), *edits]:
        await harness.apply(role(pod=pod_template(image), update=update), wait=10)
    revisions = await rollouts.history(harness.operator.manager.client("cli"), harness.group)
    assert rollouts.undo_target(harness.group, revisions, None).number == expected


async def test_undo_keeps_the_update_type_that_no_revision_holds(fake):
    harness = GroupHarness(fake)
    for image in ("engine:1", "engine:2"):
        await harness.apply(role(pod=pod_template(image), update={"type": "InPlaceIfPossible"}), wait=10)
    first, _ = await rollouts.history(harness.operator.manager.client("cli"), harness.group)
    changed = [line for line in rollouts.undo_diff(harness.group, first) if line.startswith(("- ", "+ "))]
    assert len(changed) == 2 and all("image: engine:" in line for line in changed)
