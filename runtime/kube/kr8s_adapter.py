"""The only module that imports kr8s: to load certificates, and to lend controllers its client."""

import ssl
import tempfile
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Generator
from contextlib import ExitStack, aclosing, asynccontextmanager
from typing import TYPE_CHECKING, Any, Self
from uuid import uuid4

import anyio
import httpx
import kr8s.asyncio

from understudy.runtime.errors import NotLeader, Unreachable, from_response
from understudy.runtime.kube.kubeconfig import Cluster
from understudy.runtime.kube.transport import Response

if TYPE_CHECKING:
    from understudy.runtime.kube.credentials import Credentials, Pem
    from understudy.runtime.kube.login import Login


async def load_tls(cluster: Cluster, authority: "Pem", certificate: "Pem", key: "Pem") -> ssl.SSLContext:
    """Hands kr8s what it reads rightly: one context, absolute paths, and nothing inline or empty."""
    with ExitStack() as temporary_files:

        def as_file(setting: str, pem: "Pem") -> dict[str, str]:
            if pem.path or not pem.content:
                return {setting: pem.path} if pem.path else {}
            # kr8s would write this file itself, and leave the key on disk.
            file = temporary_files.enter_context(tempfile.NamedTemporaryFile(buffering=0))
            file.write(pem.content)
            return {setting: file.name}

        server = {"server": cluster.server, "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify}
        user = as_file("client-certificate", certificate) | as_file("client-key", key)
        config = {
            "current-context": "it",
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "clusters": [{"name": "it", "cluster": server | as_file("certificate-authority", authority)}],
            "users": [{"name": "it", "user": user}],
        }
        # kr8s's factory would share a client between clusters, and call the server with no deadline.
        auth = await kr8s.asyncio.Api(bypass_factory=True, kubeconfig=config, serviceaccount="").auth
        loaded = await auth.ssl_context()
    tls = loaded if isinstance(loaded, ssl.SSLContext) else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if not authority.content:
        tls.load_default_certs()  # kr8s leaves the trust store empty
    return tls


@asynccontextmanager
async def lend(login: "Login", user_agent: str, may_write: Callable[[], bool]) -> AsyncIterator["Kr8sApi"]:
    session = httpx.AsyncClient(
        base_url=login.latest.server,
        headers={"User-Agent": user_agent, "Content-Type": "application/json"},
        transport=_Transport(login, may_write),
        timeout=httpx.Timeout(None, connect=10),
        trust_env=False,
    )
    api = Kr8sApi(session, login.latest.namespace)
    try:
        yield api
    finally:
        api.unregister()
        with anyio.move_on_after(2, shield=True):
            await session.aclose()


class Kr8sApi(kr8s.asyncio.Api):
    """kr8s's client on our session. Left to itself, it would load a kubeconfig again after each refusal."""

    def __init__(self, session: httpx.AsyncClient, namespace: str) -> None:
        # kr8s lists clients by their arguments, and gives the first to a call that has no `api=`. Being
        # on that list keeps such a call from falling back on ~/.kube/config.
        super().__init__(bypass_factory=True, namespace=namespace, unique=uuid4().hex)
        self._session = session
        self.auth.server = str(session.base_url)
        self.auth.reauthenticate = self._create_session  # type: ignore[method-assign]

    def __await__(self) -> Generator[Any, None, Self]:
        yield from ()
        return self

    async def _create_session(self) -> None:
        if self._session is None or self._session.is_closed:
            raise RuntimeError("this kr8s client was used after its `async with ctx.kr8s()` ended")

    async def async_whoami(self) -> str:
        version = "authentication.k8s.io/v1"
        review = {"apiVersion": version, "kind": "SelfSubjectReview"}
        async with self.call_api("POST", version, url="selfsubjectreviews", json=review) as answer:
            return str(answer.json()["status"]["userInfo"]["username"])

    async def log_lines(self, namespace: str, pod: str, **options: Any) -> AsyncGenerator[str, None]:
        """kr8s's `Pod.logs`, with no time limit, and with the runtime's exceptions."""
        source = kr8s.asyncio.objects.Pod({"metadata": {"name": pod, "namespace": namespace}}, api=self)
        try:
            async with aclosing(source.async_logs(timeout=None, **options)) as lines:
                async for line in lines:
                    yield line
        except kr8s.ServerError as error:
            assert error.response is not None
            raise from_response(Response(error.response.status_code, error.response.content)) from error
        except (httpx.HTTPError, kr8s.APITimeoutError) as error:
            raise Unreachable(f"the log broke off: {error or type(error).__name__}") from error

    def unregister(self) -> None:
        for clients in self._instances.values():
            for key in [key for key, client in clients.items() if client is self]:
                del clients[key]


class _Transport(httpx.AsyncBaseTransport):
    """Sends each request with the credentials of that moment."""

    def __init__(self, login: "Login", may_write: Callable[[], bool]) -> None:
        self._login = login
        self._may_write = may_write
        self._pools: dict[ssl.SSLContext, httpx.AsyncHTTPTransport] = {}

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        used = await self._login.current()
        response = await self._send(request, used)
        if response.status_code != 401:
            return response
        await response.aclose()
        await self._login.replace(used)
        return await self._send(request, self._login.latest)

    async def _send(self, request: httpx.Request, used: "Credentials") -> httpx.Response:
        # An exec or a port-forward is a GET, but can change things as a write does.
        if (request.method != "GET" or "Upgrade" in request.headers) and not self._may_write():
            raise NotLeader("this replica does not hold the lease")
        if used.tls not in self._pools:
            proxy_tls = used.tls if used.proxy and used.proxy.scheme == "https" else None
            self._pools[used.tls] = httpx.AsyncHTTPTransport(
                verify=used.tls,
                limits=httpx.Limits(max_keepalive_connections=20),  # each stream holds a connection
                proxy=httpx.Proxy(str(used.proxy), ssl_context=proxy_tls) if used.proxy else None,
            )
        headers = [*request.headers.raw, *((name.encode(), value.encode()) for name, value in used.headers)]
        signed = httpx.Request(
            request.method, request.url, headers=headers, stream=request.stream, extensions=request.extensions
        )
        return await self._pools[used.tls].handle_async_request(signed)

    async def aclose(self) -> None:
        for pool in self._pools.values():
            await pool.aclose()
