"""`understudy adopt` on a control plane of its own, where upstream's webhooks no longer answer."""

import json
from functools import partial

import anyio
import yaml

from bench import upstream
from bench.adopt import store
from tests.support import eventually, uids
from tests.support.chart import helm
from tests.support.groups import GROUPS
from tests.support.operators import UNDERSTUDY
from tests.support.paths import ROOT
from tests.support.scaling import ADAPTERS, adapter
from tests.support.upstream import add_everything, wired
from understudy.runtime.testing.cluster import LocalCluster
from understudy.runtime.testing.operator import OperatorProcess
from understudy.runtime.testing.pods import is_ready
from understudy.runtime.testing.recorder import is_serving
from understudy.runtime.testing.simulation import Simulation

CRDS, GROUP_CRD = "customresourcedefinitions", "rolebasedgroups.workloads.x-k8s.io"


async def test_there_and_back_and_there_again(tmp_path):
    crds = upstream.crds()
    versions = crds[0]["spec"]["versions"]
    versions.insert(0, versions[0] | {"name": "v1alpha1", "storage": False})
    async with LocalCluster(crds) as cluster, cluster.api() as api:

        async def understudy(*args):
            command = [UNDERSTUDY, *args, f"--kubeconfig={cluster.kubeconfig}"]
            done = await anyio.run_process(command, cwd=tmp_path, check=False, input=b"y\n")
            return done.returncode, (done.stdout + done.stderr).decode()

        async def succeeds(*args):
            code, said = await understudy("adopt", *args)
            assert code == 0, said

        async def serving():
            pods = await api.list("pods")
            assert all(map(is_serving, pods))
            return uids(pods), uids(await api.list("services"))

        async def groups_are_ready():
            return all(map(is_ready, await api.list(GROUPS)))

        await Simulation(api).add_node("n0")
        await add_everything(upstream.Upstream(partial(store, api)), partial(store, api))
        labelled = {"apiVersion": "workloads.x-k8s.io/v1alpha1", "kind": "RoleBasedGroup"}
        labelled["metadata"] = {"name": "wired", "labels": {"applied": "as-v1alpha1"}}
        await cluster.kubectl("apply", "--server-side", "-f", "-", input=json.dumps(labelled))
        dead = f"https://127.0.0.1:{cluster.workspace.reserve_port()}"
        webhook = {"conversionReviewVersions": ["v1"], "clientConfig": {"url": dead}}
        await api.patch(
            CRDS, GROUP_CRD, {"spec": {"conversion": {"strategy": "Webhook", "webhook": webhook}}}
        )
        await api.patch(f"{CRDS}/status", GROUP_CRD, {"status": {"storedVersions": ["v1alpha1", "v1alpha2"]}})
        await api.create(upstream.webhooks(dead))
        before = await eventually(serving)

        code, said = await understudy("run", "--metrics-bind-address=0", "--health-probe-bind-address=0")
        assert code == 1 and "`understudy adopt`" in said
        await succeeds("--save=first.json")
        answer = await cluster.kubectl("delete", "--filename=-", input=json.dumps(crds[0]), check=False)
        assert "would delete every group" in answer
        assert "deletionTimestamp" not in (await api.get(CRDS, GROUP_CRD))["metadata"]
        await api.create(adapter("mine", group="canary", role="engine", replicas=9))
        code, said = await understudy("adopt", "--undo=first.json")
        assert code == 1 and "upstream would scale role engine from 9 to 3" in said
        await api.delete(ADAPTERS, "mine")
        await succeeds("--undo=first.json")
        instances = {each["metadata"]["uid"] for each in await api.list("roleinstances")}
        assert {pod["metadata"]["ownerReferences"][0]["uid"] for pod in await api.list("pods")} == instances
        assert (await api.get(CRDS, GROUP_CRD))["spec"]["conversion"]["strategy"] == "Webhook"
        assert len(await api.list("validatingwebhookconfigurations")) == 1

        await succeeds()
        operator = OperatorProcess(cluster, [UNDERSTUDY, "run"], cluster.kubeconfig, "admin")
        await operator.ready()
        await eventually(groups_are_ready)
        await cluster.kubectl(
            "apply", "--server-side", "--force-conflicts", "-f", "-", input=json.dumps(wired())
        )
        assert await serving() == before
        operator.kill()

        # Each way to install accepts the CRDs, also from a later release that changes them.
        later = list(yaml.safe_load_all((ROOT / "deploy/chart/files/crds.yaml").read_text()))[-2]
        later["spec"]["versions"][0]["additionalPrinterColumns"].pop()
        await cluster.kubectl(
            "apply", "--server-side", "--dry-run=server", "-f", "-", input=json.dumps(later)
        )
        install = (
            "install",
            "understudy",
            ROOT / "deploy/chart",
            "-n",
            "understudy-system",
            "--create-namespace",
        )
        await anyio.to_thread.run_sync(partial(helm, *install, kubeconfig=cluster.kubeconfig))
