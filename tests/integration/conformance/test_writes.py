"""Creating, updating and patching."""

import pytest

from tests.support.conformance import (
    CONFIG_MAPS,
    LEASES,
    PODS,
    SERVICES,
    WIDGETS,
    Session,
    pod_spec,
    refused,
    version,
)


async def test_create_fills_in_identity_and_drops_status(server):
    widget = await server.create(WIDGETS, "a", {"uid": "mine"}, spec={"value": "x"}, status={"phase": "Up"})
    assert server.last_status == 201
    assert widget["metadata"]["uid"] != "mine"
    assert widget["metadata"]["generation"] == 1
    assert widget["metadata"]["namespace"] == server.namespace
    assert "status" not in widget
    assert await server.get(WIDGETS, "a") == widget
    with refused(409, "AlreadyExists"):
        await server.create(WIDGETS, "a")


async def test_generate_name_gives_distinct_names(server):
    made = [await server.create(CONFIG_MAPS, "", {"generateName": "a-"}) for _ in range(2)]
    names = {obj["metadata"]["name"] for obj in made}
    assert [len(name) for name in names] == [7, 7]


async def test_what_is_missing_is_not_found(server):
    with refused(404, "NotFound", '"a" not found'):
        await server.get(WIDGETS, "a")
    with refused(404, "NotFound"):
        await server.patch(WIDGETS, "a", {})
    with refused(404, "NotFound"):
        await server.delete(WIDGETS, "a")
    with refused(404, "NotFound", "namespaces"):
        await Session(server.transport, "no-such-namespace").create(CONFIG_MAPS, "a")


@pytest.mark.parametrize(
    ("resource", "name", "fields", "field"),
    [
        (CONFIG_MAPS, "Capital", {}, "metadata.name"),
        (CONFIG_MAPS, "a", {"metadata": {"labels": {"a": "x" * 64}}}, "metadata.labels"),
        (CONFIG_MAPS, "a", {"metadata": {"labels": {"a b": "x"}}}, "metadata.labels"),
        (SERVICES, "a" * 64, {"spec": {"clusterIP": "None"}}, "metadata.name"),
        (PODS, "a", {"spec": {"containers": [{"name": "main"}]}}, "spec.containers[0].image"),
        (PODS, "a", {"spec": pod_spec(hostname="a.b")}, "spec.hostname"),
        (WIDGETS, "a", {"spec": {"size": -1}}, "spec.size"),
        (WIDGETS, "a", {"spec": {"size": "one"}}, "spec.size"),
        (WIDGETS, "a", {"spec": {"mode": "other"}}, "spec.mode"),
    ],
)
async def test_an_invalid_object_is_refused_by_field(server, resource, name, fields, field):
    with refused(422, "Invalid", field):
        await server.create(resource, name, **fields)


async def test_a_schema_prunes_and_defaults(server):
    spec = {"typo": 1, "value": None, "free": {"any": [1]}, "limits": {}}
    widget = await server.create(WIDGETS, "a", spec=spec)
    assert widget["spec"] == {"free": {"any": [1]}, "limits": {"most": 3}}


async def test_empty_metadata_and_data_are_not_stored(server):
    made = await server.create(CONFIG_MAPS, "a", {"labels": {}, "finalizers": []}, data={})
    assert not {"labels", "finalizers", "generation"} & made["metadata"].keys()
    assert "data" not in made


async def test_generation_counts_spec_changes_only(server):
    await server.create(WIDGETS, "a", spec={"value": "x"})
    await server.patch(WIDGETS, "a", {"metadata": {"labels": {"a": "b"}}})
    unchanged = await server.patch(WIDGETS, "a/status", {"status": {"phase": "Up"}})
    changed = await server.patch(WIDGETS, "a", {"spec": {"value": "y"}})
    assert (unchanged["metadata"]["generation"], changed["metadata"]["generation"]) == (1, 2)


async def test_status_and_spec_each_have_their_own_endpoint(server):
    await server.create(WIDGETS, "a", spec={"value": "x"})
    both = {"metadata": {"labels": {"a": "b"}}, "spec": {"value": "y"}, "status": {"phase": "Up"}}
    widget = await server.patch(WIDGETS, "a/status", both)
    assert (widget["spec"], widget["status"]) == ({"value": "x"}, {"phase": "Up"})
    assert "labels" not in widget["metadata"]
    widget = await server.patch(WIDGETS, "a", both | {"status": {"phase": "Down"}})
    assert (widget["spec"], widget["status"]) == ({"value": "y"}, {"phase": "Up"})


async def test_a_write_that_changes_nothing_keeps_the_version(server):
    widget = await server.create(WIDGETS, "a", spec={"value": "x"})
    assert version(await server.patch(WIDGETS, "a", {"spec": {"value": "x"}})) == version(widget)
    assert version(await server.put(WIDGETS, "a", widget)) == version(widget)


async def test_a_stale_version_conflicts(server):
    stale = await server.create(WIDGETS, "a", spec={"value": "x"})
    await server.patch(WIDGETS, "a", {"spec": {"value": "y"}})
    guard = {"metadata": {"resourceVersion": version(stale)}}
    with refused(409, "Conflict"):
        await server.put(WIDGETS, "a", stale)
    with refused(409, "Conflict"):
        await server.patch(WIDGETS, "a", guard)
    with refused(409, "Conflict"):
        await server.patch(WIDGETS, "a/status", guard | {"status": {"phase": "Up"}})
    with refused(409, "Conflict"):
        await server.apply(WIDGETS, "a/status", "op", status={"phase": "Up"}, **guard)


@pytest.mark.parametrize("resource", [WIDGETS, LEASES])
async def test_some_kinds_refuse_an_unconditional_put(server, resource):
    obj = await server.create(resource, "a")
    with refused(422, "Invalid", "resourceVersion"):
        await server.put(resource, "a", obj | {"metadata": {"name": "a"}})


@pytest.mark.parametrize("resource", [WIDGETS, CONFIG_MAPS])
async def test_a_wrong_uid_is_refused(server, resource):
    obj = await server.create(resource, "a")
    with refused(422, "Invalid", "metadata.uid"):
        await server.patch(resource, "a", {"metadata": {"uid": "other"}})
    with refused(409, "Conflict", "Precondition failed"):
        await server.put(resource, "a", obj | {"metadata": obj["metadata"] | {"uid": "other"}})


async def test_a_dry_run_validates_and_stores_nothing(server):
    preview = await server.create(PODS, "a", params={"dryRun": "All"}, spec=pod_spec())
    assert preview["status"]["phase"] == "Pending"
    assert "resourceVersion" not in preview["metadata"]
    assert not await server.exists(PODS, "a")
    widget = await server.create(WIDGETS, "a", spec={"value": "x"})
    preview = await server.patch(WIDGETS, "a", {"spec": {"value": "y"}}, dryRun="All")
    assert preview["spec"] == {"value": "y"}
    await server.delete(WIDGETS, "a", dryRun=["All"])
    with refused(409, "AlreadyExists"):
        await server.create(WIDGETS, "a", params={"dryRun": "All"})
    assert await server.get(WIDGETS, "a") == widget


async def test_merge_patch_removes_by_null_and_replaces_lists(server):
    await server.create(WIDGETS, "a", spec={"value": "x", "list": ["a"], "size": 1})
    widget = await server.patch(WIDGETS, "a", {"spec": {"value": None, "list": ["b"]}})
    assert widget["spec"] == {"list": ["b"], "size": 1}


async def test_json_patch_edits_in_order(server):
    await server.create(WIDGETS, "a", {"labels": {"a.io/b": "x"}}, spec={"list": ["a", "b"]})
    widget = await server.patch(
        WIDGETS,
        "a",
        [
            {"op": "test", "path": "/metadata/finalizers", "value": None},
            {"op": "add", "path": "/spec/list/-", "value": "c"},
            {"op": "add", "path": "/spec/list/1", "value": "d"},
            {"op": "remove", "path": "/spec/list/0"},
            {"op": "replace", "path": "/metadata/labels/a.io~1b", "value": "y"},
            {"op": "replace", "path": "/spec/value", "value": "new"},
        ],
    )
    assert widget["spec"] == {"list": ["d", "b", "c"], "value": "new"}
    assert widget["metadata"]["labels"] == {"a.io/b": "y"}


@pytest.mark.parametrize(
    "operation",
    [
        {"op": "test", "path": "/metadata/uid", "value": "other"},
        {"op": "test", "path": "/metadata/finalizers", "value": []},
        {"op": "add", "path": "/metadata/finalizers/-", "value": "a.io/b"},
        {"op": "add", "path": "/spec/list/5", "value": "x"},
        {"op": "remove", "path": "/spec/size"},
    ],
)
async def test_a_json_patch_that_fails_changes_nothing(server, operation):
    widget = await server.create(WIDGETS, "a", spec={"list": ["a"]})
    with refused(422, "Invalid", "the server rejected our request"):
        await server.patch(WIDGETS, "a", [{"op": "add", "path": "/spec/value", "value": "x"}, operation])
    assert await server.get(WIDGETS, "a") == widget


async def test_strategic_merge_changes_one_image_and_one_condition(server):
    containers = [{"name": "a", "image": "a:1", "args": ["x"]}, {"name": "b", "image": "b:1"}]
    await server.create(PODS, "p", spec=pod_spec(containers=containers))
    pod = await server.patch(
        PODS, "p", {"spec": {"containers": [{"name": "b", "image": "b:2"}]}}, "strategic-merge"
    )
    assert [(c["image"], c.get("args")) for c in pod["spec"]["containers"]] == [("a:1", ["x"]), ("b:2", None)]
    assert pod["metadata"]["generation"] == 2
    for type, status in (("a.io/x", "True"), ("a.io/y", "True"), ("a.io/x", "False")):
        patch = {"status": {"conditions": [{"type": type, "status": status}]}}
        pod = await server.patch(PODS, "p/status", patch, "strategic-merge")
    conditions = [(c["type"], c["status"]) for c in pod["status"]["conditions"]]
    assert conditions == [("a.io/y", "True"), ("a.io/x", "False")]


async def test_a_custom_resource_has_no_strategic_merge(server):
    await server.create(WIDGETS, "a")
    with refused(415):
        await server.patch(WIDGETS, "a", {}, "strategic-merge")


async def test_a_pod_is_mostly_immutable_and_its_status_checks_the_uid(server):
    await server.create(PODS, "p", spec=pod_spec())
    with refused(422, "Invalid", "pod updates may not change"):
        await server.patch(PODS, "p", {"spec": {"hostname": "other"}})
    with refused(422, "Invalid", "metadata.uid"):
        await server.patch(PODS, "p/status", {"metadata": {"uid": "other"}, "status": {"message": "x"}})
    pod = await server.patch(PODS, "p/status", {"metadata": {"labels": {"a": "b"}}})
    assert pod["metadata"]["labels"] == {"a": "b"}
