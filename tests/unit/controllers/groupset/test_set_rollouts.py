"""A set's partition, surge and update type, and the selector for its autoscaler."""

import pytest

from tests.support.groups import STATELESS
from tests.support.objects import uids
from tests.support.scaling import GROUPS, SETS, groupset
from tests.support.specs import standalone
from tests.unit.controllers.groupset.test_sets import edit, images, most_down, running, start, status, web
from understudy.controllers.api import controls, labels
from understudy.controllers.api.group import RoleBasedGroup
from understudy.controllers.api.groupset import RoleBasedGroupSet
from understudy.rollouts import State, standing

BLUE_GREEN = {"maxSurge": "100%", "maxUnavailable": 0}
TYPES = ("InPlaceUpdate", "Recreate")


def most_groups(fake):
    counts = []
    fake.server.before_request.append(lambda call: counts.append(len(fake.names(GROUPS))))
    return counts


def selected(fake):
    pods = fake.list("pods", status(fake).selector)
    return sorted(pod["metadata"]["labels"][labels.GROUP_NAME] for pod in pods)


@pytest.mark.parametrize("type", TYPES)
@pytest.mark.parametrize(("surge", "unavailable", "peak"), [("100%", 0, 6), (1, 0, 4), (5, 1, 5)])
async def test_a_surge_keeps_the_capacity(fake, type, surge, unavailable, peak):
    strategy = {"type": type, "maxSurge": surge, "maxUnavailable": unavailable}
    await running(fake, groupset(web(), rolloutStrategy=strategy))
    before, counts = uids(fake.list(GROUPS)), most_groups(fake)
    edit(fake, web("engine:2"), rolloutStrategy=strategy)
    assert await most_down(fake) == unavailable
    assert (max(counts), images(fake)) == (peak, ["engine:2"] * 3)
    assert status(fake).is_true("Ready") and not status(fake).extra_replicas
    kept = set(uids(fake.list(GROUPS)).values()) & set(before.values())
    assert len(kept) == (0 if type == "Recreate" else 3)


@pytest.mark.parametrize("type", TYPES)
async def test_a_bad_release_reaches_only_the_extras_and_a_scale_out_still_brings_capacity(fake, type):
    strategy = BLUE_GREEN | {"type": type}
    operator = await running(fake, groupset(web(), rolloutStrategy=strategy))
    before = uids(fake.list("pods"))
    edit(fake, web("never-ready"), rolloutStrategy=strategy)
    assert await most_down(fake) == 0
    assert images(fake) == ["engine:1"] * 3 + ["never-ready"] * 3
    assert (status(fake).replicas, status(fake).extra_replicas, status(fake).updated_replicas) == (3, 3, 0)
    assert selected(fake) == ["fleet-0", "fleet-1", "fleet-2"]

    await operator.kill()
    start(fake)
    fake.patch(SETS, "fleet", {"spec": {"replicas": 4}})
    await fake.advance(120)
    assert images(fake) == ["engine:1"] * 4 + ["never-ready"] * 4
    edit(fake, web(), rolloutStrategy=strategy)
    await fake.advance(120)
    assert uids(fake.list("pods")) == before


async def test_extras_outlast_the_removal_of_the_surge(fake):
    await running(fake, groupset(web(), rolloutStrategy=BLUE_GREEN))
    edit(fake, web("engine:2"), rolloutStrategy=BLUE_GREEN)
    await fake.advance(10)
    assert [group.metadata.generation for group in fake.list(RoleBasedGroup)] == [2, 2, 2, 1, 1, 1]
    edit(fake, web("engine:2"))
    assert await most_down(fake) == 0
    assert len(fake.names(GROUPS)) == 3


async def test_resizing_a_role_recreates_nothing_and_needs_no_extra(fake):
    strategy = BLUE_GREEN | {"type": "Recreate"}
    await running(fake, groupset(web(), rolloutStrategy=strategy))
    before, counts = uids(fake.list("pods")), most_groups(fake)
    edit(fake, web(replicas=2), rolloutStrategy=strategy)
    await fake.advance(120)
    assert (len(images(fake)), max(counts)) == (6, 3)
    assert before.items() <= uids(fake.list("pods")).items()


async def test_a_paused_set_starts_no_extra(fake):
    await running(fake, groupset(web(), rolloutStrategy=BLUE_GREEN))
    fake.patch(SETS, "fleet", {"metadata": {"annotations": {controls.PAUSED: "true"}}})
    edit(fake, web("engine:2"), rolloutStrategy=BLUE_GREEN)
    await fake.advance(60)
    assert images(fake) == ["engine:1"] * 3


@pytest.mark.parametrize("partition", [2, "67%"])
async def test_a_partition_holds_its_groups_even_if_all_are_lost(fake, partition):
    operator = await running(fake, groupset(web()))
    edit(fake, web("engine:2"), rolloutStrategy={"partition": partition})
    await fake.advance(60)
    assert status(fake).is_true("Ready")
    assert status(fake).condition("RollingUpdateInProgress").reason == "Partitioned"
    assert standing(fake.get(RoleBasedGroupSet, "fleet")) == (
        State.DONE,
        "fleet is ready: 3 of 3 groups are ready, 1 updated; "
        "the partition keeps an old template in 2 of the groups",
    )

    await operator.kill()
    for name in fake.names(GROUPS):
        fake.delete(GROUPS, name)
    start(fake)
    await fake.advance(60)
    edit(fake, web("engine:2"), rolloutStrategy={"partition": partition}, template={"labels": {"a": "1"}})
    await fake.advance(60)
    assert images(fake) == ["engine:1", "engine:1", "engine:2"]
    assert len(fake.list(GROUPS, "a=1")) == 3

    before = uids(fake.list("pods"))
    fake.patch(SETS, "fleet", {"metadata": {"annotations": {controls.RESTART: "2030-01-01T00:00:00Z"}}})
    assert await most_down(fake) == 1
    assert images(fake) == ["engine:1", "engine:1", "engine:2"]
    assert set(uids(fake.list("pods")).values()).isdisjoint(before.values())

    edit(fake, web("engine:2"))
    assert await most_down(fake) == 1
    assert (images(fake), status(fake).held_template) == (["engine:2"] * 3, "")


async def test_a_new_set_starts_whole_whatever_its_partition(fake):
    await running(fake, groupset(web(), rolloutStrategy={"partition": 9}))
    assert status(fake).is_true("Ready") and not status(fake).is_true("RollingUpdateInProgress")


@pytest.mark.parametrize("annotations", [{}, STATELESS])
async def test_the_selector_has_one_pod_of_each_group(fake, annotations):
    roles = [standalone("idle", replicas=0), web(replicas=2, annotations=annotations), standalone("router")]
    await running(fake, groupset(*roles))
    assert not fake.requests("patch", "pods")
    before, groups = uids(fake.list("pods")), ["fleet-0", "fleet-1", "fleet-2"]
    assert selected(fake) == groups

    # As an earlier release left them.
    for name in before:
        fake.patch("pods", name, {"metadata": {"labels": {labels.SET_LEAD: None}}})
    await fake.advance(10)
    assert (selected(fake), uids(fake.list("pods"))) == (groups, before)

    for pod in fake.list("pods", status(fake).selector):
        assert pod["metadata"]["labels"][labels.ROLE_NAME] == "web"
        fake.delete("pods", pod["metadata"]["name"])
    await fake.advance(60)
    assert selected(fake) == groups
    edit(fake, *reversed(roles))
    await fake.advance(60)
    assert fake.names("pods", status(fake).selector) == [f"{name}-router-0" for name in groups]
