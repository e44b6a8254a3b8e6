"""Adopt: `understudy adopt` on Fleet's groups, stored as sgl-project/rbg stores them."""

import time
from functools import partial

import anyio

from bench import upstream
from bench.groups import Shape
from bench.options import UNDERSTUDY, Figures, Options
from bench.rig import rig
from understudy.controllers.api.group import RoleBasedGroup
from understudy.runtime.objects import Json
from understudy.runtime.tasks import for_each
from understudy.runtime.testing.api import Api
from understudy.runtime.testing.recorder import is_serving
from understudy.runtime.testing.waiting import eventually


async def store(api: Api, obj: Json) -> Json:
    made = await api.create({key: value for key, value in obj.items() if key != "status"})
    if "status" in obj:
        meta, how = made["metadata"], "strategic" if obj["kind"] == "Pod" else "merge"
        status = {"status": obj["status"]}
        await api.patch(f"{obj['kind']}/status", meta["name"], status, type=how, namespace=meta["namespace"])
    return made


async def ours(options: Options) -> Figures:
    async with rig(upstream.crds(), options) as bench:

        async def pods() -> set[str]:
            found = await bench.api.list("pods")
            assert all(map(is_serving, found))
            return {pod["metadata"]["uid"] for pod in found}

        async def timed(*flags: str) -> float:
            began, cluster = time.monotonic(), bench.cluster
            command = [UNDERSTUDY, "adopt", f"--kubeconfig={cluster.kubeconfig}", *flags]
            await anyio.run_process(command, cwd=cluster.workspace.directory)
            return time.monotonic() - began

        await bench.add_nodes()
        theirs = upstream.Upstream(partial(store, bench.api))
        group = RoleBasedGroup.resource.type_fields | {"spec": {"roles": Shape().roles(1)}}
        await for_each(
            range(options.groups), lambda n: theirs.add(group | {"metadata": {"name": f"group-{n}"}})
        )
        before = await eventually(pods, "the pods to be Ready", 600)
        figures = {"dry_run_seconds": await timed("--dry-run"), "adopt_seconds": await timed("--yes")}
        await bench.start(options.operator)
        await bench.rest()
        await bench.stop()
        return figures | {"groups": options.groups, "pods_replaced": len(before - await pods())}
