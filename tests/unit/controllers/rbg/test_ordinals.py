"""Excluded ordinals, and canaries under an autoscaler."""

import pytest
import yaml

from tests.support import specs
from tests.support.groups import GROUPS, STATELESS, pod_template, policy, role
from tests.support.scaling import ADAPTERS, adapter
from understudy.controllers.api import labels, ordinals
from understudy.controllers.rbg.previews import preview


def excluding(text, replicas, **fields):
    return role(replicas=replicas, annotations={labels.EXCLUDED_ORDINALS: text}, **fields)


def running(harness, image=None, of="engine"):
    pods = harness.fake.list("pods", f"{labels.ROLE_NAME}={of}")
    chosen = (pod for pod in pods if image in (None, pod["spec"]["containers"][0]["image"]))
    return sorted({int(pod["metadata"]["labels"][labels.INSTANCE_INDEX]) for pod in chosen})


def listed(config_map):
    instances = yaml.safe_load(config_map["data"]["config.yaml"])["roles"]["engine"]["instances"]
    return [int(each["address"].split(".")[0].split("-")[2]) for each in instances]


async def scale(fake, replicas, wait=120):
    fake.patch(ADAPTERS, "scaler", {"spec": {"replicas": replicas}})
    await fake.advance(wait)


def test_ranges_are_merged_and_never_spelt_out():
    assert str(ordinals.parse(" 8-10, 1,3 ,9-11,2,\n")) == "1-3,8-11"
    assert ordinals.parse("5-2147483647").edges == (5, ordinals.LIMIT)


@pytest.mark.parametrize("entry", ["-1", "3-1", "a", "1-", "1 2", "2147483648", "9" * 5000, "\u0663", "[1]"])
def test_a_bad_entry_is_named(entry):
    with pytest.raises(ValueError) as error:
        ordinals.parse(f"0,{entry}")
    assert str(error.value) == entry


async def test_exclusions_steer_scaling_and_nothing_else(harness, fake):
    await harness.apply(excluding("", 3, size=2))
    before = harness.uids()
    steps = [("1", 3, [0, 1, 2]), ("1", 2, [0, 2]), ("1", 3, [0, 2, 3]), ("", 3, [0, 2, 3])]
    for text, replicas, expected in [*steps, ("", 4, [0, 1, 2, 3]), ("1,3", 3, [0, 1, 2])]:
        await harness.apply(excluding(text, replicas, size=2))
        await harness.restart()
        await fake.advance(30)
        assert running(harness) == listed(fake.get("configmaps", "demo")) == expected
        assert harness.is_true("Ready")
    assert harness.replaced(before) == ["demo-engine-1-0", "demo-engine-1-1"]
    assert len(fake.names("controllerrevisions")) == 1


async def test_a_new_group_and_its_preview_skip_them(harness, fake):
    engine = excluding("1,3,5-2000000000", 3, podManagementPolicy="OrderedReady")
    await harness.apply(engine)
    assert harness.written("create") == ["demo-engine-0", "demo-engine-2", "demo-engine-4"]
    made = preview(specs.group(engine))
    assert [each["metadata"]["name"] for each in made if each["kind"] == "Pod"] == harness.written("create")
    assert listed(next(each for each in made if each["kind"] == "ConfigMap")) == [0, 2, 4]
    fake.delete("pods", "demo-engine-2")
    await fake.advance(60)
    assert running(harness) == [0, 2, 4]


async def test_a_partition_counts_places_and_an_extra_avoids_excluded_ordinals(harness):
    await harness.apply(excluding("1,3,5", 3))
    update = {"partition": 2, "maxSurge": 1, "maxUnavailable": 0}
    await harness.apply(excluding("1,3,5", 3, pod=pod_template("engine:2"), update=update))
    assert (running(harness, "engine:1"), running(harness, "engine:2")) == ([0, 2], [4])
    assert harness.written("create")[3:] == ["demo-engine-6"]


async def test_a_paced_scale_out_fills_a_gap_and_stops_nothing(harness, fake):
    await harness.apply(excluding("0-1", 2), role("other", 2))
    fake.create(policy(["engine", "other"], scaling={"maxSkew": 1, "progression": "OrderReady"}))
    await harness.apply(excluding("", 6), role("other", 6), wait=120)
    assert (running(harness), harness.written("delete")) == ([0, 1, 2, 3, 4, 5], [])


async def test_a_lost_status_costs_no_instance(harness, fake):
    await harness.apply(excluding("1", 3))
    await harness.apply(excluding("1,2", 3))
    await harness.operator.kill()
    fake.patch(GROUPS, "demo", {"status": {"roleStatuses": None}}, subresource="status")
    harness.start()
    await fake.advance(60)
    assert (running(harness), harness.written("delete")) == ([0, 2, 3], [])


@pytest.mark.parametrize(("text", "after_scale_in"), [("1;2", [0, 1, 2]), ("0-2000000000", [0, 1])])
async def test_a_mistake_is_reported_and_an_unreadable_one_blocks_scale_in(
    harness, fake, text, after_scale_in
):
    fake.create(adapter("scaler", role="engine", replicas=3))
    await harness.apply(role(replicas=3))
    await harness.apply(excluding(text, 3))
    assert harness.condition("Stalled").reason == "InvalidAnnotation"
    assert "excluded-ordinals" in harness.condition("Stalled").message
    await scale(fake, 2)
    assert running(harness) == after_scale_in


async def test_a_scale_out_fills_no_gap_while_they_cannot_be_read(harness, fake):
    fake.create(adapter("scaler", role="engine", replicas=2))
    await harness.apply(excluding("1", 2))
    await harness.apply(excluding("1;5", 2))
    await scale(fake, 3)
    assert running(harness) == [0, 2, 3]


async def test_an_autoscaler_obeys_them_while_another_mistake_stalls_the_spec(harness, fake):
    fake.create(adapter("scaler", role="engine", replicas=3))
    await harness.apply(role(replicas=3))
    await harness.apply(excluding("0", 3, dependencies=["nothing"]))
    await scale(fake, 2)
    assert running(harness) == [1, 2]


async def start_canary(harness, partition=3, image="engine:2", **fields):
    harness.fake.create(adapter("scaler", role="engine", replicas=4))
    await harness.apply(role(**fields))
    await harness.apply(role(pod=pod_template(image), update={"partition": partition}, **fields))


@pytest.mark.parametrize("annotations", [{}, STATELESS])
async def test_a_canary_keeps_its_size_and_never_becomes_the_whole_role(harness, fake, annotations):
    await start_canary(harness, annotations=annotations)
    for replicas, new in ((8, 1), (2, 1), (6, 1), (1, 0), (0, 0), (5, 1)):
        await scale(fake, replicas)
        await harness.restart()
        assert sorted(harness.images()) == ["engine:1"] * (replicas - new) + ["engine:2"] * new
    await harness.apply(
        role(pod=pod_template("engine:2"), update={"partition": 3 - 1}, annotations=annotations)
    )
    assert harness.images().count("engine:2") == 5 - 2


async def test_a_fix_and_an_undo_go_to_the_canary_alone(harness, fake):
    await start_canary(harness)
    await scale(fake, 2)
    await scale(fake, 8)
    for image in ("engine:3", "engine:1"):
        fake.forget_requests()
        await harness.apply(role(pod=pod_template(image), update={"partition": 3}))
        assert harness.images() == ["engine:1", image, *["engine:1"] * 6]
        assert {call.name for call in fake.requests("patch", "pods")} == {"demo-engine-1"}
    assert harness.group.status.role("engine").canary is None


async def test_a_share_stays_a_share(harness, fake):
    await start_canary(harness, "50%")
    await scale(fake, 8)
    assert running(harness, "engine:2") == [2, 3, 6, 7]
    await scale(fake, 1)
    assert harness.images() == ["engine:1"]


async def test_a_bad_canary_gains_nothing_by_autoscaling(harness, fake):
    await start_canary(harness, image="engine:never-ready")
    for replicas in (8, 2):
        await scale(fake, replicas)
        assert harness.images().count("engine:never-ready") == 1
    assert len(harness.ready()) == 2


async def test_matched_roles_keep_their_canaries_too(harness, fake):
    fake.create(policy(["engine", "other"], rollingUpdate={"matchRevisions": True}))
    fake.create(adapter("scaler", role="engine", replicas=4))
    await harness.apply(role(), role("other", 4))
    new = pod_template("engine:2")
    await harness.apply(role(pod=new, update={"partition": 3}), role("other", 4, pod=new), wait=120)
    for replicas in (8, 2):
        await scale(fake, replicas)
        assert [len(running(harness, "engine:2", of)) for of in ("engine", "other")] == [1, 1]


async def test_without_an_autoscaler_the_partition_is_an_ordinal(harness):
    await harness.apply(role(replicas=4))
    for replicas in (4, 6):
        await harness.apply(role(replicas=replicas, pod=pod_template("engine:2"), update={"partition": 3}))
    assert running(harness, "engine:2") == [3, 4, 5]
