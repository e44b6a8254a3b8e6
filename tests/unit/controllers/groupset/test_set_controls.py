"""Pausing, suspending and restarting a set by annotation."""

import pytest

from tests.support.groups import GROUPS
from tests.support.objects import uids
from tests.support.scaling import ADAPTERS, AUTOSCALED, SETS, groupset
from tests.unit.controllers.groupset.test_sets import edit, images, most_down, running, start, web
from understudy.controllers.api.controls import PAUSED, RESTART, SET_RESTART, SUSPENDED
from understudy.controllers.api.group_status import UNREADY_DEADLINE
from understudy.controllers.api.groupset import RoleBasedGroupSet


def annotate(fake, key, value):
    fake.patch(SETS, "fleet", {"metadata": {"annotations": {key: value}}})


def reason(fake, type="Ready"):
    return fake.get(RoleBasedGroupSet, "fleet").status.condition(type).reason


async def test_a_restart_takes_one_group_at_a_time_also_across_a_new_operator(fake):
    operator = await running(fake, groupset(web()))
    before = set(uids(fake.list("pods")).values())
    annotate(fake, RESTART, "2030-01-01T00:00:00Z")
    assert await most_down(fake, 7) == 1 and reason(fake) == "RolloutInProgress"
    await operator.kill()
    start(fake)
    assert await most_down(fake) == 1 and reason(fake) == "AllReplicasReady"
    assert before.isdisjoint(uids(fake.list("pods")).values())
    assert len(fake.requests("create", "pods")) == 6


async def test_a_restart_in_the_template_takes_the_groups_in_turn_too(fake):
    await running(fake, groupset(web()))
    edit(fake, web(), template={"annotations": {RESTART: "2030-01-01T00:00:00Z"}})
    assert await most_down(fake) == 1 and len(fake.requests("create", "pods")) == 6


async def test_a_restart_spares_the_pods_that_were_created_before_their_groups_turn(fake):
    await running(fake, groupset(web()))
    annotate(fake, PAUSED, "true")
    annotate(fake, RESTART, "2030-01-01T00:00:00Z")
    await fake.advance(5)
    fake.delete("pods", "fleet-0-web-0")
    await fake.advance(30)
    before = uids(fake.list("pods"))
    annotate(fake, PAUSED, None)
    assert await most_down(fake) == 1 and reason(fake) == "AllReplicasReady"
    assert [name for name, uid in uids(fake.list("pods")).items() if before[name] == uid] == ["fleet-0-web-0"]


async def test_a_paused_set_updates_no_further_group_and_resumes_within_its_budget(fake):
    await running(fake, groupset(web()))
    edit(fake, web("engine:2"))
    await fake.advance(1)
    annotate(fake, PAUSED, "true")
    await fake.advance(120)
    assert sorted(images(fake)) == ["engine:1", "engine:1", "engine:2"]
    assert reason(fake, "RollingUpdateInProgress") == "Paused"
    annotate(fake, PAUSED, None)
    assert await most_down(fake) == 1 and images(fake) == ["engine:2"] * 3


@pytest.mark.parametrize("image", ["engine:never-ready", "engine:1"])
async def test_a_deadline_reaches_the_groups_that_wait_for_their_turn(fake, image):
    def deadlines():
        return [each["metadata"]["annotations"].get(UNREADY_DEADLINE) for each in fake.list(GROUPS)]

    await running(fake, groupset(web()))
    edit(fake, web(image))
    await fake.advance(60)
    annotate(fake, PAUSED, "true")
    annotate(fake, RESTART, "2030-01-01T00:00:00Z")
    before = uids(fake.list("pods")), images(fake)
    edit(fake, web(image), template={"annotations": {UNREADY_DEADLINE: "5m"}})
    await fake.advance(60)
    assert deadlines() == ["5m"] * 3
    edit(fake, web(image))
    await fake.advance(60)
    assert deadlines() == [None] * 3 and (uids(fake.list("pods")), images(fake)) == before
    assert not any(SET_RESTART in each["metadata"]["annotations"] for each in fake.list(GROUPS))


async def test_a_resumed_set_does_not_take_a_bad_release_for_proven(fake):
    await running(fake, groupset(web(replicas=2)))
    edit(fake, web("engine:never-ready", replicas=2))
    for value in (None, "true", None):
        annotate(fake, SUSPENDED, value)
        await fake.advance(120)
    assert sorted(images(fake)) == ["engine:1"] * 5 + ["engine:never-ready"]


async def test_a_suspended_set_gives_autoscalers_nothing_to_measure_until_it_serves_again(fake):
    def selectors():
        return [bool(each["status"].get("selector")) for each in fake.list(ADAPTERS)]

    await running(fake, groupset(web(**AUTOSCALED), replicas=2))
    fake.patch(ADAPTERS, "fleet-1-web", {"spec": {"replicas": 3}})
    annotate(fake, SUSPENDED, "true")
    await fake.advance(60)
    assert (images(fake), reason(fake), selectors()) == ([], "Suspended", [False, False])
    annotate(fake, SUSPENDED, None)
    await fake.advance(2)
    assert (len(images(fake)), selectors()) == (4, [False, False])
    await fake.advance(30)
    assert (reason(fake), selectors()) == ("AllReplicasReady", [True, True])
