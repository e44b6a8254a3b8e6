"""What people, autoscalers and admission policies do to a running group."""

import pytest

from tests.support.groups import GROUPS, role


@pytest.mark.parametrize("field", ["conditions", "roleStatuses", "readyInstances", "observedGeneration"])
async def test_a_status_field_that_is_deleted_by_hand_comes_back(scene, fake, field):
    await scene.apply(role(size=2))
    before = scene.uids()
    fake.patch(GROUPS, "demo", {"status": {field: None}}, subresource="status")
    await fake.advance(30)
    assert fake.get(GROUPS, "demo")["status"].get(field)
    assert scene.is_true("Ready") and scene.uids() == before
