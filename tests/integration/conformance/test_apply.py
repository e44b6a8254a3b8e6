"""Server-side apply, and the damage that it does when misused."""

from tests.support.conformance import CONFIG_MAPS, WIDGETS, owner_reference, refused, version

FINALIZER = {"finalizers": ["example.com/cleanup"]}


def conditions(*types, field="conditions"):
    return {field: [{"type": type, "status": "True"} for type in types]}


def managers(obj):
    return {
        (entry["manager"], entry["operation"]): entry["fieldsV1"]
        for entry in obj["metadata"]["managedFields"]
    }


async def test_applying_only_a_finalizer_wipes_the_spec_of_the_same_manager(server):
    await server.apply(WIDGETS, "a", "op", spec={"value": "x", "list": ["a"]})
    assert "spec" not in await server.apply(WIDGETS, "a", "op", FINALIZER)


async def test_applying_a_blank_list_empties_the_list_of_another_manager(server):
    await server.create(WIDGETS, "a", spec={"list": ["a", "b"]})
    assert (await server.apply(WIDGETS, "a", "op", FINALIZER, spec={"list": []}))["spec"] == {"list": []}


async def test_applying_only_the_spec_drops_the_finalizer_of_the_same_manager(server):
    await server.apply(WIDGETS, "a", "op", FINALIZER)
    assert "finalizers" not in (await server.apply(WIDGETS, "a", "op", spec={"value": "x"}))["metadata"]


async def test_apply_cannot_remove_a_finalizer_that_a_patch_added(server):
    await server.create(WIDGETS, "a")
    await server.patch(WIDGETS, "a", {"metadata": FINALIZER}, fieldManager="op")
    await server.delete(WIDGETS, "a")
    await server.apply(WIDGETS, "a", "op")
    assert (await server.get(WIDGETS, "a"))["metadata"]["finalizers"] == FINALIZER["finalizers"]


async def test_apply_removes_its_own_finalizer_and_no_other(server):
    await server.create(WIDGETS, "a", {"finalizers": ["example.com/other"]}, spec={"value": "x"})
    widget = await server.apply(WIDGETS, "a", "op", FINALIZER)
    assert widget["metadata"]["finalizers"] == ["example.com/other", "example.com/cleanup"]
    widget = await server.apply(WIDGETS, "a", "op")
    assert (widget["metadata"]["finalizers"], widget["spec"]) == (["example.com/other"], {"value": "x"})


async def test_apply_resurrects_unless_it_carries_a_uid(server):
    old = await server.create(WIDGETS, "a")
    uid = {"uid": old["metadata"]["uid"]}
    await server.delete(WIDGETS, "a")
    with refused(409, "Conflict", "uid mismatch"):
        await server.apply(WIDGETS, "a", "op", uid)
    with refused(404, "NotFound"):
        await server.apply(WIDGETS, "a/status", "op", status={"phase": "Up"})
    await server.apply(WIDGETS, "a", "op", {"resourceVersion": version(old)})
    assert server.last_status == 201
    with refused(422, "Invalid", "metadata.uid"):
        await server.apply(WIDGETS, "a", "op", uid)


async def test_the_status_of_a_custom_resource_ignores_the_uid(server):
    await server.create(WIDGETS, "a")
    widget = await server.apply(WIDGETS, "a/status", "op", {"uid": "other"}, status={"phase": "Late"})
    assert widget["status"] == {"phase": "Late"}
    widget = await server.patch(
        WIDGETS, "a/status", {"metadata": {"uid": "other"}, "status": {"phase": "Later"}}
    )
    assert widget["status"] == {"phase": "Later"}


async def test_conditions_merge_only_in_a_map_list(server):
    await server.create(WIDGETS, "a")
    for type in ("A", "B"):
        status = conditions(type) | conditions(type, field="atomicConditions")
        widget = await server.apply(WIDGETS, "a/status", type, status=status)
    assert widget["status"] == conditions("A", "B") | conditions("B", field="atomicConditions")


async def test_a_shared_manager_drops_what_it_omits(server):
    await server.create(WIDGETS, "a")
    await server.apply(WIDGETS, "a/status", "op", status=conditions("A") | {"phase": "Up"})
    assert (await server.apply(WIDGETS, "a/status", "op", status=conditions("B")))["status"] == conditions(
        "B"
    )


async def test_an_empty_apply_retires_a_manager(server):
    await server.create(WIDGETS, "a", spec={"value": "x"})
    await server.apply(WIDGETS, "a/status", "one", status=conditions("A"))
    await server.apply(WIDGETS, "a/status", "two", status=conditions("B"))
    widget = await server.apply(WIDGETS, "a/status", "one")
    assert widget["status"] == conditions("B")
    assert managers(widget).keys() == {("test", "Update"), ("two", "Apply")}


async def test_a_field_stays_while_another_manager_owns_it(server):
    await server.apply(WIDGETS, "a", "one", spec={"value": "x", "size": 1})
    await server.apply(WIDGETS, "a", "two", force=False, spec={"value": "x"})
    assert (await server.apply(WIDGETS, "a", "one"))["spec"] == {"value": "x"}
    assert "spec" not in await server.apply(WIDGETS, "a", "two")


async def test_a_list_item_goes_with_its_owner_though_another_patched_a_field_of_it(server):
    await server.create(WIDGETS, "a")
    await server.apply(WIDGETS, "a/status", "op", status=conditions("A"))
    await server.patch(WIDGETS, "a/status", {"status": {"conditions": [{"type": "A", "status": "False"}]}})
    assert (await server.apply(WIDGETS, "a/status", "op", status=conditions("B")))["status"] == conditions(
        "B"
    )


async def test_an_apply_cannot_empty_a_map_that_another_manager_made(server):
    await server.create(WIDGETS, "a", spec={})
    await server.apply(WIDGETS, "a", "op", spec={"value": "x"})
    with refused(422, "Invalid", '"null"'):
        await server.apply(WIDGETS, "a", "op")


async def test_changing_the_field_of_another_manager_needs_force(server):
    await server.apply(CONFIG_MAPS, "a", "one", data={"k": "x"})
    with refused(409, "Conflict", 'conflict with "one"'):
        await server.apply(CONFIG_MAPS, "a", "two", force=False, data={"k": "y"})
    taken = await server.apply(CONFIG_MAPS, "a", "two", data={"k": "y"})
    assert managers(taken) == {("two", "Apply"): {"f:data": {"f:k": {}}}}


async def test_a_patch_takes_ownership_of_what_it_changes(server):
    await server.apply(CONFIG_MAPS, "a", "op", data={"k": "x", "l": "x"})
    patched = await server.patch(CONFIG_MAPS, "a", {"data": {"k": "y", "l": "x"}}, fieldManager="editor")
    assert managers(patched) == {
        ("op", "Apply"): {"f:data": {"f:l": {}}},
        ("editor", "Update"): {"f:data": {"f:k": {}}},
    }
    assert (await server.apply(CONFIG_MAPS, "a", "op"))["data"] == {"k": "y"}


async def test_managed_fields_name_list_items_by_key(server):
    owner = await server.create(CONFIG_MAPS, "owner")
    metadata = {"labels": {"a": "b"}, "ownerReferences": [owner_reference(owner)]} | FINALIZER
    await server.create(WIDGETS, "a", metadata, spec={"list": ["a"]})
    widget = await server.apply(WIDGETS, "a/status", "op", status=conditions("A"))
    condition = {".": {}, "f:status": {}, "f:type": {}}
    assert managers(widget) == {
        ("op", "Apply"): {"f:status": {"f:conditions": {'k:{"type":"A"}': condition}}},
        ("test", "Update"): {
            "f:metadata": {
                "f:labels": {".": {}, "f:a": {}},
                "f:finalizers": {".": {}, 'v:"example.com/cleanup"': {}},
                "f:ownerReferences": {".": {}, f'k:{{"uid":"{owner["metadata"]["uid"]}"}}': {}},
            },
            "f:spec": {".": {}, "f:list": {}},
        },
    }


async def test_repeating_an_apply_writes_nothing(server):
    await server.create(WIDGETS, "a")
    first = await server.apply(WIDGETS, "a/status", "op", status=conditions("A"))
    assert await server.apply(WIDGETS, "a/status", "op", status=conditions("A")) == first
