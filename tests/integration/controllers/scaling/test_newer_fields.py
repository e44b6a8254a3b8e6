"""Upstream's newer fields on a real API server, which drops whatever a CRD lacks."""

import json

from tests.support import condition, eventually, is_serving, names, template, uids
from tests.support.drafts import drafted, plain_group
from tests.support.scaling import ADAPTERS, AUTOSCALED, GROUPS, SETS, groupset
from tests.support.scenarios import scenarios
from tests.support.specs import manifest, standalone
from understudy.controllers.api import labels
from understudy.controllers.api.surge import OPT_IN

scenario = scenarios()
PROFILES = "clusterengineruntimeprofiles"


async def apply_unchecked(tenant, *documents, **options):
    """As GitOps tools may, which lets the server drop an unknown field without a word."""
    listing = {"apiVersion": "v1", "kind": "List", "items": documents}
    return await tenant.kubectl("apply", "--validate=false", "-f", "-", input=json.dumps(listing), **options)


async def wait_images(tenant, expected):
    async def runs_them():
        pods = await tenant.list("pods")
        found = [
            (name, pod["spec"]["containers"][0]["image"]) for name, pod in zip(names(pods), pods, strict=True)
        ]
        assert found == sorted(expected.items()) and all(map(is_serving, pods)), found
        return True

    await eventually(runs_them, "the pods to run those images")


@scenario
async def test_no_field_of_a_draft_is_dropped_in_silence(tenant):
    (profile, _), *cases = drafted(tenant.namespace)
    await apply_unchecked(tenant, profile | {"spec": {}}, plain_group(tenant.namespace))
    try:
        [before] = await tenant.wait_pods(1)
        await apply_unchecked(tenant, profile, *(each for each, _ in cases))
        for document, fields in cases:
            kind = document["kind"].lower().replace("policy", "policie") + "s"
            stored = await tenant.wait_condition(kind, document["metadata"]["name"], "FieldsIgnored")
            message = condition(stored, "FieldsIgnored")["message"]
            assert all(f"{field}: this is from upstream's draft" in message for field in fields), message

        async def profile_is_told():
            group = await tenant.get(GROUPS, "demo")
            assert "containerPatches" in condition(group, "FieldsIgnored")["message"]
            return "UnservedDraft" in await tenant.kubectl("describe", PROFILES, tenant.namespace)

        await eventually(profile_is_told, "the group and the profile to name containerPatches")
        await apply_unchecked(tenant, profile | {"spec": {}}, plain_group(tenant.namespace))
        await tenant.wait_condition(GROUPS, "demo", "FieldsIgnored", "False")
        after = await tenant.get("pods", "demo-web-0")
        assert uids([after]) == uids([before]) and after["metadata"]["labels"] == before["metadata"]["labels"]
    finally:
        await tenant.kubectl("delete", PROFILES, tenant.namespace)


@scenario
async def test_an_autoscaler_takes_the_excluded_instance_and_keeps_the_canary(tenant):
    def release(image, excluded="", partition=0):
        role = standalone(pod=template(image), replicas=4, **AUTOSCALED)
        role["annotations"] = {labels.EXCLUDED_ORDINALS: excluded}
        return manifest(role | {"rolloutStrategy": {"rollingUpdate": {"partition": partition}}})

    async def scale(replicas, images):
        await tenant.kubectl("scale", ADAPTERS, "demo-web", f"--replicas={replicas}")
        await wait_images(tenant, {f"demo-web-{ordinal}": f"engine:{tag}" for ordinal, tag in images.items()})

    await apply_unchecked(tenant, release("engine:1"))
    before = uids(await tenant.wait_pods(4))
    await apply_unchecked(tenant, release("engine:2", "1,100-2000000000", partition=3))
    await tenant.wait_condition(GROUPS, "demo")
    await scale(3, {0: 1, 2: 1, 3: 2})
    await scale(5, {0: 1, 2: 1, 3: 2, 4: 1, 5: 1})
    assert "demo-web-1." not in (await tenant.get("configmaps", "demo"))["data"]["config.yaml"]
    await scale(2, {0: 1, 2: 2})
    assert uids(await tenant.list("pods")).items() <= before.items()


@scenario
async def test_a_drain_gets_its_spare_under_an_ordinal_that_is_not_excluded(new_tenant):
    tenant = await new_tenant(nodes=1)
    role = standalone(annotations={labels.EXCLUDED_ORDINALS: "0,2-4"})
    await apply_unchecked(tenant, manifest(role, annotations={OPT_IN: "enabled"}))
    await tenant.wait_pods(1)
    await eventually(lambda: tenant.list("poddisruptionbudgets"), "the group's disruption budget")
    await tenant.add_node()
    async with tenant.record() as pods:
        await tenant.cordon(tenant.nodes[0])
        await tenant.kubectl("drain", tenant.nodes[0], "--timeout=90s")
        await wait_images(tenant, {"demo-web-1": "engine:1"})
    assert set(pods.created()) == {"demo-web-1", "demo-web-5"} and pods.fewest_ready() == 1


@scenario
async def test_blue_green_keeps_full_capacity_and_contains_a_bad_release(new_tenant):
    tenant = await new_tenant(ready_delay=0.5)
    strategy = {"type": "Recreate", "maxSurge": "100%", "maxUnavailable": 0}

    async def release(image, **more):
        role = standalone(pod=template(image))
        await apply_unchecked(tenant, groupset(role, replicas=2, rolloutStrategy=strategy | more))

    refusal = await apply_unchecked(
        tenant, groupset(standalone(**AUTOSCALED), rolloutStrategy=strategy), check=False
    )
    assert "autoscale the set instead" in refusal
    await release("engine:1")
    before = uids(await tenant.wait_pods(2))
    # As an earlier release left them.
    await tenant.kubectl("label", "pods", "--all", f"{labels.SET_LEAD}-")
    assert uids(await tenant.wait_pods(2, labels.SET_LEAD)) == before
    async with tenant.record() as pods:
        await release("never-ready")

        async def extras_exist():
            return len(await tenant.list("pods")) == 4

        await eventually(extras_exist, "two extra groups")
        await tenant.wait_condition(SETS, "fleet", "RollingUpdateInProgress")
        selector = (await tenant.get(f"{SETS}/scale", "fleet"))["status"]["selector"]
        assert uids(await tenant.list("pods", selector)) == before

        await release("engine:2", partition=1)
        await tenant.wait_condition(SETS, "fleet", "RollingUpdateInProgress", reason="Partitioned")
        await wait_images(tenant, {"fleet-0-web-0": "engine:1", "fleet-1-web-0": "engine:2"})
        await release("engine:2")
        await wait_images(tenant, {"fleet-0-web-0": "engine:2", "fleet-1-web-0": "engine:2"})
        await tenant.wait_condition(SETS, "fleet")
    assert pods.fewest_ready() == 2
    assert set(uids(pods.current).values()).isdisjoint(before.values())
