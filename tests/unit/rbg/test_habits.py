"""What people, autoscalers and admission policies do to a running group."""

import pytest

from tests.support.groups import GROUPS, STATELESS, pod_template, role


@pytest.mark.parametrize("field", ["conditions", "roleStatuses", "readyInstances", "observedGeneration"])
async def test_a_status_field_that_is_deleted_by_hand_comes_back(scene, fake, field):
    await scene.apply(role(size=2))
    before = scene.uids()
    fake.patch(GROUPS, "demo", {"status": {field: None}}, subresource="status")
    await fake.advance(30)
    assert fake.get(GROUPS, "demo")["status"].get(field)
    assert scene.is_true("Ready") and scene.uids() == before


@pytest.mark.parametrize("mode", [{}, STATELESS], ids=["stateful", "stateless"])
async def test_a_role_edited_at_zero_replicas_never_starts_its_old_revision(scene, mode):
    slow = "engine:never-ready"
    await scene.apply(role(annotations=mode))
    await scene.apply(role(replicas=0, annotations=mode))
    for replicas in (0, 1, 4):
        await scene.apply(role(replicas=replicas, pod=pod_template(slow), annotations=mode))
    assert scene.images() == [slow] * 4


@pytest.mark.parametrize(("update", "old"), [({"paused": True}, 2), ({"partition": 1}, 1)])
async def test_a_pause_or_partition_outlasts_a_spell_at_zero_replicas(scene, update, old):
    await scene.apply(role(replicas=2))
    for replicas in (0, 2):
        await scene.apply(role(replicas=replicas, pod=pod_template("engine:2"), update=update))
    assert scene.images().count("engine:1") == old
