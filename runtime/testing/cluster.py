"""A real control plane on loopback: etcd, API server, controller manager, scheduler, simulated kubelets."""

import json
import secrets
import sys
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from subprocess import DEVNULL
from typing import Self
from uuid import uuid4

import aiohttp
import anyio

from understudy.runtime.errors import SetupError
from understudy.runtime.objects import Json
from understudy.runtime.testing import audit, kubelets, tools
from understudy.runtime.testing.api import Api, ApiError
from understudy.runtime.testing.pki import Authority
from understudy.runtime.testing.processes import Process, Workspace
from understudy.runtime.testing.waiting import eventually

ADMIN = "admin"
WEBHOOK_CALLER = "kube-apiserver"
"""The name in the client certificate that the API server offers to webhooks."""

_COMPONENTS = ("kube-controller-manager", "kube-scheduler", "kubelets")
# A socket file in the private directory: etcd has no authentication, and so must have no port.
_ETCD_URL = "unix://etcd:2379"
_ETCD_PEER_URL = "unix://etcd:2380"
_START_SECONDS = 240


class ClusterFailed(SetupError):
    """A part of the control plane exited. The message ends with its log."""


class LocalCluster:
    """Use `async with LocalCluster() as cluster`, or `start()` and `close()`; it is tied to no event loop."""

    def __init__(self, crds: Iterable[Json] = (), *, apiserver_flags: Sequence[str] = ()) -> None:
        self._crds = list(crds)
        self._apiserver_flags = apiserver_flags
        self._tokens = {user: secrets.token_urlsafe() for user in (ADMIN, *_COMPONENTS)}
        self.bin = tools.install(*tools.KUBERNETES)
        self.workspace = Workspace()
        self.processes: dict[str, Process] = {}
        self.authority = Authority(self.workspace.directory)
        self.serving = self.authority.issue("localhost")
        self._port = self.workspace.reserve_port()
        # A webhook's Service has an address that is not on this machine. Go sends all but loopback here.
        closed = f"http://127.0.0.1:{self.workspace.reserve_port()}"
        self._no_way_out = {"HTTPS_PROXY": closed, "HTTP_PROXY": closed, "NO_PROXY": "", "no_proxy": ""}
        self.server = f"https://127.0.0.1:{self._port}"
        self.audit = audit.AuditLog(self.workspace.directory / "audit.jsonl")
        self.token = self._tokens[ADMIN]
        self.kubeconfig = self.write_kubeconfig({"token": self.token})
        """The administrator's."""

    async def start(self) -> None:
        try:
            self._start_etcd()
            await self.start_apiserver()
            # Before the garbage collector, which takes up to 30 s to notice a later CRD.
            await self.install_crds(self._crds)
            await self._start_components()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self.workspace.close()

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def api(self, namespace: str = "default") -> Api:
        """The administrator's client, to use with `async with`."""
        return Api(self.server, self.authority.certificate, self.token, namespace)

    async def kubectl(
        self, *args: str | Path, input: str = "", kubeconfig: Path | None = None, check: bool = True
    ) -> str:
        """What it printed. If it fails, that includes its errors, and is raised unless `check` is off."""
        cache = self.workspace.directory / "kubectl-cache"
        flags = [f"--kubeconfig={kubeconfig or self.kubeconfig}", f"--cache-dir={cache}"]
        result = await anyio.run_process(
            [self.bin / "kubectl", *flags, *args],
            input=input.encode() or None,
            stdin=None if input else DEVNULL,
            check=False,
        )
        output = (result.stdout + result.stderr if result.returncode else result.stdout).decode()
        if result.returncode and check:
            raise AssertionError(f"kubectl {' '.join(map(str, args))} failed:\n{output}")
        return output

    def write_kubeconfig(self, user: Json, *, namespace: str = "default", server: str = "") -> Path:
        """A kubeconfig with these credentials. `server` replaces the address, as with a proxy's."""
        cluster = {"server": server or self.server, "certificate-authority": str(self.authority.certificate)}
        context = {"cluster": "local", "user": "local", "namespace": namespace}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "local", "cluster": cluster}],
            "users": [{"name": "local", "user": user}],
            "contexts": [{"name": "local", "context": context}],
            "current-context": "local",
        }
        return self._write(f"kubeconfig-{uuid4().hex[:8]}", config)

    def user_kubeconfig(self, user: str, groups: Sequence[str] = (), *, namespace: str = "default") -> Path:
        """Acts as `user`, who may do what RBAC grants; anything, in the group `system:masters`."""
        certificate, key = self.authority.issue(user, groups)
        credentials = {"client-certificate": str(certificate), "client-key": str(key)}
        return self.write_kubeconfig(credentials, namespace=namespace)

    async def service_account_token(self, namespace: str, name: str) -> str:
        """Creates the account if it is missing."""
        async with self.api(namespace) as api:
            await api.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}})
            path = await api.path("serviceaccounts/token", name)
            issued = await api.request("POST", path, {"spec": {"expirationSeconds": 86400}})
        return str(issued["status"]["token"])

    async def administrator_account(self, name: str) -> tuple[str, str]:
        """The user name and token of a new service account that may do anything, under flow control."""
        token = await self.service_account_token("default", name)
        await self.kubectl(
            "create",
            "clusterrolebinding",
            name,
            "--clusterrole=cluster-admin",
            f"--serviceaccount=default:{name}",
        )
        return f"system:serviceaccount:default:{name}", token

    async def install_crds(self, crds: Sequence[Json]) -> None:
        """Returns once they are served."""
        async with self.api() as api:
            for crd in crds:
                await api.apply(crd)
            for crd in crds:
                name = crd["metadata"]["name"]
                await self._wait_for(
                    api, await eventually(partial(api.path, name, "", ""), f"the CRD {name}")
                )

    def stop_apiserver(self) -> None:
        """Kills it, which cuts every connection. The history that watches resume from is lost."""
        self.processes.pop("kube-apiserver").end()

    async def restart_apiserver(self) -> None:
        self.stop_apiserver()
        await self.start_apiserver()

    @asynccontextmanager
    async def apiserver_down(self) -> AsyncIterator[None]:
        self.stop_apiserver()
        try:
            yield
        finally:
            with anyio.CancelScope(shield=True):
                await self.start_apiserver()

    async def start_apiserver(self) -> None:
        tokens = self.workspace.directory / "tokens.csv"
        tokens.write_text("".join(f"{t},{user},{user},system:masters\n" for user, t in self._tokens.items()))
        policy = self._write("audit-policy.json", audit.policy([*_COMPONENTS, "system:apiserver"]))
        self._run(
            "kube-apiserver",
            f"--etcd-servers={_ETCD_URL}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={self._port}",
            f"--tls-cert-file={self.serving.certificate}",
            f"--tls-private-key-file={self.serving.key}",
            f"--client-ca-file={self.authority.certificate}",
            f"--token-auth-file={tokens}",
            "--anonymous-auth=false",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={self.serving.certificate}",
            f"--service-account-signing-key-file={self.serving.key}",
            "--service-cluster-ip-range=172.30.0.0/16",
            "--allow-privileged",
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement,PodNodeSelector",
            # Only the node lifecycle controller would lift the taint that this puts on a new node.
            "--disable-admission-plugins=TaintNodesByCondition",
            f"--admission-control-config-file={self._admission_config()}",
            f"--audit-policy-file={policy}",
            f"--audit-log-path={self.audit.path}",
            "--audit-log-maxsize=1000000",
            "--profiling=false",
            *self._apiserver_flags,
        )
        async with self.api() as api:
            await self._wait_for(api, "/readyz")

    def raise_if_broken(self) -> None:
        for name, process in self.processes.items():
            if process.poll() is not None:
                raise ClusterFailed(f"{name} exited with status {process.returncode}:\n{process.output(15)}")

    def _start_etcd(self) -> None:
        self._run(
            "etcd",
            "--data-dir=etcd-data",
            f"--listen-client-urls={_ETCD_URL}",
            f"--advertise-client-urls={_ETCD_URL}",
            f"--listen-peer-urls={_ETCD_PEER_URL}",
            f"--initial-advertise-peer-urls={_ETCD_PEER_URL}",
            f"--initial-cluster=default={_ETCD_PEER_URL}",
            "--unsafe-no-fsync",
            "--quota-backend-bytes=8589934592",
            # Without it, a watch that names no resourceVersion can time out on a quiet kind.
            "--experimental-watch-progress-notify-interval=1s",
        )

    async def _start_components(self) -> None:
        # The default request limits are low enough to be what a benchmark measures.
        shared = ["--secure-port=0", "--leader-elect=false", "--kube-api-qps=5000", "--kube-api-burst=10000"]
        for name, flags in {
            "kube-controller-manager": [
                # Simulated kubelets send no heartbeats, so the lifecycle controller would call them dead.
                "--controllers=*,-node-lifecycle-controller,-ttl-controller",
                # It creates this directory, by default under /usr/libexec.
                "--flex-volume-plugin-dir=volume-plugins",
            ],
            "kube-scheduler": [],
        }.items():
            kubeconfig = self.write_kubeconfig({"token": self._tokens[name]})
            self._run(name, f"--kubeconfig={kubeconfig}", *shared, *flags)
        self.processes["kubelets"] = self.workspace.spawn(
            "kubelets",
            [sys.executable, "-m", kubelets.__name__, self.server, self.authority.certificate],
            {kubelets.TOKEN_VARIABLE: self._tokens["kubelets"]},
        )
        async with self.api() as api:
            await self._wait_for(api, "/api/v1/namespaces/default/serviceaccounts/default")

    def _admission_config(self) -> Path:
        certificate, key = self.authority.issue(WEBHOOK_CALLER)
        caller = {"name": "*", "user": {"client-certificate": str(certificate), "client-key": str(key)}}
        callers = self._write(
            "webhook-callers.json", {"apiVersion": "v1", "kind": "Config", "users": [caller]}
        )
        version = {"apiVersion": "apiserver.config.k8s.io/v1"}
        webhooks = version | {"kind": "WebhookAdmissionConfiguration", "kubeConfigFile": str(callers)}
        plugins = [{"name": "ValidatingAdmissionWebhook", "configuration": webhooks}]
        return self._write(
            "admission.json", {**version, "kind": "AdmissionConfiguration", "plugins": plugins}
        )

    def _run(self, program: str, *flags: str) -> None:
        # Memory is traded for CPU, which the control plane shares with whatever is being tested.
        env = {"GOGC": "300", **self._no_way_out}
        self.processes[program] = self.workspace.spawn(program, [self.bin / program, *flags], env)

    def _write(self, name: str, content: Json) -> Path:
        path = self.workspace.directory / name
        path.touch(mode=0o600)
        path.write_text(json.dumps(content, indent=2))
        return path

    async def _wait_for(self, api: Api, path: str) -> None:
        async def answers() -> bool:
            self.raise_if_broken()
            try:
                await api.request("GET", path)
            except (ApiError, aiohttp.ClientError, TimeoutError) as error:
                raise AssertionError(str(error)) from error
            return True

        await eventually(answers, f"the local cluster to serve {path}", _START_SECONDS)
