"""Topology: instances of three whole nodes, on racks whose free nodes hold exactly that many.

They are placed by the real scheduler: under a constraint, as one group and as a group each, and then by plain
pod affinity.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import cycle

import anyio

from bench import drain
from bench.census import census
from bench.options import Figures, Options
from bench.rig import Rig, rig
from understudy.controllers.api import labels
from understudy.controllers.api.crds import definitions
from understudy.controllers.api.group import API_VERSION
from understudy.runtime.objects import Json
from understudy.runtime.tasks import for_each

RACK = "example.com/rack"
GPU = "nvidia.com/gpu"
SIZE = 3
NODES_IN_A_RACK = 8
_FREE_NODES = (5, 2, 7, 3, 8, 1, 4, 6)
_QUIET_PERIODS = 6
"""By default 12 s, in which the scheduler has tried every pending pod again."""

WAYS = {"group": "one group", "groups": "a group each", "affinity": "plain pod affinity"}


async def ours(options: Options) -> Figures:
    async with rig(definitions(), options) as bench:
        count = bench.figures["instances"] = options.packed_instances
        racks = await _add_racks(bench, count)
        await bench.start(options.operator)
        await anyio.sleep(drain.NEW_CRD_SECONDS)
        await _place(bench, "group", [group("llm", count)], racks)
        await _place(bench, "groups", [group(f"llm-{n}", 1) for n in range(count)], racks)
        await _place(bench, "affinity", [group("llm", count, by_affinity=True)], racks)
        await bench.stop()
    return bench.figures


def free_nodes(instances: int) -> Iterator[int]:
    """For each rack, until they hold that many instances and no more."""
    for free in cycle(_FREE_NODES):
        if instances <= 0:
            return
        yield min(free, instances * SIZE + SIZE - 1)
        instances -= free // SIZE


def group(name: str, replicas: int, *, by_affinity: bool = False) -> Json:
    spec: Json = {"containers": [_container(8)]}
    role: Json = {"name": "engine", "replicas": replicas}
    if by_affinity:
        term = {"topologyKey": RACK, "labelSelector": {}, "matchLabelKeys": [labels.INSTANCE_NAME]}
        spec["affinity"] = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    else:
        role["instanceTopologyConstraint"] = {"pack": {"required": RACK}}
    role["leaderWorkerPattern"] = {"size": SIZE, "template": {"spec": spec}}
    metadata = {"name": name}
    return {
        "apiVersion": API_VERSION,
        "kind": "RoleBasedGroup",
        "metadata": metadata,
        "spec": {"roles": [role]},
    }


def outcomes(pods: list[Json], racks: dict[str, str]) -> Counter[str]:
    """Instances that are `whole` in one rack, `split` over several, `stranded` with a part, or `waiting`."""
    instances = defaultdict(list)
    for pod in pods:
        instances[pod["metadata"]["labels"][labels.INSTANCE_NAME]].append(pod["spec"].get("nodeName"))
    found = Counter[str]()
    for nodes in instances.values():
        bound = [racks[node] for node in nodes if node]
        state = "whole" if len(bound) == SIZE else "stranded" if bound else "waiting"
        found["split" if len(set(bound)) > 1 else state] += 1
        found["idle_gpus"] += 8 * len(bound) * (state == "stranded")
    return found


async def _add_racks(bench: Rig, instances: int) -> dict[str, str]:
    """The rack of each node. One that is not free has another tenant's pod on half its GPUs."""
    racks: dict[str, str] = {}
    busy = []
    for rack, free in enumerate(free_nodes(instances)):
        names = [f"node-{rack}-{n}" for n in range(NODES_IN_A_RACK)]
        racks |= dict.fromkeys(names, f"rack-{rack}")
        busy += names[free:]
    await for_each(racks, lambda n: bench.sim.add_node(n, labels={RACK: racks[n]}, capacity={GPU: "8"}))

    async def occupy(node: str) -> None:
        spec = {"nodeName": node, "containers": [_container(4)]}
        await bench.api.create({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": node}, "spec": spec})

    await for_each(busy, occupy)
    bench.figures["racks"] = len(set(racks.values()))
    return racks


async def _place(bench: Rig, way: str, groups: list[Json], racks: dict[str, str]) -> None:
    def state(pod: Json) -> str:
        is_ours = labels.GROUP_NAME in pod["metadata"].get("labels", {})
        has_verdict = any(
            each.get("reason") == "Unschedulable" for each in pod["status"].get("conditions", ())
        )
        return "other" if not is_ours else "bound" if "nodeName" in pod["spec"] else f"refused={has_verdict}"

    wanted = bench.options.packed_instances * SIZE
    async with census(bench.api, "pods", state) as pods:
        async with bench.step(way):
            await for_each(groups, bench.api.create)
            await pods.until(lambda: pods.counts["bound"] + pods.counts["refused=True"] == wanted)
        changes = 0
        while pods.counts["bound"] < wanted and changes != (changes := len(pods.history)):
            await anyio.sleep(_QUIET_PERIODS * bench.options.quiet)
        found = outcomes(await bench.api.list("pods", labels.GROUP_NAME), racks)
        bench.figures |= {
            f"{way}_{n}": found[n] for n in ("whole", "split", "stranded", "waiting", "idle_gpus")
        }
        await bench.api.delete("rolebasedgroups")
        await pods.until(lambda: (+pods.counts).keys() <= {"other"})
    async with census(bench.api, "rolebasedgroups", bool) as left:
        await left.reaches({})


def _container(gpus: int) -> Json:
    return {"name": "main", "image": "engine:1", "resources": {"limits": {GPU: str(gpus)}}}
