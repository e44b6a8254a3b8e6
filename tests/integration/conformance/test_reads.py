"""Lists, selectors and watches."""

import anyio
import pytest

from tests.support.conformance import PODS, WIDGETS, pod_spec, refused, version


def summary(events):
    return [(type, obj["metadata"]["name"]) for type, obj in events]


async def test_pages_show_one_snapshot_in_name_order(server):
    for name in "cab":
        await server.create(WIDGETS, name)
    first = await server.list(WIDGETS, limit="2")
    await server.delete(WIDGETS, "c")
    await server.create(WIDGETS, "d")
    second = await server.list(WIDGETS, limit="2", **{"continue": first["metadata"]["continue"]})
    assert [item["metadata"]["name"] for item in first["items"] + second["items"]] == ["a", "b", "c"]
    assert version(second) == version(first)
    assert not second["metadata"].get("continue")


async def test_label_selectors(server):
    for name, labels in (("a", {"tier": "web", "x": ""}), ("b", {"tier": "db"}), ("c", {})):
        await server.create(WIDGETS, name, {"labels": labels})
    expected = {
        "": "abc",
        "tier=web": "a",
        "tier==db": "b",
        "tier!=web": "bc",
        "tier": "ab",
        "!tier": "c",
        "x=": "a",
        "tier in (web, db),!x": "b",
        "tier notin (web,db)": "c",
    }
    assert {text: "".join(await server.names(WIDGETS, labelSelector=text)) for text in expected} == expected
    with refused(400, "BadRequest"):
        await server.list(WIDGETS, labelSelector="tier in (")


async def test_field_selectors(server):
    await server.create(PODS, "bound", spec=pod_spec(nodeName="absent"))
    await server.create(PODS, "loose", spec=pod_spec())
    assert await server.names(PODS, fieldSelector="spec.nodeName=absent") == ["bound"]
    assert await server.names(PODS, fieldSelector="spec.nodeName=,status.phase!=Failed") == ["loose"]
    assert await server.names(PODS, fieldSelector="metadata.name==loose") == ["loose"]
    with refused(400, "BadRequest", "spec.value"):
        await server.list(WIDGETS, fieldSelector="spec.value=x")


async def test_a_watch_replays_from_a_version_then_follows(server):
    start = version(await server.list(WIDGETS))
    created = await server.create(WIDGETS, "a")
    with anyio.fail_after(90):
        async with server.watch(WIDGETS, resourceVersion=start) as stream:
            assert await anext(stream) == ("ADDED", created)
            patched = await server.patch(WIDGETS, "a", {"spec": {"value": "x"}})
            assert await anext(stream) == ("MODIFIED", patched)
            await server.delete(WIDGETS, "a")
            type, last = await anext(stream)
    assert (type, last["spec"]) == ("DELETED", {"value": "x"})
    assert int(version(created)) < int(version(patched)) < int(version(last))


async def test_entering_and_leaving_a_selector_look_like_add_and_delete(server):
    start = version(await server.create(WIDGETS, "a"))
    await server.patch(WIDGETS, "a", {"metadata": {"labels": {"on": "yes"}}})
    left = await server.patch(WIDGETS, "a", {"metadata": {"labels": {"on": "no"}}})
    events = await server.events(WIDGETS, 2, resourceVersion=start, labelSelector="on=yes")
    assert summary(events) == [("ADDED", "a"), ("DELETED", "a")]
    assert events[1][1]["metadata"]["labels"] == {"on": "yes"}
    assert version(events[1][1]) == version(left)


@pytest.mark.parametrize("start", ["", "0"])
async def test_a_watch_with_no_version_starts_with_what_exists(server, start):
    await server.create(WIDGETS, "a")
    assert summary(await server.events(WIDGETS, 1, resourceVersion=start)) == [("ADDED", "a")]


async def test_the_server_ends_a_watch_at_its_timeout(server):
    start = version(await server.create(WIDGETS, "a"))
    with anyio.fail_after(90):
        async with server.watch(WIDGETS, resourceVersion=start, timeoutSeconds="1") as stream:
            assert [event async for event in stream] == []


async def test_a_watch_from_a_forgotten_version_gets_410_in_the_stream(server):
    await server.create(WIDGETS, "a")
    [(type, status)] = await server.events(WIDGETS, 1, resourceVersion="1")
    assert (type, status["code"], status["reason"]) == ("ERROR", 410, "Expired")
