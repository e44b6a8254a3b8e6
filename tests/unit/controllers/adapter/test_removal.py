"""A role whose last adapter is removed keeps its size until its `replicas` is edited."""

import pytest

from tests.support.objects import template, uids
from tests.support.scaling import ADAPTERS, AUTOSCALED, GROUPS, adapter
from tests.support.specs import manifest, standalone
from tests.unit.controllers.adapter.test_adapters import running, scale, set_roles, start
from understudy.controllers.api import controls
from understudy.controllers.api.group import RoleBasedGroup
from understudy.status.views import view


def size(fake):
    return len(fake.list("pods"))


async def delete_adapter(fake):
    fake.delete(ADAPTERS, "mine")
    await fake.advance(30)


@pytest.mark.parametrize("declared", [0, 2, 6])
async def test_disabling_keeps_the_size_across_a_restart_until_replicas_is_edited(fake, declared):
    operator = await running(fake, manifest(standalone(replicas=declared, **AUTOSCALED)))
    await scale(fake, "demo-web", 4)
    before = uids(fake.list("pods"))
    await set_roles(fake, standalone(replicas=declared))
    await operator.stop()
    fake.forget_requests()
    start(fake)
    await fake.advance(30)
    assert not fake.list(ADAPTERS) and uids(fake.list("pods")) == before and not fake.writes()
    [event] = fake.events("SizeKept")
    assert event.count == 1 and f"stays at 4 replicas, not its own {declared}" in event.message
    assert view(fake.get(RoleBasedGroup, "demo"), [], []).roles[0].size_kept

    await set_roles(fake, standalone(replicas=declared, pod=template("engine:2")))
    assert size(fake) == 4
    for replicas in (3, declared):
        await set_roles(fake, standalone(replicas=replicas))
        assert size(fake) == replicas
    assert not view(fake.get(RoleBasedGroup, "demo"), [], []).roles[0].size_kept


async def test_an_edit_that_also_changes_replicas_takes_that_count(fake):
    await running(fake, manifest(standalone(replicas=2, **AUTOSCALED)))
    await scale(fake, "demo-web", 4)
    await set_roles(fake, standalone(replicas=3))
    assert size(fake) == 3 and not fake.events("SizeKept")


async def test_an_edit_that_the_adapter_overrode_does_not_apply_later(fake):
    await running(fake, manifest(standalone(replicas=2)), adapter("mine", replicas=4))
    await set_roles(fake, standalone(replicas=0))
    await delete_adapter(fake)
    assert size(fake) == 4


async def test_an_adapter_that_changed_no_size_is_remembered_before_the_operator_stops(fake):
    operator = await running(fake, manifest(standalone(replicas=2)))
    fake.create(adapter("mine", replicas=2))
    await fake.advance(1)
    await operator.stop()
    assert fake.get(RoleBasedGroup, "demo").status.role("web").override.declared_replicas == 2


async def test_an_adapter_may_go_while_the_operator_is_down_and_a_new_one_starts_at_that_size(fake):
    operator = await running(fake, manifest(standalone(replicas=2)), adapter("mine", replicas=4))
    await operator.stop()
    fake.delete(ADAPTERS, "mine")
    start(fake)
    await fake.advance(30)
    assert size(fake) == 4
    await set_roles(fake, standalone(replicas=2, **AUTOSCALED))
    assert fake.get(ADAPTERS, "demo-web")["spec"]["replicas"] == size(fake) == 4


async def test_the_size_outlasts_an_invalid_spec(fake):
    await running(fake, manifest(standalone(replicas=2)))
    await set_roles(fake, standalone(replicas=2, dependencies=["nobody"]))
    fake.create(adapter("mine", replicas=4))
    await fake.advance(30)
    await delete_adapter(fake)
    await set_roles(fake, standalone(replicas=2))
    assert size(fake) == 4


async def test_the_size_outlasts_a_suspension(fake):
    await running(fake, manifest(standalone(replicas=2)), adapter("mine", replicas=4))
    await delete_adapter(fake)
    for value, expected in (("true", 0), (None, 4)):
        fake.patch(GROUPS, "demo", {"metadata": {"annotations": {controls.SUSPENDED: value}}})
        await fake.advance(60)
        assert size(fake) == expected


async def test_the_size_is_kept_while_the_status_is_refused(fake):
    await running(fake, manifest(standalone(replicas=2)), adapter("mine", replicas=3))
    with fake.faults.refuse(403, "frozen", kind=GROUPS, subresource="status", times=None):
        await scale(fake, "mine", 5)
        await delete_adapter(fake)
    await fake.advance(30)
    assert size(fake) == 5


async def test_a_canary_does_not_widen(fake):
    await running(fake, manifest(standalone(replicas=3)), adapter("mine"))
    canary = {"rollingUpdate": {"partition": 2}}
    await set_roles(fake, standalone(replicas=3, pod=template("engine:2"), rolloutStrategy=canary))
    await scale(fake, "mine", 6)
    await delete_adapter(fake)
    status = fake.get(RoleBasedGroup, "demo").status.role("web")
    assert (status.replicas, status.updated_replicas) == (6, 1)
