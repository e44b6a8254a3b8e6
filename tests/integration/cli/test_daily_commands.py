"""The daily commands, for users who have only Kubernetes' `view` or `edit` role, as the chart extends it."""

import json
import queue
import re
from contextlib import asynccontextmanager
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs, urlsplit

import anyio
import yaml
from anyio.streams.buffered import BufferedByteReceiveStream

from tests.support import condition, eventually, names, rbac, uids
from tests.support.command_line import UNDERSTUDY
from tests.support.drains import fewest_ready_instances, understudy
from tests.support.groups import GROUPS, NO_EXTRA, pod_template, role
from tests.support.loopback import Network
from tests.support.scaling import ADAPTERS, AUTOSCALED, SETS, groupset
from tests.support.scenarios import scenarios
from tests.support.specs import manifest
from understudy.controllers.api import controls
from understudy.runtime.testing.recorder import is_serving

FLUX = ("--server-side", "--field-manager=kustomize-controller")
RBAC = "rbac.authorization.k8s.io"


@asynccontextmanager
async def with_user_roles(operators):
    for each in yaml.load_all(rbac.MANIFEST.read_text(), yaml.CSafeLoader):
        if each and any("aggregate-to" in key for key in each["metadata"].get("labels", ())):
            each["metadata"]["labels"][rbac.LABEL] = "true"
            await operators.home.apply(each)
    yield await operators.start()


scenario = scenarios(with_user_roles)


class User:
    @classmethod
    async def of(cls, tenant, may):
        user = cls()
        user.kubeconfig = tenant.cluster.user_kubeconfig(may, namespace=tenant.namespace)
        binding = {
            "roleRef": {"kind": "ClusterRole", "name": may},
            "subjects": [{"kind": "User", "name": may}],
        }
        await tenant.apply(
            {"apiVersion": f"{RBAC}/v1", "kind": "RoleBinding", "metadata": {"name": may}, **binding}
        )
        attributes = {"namespace": tenant.namespace, "group": "workloads.x-k8s.io", "resource": GROUPS}
        review = {"user": may, "resourceAttributes": attributes | {"verb": "get"}}

        async def is_allowed():
            asked = {"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "metadata": {}}
            return (await tenant.create(asked | {"spec": review}))["status"]["allowed"]

        await eventually(is_allowed)
        return user

    async def __call__(self, command, code=0):
        returned, output, errors = await understudy(self.kubeconfig, *command.split())
        assert returned == code, output + errors
        return output + errors


async def apply(tenant, document, *flags):
    """Without force, so that a conflict fails."""
    await tenant.kubectl("apply", *flags, "-f", "-", input=json.dumps(document))


async def assert_no_drift(tenant, document, *flags):
    """`kubectl diff` fails if an apply would change anything."""
    await tenant.kubectl("diff", *flags, "-f", "-", input=json.dumps(document))


def changed_lines(diff):
    return [" ".join(line.split()) for line in diff.splitlines() if line[0] in "+-"]


@scenario
async def test_a_restart_keeps_to_the_budget_and_to_what_it_names(tenant):
    run = await User.of(tenant, "edit")
    document = manifest(role(replicas=2, size=2), role("router", update=NO_EXTRA))
    await apply(tenant, document, *FLUX)
    before = uids(await tenant.wait_pods(5))
    await tenant.wait_condition(GROUPS, "demo")
    assert "it has engine, router" in await run("rollout restart demo --role=decode", code=1)
    assert "no instance" in await run("rollout restart demo --instance=demo-engine-7", code=1)

    async with tenant.record(labels="rbg.workloads.x-k8s.io/role-name=engine") as engines:
        await run("rollout restart demo --role=engine")
        await assert_no_drift(tenant, document, *FLUX)
        assert (await run("rollout status demo")).endswith("is rolled out: engine 2/2, router 1/1\n")
    assert fewest_ready_instances(engines, "demo", 2) == 1 and len(engines.created()) == 4
    after = uids(await tenant.list("pods"))
    assert [name for name in before if before[name] == after[name]] == ["demo-router-0"]

    assert "router is down while it restarts" in await run("rollout restart demo --role=router --instance=0")
    await run("rollout status demo")
    last = uids(await tenant.list("pods"))
    assert [name for name in after if after[name] != last[name]] == ["demo-router-0"]
    assert len(await tenant.list("controllerrevisions")) == 1
    await run("rollout restart demo --cancel")
    assert not (await tenant.get(GROUPS, "demo"))["metadata"].get("annotations")


@scenario
async def test_a_pause_outlasts_an_undo_and_server_side_applies(tenant):
    run = await User.of(tenant, "edit")
    await apply(tenant, manifest(role()), *FLUX)
    await tenant.wait_condition(GROUPS, "demo")
    await run("rollout pause demo")
    release = manifest(role(pod=pod_template("engine:2")))
    await apply(tenant, release, *FLUX)
    await tenant.wait_condition(GROUPS, "demo", "RollingUpdateInProgress", reason="Paused")
    assert changed_lines(await run("rollout diff demo")) == [
        "--- roles/engine (revision 1)",
        "+++ roles/engine (current)",
        "- - image: engine:1",
        "+ - image: engine:2",
    ]
    assert "No pod changes until" in await run("rollout undo demo")
    await apply(tenant, release, *FLUX)
    group = await tenant.wait_condition(GROUPS, "demo", "RollingUpdateInProgress", reason="Paused")
    # Flux takes over the fields of every manager whose name begins with `kubectl`, and then removes them.
    owners = [e for e in group["metadata"]["managedFields"] if not e.get("subresource")]
    assert [e["manager"] for e in owners if controls.PAUSED in str(e["fieldsV1"])] == ["understudy/cli"]
    await run("rollout resume demo")
    await assert_no_drift(tenant, release, *FLUX)
    await run("rollout status demo")
    assert (await tenant.wait_pods(1))[0]["spec"]["containers"][0]["image"] == "engine:2"


@scenario
async def test_what_a_manifest_sets_is_left_to_it(tenant):
    run = await User.of(tenant, "edit")
    await apply(tenant, manifest(role(replicas=0), annotations={controls.PAUSED: "true"}), *FLUX)
    assert "kustomize-controller would put it back" in await run("rollout resume demo", code=1)
    await apply(tenant, manifest(role(replicas=0), name="other", annotations={controls.SUSPENDED: "false"}))
    assert "the next apply would put it back" in await run("suspend other", code=1)


@scenario
async def test_a_suspension_outlasts_an_apply_and_an_autoscaler(new_tenant):
    tenant = await new_tenant(ready_delay=1, stop_delay=1)
    run = await User.of(tenant, "edit")
    document = manifest(role(**AUTOSCALED), role("router", dependencies=["engine"]))
    await apply(tenant, document)
    await eventually(lambda: tenant.find(ADAPTERS, "demo-engine"))
    await tenant.patch(ADAPTERS, "demo-engine", {"spec": {"replicas": 2}})
    await tenant.wait_pods(3)
    async with tenant.record() as pods:
        await run("suspend demo")
        await apply(tenant, document)
        assert (await run("rollout status demo")).endswith("demo is suspended\n")
        assert (await run("status demo")).split()[:2] == ["demo", "Suspended"]
        await assert_no_drift(tenant, document)
        assert await tenant.list("pods") == []

        target = {
            "apiVersion": document["apiVersion"],
            "kind": "RoleBasedGroupScalingAdapter",
            "name": "demo-engine",
        }
        hpa = {"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "hpa"}}
        await tenant.apply(hpa | {"spec": {"scaleTargetRef": target, "maxReplicas": 4}})

        async def hpa_is_idle():
            found = await tenant.get("horizontalpodautoscalers", "hpa")
            return condition(found, "ScalingActive").get("reason") == "InvalidSelector"

        await eventually(hpa_is_idle)
        await tenant.kubectl("scale", "rbgsa/demo-engine", "--replicas=0")  # as KEDA does, with no HPA
        assert "demo-engine goes back from 0 to the 2 replicas" in await run("resume demo")
        await tenant.wait_pods(3)
    for state in pods.states():
        engines = [pod for pod in state if "engine" in pod["metadata"]["name"] and is_serving(pod)]
        assert len(engines) == 2 or "demo-router-0" not in names(state)


@scenario
async def test_a_set_is_paused_restarted_and_suspended_as_a_whole(tenant):
    run = await User.of(tenant, "edit")
    await apply(tenant, groupset(role(), replicas=2), *FLUX)
    await tenant.wait_condition(SETS, "fleet")
    before = uids(await tenant.wait_pods(2))
    assert "name rbgs/fleet instead" in await run("suspend fleet-0", code=1)
    await run("rollout pause fleet")
    release = groupset(role(pod=pod_template("engine:2")), replicas=2)
    await apply(tenant, release, *FLUX)
    await tenant.wait_condition(SETS, "fleet", "RollingUpdateInProgress", reason="Paused")
    assert changed_lines(await run("rollout diff rbgs/fleet"))[1] == "+++ roles/engine (template)"
    assert "waits until the rollout is resumed" in await run("rollout restart fleet")
    async with tenant.record() as pods:
        await run("rollout resume fleet")
        assert (await run("rollout status fleet")).endswith("2 of 2 groups are ready, 2 updated\n")
    assert pods.fewest_ready() == 2
    assert set(before.values()).isdisjoint(uids(await tenant.list("pods")).values())

    await run("suspend fleet")
    await tenant.wait_condition(SETS, "fleet", status="False", reason="Suspended")
    await assert_no_drift(tenant, release, *FLUX)
    assert await tenant.list("pods") == []
    await run("resume fleet")
    await tenant.wait_pods(2)


class Kubelet(BaseHTTPRequestHandler):
    """Serves logs to the API server. Pod N logs at seconds N and N + 2, and then what it is given."""

    def do_GET(self):
        network, _ = self.server
        url = urlsplit(self.path)
        pod, query = url.path.split("/")[3], parse_qs(url.query)
        self.send_response(200)
        self.end_headers()
        first, word = int(pod[-1]), "earlier" if "previous" in query else "line"
        for second in (first, first + 2):
            self.wfile.write(f"2030-01-01T00:00:0{second}.000000000Z {word} {second}\n".encode())
        if "follow" in query and pod == "demo-engine-0":
            while text := network.more.get():
                self.wfile.write(f"2030-01-01T00:01:00.000000000Z {text}\n".encode())

    def log_message(self, *_):
        pass


@scenario
async def test_logs_are_merged_and_followed_to_new_pods(new_tenant):
    tenant = await new_tenant(nodes=1)
    run = await User.of(tenant, "view")
    network = Network(tenant.cluster.authority)
    network.more = queue.Queue()
    with network.serving("kubelet", Kubelet, tls=True):
        address = {"addresses": [{"type": "InternalIP", "address": "127.0.0.1"}]}
        port = {"daemonEndpoints": {"kubeletEndpoint": {"Port": network.ports["kubelet"]}}}
        await tenant.patch("nodes/status", tenant.nodes[0], {"status": address | port})
        await tenant.apply(manifest(role(replicas=2)))
        await tenant.wait_pods(2)
        await tenant.sim.crash("demo-engine-1")
        merged = [f"[demo-engine-{second % 2}] line {second}" for second in range(4)]
        assert (await run("logs demo")).splitlines() == merged
        assert await run("logs demo --previous") == "[demo-engine-1] earlier 1\n[demo-engine-1] earlier 3\n"
        assert re.search("forbidden.*patch", await run("suspend demo", code=1))

        command = [UNDERSTUDY, "logs", "demo", "-f", "--role=engine", f"--kubeconfig={run.kubeconfig}"]
        async with await anyio.open_process(command, stderr=None) as process:
            output = BufferedByteReceiveStream(process.stdout)

            async def next_lines(count):
                with anyio.fail_after(90):
                    return [(await output.receive_until(b"\n", 1000)).decode() for _ in range(count)]

            try:
                assert await next_lines(4) == merged
                network.more.put("later")
                assert await next_lines(1) == ["[demo-engine-0] later"]
                await tenant.apply(manifest(role(replicas=3)))
                assert await next_lines(2) == ["[demo-engine-2] line 2", "[demo-engine-2] line 4"]
            finally:
                network.more.put(None)
                process.terminate()
