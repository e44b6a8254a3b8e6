"""A restore that drops UIDs, owners and status, as Velero's does, with the operator running throughout."""

import pytest
from prometheus_client import CollectorRegistry

from tests.support.drains import ENABLED
from tests.support.groups import GROUPS, STATELESS, pod_template, role
from tests.support.scaling import ADAPTERS, AUTOSCALED, SETS, groupset
from tests.support.specs import manifest
from understudy.controllers import catalog
from understudy.controllers.api import labels
from understudy.controllers.api.crds import definitions
from understudy.controllers.api.group import RoleBasedGroup
from understudy.controllers.api.groupset import RoleBasedGroupSet
from understudy.runtime.testing.recorder import is_serving

BUILT_IN = ("configmaps", "pods", "services", "controllerrevisions", "poddisruptionbudgets")
KINDS = (*BUILT_IN, GROUPS, ADAPTERS, SETS)


@pytest.fixture
async def operator(fake):
    fake.install(*definitions())
    fake.add_node("n0", ready_delay=1, stop_delay=1)
    registry = CollectorRegistry()
    fake.start(*catalog.build(registry, names=("rbg", "adapter", "groupset", "finalizer")), registry=registry)


def canary(image):
    engine = role("engine", 2, 2, pod_template(image), {"partition": 1})
    free = role("free", annotations=STATELESS, **AUTOSCALED)
    return manifest(engine, free, role("web", **AUTOSCALED), annotations=ENABLED)


async def wipe(fake):
    for kind in (SETS, GROUPS):
        for name in fake.names(kind):
            fake.delete(kind, name)
    await fake.advance(60)
    assert [name for kind in KINDS for name in fake.names(kind)] == []


def restore(fake, objects):
    for obj in objects:
        meta = {k: v for k, v in obj["metadata"].items() if k in ("name", "labels", "annotations")}
        kind = next(each for each in KINDS if each.startswith(obj["kind"].lower()))
        if not fake.find(kind, meta["name"]):
            fake.create({key: value for key, value in obj.items() if key != "status"} | {"metadata": meta})


def images(fake):
    return {pod["metadata"]["name"]: pod["spec"]["containers"][0]["image"] for pod in fake.list("pods")}


@pytest.mark.parametrize(
    "order",
    [KINDS, (SETS, *BUILT_IN[::-1], ADAPTERS, GROUPS), ("pods", GROUPS, SETS, ADAPTERS, *BUILT_IN)],
    ids=["velero's", "the set first", "revisions last"],
)
async def test_restored_pods_are_kept_and_serve(fake, operator, order):
    fake.create(canary("engine:1"))
    await fake.advance(30)
    fake.patch(GROUPS, "demo", {"spec": canary("engine:2")["spec"]})
    for name in ("demo-web", "demo-free"):
        fake.patch(ADAPTERS, name, {"spec": {"replicas": 3}})
    fake.create(groupset(role(), replicas=2))
    await fake.advance(120)
    backup, before = {kind: fake.list(kind) for kind in KINDS}, images(fake)
    await wipe(fake)

    restored = {}
    for kind in order:
        restore(fake, backup[kind])
        if kind == "pods":
            restored = restored or {
                pod["metadata"]["name"]: pod["metadata"]["uid"] for pod in fake.list("pods")
            }
        await fake.advance(5)
    await fake.advance(60)
    assert images(fake) == before and all(map(is_serving, fake.list("pods")))
    assert {pod["metadata"]["name"]: pod["metadata"]["uid"] for pod in fake.list("pods")} == restored
    owners = [*fake.list(RoleBasedGroup), *fake.list(RoleBasedGroupSet)]
    assert all(each.status.is_true("Ready") and not each.status.is_true("Stalled") for each in owners)
    fake.delete("pods", "demo-engine-0-1")
    await fake.advance(60)
    assert images(fake) == before
    await wipe(fake)


async def test_a_group_that_is_restored_first_takes_in_what_comes_after(fake, operator):
    fake.create(canary("engine:1"))
    await fake.advance(30)
    backup = {kind: fake.list(kind) for kind in KINDS}
    await wipe(fake)
    for kind in reversed(KINDS):
        restore(fake, backup[kind])
        await fake.advance(5)
    await fake.advance(60)
    assert len(fake.list("pods")) == 6 and fake.get(RoleBasedGroup, "demo").status.is_true("Ready")
    await wipe(fake)


async def test_every_name_that_is_someone_elses_is_given_at_once(fake, operator):
    def named(name):
        return {"metadata": {"name": name, "labels": {labels.GROUP_NAME: "demo"}}}

    fake.create({"apiVersion": "v1", "kind": "ConfigMap", **named("demo")})
    for name in ("a", "b"):
        fake.create({"apiVersion": "v1", "kind": "Service", "spec": {}, **named(f"s-demo-{name}")})
        fake.create({"apiVersion": "v1", "kind": "Pod", **pod_template(), **named(f"demo-{name}-0")})
    fake.create(manifest(role("a"), role("b", dependencies=["a"])))
    for index in range(2):
        fake.create(manifest(role(), name=f"fleet-{index}"))
    fake.create(groupset(role(), replicas=2))
    await fake.advance(30)
    stalled = fake.get(RoleBasedGroup, "demo").status.condition("Stalled")
    assert stalled.reason == "NameTaken"
    for name in ("s-demo-a", "s-demo-b", "ConfigMap", "demo-a-0", "demo-b-0"):
        assert name in stalled.message
    assert "fleet-0" in (message := fake.get(RoleBasedGroupSet, "fleet").status.condition("Stalled").message)
    assert "fleet-1" in message
    assert not any(
        "ownerReferences" in each["metadata"] for each in fake.list("services") if "demo" in str(each)
    )
