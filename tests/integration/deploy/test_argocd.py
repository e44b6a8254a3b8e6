"""What Argo CD's own evaluator says of objects as the operator leaves them."""

import json
import os
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path

import anyio

from deploy.render import ARGO_CD
from tests.support import condition, drains, eventually, kustomize, scaling, template
from tests.support.scaling import ADAPTERS, GROUPS, SETS, WARMUPS
from tests.support.scenarios import scenarios
from tests.support.specs import gang_policy, manifest, standalone
from understudy.controllers.api import controls, labels
from understudy.controllers.api.group import API_VERSION
from understudy.runtime.testing import tools

ARGO_CD_CLI = "argocd-cli=3.4.3"


@asynccontextmanager
async def with_argo_cd(operators):
    """Gives `await health(obj)`, with our component added to a ConfigMap like Argo CD's."""
    argocd = tools.install(ARGO_CD_CLI) / "argocd"
    with tempfile.TemporaryDirectory() as folder:
        plain = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "argocd-cm"}}
        (config,) = kustomize.build(Path(folder), [plain], ARGO_CD.parent)
        (settings := Path(folder, "settings.json")).write_text(json.dumps(config))
        command = [argocd, "admin", "settings", "resource-overrides", "health", "/dev/stdin"]

        async def health(obj):
            result = await anyio.run_process(
                [*command, f"--argocd-cm-path={settings}"],
                input=json.dumps(obj).encode(),
                env={"HOME": folder, "KUBECONFIG": os.devnull},
            )
            return result.stdout.decode().splitlines()[0].removeprefix("STATUS: ")

        await operators.start()
        yield health


scenario = scenarios(with_argo_cd)


async def once(tenant, kind, name, type, reason):
    """The object, when its condition has that reason for the present generation."""

    async def found():
        obj = await tenant.get(kind, name)
        is_current = obj["status"]["observedGeneration"] == obj["metadata"]["generation"]
        return is_current and condition(obj, type).get("reason") == reason and obj

    return await eventually(found, f"{type} to be {reason}")


def annotating(key, value):
    return {"metadata": {"annotations": {key: value}}}


@scenario
async def test_a_group_through_its_life(tenant, shared):
    assert await shared(await tenant.apply(manifest(standalone()))) == "Progressing"
    serving = await once(tenant, GROUPS, "demo", "Ready", "AllRolesReady")
    assert await shared(serving) == "Healthy"
    for unseen in (controls.SUSPENDED, labels.EXCLUSIVE_TOPOLOGY):
        metadata = serving["metadata"] | {"annotations": {unseen: "true"}}
        assert await shared(serving | {"metadata": metadata}) == "Progressing"

    await tenant.sim.configure("pods", "demo-web-0", behaviour="never-ready")
    assert await shared(await once(tenant, GROUPS, "demo", "Available", "RoleDown")) == "Degraded"
    await tenant.patch(GROUPS, "demo", annotating(controls.SUSPENDED, "true"))
    assert await shared(await once(tenant, GROUPS, "demo", "Ready", "Suspended")) == "Suspended"


@scenario
async def test_a_groups_rollout(tenant, shared):
    async def release(image, **rolling_update):
        strategy = {"rollingUpdate": rolling_update}
        await tenant.apply(manifest(standalone(pod=template(image), rolloutStrategy=strategy)))

    await release("a:1")
    await once(tenant, GROUPS, "demo", "Ready", "AllRolesReady")
    for settings, reason, health in (
        ({"paused": True}, "Paused", "Suspended"),
        ({"partition": 1}, "Partitioned", "Healthy"),
    ):
        await release("a:never-ready", **settings)
        assert await shared(await once(tenant, GROUPS, "demo", "RollingUpdateInProgress", reason)) == health
    await release("a:never-ready")
    updating = await once(tenant, GROUPS, "demo", "RollingUpdateInProgress", "Updating")
    assert await shared(updating) == "Progressing"
    await release("b:never-ready", maxUnavailable=1)
    assert await shared(await once(tenant, GROUPS, "demo", "Available", "RoleDown")) == "Progressing"
    await tenant.patch(GROUPS, "demo", annotating("understudy.dev/progress-deadline", "1s"))
    assert (
        await shared(await once(tenant, GROUPS, "demo", "Stalled", "ProgressDeadlineExceeded")) == "Degraded"
    )


@scenario
async def test_a_stall_counts_only_for_the_spec_that_it_is_about(tenant, shared):
    await tenant.apply(manifest(standalone(dependencies=["missing"])))
    await tenant.wait_condition(GROUPS, "demo", "Stalled")
    await eventually(lambda: _is_observed(tenant, GROUPS, "demo"))
    group = await tenant.get(GROUPS, "demo")
    assert await shared(group) == "Degraded"
    group["metadata"]["generation"] = group["status"]["observedGeneration"] = 2
    assert await shared(group) == "Progressing"


@scenario
async def test_a_set(tenant, shared):
    await tenant.apply(scaling.groupset(standalone(), replicas=1))
    assert await shared(await once(tenant, SETS, "fleet", "Ready", "AllReplicasReady")) == "Healthy"
    await tenant.patch(SETS, "fleet", annotating(controls.SUSPENDED, "true"))
    assert await shared(await once(tenant, SETS, "fleet", "Ready", "Suspended")) == "Suspended"


@scenario
async def test_what_goes_with_a_group(tenant, shared):
    for obj in (manifest(standalone()), scaling.adapter("own"), gang_policy(["misspelt"])):
        await tenant.apply(obj)
    for kind, name, type, health in (
        (ADAPTERS, "own", "Ready", "Healthy"),
        ("coordinatedpolicies", "demo", "Stalled", "Degraded"),
    ):
        await tenant.wait_condition(kind, name, type)
        await eventually(lambda kind=kind, name=name: _is_observed(tenant, kind, name))
        assert await shared(await tenant.get(kind, name)) == health
    profile = {"apiVersion": API_VERSION, "kind": "ClusterEngineRuntimeProfile", "metadata": {"name": "a"}}
    assert await shared(profile) == "Healthy"


async def _is_observed(tenant, kind, name):
    return (await tenant.get(kind, name))["status"]["observedGeneration"] > 0


@scenario
async def test_warmups(tenant, shared):
    for image, type, health in (("exit-0", "Complete", "Healthy"), ("exit-1", "Failed", "Degraded")):
        nodes = scaling.action(f"work:{image}") | {"nodeNames": tenant.nodes[:1]}
        policies = {"backoffLimitPerNode": 0, "maxFailedNodes": 0}
        await tenant.apply(scaling.warmup(image, targetNodes=nodes, policies=policies))
        await tenant.wait_condition(WARMUPS, image, type)
        assert await shared(await tenant.get(WARMUPS, image)) == health


@scenario
async def test_a_surge(new_tenant, shared):
    tenant = await drains.crowded(new_tenant, *drains.guarded("web"), pods=1, spare_node="never-ready")
    await tenant.cordon(tenant.nodes[0])
    assert await shared(await drains.wait_surge(tenant, "Surging")) == "Progressing"
    await tenant.kubectl("uncordon", tenant.nodes[0])
    assert await shared(await drains.wait_surge(tenant, "Undone")) == "Healthy"
