"""One process that plays the kubelet of every node, from two watches and about one write a pod."""

import asyncio
import math
import os
import sys
from datetime import UTC, datetime
from pathlib import Path

import aiohttp
import anyio
import msgspec

from understudy.runtime.objects import Json
from understudy.runtime.testing import pods
from understudy.runtime.testing.api import Api, ApiError
from understudy.runtime.testing.images import ImageCache

TOKEN_VARIABLE = "KUBELET_TOKEN"
OWN_KUBELET = "sim.understudy.dev/own-kubelet"
"""A label on a node whose pods something else runs. They are left alone."""

_WORKERS = 8
_RETRY_SECONDS = 0.5
_METADATA_ONLY = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json"


class Kubelets:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._nodes: dict[str, Json] = {}
        self._pods: dict[str, tuple[str, bytes]] = {}
        """By UID, the node's name and the pod. Encoded, because a dict is several times the size."""
        self._images = ImageCache()
        self._queued: set[str] = set()
        self._enqueue, self._queue = anyio.create_memory_object_stream[str](math.inf)

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._follow_nodes)
            tasks.start_soon(self._follow_pods)
            for _ in range(_WORKERS):
                tasks.start_soon(self._work)

    async def _follow_nodes(self) -> None:
        async for type, obj in self._api.follow("nodes", labelSelector=f"!{OWN_KUBELET}"):
            if type == "LISTED":
                self._nodes.clear()
            changed = {node["metadata"]["name"]: node for node in obj.get("items", [obj])}
            if type == "DELETED":
                del self._nodes[obj["metadata"]["name"]]
            else:
                self._nodes |= changed
            for uid, (node_name, _) in self._pods.items():
                if node_name in changed:
                    self._wake(uid)

    async def _follow_pods(self) -> None:
        async for type, obj in self._api.follow("pods", namespace="", fieldSelector="spec.nodeName!="):
            if type == "LISTED":
                self._pods.clear()
            if type == "DELETED":
                del self._pods[obj["metadata"]["uid"]]
                continue
            for pod in obj.get("items", [obj]):
                pod["metadata"].pop("managedFields", None)
                self._pods[pod["metadata"]["uid"]] = pod["spec"]["nodeName"], msgspec.json.encode(pod)
                self._wake(pod["metadata"]["uid"])

    def _wake(self, uid: str) -> None:
        if uid not in self._queued:
            self._queued.add(uid)
            self._enqueue.send_nowait(uid)

    def _wake_in(self, seconds: float, uid: str) -> None:
        asyncio.get_running_loop().call_later(seconds, self._wake, uid)

    async def _work(self) -> None:
        async for uid in self._queue:
            self._queued.remove(uid)
            try:
                await self._step(uid)
            except (ApiError, aiohttp.ClientError, TimeoutError) as error:
                # After 404 or 409 the watch brings the news.
                if not (isinstance(error, ApiError) and error.code in (404, 409)):
                    print(f"pod {uid}: {error!r}", file=sys.stderr)
                    self._wake_in(_RETRY_SECONDS, uid)
            except (ValueError, LookupError) as error:
                print(f"pod {uid} is left alone for a bad annotation or status: {error!r}", file=sys.stderr)

    async def _step(self, uid: str) -> None:
        node_name, encoded = self._pods.get(uid, ("", b""))
        if node_name not in self._nodes:
            return
        pod = msgspec.json.decode(encoded)
        step = pods.next_step(pod, self._nodes[node_name], datetime.now(UTC), self._images)
        path = await self._api.path("pods", pod["metadata"]["name"], pod["metadata"]["namespace"])
        if step.again_in is not None:
            self._wake_in(step.again_in, uid)
        if step.delete:
            options = {"gracePeriodSeconds": 0, "preconditions": {"uid": uid}}
            await self._api.request("DELETE", path, options, accept=_METADATA_ONLY)
        elif step.status is not None:
            await self._api.request(
                "PUT", f"{path}/status", pod | {"status": step.status}, accept=_METADATA_ONLY
            )


async def _serve(server: str, authority: str) -> None:
    async with Api(server, Path(authority), os.environ[TOKEN_VARIABLE]) as api:
        await Kubelets(api).run()


if __name__ == "__main__":
    anyio.run(_serve, sys.argv[1], sys.argv[2], backend_options={"use_uvloop": True})
