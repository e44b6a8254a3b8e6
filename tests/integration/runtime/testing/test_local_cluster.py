"""The local cluster is closed to strangers, counts requests rightly, and leaves nothing behind."""

import json
import os
import signal
import ssl
import subprocess
import sys
import time
from contextlib import aclosing, suppress
from functools import partial
from pathlib import Path

import aiohttp
import anyio
import pytest

from tests.support import ApiError, deployment, eventually, pod
from tests.support.operators import UNDERSTUDY
from tests.support.processes import processes_using
from understudy.runtime.testing import tools
from understudy.runtime.testing.background import task_group


async def test_only_known_users_get_in_and_only_as_far_as_rbac_says(cluster):
    trust = ssl.create_default_context(cafile=cluster.authority.certificate)
    async with (
        aiohttp.ClientSession() as session,
        session.get(f"{cluster.server}/api", ssl=trust) as response,
    ):
        assert response.status == 401
    stranger = cluster.user_kubeconfig("stranger")
    assert "Forbidden" in await cluster.kubectl("get", "pods", kubeconfig=stranger, check=False)


async def test_a_webhook_behind_a_service_is_never_dialled(tenant):
    port = tenant.cluster.workspace.reserve_port()
    spec = {"type": "ExternalName", "externalName": "localhost"}
    await tenant.create({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "hook"}, "spec": spec})
    hook = {
        "name": "hook.example.com",
        "clientConfig": {"service": {"namespace": tenant.namespace, "name": "hook", "port": port}},
        "rules": [
            {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}
        ],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": tenant.namespace}},
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    kind = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration"}
    await tenant.create({**kind, "metadata": {"name": tenant.namespace}, "webhooks": [hook]})

    async def refusal():
        try:
            await tenant.create(pod("p"), dryRun="All")
        except ApiError as error:
            return error.message

    assert "proxyconnect tcp: dial tcp 127.0.0.1:" in await eventually(refusal)


def test_the_only_open_port_is_the_api_servers_on_loopback(cluster):
    descriptors = (fd for p in cluster.processes.values() for fd in Path(f"/proc/{p.pid}/fd").iterdir())
    ours = set()
    for descriptor in descriptors:
        with suppress(FileNotFoundError):  # Closed meanwhile.
            ours.add(descriptor.readlink().name)
    rows = [
        line.split() for table in Path("/proc/net").glob("tcp*") for line in table.read_text().splitlines()
    ]
    listening = {row[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in ours}
    assert listening == {f"0100007F:{int(cluster.server.rpartition(':')[2]):04X}"}


async def test_the_controller_manager_makes_its_plugin_directory_in_the_workspace(cluster):
    await eventually((cluster.workspace.directory / "volume-plugins").is_dir)


async def test_the_audit_log_counts_one_users_requests_since_a_mark(cluster, tenant):
    user = f"user-{tenant.namespace}"
    kubeconfig = cluster.user_kubeconfig(user, ["system:masters"], namespace=tenant.namespace)
    await cluster.kubectl("create", "configmap", "before", kubeconfig=kubeconfig)
    await eventually(lambda: cluster.audit.requests(user).writes())
    mark = cluster.audit.mark()
    await tenant.create(pod("p"))
    await cluster.kubectl("label", "pod", "p", "a=b", kubeconfig=kubeconfig)
    writes = await eventually(lambda: cluster.audit.requests(user, since=mark).writes())
    assert writes.counts() == {("patch", "pods"): 1}
    assert (writes[0].namespace, writes[0].name, writes[0].code) == (tenant.namespace, "p", 200)


async def _check_nodes_alone(kubectl):
    assert len((await kubectl("get", "nodes", "-oname")).split()) == 2


async def _check_a_full_fleet(kubectl):
    """The one GPU of the rack is taken, so the webhook holds the pod and its replacement has no room."""
    pod_spec = {"nodeSelector": {"rack": "a"}}
    web = deployment("web", annotations={"understudy.dev/surge": "always"}, **pod_spec)
    web["spec"]["template"]["spec"]["containers"][0]["resources"] = {"limits": {"nvidia.com/gpu": 1}}
    await kubectl("apply", "--filename=-", input=json.dumps(web))
    await kubectl("rollout", "status", "deployment/web")
    assert "admission webhook" in await kubectl("drain", "node-2", "--timeout=2s", check=False)
    await kubectl("uncordon", "node-2")
    await kubectl("scale", "deployment/web", "--replicas=2")

    async def lacks_a_gpu():
        return "1 Insufficient nvidia.com/gpu" in await kubectl("get", "pods", "-ojson")

    await eventually(lacks_a_gpu)


FULL_FLEET = "--nodes=1 --nodes=1 --capacity=nvidia.com/gpu=1 --labels=rack=a --operator --surge-limit=1"


@pytest.mark.parametrize(
    ("flags", "check", "processes", "ending", "status"),
    [
        ("--nodes=2", _check_nodes_alone, 5, signal.SIGINT, 0),
        (FULL_FLEET, _check_a_full_fleet, 6, signal.SIGKILL, -9),
    ],
    ids=["plain", "with-operator"],
)
async def test_the_sandbox_serves_and_leaves_nothing_however_it_ends(
    cluster, tmp_path, flags, check, processes, ending, status
):
    env = os.environ | {"TMPDIR": str(tmp_path)}
    async with await anyio.open_process([UNDERSTUDY, "sandbox", *flags.split()], env=env) as sandbox:
        try:
            printed = (await sandbox.stdout.receive()).decode()
            kubeconfig = Path(printed.splitlines()[0].removeprefix("export KUBECONFIG="))
            await check(partial(cluster.kubectl, kubeconfig=kubeconfig))
            assert len(processes_using(tmp_path)) == processes
        finally:
            sandbox.send_signal(ending)
        assert await sandbox.wait() == status
    await eventually(lambda: not processes_using(tmp_path) and not list(tmp_path.iterdir()))


def test_a_frozen_child_goes_with_a_killed_parent(tmp_path):
    program = (
        "import os, signal; from understudy.runtime.testing.processes import Workspace\n"
        "workspace = Workspace(); workspace.spawn('child', ['sleep', '600']).send_signal(signal.SIGSTOP)\n"
        "os.kill(os.getpid(), signal.SIGKILL)"
    )
    assert subprocess.run([sys.executable, "-c", program], env={"TMPDIR": str(tmp_path)}).returncode == -9
    anyio.run(eventually, lambda: not processes_using(tmp_path) and not list(tmp_path.iterdir()))


def test_a_bad_package_is_named_and_not_cached(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with pytest.raises(tools.InstallFailed, match=r"cannot install etcd\[\["):
        tools.install("etcd[[")
    assert [path.name for path in tmp_path.rglob("*") if path.name == ".complete"] == []


async def test_a_follower_that_starts_while_the_api_server_is_down_waits_for_it(cluster):
    async def first_change():
        async with cluster.api() as api, aclosing(api.follow("nodes")) as changes:
            seen.append((await anext(changes)).type)

    seen = []
    async with task_group() as tasks, cluster.apiserver_down():
        tasks.start_soon(first_change)
        await anyio.sleep(0.5)
        assert seen == []
    assert seen == ["LISTED"]


async def test_kubectl_may_end_before_a_busy_loop_gets_back_to_it(cluster):
    async def hog():
        while True:
            time.sleep(0.2)
            await anyio.sleep(0)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(hog)
        assert "Client Version" in await cluster.kubectl("version", "--client")
        tasks.cancel_scope.cancel()
