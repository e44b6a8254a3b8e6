"""Serves lists and watches of more objects than a real server could hold on two cores."""

from collections.abc import Callable
from uuid import UUID

import anyio
import msgspec
from aiohttp import web

from bench.census import census
from bench.rig import Rig
from understudy.runtime.objects import Json
from understudy.runtime.testing.pods import is_ready

PODS_A_REPLICA_SET = 10
_PODS_A_NAMESPACE = 500


class Replay:
    """One kind, for a route of the fault proxy. Objects are made as they are listed, and never stored."""

    def __init__(self, count: int, make: Callable[[int], bytes]) -> None:
        self._count = count
        self._make = make
        self._events: list[bytes] = []
        """A list is of version 1, and each event adds 1."""
        self._emitted = anyio.Event()

    def emit(self, type: str, obj: Json) -> Json:
        """Returns the object with its new version."""
        obj = obj | {"metadata": obj["metadata"] | {"resourceVersion": str(len(self._events) + 2)}}
        self._events.append(msgspec.json.encode({"type": type, "object": obj}) + b"\n")
        self._emitted.set()
        self._emitted = anyio.Event()
        return obj

    async def serve(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.query.get("watch") != "true":
            return web.json_response(body=msgspec.json.encode(self._page(request)))
        response = web.StreamResponse()
        await response.prepare(request)
        sent = int(request.query["resourceVersion"]) - 1
        with anyio.move_on_after(int(request.query["timeoutSeconds"])):
            while True:
                if sent == len(self._events):
                    await self._emitted.wait()
                due, sent = self._events[sent:], len(self._events)
                await response.write(b"".join(due))
        return response

    def _page(self, request: web.BaseRequest) -> Json:
        start = int(request.query.get("continue", 0))
        end = min(self._count, start + int(request.query.get("limit", self._count)))
        metadata = {"resourceVersion": "1", "continue": str(end) * (end < self._count)}
        return {"metadata": metadata, "items": [msgspec.Raw(self._make(n)) for n in range(start, end)]}


def foreign_pod(model: Json, number: int, node: int, *, ready: bool = True) -> Json:
    """A copy of a Deployment's pod, with its own name, UID, owner, node and labels."""
    metadata, spec, status = (model[part] for part in ("metadata", "spec", "status"))
    app = number // PODS_A_REPLICA_SET
    template_hash = f"{app:010x}"
    owner = {"name": f"app-{app}-{template_hash}", "uid": str(UUID(int=app, version=1))}
    identity = {
        "name": f"{owner['name']}-{number:05x}",
        "generateName": f"{owner['name']}-",
        "namespace": f"team-{number // _PODS_A_NAMESPACE}",
        "uid": str(UUID(int=number, version=4)),
        "resourceVersion": "1",
        "labels": metadata["labels"] | {"app": f"app-{app}", "pod-template-hash": template_hash},
        "ownerReferences": [metadata["ownerReferences"][0] | owner],
    }
    return model | {
        "metadata": metadata | identity,
        "spec": spec | {"nodeName": f"node-{node}"},
        "status": status if ready else unready(status),
    }


def unready(status: Json) -> Json:
    failing = {"status": "False", "reason": "ContainersNotReady"}
    kinds = ("Ready", "ContainersReady")
    return status | {"conditions": [c | failing if c["type"] in kinds else c for c in status["conditions"]]}


async def real_pod(bench: Rig) -> Json:
    """A Deployment's running pod, as the server sends it."""
    labels = {
        "app": "model",
        **{f"app.kubernetes.io/{key}": "shop" for key in ("name", "instance", "part-of")},
    }
    container = {
        "name": "main",
        "image": "registry.example/shop/web:1.2.3",
        "env": [{"name": f"SETTING_{n}", "value": f"value-{n}"} for n in range(8)],
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}},
    }
    metadata = {"labels": labels, "annotations": {"prometheus.io/scrape": "true"}}
    template = {"metadata": metadata, "spec": {"containers": [container]}}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    async with census(bench.api, "pods", is_ready) as pods:
        before = pods.counts[True]
        await bench.api.create(
            {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "model"}, "spec": spec}
        )
        await pods.until(lambda: pods.counts[True] > before)
    return (await bench.api.list("pods", "app=model"))[0]
