import os
import random

import pytest
from prometheus_client import CollectorRegistry

from tests.support.groups import NO_EXTRA
from tests.support.objects import template, uids
from tests.support.scaling import ADAPTERS, AUTOSCALED, GROUPS, SETS, groupset
from tests.support.specs import manifest, standalone
from understudy.controllers import catalog
from understudy.controllers.api import labels
from understudy.controllers.api.core import Pod
from understudy.controllers.api.crds import definitions
from understudy.controllers.api.group import RoleBasedGroup
from understudy.controllers.api.groupset import RoleBasedGroupSet
from understudy.runtime.work.hot_loops import LOOP_AFTER


def web(image="engine:1", **fields):
    """It is down while it rolls, which shows the set's pace."""
    return standalone(pod=template(image), **{"rolloutStrategy": {"rollingUpdate": NO_EXTRA}} | fields)


def start(fake):
    return fake.start(*catalog.build(CollectorRegistry(), names=("rbg", "adapter", "groupset")))


async def running(fake, *manifests):
    fake.install(*definitions())
    for node in ("n1", "n2", "n3"):
        fake.add_node(node, ready_delay=5, labels={"zone": node})
    for each in manifests:
        fake.create(each)
    operator = start(fake)
    await fake.advance(60)
    return operator


def edit(fake, *roles, **options):
    fake.patch(
        SETS, "fleet", [{"op": "replace", "path": "/spec", "value": groupset(*roles, **options)["spec"]}]
    )


async def most_down(fake, seconds=120, groups=3):
    """The most groups that had no Ready pod at once, over that long."""
    down = [0]

    def sample(call):
        serving = {p.metadata.labels[labels.GROUP_NAME] for p in fake.list(Pod) if p.ready and not p.deleting}
        down.append(groups - len(serving))

    fake.server.before_request.append(sample)
    await fake.advance(seconds)
    fake.server.before_request.remove(sample)
    return max(down)


def images(fake):
    return [pod.spec.containers[0].image for pod in fake.list(Pod)]


def status(fake):
    return fake.get(RoleBasedGroupSet, "fleet").status


async def test_groups_get_the_whole_template_and_follow_the_count(fake):
    role = {"name": "web", "standalonePattern": {"templateRef": {"name": "base"}}}
    options = {
        "template": {"labels": {"a": "1"}, "metadata": {"labels": {"b": "2"}, "annotations": {"c": "3"}}},
        "group_spec": {"roleTemplates": [{"name": "base", "template": template()}]},
    }
    await running(fake, groupset(role, **options))
    last = fake.get(RoleBasedGroup, "fleet-2").metadata
    assert last.labels == {"a": "1", "b": "2", labels.GROUPSET_NAME: "fleet", labels.GROUPSET_INDEX: "2"}
    assert last.annotations["c"] == "3"
    assert (status(fake).ready_replicas, status(fake).is_true("Ready")) == (3, True)

    fake.delete(GROUPS, "fleet-0")
    edit(fake, role, replicas=2, **options)
    await fake.advance(60)
    assert fake.names("pods") == ["fleet-0-web-0", "fleet-1-web-0"]
    assert (status(fake).replicas, status(fake).observed_generation) == (2, 2)


@pytest.mark.parametrize(("budget", "at_once"), [(None, 1), (2, 2), ("100%", 3), ("10%", 1)])
async def test_an_update_keeps_to_its_budget(fake, budget, at_once):
    options = {"rolloutStrategy": {"maxUnavailable": budget}} if budget else {}
    await running(fake, groupset(web(), **options))
    edit(fake, web("engine:2"), **options)
    await fake.settle()
    assert status(fake).is_true("RollingUpdateInProgress")
    assert await most_down(fake) <= at_once
    assert images(fake) == ["engine:2"] * 3
    assert status(fake).updated_replicas == 3 and not status(fake).is_true("RollingUpdateInProgress")


async def test_an_annotation_that_replaces_pods_is_paced_too(fake):
    await running(fake, groupset(web()))
    before = uids(fake.list("pods"))
    edit(fake, web(), template={"annotations": {labels.EXCLUSIVE_TOPOLOGY: "zone"}})
    assert await most_down(fake) == 1
    assert set(uids(fake.list("pods")).values()).isdisjoint(before.values())


async def test_a_bad_template_stops_at_one_group_and_its_fix_goes_there_first(fake):
    operator = await running(fake, groupset(web()))
    edit(fake, web("never-ready"))
    await fake.advance(60)
    await operator.kill()
    start(fake)
    await fake.advance(60)
    assert images(fake) == ["engine:1", "engine:1", "never-ready"]
    assert "fleet-2" in status(fake).condition("RollingUpdateInProgress").message

    edit(fake, web("engine:3"))
    assert await most_down(fake) == 1
    assert images(fake) == ["engine:3"] * 3


async def test_a_set_that_never_started_is_fixed_all_at_once(fake):
    await running(fake, groupset(web("never-ready")))
    edit(fake, web())
    await fake.settle()
    assert [group.metadata.generation for group in fake.list(RoleBasedGroup)] == [2, 2, 2]


async def test_a_partition_in_the_template_reaches_every_group(fake):
    await running(fake, groupset(web(replicas=2)))
    edit(fake, web("engine:2", replicas=2, rolloutStrategy={"rollingUpdate": {"partition": 1}}))
    await fake.advance(120)
    assert images(fake) == ["engine:1", "engine:2"] * 3


async def test_an_invalid_template_stalls_the_set_and_touches_no_pod(fake):
    await running(fake, groupset(web()))
    before = uids(fake.list("pods"))
    edit(fake, web("engine:2", dependencies=["nobody"]))
    await fake.advance(60)
    stall = status(fake).condition("Stalled")
    assert stall.reason == "UnknownDependency" and "fleet-2" in stall.message
    assert uids(fake.list("pods")) == before and status(fake).updated_replicas == 1


async def test_autoscaled_replicas_survive_an_update(fake):
    await running(fake, groupset(web(**AUTOSCALED), replicas=2))
    fake.patch(ADAPTERS, "fleet-1-web", {"spec": {"replicas": 3}})
    await fake.advance(60)
    edit(fake, web("engine:2", **AUTOSCALED), replicas=2)
    await fake.advance(180)
    assert images(fake) == ["engine:2"] * 4


async def test_direct_edits_are_reverted_but_others_metadata_stays(fake):
    await running(fake, groupset(web(), replicas=1, template={"labels": {"example.com/old": "x"}}))
    foreign = {"annotations": {labels.DISCOVERY_MODE: "refine"}, "labels": {"team": "a"}}
    fake.patch(GROUPS, "fleet-0", {"metadata": foreign, "spec": {"roles": [web(), standalone("extra")]}})
    edit(fake, web(), replicas=1)
    await fake.advance(60)
    group = fake.get(RoleBasedGroup, "fleet-0")
    assert [role.name for role in group.spec.roles] == ["web"]
    assert group.metadata.labels.keys() == {"team", labels.GROUPSET_NAME, labels.GROUPSET_INDEX}
    assert group.metadata.annotations[labels.DISCOVERY_MODE] == "refine"


async def test_a_taken_name_is_never_adopted(fake):
    await running(fake, manifest(standalone("mine"), name="fleet-1"), groupset(web()))
    assert status(fake).condition("Stalled").reason == "NameTaken" and status(fake).replicas == 2
    assert fake.get(RoleBasedGroup, "fleet-1").spec.roles[0].name == "mine"
    fake.delete(GROUPS, "fleet-1")
    await fake.advance(60)
    assert status(fake).is_true("Ready") and not status(fake).is_true("Stalled")


async def test_a_set_made_again_at_once_waits_for_its_predecessors_groups_without_stalling(fake):
    await running(fake, groupset(web()))
    with fake.faults.delayed_watches(GROUPS):
        fake.delete(SETS, "fleet")
        fake.create(groupset(web()))
        await fake.advance(1)
    await fake.advance(60)
    assert status(fake).is_true("Ready") and status(fake).condition("Stalled") is None


async def test_a_refusal_stalls_and_clears_by_itself(fake):
    with fake.faults.refuse(403, "exceeded quota", verb="create", kind=RoleBasedGroup, times=None):
        await running(fake, groupset(web(), replicas=1))
        assert "exceeded quota" in status(fake).condition("Stalled").message
    await fake.advance(90)
    assert status(fake).is_true("Ready") and not status(fake).is_true("Stalled")


async def test_a_restart_writes_nothing(fake):
    operator = await running(fake, groupset(web(), template={"annotations": {"a": "b"}}))
    await operator.stop()
    fake.forget_requests()
    start(fake)
    await fake.advance(60)
    assert not fake.writes()


@pytest.mark.parametrize("change", [{"image": "engine:2"}, {"minReadySeconds": 1}], ids=["pods", "no-pods"])
async def test_a_long_update_is_not_taken_for_a_loop(fake, change):
    groups = 2 * LOOP_AFTER
    await running(fake, groupset(web(), replicas=groups))
    edit(fake, web(**change), replicas=groups)
    await fake.advance(6 * groups)
    assert (status(fake).updated_replicas, status(fake).is_true("Ready")) == (groups, True)
    assert not fake.events("HotLoop")


async def stopped_at_a_bad_template(fake, replicas=3, **options):
    operator = await running(fake, groupset(web(), replicas=replicas, **options))
    edit(fake, web("never-ready"), replicas=replicas, **options)
    await fake.advance(60)
    return operator


async def scale(fake, replicas):
    fake.patch(SETS, "fleet", {"spec": {"replicas": replicas}})
    await fake.advance(60)


async def test_an_old_group_that_loses_its_pod_heals_on_its_own_template(fake):
    await stopped_at_a_bad_template(fake)
    fake.delete("pods", "fleet-0-web-0")
    await fake.advance(60)
    assert images(fake) == ["engine:1", "engine:1", "never-ready"]


async def test_the_only_old_group_comes_back_as_it_was_though_deleted_while_the_operator_is_down(fake):
    operator = await stopped_at_a_bad_template(fake, replicas=2)
    await operator.kill()
    fake.delete(GROUPS, "fleet-0")
    start(fake)
    await fake.advance(60)
    assert images(fake) == ["engine:1", "never-ready"]


async def test_scaling_in_and_out_gives_a_bad_template_no_further_group(fake):
    await stopped_at_a_bad_template(fake)
    for replicas, ready in ((2, 2), (1, 1), (5, 4), (0, 0), (2, 2)):
        await scale(fake, replicas)
        assert status(fake).ready_replicas == images(fake).count("engine:1") == ready
    edit(fake, web("engine:3"), replicas=2)
    assert await most_down(fake, groups=2) == 1
    assert images(fake) == ["engine:3"] * 2
    assert status(fake).is_true("Ready") and status(fake).trial is None


async def test_scaling_out_does_not_widen_a_first_batch_that_is_a_share(fake):
    await stopped_at_a_bad_template(fake, replicas=4, rolloutStrategy={"maxUnavailable": "25%"})
    await scale(fake, 12)
    assert images(fake).count("never-ready") == 1 and status(fake).ready_replicas == 11


async def test_a_good_template_finishes_though_scale_in_covers_its_first_batch(fake):
    await running(fake, groupset(web()))
    edit(fake, web("engine:2"))
    await fake.advance(1)
    await scale(fake, 2)
    assert images(fake) == ["engine:2"] * 2 and status(fake).is_true("Ready")


async def test_the_group_kept_for_a_bad_template_goes_at_its_progress_deadline(fake):
    await stopped_at_a_bad_template(fake)
    await scale(fake, 2)
    await fake.advance(1900)
    assert images(fake) == ["engine:1"] * 2
    assert status(fake).condition("Stalled").reason == "ProgressDeadlineExceeded"


async def test_a_refused_template_does_not_hold_up_scale_in(fake):
    await running(fake, groupset(web()))
    edit(fake, web("engine:2", dependencies=["nobody"]))
    await fake.advance(60)
    await scale(fake, 2)
    assert images(fake) == ["engine:1"] * 2


async def test_a_fix_goes_to_the_broken_group_before_one_that_is_down_for_a_moment(fake):
    await stopped_at_a_bad_template(fake)
    await scale(fake, 4)
    fake.delete("pods", "fleet-3-web-0")
    await fake.advance(1)
    edit(fake, web("never-ready:2"), replicas=4)
    await fake.advance(60)
    assert images(fake) == ["engine:1", "engine:1", "never-ready:2", "engine:1"]


@pytest.mark.parametrize("code", [403, 422, 500])
async def test_a_failing_write_stops_no_other_and_is_reported_and_retried(fake, code):
    await running(fake, groupset(web()))
    with fake.faults.refuse(code, "not this one", verb="delete", kind=GROUPS, name="fleet-2", times=None):
        fake.delete(GROUPS, "fleet-0")
        fake.patch(SETS, "fleet", {"spec": {"replicas": 2}})
        await fake.advance(20, allow_errors=True)
        assert len(images(fake)) == 3 and (status(fake).observed_generation, status(fake).replicas) == (2, 3)
        assert "delete group fleet-2: not this one" in status(fake).condition("Stalled").message
    await fake.advance(31)
    assert status(fake).is_true("Ready")


async def test_a_refused_update_is_not_counted_as_made(fake):
    await running(fake, groupset(web()))
    with fake.faults.refuse(403, verb="patch", kind=GROUPS, times=None):
        edit(fake, web("engine:2"))
        await fake.advance(20)
        assert status(fake).updated_replicas == 0


async def test_a_thousand_refused_groups_cost_a_few_requests_a_second_and_hold_back_no_other(fake):
    for index in range(100, 1000):
        fake.faults.refuse(403, verb="create", kind=GROUPS, name=f"fleet-{index}", times=None)
    fake.install(*definitions())
    fake.create(groupset(web(), replicas=1000))
    fake.start(*catalog.build(CollectorRegistry(), names=("groupset",)))
    await fake.advance(180)
    assert status(fake).replicas == 100 and len(fake.requests("create", GROUPS)) < 8 * 180


async def test_a_set_makes_only_the_groups_that_fit_its_limit(fake):
    fake.install(*definitions())
    fake.create(groupset(web(replicas=10_000), replicas=1000))
    fake.start(*catalog.build(CollectorRegistry(), names=("groupset",)))
    await fake.settle()
    assert status(fake).replicas == 34 and status(fake).condition("Stalled").reason == "TooLarge"


@pytest.mark.parametrize("seed", range(int(os.environ.get("SET_SEEDS", "6"))))
async def test_a_bad_template_keeps_to_its_first_batch_whatever_happens_and_a_fix_finishes(fake, seed):
    chance = random.Random(seed)
    budget, size = chance.choice((1, 2)), chance.choice((1, 2))
    options = {"rolloutStrategy": {"maxUnavailable": budget}}
    operator = await running(fake, groupset(web(replicas=size), replicas=4, **options))
    given = set()

    def note_who_has_it(call):
        given.update(g.metadata.name for g in fake.list(RoleBasedGroup) if "never-ready" in repr(g.spec))

    fake.server.before_request.append(note_who_has_it)
    edit(fake, web("never-ready", replicas=size), replicas=4, **options)
    for _ in range(12):
        await fake.advance(chance.choice((0, 1, 6, 40)), allow_errors=True)
        match chance.choice(("scale", "lose", "restart", "fault")):
            case "scale":
                fake.patch(SETS, "fleet", {"spec": {"replicas": chance.randint(1, 6)}})
            case "lose" if found := fake.names(kind := chance.choice(("pods", GROUPS))):
                fake.delete(kind, chance.choice(found))
            case "restart":
                await operator.kill()
                operator = start(fake)
            case "fault":
                fault = chance.choice((fake.faults.lose_answer, fake.faults.drop))
                fault(verb="write", kind=chance.choice((SETS, GROUPS)), times=chance.randint(1, 3))
    await fake.advance(120, allow_errors=True)
    assert 0 < len(given) <= budget

    edit(fake, web("engine:2", replicas=size), replicas=3, **options)
    await fake.advance(300, allow_errors=True)
    assert images(fake) == ["engine:2"] * 3 * size and status(fake).is_true("Ready")
