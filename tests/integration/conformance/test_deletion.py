"""Finalizers, graceful deletion, garbage collection and eviction."""

import pytest

from tests.support.conformance import (
    BUDGETS,
    CONFIG_MAPS,
    PODS,
    WIDGETS,
    owner_reference,
    pod_spec,
    refused,
    version,
)

HELD = {"finalizers": ["example.com/hold"]}
RELEASED = {"metadata": {"finalizers": None}}
RUNNING = {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}


@pytest.fixture
async def bound_pod(server):
    """No kubelet serves its node, so nothing finishes its deletion."""
    return await server.create(PODS, "p", {"labels": {"app": "a"}}, spec=pod_spec(nodeName="absent"))


async def test_a_plain_delete_answers_with_a_status(server):
    widget = await server.create(WIDGETS, "a")
    answer = await server.delete(WIDGETS, "a")
    assert (answer["kind"], answer["details"]["uid"]) == ("Status", widget["metadata"]["uid"])
    assert not await server.exists(WIDGETS, "a")


async def test_delete_honours_preconditions(server):
    widget = await server.create(WIDGETS, "a")
    with refused(409, "Conflict"):
        await server.delete(WIDGETS, "a", preconditions={"uid": "other"})
    with refused(409, "Conflict"):
        await server.delete(WIDGETS, "a", preconditions={"resourceVersion": "1"})
    await server.delete(WIDGETS, "a", preconditions={"uid": widget["metadata"]["uid"]})
    assert not await server.exists(WIDGETS, "a")


async def test_a_finalizer_holds_an_object_until_it_is_removed(server):
    await server.create(WIDGETS, "a", HELD)
    deleting = await server.delete(WIDGETS, "a")
    assert "deletionTimestamp" in deleting["metadata"]
    assert (deleting["metadata"]["generation"], deleting["metadata"]["deletionGracePeriodSeconds"]) == (2, 0)
    assert await server.delete(WIDGETS, "a") == deleting
    with refused(422, "Invalid", "no new finalizers"):
        await server.patch(WIDGETS, "a", [{"op": "add", "path": "/metadata/finalizers/-", "value": "a.io/b"}])

    released = await server.patch(WIDGETS, "a", RELEASED)
    assert "finalizers" not in released["metadata"]
    assert version(released) == version(deleting)
    [(type, last)] = await server.events(WIDGETS, 1, resourceVersion=version(deleting))
    assert (type, last["metadata"]["finalizers"]) == ("DELETED", HELD["finalizers"])
    assert int(version(last)) > int(version(deleting))


async def test_an_unscheduled_pod_goes_at_once(server):
    pod = await server.create(PODS, "p", spec=pod_spec())
    answer = await server.delete(PODS, "p")
    assert (answer["kind"], answer["metadata"]["deletionGracePeriodSeconds"]) == ("Pod", 0)
    events = await server.events(PODS, 2, resourceVersion=version(pod))
    assert [type for type, _ in events] == ["MODIFIED", "DELETED"]
    assert version(answer) == version(events[1][1])


async def test_a_bound_pod_waits_for_its_kubelet(server, bound_pod):
    async def grace_after_delete(**options):
        return (await server.delete(PODS, "p", **options))["metadata"]["deletionGracePeriodSeconds"]

    assert await grace_after_delete() == 30
    assert await grace_after_delete(gracePeriodSeconds=60) == 30
    assert await grace_after_delete(gracePeriodSeconds=25) == 25
    assert await server.exists(PODS, "p")
    await server.delete(PODS, "p", gracePeriodSeconds=0)
    assert not await server.exists(PODS, "p")


async def test_a_finished_pod_goes_at_once(server, bound_pod):
    await server.patch(PODS, "p/status", {"status": {"phase": "Failed"}})
    await server.delete(PODS, "p")
    assert not await server.exists(PODS, "p")


async def test_dependants_follow_their_owner(server):
    owner = await server.create(CONFIG_MAPS, "owner")
    child = await server.create(CONFIG_MAPS, "child", {"ownerReferences": [owner_reference(owner)]})
    await server.create(CONFIG_MAPS, "grandchild", {"ownerReferences": [owner_reference(child)]})
    await server.delete(CONFIG_MAPS, "owner")
    await server.until_gone(CONFIG_MAPS, "grandchild")
    assert not await server.exists(CONFIG_MAPS, "child")


async def test_an_owner_is_known_by_uid_and_one_owner_is_enough(server):
    owner = await server.create(CONFIG_MAPS, "owner")
    real, namesake = owner_reference(owner), owner_reference(owner, uid="other")
    await server.create(CONFIG_MAPS, "stray", {"ownerReferences": [namesake]})
    await server.create(CONFIG_MAPS, "shared", {"ownerReferences": [namesake, real]})
    await server.until_gone(CONFIG_MAPS, "stray")
    await server.until(CONFIG_MAPS, "shared", lambda obj: obj["metadata"]["ownerReferences"] == [real])
    with refused(422, "Invalid", "Only one reference"):
        controllers = [real | {"controller": True}, namesake | {"controller": True}]
        await server.create(CONFIG_MAPS, "disputed", {"ownerReferences": controllers})


async def known_dependant(server, owner, metadata=None, **reference):
    """The real collector acts only on dependants that it has seen, which a stray one made later proves."""
    references = {"ownerReferences": [owner_reference(owner, **reference)]}
    await server.create(CONFIG_MAPS, "child", references | (metadata or {}))
    await server.create(CONFIG_MAPS, "stray", {"ownerReferences": [owner_reference(owner, uid="other")]})
    await server.until_gone(CONFIG_MAPS, "stray")


async def test_foreground_deletion_waits_for_blocking_dependants(server):
    owner = await server.create(CONFIG_MAPS, "owner")
    await known_dependant(server, owner, HELD, blockOwnerDeletion=True)
    deleting = await server.delete(CONFIG_MAPS, "owner", propagationPolicy="Foreground")
    assert deleting["metadata"]["finalizers"] == ["foregroundDeletion"]
    await server.until(CONFIG_MAPS, "child", lambda obj: "deletionTimestamp" in obj["metadata"])
    assert await server.exists(CONFIG_MAPS, "owner")
    await server.patch(CONFIG_MAPS, "child", RELEASED)
    await server.until_gone(CONFIG_MAPS, "owner")


async def test_orphan_deletion_frees_dependants(server):
    await known_dependant(server, await server.create(CONFIG_MAPS, "owner"))
    deleting = await server.delete(CONFIG_MAPS, "owner", propagationPolicy="Orphan")
    assert deleting["metadata"]["finalizers"] == ["orphan"]
    await server.until_gone(CONFIG_MAPS, "owner")
    assert "ownerReferences" not in (await server.get(CONFIG_MAPS, "child"))["metadata"]


async def test_eviction_deletes_a_pod_that_no_budget_covers(server, bound_pod):
    await server.patch(PODS, "p/status", RUNNING)  # for a Pending pod, the server retries a conflict for 10 s
    with refused(409, "Conflict"):
        await server.evict("p", preconditions={"uid": "other"})
    await server.evict("p", dryRun=["All"])
    assert "deletionTimestamp" not in (await server.get(PODS, "p"))["metadata"]
    assert (await server.evict("p"))["code"] == 201
    assert "deletionTimestamp" in (await server.get(PODS, "p"))["metadata"]


async def test_budgets_hold_a_running_pod(server, bound_pod):
    spec = {"minAvailable": 1, "selector": {"matchLabels": {"app": "a"}}}
    await server.patch(PODS, "p/status", RUNNING)
    await server.create(BUDGETS, "one", spec=spec)
    with refused(429, "TooManyRequests", "disruption budget") as caught:
        await server.evict("p")
    assert caught.value.status["details"]["causes"][0]["reason"] == "DisruptionBudget"
    await server.create(BUDGETS, "two", spec=spec)
    with refused(500, mentioning="more than one PodDisruptionBudget"):
        await server.evict("p")
