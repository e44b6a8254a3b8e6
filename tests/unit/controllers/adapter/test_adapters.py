import pytest
from prometheus_client import CollectorRegistry

from tests.support.objects import pod, template, uids
from tests.support.scaling import ADAPTERS, AUTOSCALED, GROUPS, adapter
from tests.support.specs import component, custom, leader_worker, manifest, standalone
from understudy.controllers import catalog
from understudy.controllers.api import labels
from understudy.controllers.api.adapter import ScalingAdapter
from understudy.controllers.api.crds import definitions
from understudy.controllers.api.surge import OPT_IN
from understudy.runtime import selectors

STATELESS = {"annotations": {labels.INSTANCE_PATTERN: "Stateless"}}


def start(fake):
    names = ("rbg", "adapter", "groupset", "warmup", "surge")
    return fake.start(*catalog.build(CollectorRegistry(), names=names))


async def running(fake, *manifests):
    fake.install(*definitions())
    fake.add_node("n1")
    for each in manifests:
        fake.create(each)
    operator = start(fake)
    await fake.advance(30)
    return operator


async def scale(fake, name, replicas):
    fake.patch(ADAPTERS, name, {"spec": {"replicas": replicas}})
    await fake.advance(30)


async def set_roles(fake, *roles):
    fake.patch(GROUPS, "demo", {"spec": {"roles": list(roles)}})
    await fake.advance(30)


async def test_the_adapter_wins_and_the_groups_spec_is_never_written(fake):
    await running(fake, manifest(standalone(replicas=2, **AUTOSCALED)))
    assert fake.get(ScalingAdapter, "demo-web").spec.replicas == 2
    await scale(fake, "demo-web", 5)
    before = uids(fake.list("pods"))
    await set_roles(fake, standalone(**AUTOSCALED))

    assert len(before) == 5 and uids(fake.list("pods")) == before
    assert not [call for call in fake.writes(GROUPS) if call.subresource != "status"]
    status = fake.get(ScalingAdapter, "demo-web").status
    assert (status.phase, status.replicas, status.ready_replicas) == ("Bound", 5, 5)
    assert status.last_scale_time is not None
    assert "kubectl scale rbgsa demo-web" in fake.events("ReplicasOverriddenByAdapter")[0].message


async def test_the_count_is_what_exists_and_zero_is_reported(fake):
    gated = standalone(replicas=3, dependencies=["db"], **AUTOSCALED)
    never = standalone("db", pod={"spec": {"containers": [{"name": "c", "image": "never-ready"}]}})
    await running(fake, manifest(gated, never))
    stored = fake.get(ADAPTERS, "demo-web")
    assert (stored["spec"]["replicas"], stored["status"]["replicas"]) == (3, 0)


@pytest.mark.parametrize(
    "role",
    [
        standalone(),
        standalone(**STATELESS),
        leader_worker("web", size=3),
        leader_worker("web", size=3, **STATELESS),
        custom("web", component("a", 2), component("b", 2)),
    ],
)
async def test_the_selector_matches_one_pod_of_each_instance(fake, role):
    await running(fake, manifest(role | {"replicas": 2, **AUTOSCALED}, standalone("other")))
    selector = selectors.parse(fake.get(ScalingAdapter, "demo-web").status.selector)
    marks = [each["metadata"]["labels"] for each in fake.list("pods")]
    chosen = [each[labels.INSTANCE_NAME] for each in marks if selector.matches(each)]
    assert len(chosen) == len(set(chosen)) == 2


async def test_enabling_deleting_or_blanking_an_adapter_never_scales_in(fake):
    await running(fake, manifest(standalone(replicas=4)))
    before = uids(fake.list("pods"))
    await set_roles(fake, standalone(**AUTOSCALED))
    fake.delete(ADAPTERS, "demo-web")
    await fake.advance(30)
    await scale(fake, "demo-web", None)
    assert fake.get(ScalingAdapter, "demo-web").spec.replicas == 4
    assert uids(fake.list("pods")) == before


async def test_a_hand_written_adapter_takes_over_and_hands_back_at_the_running_size(fake):
    await running(fake, manifest(standalone(**AUTOSCALED)))
    await scale(fake, "demo-web", 3)
    fake.create(adapter("mine"))
    await fake.advance(30)
    assert fake.get(ScalingAdapter, "mine").spec.replicas == 3

    await scale(fake, "mine", 5)
    await scale(fake, "demo-web", 1)
    generated = fake.get(ScalingAdapter, "demo-web")
    assert (generated.status.phase, generated.spec.replicas) == ("NotBound", 5)
    assert '"mine"' in fake.events("FailedScale")[0].message

    before = uids(fake.list("pods"))
    fake.delete(ADAPTERS, "mine")
    await fake.advance(30)
    assert fake.get(ScalingAdapter, "demo-web").status.phase == "Bound"
    assert len(before) == 5 and uids(fake.list("pods")) == before


async def test_a_hand_written_adapter_needs_no_switch_and_may_come_first(fake):
    await running(fake, adapter("mine", replicas=3))
    assert fake.get(ScalingAdapter, "mine").status.condition("Ready").reason == "GroupNotFound"
    fake.create(manifest(standalone()))
    await fake.advance(30)
    assert fake.get(ScalingAdapter, "mine").status.phase == "Bound" and len(fake.list("pods")) == 3


async def test_an_adapter_that_cannot_bind_says_what_to_change(fake):
    await running(fake, manifest(standalone()), adapter("older", replicas=2), adapter("typo", role="wbe"))
    fake.create(adapter("newer", replicas=9))
    await fake.advance(30)
    stalls = {name: fake.get(ScalingAdapter, name).status.condition("Stalled") for name in ("newer", "typo")}
    assert stalls["newer"].reason == "DuplicateAdapter" and '"older"' in stalls["newer"].message
    assert stalls["typo"].reason == "RoleNotFound" and "web" in stalls["typo"].message
    assert len(fake.list("pods")) == 2


async def test_someone_elses_adapter_under_the_generated_name_is_left_alone(fake):
    await running(fake, adapter("demo-web", group="other", replicas=7), manifest(standalone(**AUTOSCALED)))
    stored = fake.get(ScalingAdapter, "demo-web")
    assert (stored.spec.scale_target_ref.name, stored.spec.replicas, stored.controller) == ("other", 7, None)
    assert fake.events("FailedCreateScalingAdapter")
    fake.delete(ADAPTERS, "demo-web")
    await fake.advance(30)
    assert fake.get(ScalingAdapter, "demo-web").generated


async def test_labels_and_target_of_a_generated_adapter_are_kept(fake):
    await running(fake, manifest(standalone(scalingAdapter={"enable": True, "labels": {"team": "a"}})))
    fake.patch(ADAPTERS, "demo-web", {"spec": {"scaleTargetRef": {"role": "x"}, "replicas": 2}})
    await set_roles(fake, standalone(scalingAdapter={"enable": True, "labels": {"tier": "b"}}))
    stored = fake.get(ScalingAdapter, "demo-web")
    assert stored.metadata.labels == {"tier": "b", labels.GROUP_NAME: "demo", labels.ROLE_NAME: "web"}
    assert (stored.spec.scale_target_ref.role, stored.spec.replicas) == ("web", 2)


async def test_a_restart_writes_nothing(fake):
    operator = await running(fake, manifest(standalone(**AUTOSCALED)), adapter("mine"))
    await operator.stop()
    fake.forget_requests()
    start(fake)
    await fake.advance(30)
    assert not fake.writes()


async def test_a_cluster_without_adapters_sets_or_warmups_never_wakes_their_controllers(fake):
    await running(fake, manifest(standalone(replicas=2), leader_worker(), name="demo-0"), pod("stranger"))
    fake.add_node("n2")
    fake.crash("demo-0-engine-0-1")
    await fake.advance(60)
    assert fake.passes["rbg"] and [fake.passes[name] for name in ("adapter", "groupset", "warmup")] == [
        0,
        0,
        0,
    ]


def as_an_autoscaler_sees_it(fake):
    """The counts of the scale subresource, and how many pods its selector finds."""
    status = fake.get(ScalingAdapter, "demo-web").status
    return status.replicas, status.ready_replicas, len(fake.list("pods", status.selector))


@pytest.mark.parametrize("mode", [{}, STATELESS], ids=["stateful", "stateless"])
async def test_a_drains_spare_is_neither_counted_nor_selected(fake, mode):
    await running(fake, manifest(standalone(**AUTOSCALED, **mode), annotations={OPT_IN: "enabled"}))
    fake.add_node("n2")
    fake.patch("nodes", "n1", {"spec": {"unschedulable": True}})
    await fake.advance(30)
    assert len(fake.list("pods")) == 2 and as_an_autoscaler_sees_it(fake) == (1, 1, 1)


@pytest.mark.parametrize("mode", [{}, STATELESS], ids=["stateful", "stateless"])
async def test_a_rollouts_extras_are_neither_counted_nor_selected(fake, mode):
    def role(image):
        surge = {"rollingUpdate": {"type": "RecreatePod", "maxSurge": 2, "maxUnavailable": 0}}
        return standalone(pod=template(image), replicas=3, rolloutStrategy=surge, **AUTOSCALED, **mode)

    await running(fake, manifest(role("engine:1")))
    await set_roles(fake, role("never-ready"))
    assert len(fake.list("pods")) == 5 and as_an_autoscaler_sees_it(fake) == (3, 3, 3)
    await set_roles(fake, role("engine:2"))
    assert len(fake.list("pods")) == 3 and as_an_autoscaler_sees_it(fake) == (3, 3, 3)
    assert "notin" not in fake.get(ScalingAdapter, "demo-web").status.selector


async def test_a_refused_adapter_is_reported_on_its_group_and_made_within_30_seconds_of_the_cure(fake):
    with fake.faults.refuse(403, "no adapters here", verb="create", kind=ADAPTERS, times=None):
        await running(fake, manifest(standalone(**AUTOSCALED)))
        await fake.advance(600)
        assert "no adapters here" in fake.events("FailedCreateScalingAdapter")[0].message
    await fake.advance(30)
    assert fake.get(ScalingAdapter, "demo-web").status.phase == "Bound"


async def test_status_is_written_while_a_change_to_the_adapter_is_refused(fake):
    with fake.faults.refuse(403, "frozen", verb="patch", kind=ADAPTERS, times=None):
        await running(fake, manifest(standalone(replicas=2)), adapter("mine"))
        status = fake.get(ScalingAdapter, "mine").status
        assert status.replicas == 2 and "frozen" in status.condition("Stalled").message
    await fake.advance(30)
    stored = fake.get(ScalingAdapter, "mine")
    assert stored.spec.replicas == 2 and not stored.status.is_true("Stalled")
