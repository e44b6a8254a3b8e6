"""With their group gone, only the pods of an instance that can serve get their gates opened."""

import pytest
from prometheus_client import CollectorRegistry

from tests.support.group_harness import GroupHarness
from tests.support.groups import GROUPS, role
from understudy.controllers.api import labels
from understudy.controllers.finalizer.controller import controllers


@pytest.fixture
async def orphaned(fake):
    """An instance of three pods, whose group went while they were starting."""
    harness = GroupHarness(fake)
    await harness.apply(role(size=3), wait=1)
    fake.delete(GROUPS, "demo", propagationPolicy="Orphan")
    await fake.settle()
    return harness


async def serving(harness):
    harness.fake.start(*controllers(CollectorRegistry()))
    await harness.fake.advance(10)
    return [name for name, pod in harness.pods.items() if pod.status.is_true(labels.INSTANCE_READY_GATE)]


async def test_an_instance_that_lacks_a_worker_stays_gated(orphaned):
    orphaned.fake.delete("pods", "demo-engine-0-2")
    assert await serving(orphaned) == []


async def test_a_copy_made_to_debug_with_stays_gated(orphaned):
    leader = orphaned.fake.get("pods", "demo-engine-0-0")
    marks = {key: leader["metadata"][key] for key in ("labels", "annotations")}
    orphaned.fake.create(leader | {"metadata": {"name": "copy", **marks}, "status": {}})
    assert await serving(orphaned) == ["demo-engine-0-0", "demo-engine-0-1", "demo-engine-0-2"]
