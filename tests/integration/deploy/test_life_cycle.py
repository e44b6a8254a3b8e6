"""Install, upgrade and uninstall, on a cluster that starts without our CRDs."""

import shutil
from contextlib import AsyncExitStack
from functools import partial

import pytest
import yaml

from bench import upstream
from deploy.generators import guard
from deploy.render import CHART, CRDS, DEPLOY, NAMESPACE
from tests.integration.deploy.installs import group
from tests.support import budget, deployment, drains, eventually, names, uids
from tests.support.chart import HelmFailed, helm
from tests.support.tenant import Tenant
from understudy.controllers.api.crds import definitions
from understudy.runtime.testing.cluster import LocalCluster


def versions_by_name(crds):
    return {crd["metadata"]["name"]: crd["spec"]["versions"] for crd in crds}


GROUPS = "workloads.x-k8s.io"
OUR_CRDS = versions_by_name(definitions())
APPLY_CRDS = (
    "apply",
    "--server-side",
    "--force-conflicts",
    "--field-manager=understudy",
    f"--filename={CRDS}",
)


@pytest.fixture
async def cluster():
    async with LocalCluster() as cluster:
        yield cluster


@pytest.fixture
async def new_tenant(cluster):
    """Nothing needs tidying on a cluster that ends with the test."""
    async with AsyncExitStack() as stack:

        async def new_tenant(nodes=2):
            tenant = await stack.enter_async_context(Tenant(cluster))
            await tenant.set_up(nodes)
            return tenant

        yield new_tenant


async def install_upstream(api):
    """Its CRDs in outline. Those of groups and sets have a conversion webhook, as when installed."""
    webhook = {"conversionReviewVersions": ["v1"], "clientConfig": {"url": "https://127.0.0.1:1"}}
    for crd in upstream.crds():
        if crd["spec"]["names"]["kind"] in ("RoleBasedGroup", "RoleBasedGroupSet"):
            crd["spec"]["conversion"] = {"strategy": "Webhook", "webhook": webhook}
        await api.create(crd)
        await eventually(partial(api.path, crd["metadata"]["name"]), "discovery to list it")


async def upstreams_crds(api):
    crds = await api.list("customresourcedefinitions")
    return {
        crd["metadata"]["name"]: (crd["spec"], crd["metadata"]["annotations"], crd["metadata"].get("labels"))
        for crd in crds
        if crd["spec"]["group"] == GROUPS
    }


async def test_only_surge_installs_until_the_cluster_is_adopted(cluster, new_install, new_tenant, tmp_path):
    install = await new_install()
    home = install.home
    await install_upstream(home)
    theirs = await upstreams_crds(home)
    templated = helm("template", "understudy", CHART, "--show-only=templates/crds.yaml")
    await _check_surge_alone(install, new_tenant)

    installer = cluster.user_kubeconfig("installer", ["system:masters"])
    with pytest.raises(HelmFailed, match=r"found .*RoleInstance.*`understudy adopt`"):
        await install.install(kubeconfig=installer)
    for manifests in (templated, CRDS.read_text()):
        for flags in ((), ("--server-side", "--force-conflicts")):
            answer = await cluster.kubectl("apply", "--filename=-", *flags, input=manifests, check=False)
            assert "Run `understudy adopt` first" in answer
            assert await upstreams_crds(home) == theirs
            await home.delete("validatingwebhookconfigurations", guard.NAME)  # each must bring its own
    await cluster.kubectl(*APPLY_CRDS, check=False)  # adopt must get past the guard that this leaves
    await home.delete("customresourcedefinitions", "surges.understudy.dev")  # another release's
    await home.wait_gone("customresourcedefinitions", "surges.understudy.dev")

    await _adopt(cluster, f"--save={tmp_path}/saved.json")
    controller = deployment("rbgs-controller-manager")
    controller["metadata"] |= {"namespace": "default", "labels": {"control-plane": "rbgs-controller"}}
    await home.create(controller)
    with pytest.raises(HelmFailed, match="the Deployment default/rbgs-controller-manager"):
        await install.install(kubeconfig=installer)
    assert not cluster.audit.requests("installer").writes()
    await cluster.kubectl("scale", "deployment/rbgs-controller-manager", "--replicas=0")

    # It differs from the CRDs that adopt wrote, so it conflicts with whoever still owns their fields.
    as_documented = (f"--namespace={NAMESPACE}", "--create-namespace")
    helm("install", "understudy", older_chart(tmp_path), *as_documented, kubeconfig=cluster.kubeconfig)
    await cluster.kubectl("apply", "--filename=-", input=templated)
    await cluster.kubectl(*APPLY_CRDS)
    await cluster.kubectl("apply", f"--kustomize={DEPLOY}")
    await cluster.kubectl("rollout", "status", f"--namespace={NAMESPACE}", "deployment/understudy")
    await cluster.kubectl("delete", f"--kustomize={DEPLOY}", "--wait=false")
    assert await installed_crds(home) == OUR_CRDS

    await _adopt(cluster, f"--undo={tmp_path}/saved.json")
    assert "Run `understudy adopt` first" in await cluster.kubectl(*APPLY_CRDS, check=False)
    assert await upstreams_crds(home) == theirs


async def _adopt(cluster, flag):
    code, out, err = await drains.understudy(cluster.kubeconfig, "adopt", "--yes", flag)
    assert code == 0, out + err


async def _check_surge_alone(install, new_tenant):
    await install.install(values={"surgeOnly": True})
    operator = await install.start_operator()
    tenant = await drains.crowded(new_tenant, *drains.guarded("web"), pods=1)
    await drains.drain(tenant)
    await drains.wait_surge(tenant, "Completed")
    assert not operator.requests().where(code=403)
    for verb, resource, api_group in (("create", "pods", ""), ("patch", "rolebasedgroups", GROUPS)):
        assert not await install.may(operator.user, verb, resource, group=api_group)
    await operator.stop()
    await install.uninstall()


async def test_an_upgrade_updates_the_crds_and_uninstalling_leaves_only_the_workloads(
    new_install, tenant, tmp_path
):
    install = await new_install()
    await install.install(older_chart(tmp_path))
    replicas = await install.home.wait_pods(2)
    assert len({pod["spec"]["nodeName"] for pod in replicas}) == 2
    assert await installed_crds(tenant) != OUR_CRDS
    operator = await install.start_operator()
    await tenant.apply(group())
    await tenant.apply(deployment("web", annotations={"understudy.dev/surge": "enabled"}))
    await tenant.apply(budget("web", minAvailable=1))
    pods = uids(await tenant.wait_pods(3))
    certificate = await eventually(lambda: trusted_certificate(install))

    await operator.stop()
    await install.upgrade()
    assert await installed_crds(tenant) == OUR_CRDS
    assert await trusted_certificate(install) == certificate
    operator = await install.start_operator()
    assert uids(await tenant.wait_pods(3)) == pods

    for node in tenant.nodes:  # The replacement finds no room, so the surge stays open.
        await tenant.cordon(node)

    async def owners_of_web():
        return {pod["metadata"]["ownerReferences"][0]["kind"] for pod in await tenant.list("pods", "app=web")}

    async def is_in_mid_surge():
        return await owners_of_web() == {"Deployment", "ReplicaSet"}

    async def operator_is_stopped():
        return not await install.may(operator.user, "patch", "pods", namespace=tenant.namespace)

    await eventually(is_in_mid_surge)
    assert (await tenant.get("rolebasedgroups", "model"))["metadata"]["finalizers"]
    await install.uninstall(before_release=lambda: eventually(operator_is_stopped))

    assert uids(await tenant.wait_pods(3)) == pods
    assert await owners_of_web() == {"ReplicaSet"}
    assert await installed_crds(tenant) == OUR_CRDS
    assert not (await tenant.get("rolebasedgroups", "model"))["metadata"].get("finalizers")
    assert names(await tenant.list("poddisruptionbudgets")) == ["web"]
    assert not await tenant.list("surges")
    for kind in ("clusterroles", "clusterrolebindings", "validatingwebhookconfigurations", "serviceaccounts"):
        assert not await tenant.list(kind, "app.kubernetes.io/name=understudy", namespace="")

    assert "STATUS: deployed" in await install.install(), "the kept CRDs must not stop a new install"


def older_chart(directory):
    """The chart, as if its groups had had no printer columns."""
    chart = shutil.copytree(CHART, directory / "chart")
    crds = list(yaml.safe_load_all(CRDS.read_text()))
    del crds[1]["spec"]["versions"][0]["additionalPrinterColumns"]
    (chart / "files/crds.yaml").write_text(yaml.safe_dump_all(crds))
    return chart


async def installed_crds(api):
    return versions_by_name(await api.list("customresourcedefinitions"))


async def trusted_certificate(install):
    configuration = await install.home.get("validatingwebhookconfigurations", "understudy")
    secret = await install.home.get("secrets", "understudy-webhook")
    return configuration["webhooks"][0]["clientConfig"]["caBundle"], secret["data"]
