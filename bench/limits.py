"""Kubernetes' largest cluster: copies of one real group, its objects and a real Deployment's, replayed."""

import time
from collections.abc import Callable
from functools import partial
from uuid import UUID

import anyio
import msgspec
from aiohttp import web

from bench.groups import KIND, Shape, fleet
from bench.options import Figures, Options
from bench.replay import PODS_A_REPLICA_SET, Replay, foreign_pod, real_pod, unready
from bench.rig import Rig, peak_resident_bytes, rig
from understudy.controllers.api import labels, names
from understudy.controllers.api.crds import definitions
from understudy.runtime.objects import Json
from understudy.runtime.testing.proxy import FaultProxy, fault_proxy
from understudy.runtime.testing.waiting import eventually

_KINDS = (KIND, "pods", "services", "configmaps", "controllerrevisions")
_GROUPS_A_NAMESPACE = 100
# For each group, the cluster has half a node and 6 other pods: 5,000 and 150,000 in all, at 10,000 groups.
_GROUPS_A_NODE = 2
_FOREIGN_PODS_A_GROUP = 6
_STRICKEN_SHARE = 5
"""One group in this many loses its router's readiness at once, and then regains it."""


class Copies:
    """The objects of the group numbered `n`, made from the one real group's."""

    def __init__(self, originals: dict[str, list[Json]]) -> None:
        self._name = originals[KIND][0]["metadata"]["name"]
        self._uids = [each["metadata"]["uid"] for found in originals.values() for each in found]
        self._encoded = {kind: list(map(self._template, found)) for kind, found in originals.items()}
        self.router = next(
            i for i, pod in enumerate(originals["pods"]) if "router" in pod["metadata"]["name"]
        )

    def count(self, kind: str) -> int:
        return len(self._encoded[kind])

    def encoded(self, kind: str, number: int) -> bytes:
        group, index = divmod(number, self.count(kind))
        name, namespace = f"group-{group:05}", f"models-{group // _GROUPS_A_NAMESPACE}"
        return (
            self._encoded[kind][index]
            .replace(b"<name>", name.encode())
            .replace(b"<namespace>", namespace.encode())
            .replace(b"<hash>", names.group_hash(namespace, name).encode())
            .replace(b"<uid>", b"%08x" % group)
            .replace(b"<node>", b"node-%d" % (group // _GROUPS_A_NODE))
        )

    def decoded(self, kind: str, group: int, index: int = 0) -> Json:
        found: Json = msgspec.json.decode(self.encoded(kind, group * self.count(kind) + index))
        return found

    def _template(self, obj: Json) -> bytes:
        obj["metadata"] |= {"namespace": "<namespace>", "resourceVersion": "1"}
        if "nodeName" in obj.get("spec", {}):
            obj["spec"]["nodeName"] = "<node>"
        text = msgspec.json.encode(obj).decode().replace(self._name, "<name>")
        for uid in self._uids:
            text = text.replace(uid, f"<uid>{uid[8:]}")
        return text.replace(names.group_hash("default", self._name), "<hash>").encode()


class Subject:
    """A group that something happens to. It takes the operator's writes, as the server would."""

    def __init__(self, copies: Copies, number: int, replays: dict[str, Replay], proxy: FaultProxy) -> None:
        self._group = copies.decoded(KIND, number)
        self._router = copies.decoded("pods", number, copies.router)
        self._replays = replays
        self._changed_at = 0.0
        self._ready = 1
        self.first_write: float | None = None
        self.counted: float | None = None
        """Seconds from the last change until the group's status showed it."""
        meta = self._group["metadata"]
        namespace = f"namespaces/{meta['namespace']}"
        proxy.routes[f"/apis/{self._group['apiVersion']}/{namespace}/{KIND}/{meta['name']}/status"] = (
            self._apply
        )
        proxy.routes[f"/api/v1/{namespace}/pods/{self._router['metadata']['name']}"] = self._delete_router
        proxy.routes[f"/api/v1/{namespace}/events"] = _echo
        proxy.routes[f"/api/v1/{namespace}/pods"] = self._create_pod

    def set_router(self, *, ready: bool, phase: str = "Running") -> None:
        status = self._router["status"] if ready else unready(self._router["status"])
        self._changed_at, self._ready, self.first_write, self.counted = time.monotonic(), ready, None, None
        self._replays["pods"].emit("MODIFIED", self._router | {"status": status | {"phase": phase}})

    async def _apply(self, request: web.BaseRequest) -> web.Response:
        self._note_write()
        old, new = self._group["status"], (await request.json())["status"]
        conditions = {each["type"]: each for each in (*old["conditions"], *new.get("conditions", ()))}
        status = old | new | {"conditions": list(conditions.values())}
        self._group = self._replays[KIND].emit("MODIFIED", self._group | {"status": status})
        router = next(role for role in status["roleStatuses"] if role["name"] == "router")
        if self.counted is None and router["readyReplicas"] == self._ready:
            self.counted = time.monotonic() - self._changed_at
        return web.json_response(body=msgspec.json.encode(self._group))

    async def _delete_router(self, request: web.BaseRequest) -> web.Response:
        self._note_write()
        return web.json_response(self._replays["pods"].emit("DELETED", self._router))

    async def _create_pod(self, request: web.BaseRequest) -> web.Response:
        pod = await request.json()
        pod["metadata"]["uid"] = str(UUID(int=time.monotonic_ns(), version=5))
        return web.json_response(self._replays["pods"].emit("ADDED", pod), status=201)

    def _note_write(self) -> None:
        self.first_write = self.first_write or time.monotonic() - self._changed_at


async def _echo(request: web.BaseRequest) -> web.Response:
    return web.json_response(await request.json(), status=201)


async def ours(options: Options) -> Figures:
    count = options.limit_groups
    async with rig(definitions(), options) as bench, fault_proxy(bench.cluster) as proxy:
        copies = await _real_group(bench)
        replays = await _replay_cluster(bench, proxy, copies, count)
        subjects = [Subject(copies, n, replays, proxy) for n in range(0, count, _STRICKEN_SHARE)]
        stricken, victims = subjects[: -options.failures], subjects[-options.failures :]

        async with bench.step("restart"):
            await bench.start(options.operator, server=proxy.url)
        if written := [call for call in proxy.calls if call.is_write and call.resource != "leases"]:
            raise RuntimeError(f"the copies are not as the operator left the real group: {written[:3]}")

        late = []
        for ready in (False, True):
            for subject in stricken:
                subject.set_router(ready=ready)
            if not ready:
                for victim in victims:
                    await anyio.sleep(0.2)
                    victim.set_router(ready=False, phase="Failed")
            await eventually(lambda: all(each.counted for each in subjects), "the counts", timeout=300)
            late += [each.counted or 0 for each in stricken]
        bench.figures |= {
            "groups": count,
            "nodes": count // _GROUPS_A_NODE,
            "pods": count * (Shape().pods + _FOREIGN_PODS_A_GROUP),
            "first_write_ms": 1000 * max(each.first_write or 0 for each in victims),
            "counts_late_seconds": max(late),
            "peak_memory_mib": peak_resident_bytes(bench.operator.process.pid) / 2**20,
        }
        await bench.stop()
        return bench.figures


async def _real_group(bench: Rig) -> Copies:
    async with fleet(bench, 1) as group:
        await bench.start(bench.options.operator)
        await group.create()
        await bench.rest()
        await bench.stop()
    selectors = dict.fromkeys(_KINDS, labels.GROUP_NAME) | {KIND: ""}
    return Copies({kind: await bench.api.list(kind, selector) for kind, selector in selectors.items()})


async def _replay_cluster(bench: Rig, proxy: FaultProxy, copies: Copies, groups: int) -> dict[str, Replay]:
    model, node = await real_pod(bench), await bench.api.get("nodes", "node-0")
    [replica_set] = await bench.api.list("replicasets")
    own, nodes = groups * copies.count("pods"), groups // _GROUPS_A_NODE
    foreign = groups * _FOREIGN_PODS_A_GROUP

    def pod(number: int) -> bytes:
        if number < own:
            return copies.encoded("pods", number)
        return msgspec.json.encode(foreign_pod(model, number - own, number % nodes))

    def owner(number: int) -> bytes:
        first = foreign_pod(model, number * PODS_A_REPLICA_SET, 0)["metadata"]
        identity = {key: first["ownerReferences"][0][key] for key in ("name", "uid")}
        identity |= {"namespace": first["namespace"], "labels": first["labels"]}
        return msgspec.json.encode(replica_set | {"metadata": replica_set["metadata"] | identity})

    def machine(number: int) -> bytes:
        metadata = node["metadata"] | {"uid": str(UUID(int=number, version=3))}
        return msgspec.json.encode(node | {"metadata": metadata}).replace(b"node-0", b"node-%d" % number)

    makers: dict[str, tuple[int, Callable[[int], bytes]]] = {
        **{kind: (groups * copies.count(kind), partial(copies.encoded, kind)) for kind in _KINDS},
        "pods": (own + foreign, pod),
        "replicasets": (foreign // PODS_A_REPLICA_SET, owner),
        "nodes": (nodes, machine),
    }
    replays = {kind: Replay(*maker) for kind, maker in makers.items()}
    for kind, replay in replays.items():
        proxy.routes[await bench.api.path(kind, "", "")] = replay.serve
    return replays
