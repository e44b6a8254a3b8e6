"""An administrator's client on plain dicts. It shares no code with the runtime, so it can judge it."""

import ssl
from collections.abc import AsyncGenerator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self
from urllib.parse import quote

import aiohttp
import anyio
import msgspec

from understudy.runtime.objects import Json, Resource

_PATCH_TYPES = {
    "merge": "application/merge-patch+json",
    "json": "application/json-patch+json",
    "strategic": "application/strategic-merge-patch+json",
}
_DISCOVERY = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
_LONGEST_EVENT = 4 << 20


class ApiError(Exception):
    def __init__(self, code: int, message: str) -> None:
        super().__init__(f"{code}: {message}")
        self.code = code
        self.message = message


class Change(NamedTuple):
    type: str
    """ADDED, MODIFIED, DELETED, or LISTED: `object["items"]` is then all that exists."""
    object: Json


class Api:
    """A `kind` is a kind, a plural or `plural.group`, with an optional subresource: `pods/status`.

    `namespace` defaults to the client's own; the empty string means all of them.
    """

    def __init__(self, server: str, authority: Path, token: str, namespace: str = "default") -> None:
        self.namespace = namespace
        self._resources: dict[str, Resource] = {}
        self._session = aiohttp.ClientSession(
            server,
            connector=aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=authority)),
            headers={"Authorization": f"Bearer {token}", "Accept-Encoding": "identity"},
            timeout=aiohttp.ClientTimeout(total=120),
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        with anyio.CancelScope(shield=True):
            await self._session.close()

    async def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        params: Mapping[str, str] | None = None,
        content_type: str = "application/json",
        accept: str = "application/json",
    ) -> Json:
        data = None if body is None else msgspec.json.encode(body)
        headers = {"Content-Type": content_type, "Accept": accept}
        for _ in range(60):
            async with self._session.request(
                method, path, data=data, params=params, headers=headers
            ) as reply:
                content = await reply.read()
            # A 429 usually means that the kind is not cached yet. For an eviction it is the answer.
            if reply.status != 429 or path.endswith("/eviction"):
                break
            await anyio.sleep(0.25)
        is_json = reply.content_type == "application/json"
        answer: Json = msgspec.json.decode(content) if is_json else {"message": content.decode()}
        if reply.status >= 400:
            raise ApiError(reply.status, answer.get("message", ""))
        return answer

    async def get(self, kind: str, name: str, *, namespace: str | None = None) -> Json:
        return await self.request("GET", await self.path(kind, name, namespace))

    async def find(self, kind: str, name: str, *, namespace: str | None = None) -> Json | None:
        """Like `get`, but None if there is no such object."""
        try:
            return await self.get(kind, name, namespace=namespace)
        except ApiError as error:
            if error.code != 404:
                raise
            return None

    async def create(self, obj: Json, **params: str) -> Json:
        path = await self.path(_kind_of(obj), "", obj["metadata"].get("namespace"))
        return await self.request("POST", path, obj, params=params)

    async def apply(self, obj: Json, *, manager: str = "test", **params: str) -> Json:
        """Creates or updates, by forced server-side apply."""
        path = await self.path(_kind_of(obj), obj["metadata"]["name"], obj["metadata"].get("namespace"))
        params |= {"fieldManager": manager, "force": "true"}
        return await self.request(
            "PATCH", path, obj, params=params, content_type="application/apply-patch+yaml"
        )

    async def patch(
        self, kind: str, name: str, patch: Any, *, type: str = "", namespace: str | None = None, **params: str
    ) -> Json:
        """A dict is a merge patch and a list a JSON Patch, unless `type` is "strategic"."""
        content_type = _PATCH_TYPES[type or ("merge" if isinstance(patch, dict) else "json")]
        path = await self.path(kind, name, namespace)
        return await self.request("PATCH", path, patch, params=params, content_type=content_type)

    async def delete(
        self, kind: str, name: str = "", *, namespace: str | None = None, **options: Any
    ) -> None:
        """Deletes one object, or all without a name. `options` are DeleteOptions. Absence is no error."""
        try:
            await self.request("DELETE", await self.path(kind, name, namespace), options)
        except ApiError as error:
            if error.code != 404:
                raise

    async def evict(self, pod: str, *, namespace: str | None = None, **params: str) -> None:
        """Raises `ApiError` with code 429 if a budget or a webhook holds the pod."""
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        await self.request("POST", await self.path("pods/eviction", pod, namespace), eviction, params=params)

    async def follow(
        self, kind: str, *, namespace: str | None = None, **params: str
    ) -> AsyncGenerator[Change, None]:
        """A list, then every change, across disconnections. It lists again only if history was lost."""
        version = ""
        while True:
            try:
                path = await self.path(kind, "", namespace)
                if not version:
                    listing = await self.request("GET", path, params=params)
                    version = listing["metadata"]["resourceVersion"]
                    yield Change("LISTED", listing)
                query = params | {"watch": "true", "resourceVersion": version, "allowWatchBookmarks": "true"}
                async with self._session.get(
                    path, params=query, timeout=aiohttp.ClientTimeout(), read_bufsize=_LONGEST_EVENT
                ) as stream:
                    stream.raise_for_status()
                    async for line in stream.content:
                        change = Change(**msgspec.json.decode(line))
                        if change.type == "ERROR":
                            raise ApiError(change.object["code"], change.object["message"])
                        version = change.object["metadata"]["resourceVersion"]
                        if change.type != "BOOKMARK":
                            yield change
            except (aiohttp.ClientError, TimeoutError, ApiError) as error:
                if isinstance(error, ApiError) and error.code == 400:
                    raise
                if isinstance(error, ApiError) and error.code == 410:
                    version = ""
                await anyio.sleep(0.2)

    async def path(self, kind: str, name: str = "", namespace: str | None = None) -> str:
        kind, _, subresource = kind.lower().partition("/")
        if kind not in self._resources:
            await self._discover()
        if kind not in self._resources:
            raise LookupError(f"the server has no kind {kind!r}")
        resource = self._resources[kind]
        namespace = self.namespace if namespace is None else namespace
        parts = ["/apis" if resource.group else "/api", resource.api_version]
        if resource.namespaced and namespace:
            parts += ["namespaces", quote(namespace, safe="")]
        return "/".join(filter(None, [*parts, resource.plural, quote(name, safe=""), subresource]))

    async def _discover(self) -> None:
        for root in ("/api", "/apis"):
            for group in (await self.request("GET", root, accept=_DISCOVERY))["items"]:
                group_name = group["metadata"].get("name", "")
                # The preferred version is listed first, and a kind may be served only in another.
                kinds = {
                    served["resource"]: (version["version"], served)
                    for version in reversed(group["versions"])
                    for served in version.get("resources", ())
                }
                for plural, (version, served) in kinds.items():
                    api_version, kind = f"{group_name}/{version}".lstrip("/"), served["responseKind"]["kind"]
                    resource = Resource(api_version, kind, plural, served["scope"] == "Namespaced")
                    for alias in (kind.lower(), plural):
                        self._resources.setdefault(alias, resource)
                        self._resources[f"{alias}.{group_name}"] = resource

    # Last, because the name hides the built-in from the annotations that follow it.
    async def list(
        self, kind: str, labels: str = "", *, namespace: str | None = None, **params: str
    ) -> list[Json]:
        path = await self.path(kind, "", namespace)
        listing = await self.request("GET", path, params=params | {"labelSelector": labels})
        return list(listing["items"])


def _kind_of(obj: Json) -> str:
    return f"{obj['kind']}.{obj['apiVersion'].rpartition('/')[0]}"
