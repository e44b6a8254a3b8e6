"""Growth: work that a user waits for, at a quarter of its size and then at all of it."""

import resource
import tempfile
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import anyio
import yaml

from bench import topology, upstream
from bench.adopt import store
from bench.census import census
from bench.groups import Shape
from bench.options import UNDERSTUDY, Figures, Options
from bench.rig import Rig, rig, say
from bench.topology import GPU, RACK
from understudy.commands.drain_plan import WOULD_BLOCK
from understudy.controllers.api import surge
from understudy.controllers.api.crds import definitions
from understudy.controllers.api.group import RoleBasedGroup
from understudy.runtime.objects import Json
from understudy.runtime.tasks import for_each
from understudy.runtime.testing.api import Api
from understudy.runtime.testing.pods import next_step
from understudy.runtime.testing.recorder import is_serving

WORK = {
    "drain_plan": ("`drain-plan` for a pool", "nodes"),
    "placement": ("Placing by topology", "instances"),
    "adopt": ("`adopt --dry-run`", "groups"),
    "validate": ("`validate`", "groups"),
    "validate_long": ("`validate`, long templates", "groups"),
}
"""The label and the unit of each. Figures are named like `adopt_quarter_seconds` and `adopt_full_size`."""

_GPUS_A_NODE = 8
_DAEMONS = 2
_IMAGES = 20
_GROUPS_A_FILE = 250
_OPTED_IN = {surge.OPT_IN: "enabled"}


async def ours(options: Options) -> Figures:
    groups = options.growth_groups
    figures = await _validate("validate", groups, Shape())
    figures |= await _validate("validate_long", groups, Shape(options=40))
    async with rig(definitions(), options) as bench:
        await bench.start(options.operator)
        await _plan_drains(bench, max(1, groups // 5))
        await _place(bench, max(1, groups // 2))
        figures |= bench.figures
    async with rig(upstream.crds(), options) as bench:
        await _adopt(bench, groups)
    return figures | bench.figures


def differing_group(number: int, shape: Shape) -> Json:
    """Fleet's, but no two templates of any groups are equal."""
    roles = shape.roles(number)
    for role in roles:
        pattern = role.get("leaderWorkerPattern") or role["standalonePattern"]
        [container] = pattern["template"]["spec"]["containers"]
        container["image"] = f"{role['name']}:{number % _IMAGES}"
    metadata = {"name": f"group-{number}"}
    return RoleBasedGroup.resource.type_fields | {"metadata": metadata, "spec": {"roles": roles}}


def _sizes(work: str, full: int) -> Iterator[tuple[str, range]]:
    """Each step's name, and the numbers that it adds to those before."""
    quarter = max(1, full // 4)
    yield f"{work}_quarter", range(quarter)
    yield f"{work}_full", range(quarter, full)


async def _run(step: str, size: int, *arguments: str | Path, says: str, times: int = 1) -> Figures:
    """Its output must hold `says` so many `times`, so that a quick refusal cannot pass for the work."""

    def cpu() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    began, cpu_before = time.monotonic(), cpu()
    done = await anyio.run_process([UNDERSTUDY, *arguments], check=False)
    seconds, used = time.monotonic() - began, cpu() - cpu_before
    if done.returncode not in (0, WOULD_BLOCK) or done.stdout.count(says.encode()) != times:
        raise RuntimeError(f"{step} ended with {done.returncode}:\n{(done.stdout + done.stderr)[-2000:]!r}")
    say(f"  {step}: size {size}, seconds {seconds:.2f}, cpu {used:.2f}")
    return {f"{step}_size": size, f"{step}_seconds": seconds, f"{step}_cpu": used}


async def _run_on(bench: Rig, step: str, size: int, *arguments: str, says: str, times: int) -> None:
    async with bench.step(step):
        kubeconfig = f"--kubeconfig={bench.cluster.kubeconfig}"
        figures = await _run(step, size, *arguments, kubeconfig, says=says, times=times)
    bench.figures |= figures


def _stop_all_but_the_server(bench: Rig) -> None:
    for name in bench.cluster.processes.keys() - {"etcd", "kube-apiserver"}:
        bench.cluster.processes.pop(name).end()


def write_groups(folder: Path, numbers: range, shape: Shape) -> None:
    for first in numbers[::_GROUPS_A_FILE]:
        last = min(first + _GROUPS_A_FILE, numbers.stop)
        groups = (differing_group(number, shape) for number in range(first, last))
        (folder / f"{first}.yaml").write_text(yaml.dump_all(groups, Dumper=yaml.CSafeDumper))


async def _validate(work: str, groups: int, shape: Shape) -> Figures:
    figures: Figures = {}
    with tempfile.TemporaryDirectory() as folder:
        for step, added in _sizes(work, groups):
            write_groups(Path(folder), added, shape)
            figures |= await _run(
                step, added.stop, "validate", folder, says=f"checked: {added.stop}, other kinds: 0, errors: 0"
            )
    return figures


def _workloads(number: int) -> list[Json]:
    """A node's worth of one-GPU pods that surge: by turns a group, and a Deployment with its budget."""
    name = f"workload-{number}"
    container = {"name": "main", "image": "engine:1", "resources": {"limits": {GPU: "1"}}}
    template = {"metadata": {"labels": {"app": name}}, "spec": {"containers": [container]}}
    metadata, selector = {"name": name, "annotations": _OPTED_IN}, {"matchLabels": {"app": name}}
    if number % 2:
        role = {"name": "engine", "replicas": _GPUS_A_NODE, "standalonePattern": {"template": template}}
        return [RoleBasedGroup.resource.type_fields | {"metadata": metadata, "spec": {"roles": [role]}}]
    spec = {"replicas": _GPUS_A_NODE, "selector": selector, "template": template}
    budget = {"minAvailable": _GPUS_A_NODE, "selector": selector}
    return [
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec},
        {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata, "spec": budget},
    ]


def _daemon_set(number: int) -> Json:
    own = {"app": f"daemon-{number}"}
    template = {"metadata": {"labels": own}, "spec": {"containers": [{"name": "main", "image": "agent:1"}]}}
    spec = {"selector": {"matchLabels": own}, "template": template}
    return {"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": own["app"]}, "spec": spec}


async def _plan_drains(bench: Rig, nodes: int) -> None:
    """The pool is full but for one node's worth of GPUs, so that room is hard to find."""
    add_node = partial(bench.sim.add_node, labels={"pool": "gpu"}, capacity={GPU: str(_GPUS_A_NODE)})
    await for_each([_daemon_set(n) for n in range(_DAEMONS)], bench.api.create)
    async with census(bench.api, "pods", is_serving) as pods:
        for step, added in _sizes("drain_plan", nodes):
            await for_each([f"pool-{n}" for n in added], add_node)
            await for_each([each for n in added if n for each in _workloads(n)], bench.api.create)
            await pods.reaches({True: added.stop * (_GPUS_A_NODE + _DAEMONS) - _GPUS_A_NODE})
            await bench.rest()
            command, daemons = ("drain-plan", "-l", "pool=gpu"), added.stop * _DAEMONS
            await _run_on(bench, step, added.stop, *command, says=" skip ", times=daemons)


async def _place(bench: Rig, instances: int) -> None:
    """One group, on racks that hold exactly its instances. No scheduler runs, since ours is the choice."""
    _stop_all_but_the_server(bench)

    def state(pod: Json) -> bool:
        return RACK in pod["spec"].get("nodeSelector", {}) and not pod["spec"].get("schedulingGates")

    async def add_node(rack_and_name: tuple[str, str]) -> None:
        rack, name = rack_and_name
        await bench.sim.add_node(name, labels={RACK: rack}, capacity={GPU: str(_GPUS_A_NODE)})

    racks = 0
    async with bench.cluster.api("placement") as api, census(api, "pods", state) as pods:
        await api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": api.namespace}})
        await api.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}})
        for step, added in _sizes("placement", instances):
            free = dict(enumerate(topology.free_nodes(len(added)), racks))
            racks += len(free)
            await for_each([(f"rack-{r}", f"node-{r}-{n}") for r in free for n in range(free[r])], add_node)
            await api.delete("rolebasedgroups")
            await api.delete("pods")
            await pods.reaches({})
            await bench.rest()
            async with bench.step(step):
                await api.create(topology.group(step.replace("_", "-"), added.stop))
                await pods.reaches({True: added.stop * topology.SIZE})
            bench.figures[f"{step}_size"] = added.stop


async def _store_running(api: Api, obj: Json) -> Json:
    """Also does a scheduler's and a kubelet's part, in one write."""
    if obj["kind"] != "Pod":
        return await store(api, obj)
    made = await api.create(obj | {"spec": obj["spec"] | {"nodeName": "node-0"}})
    status = next_step(made | {"status": made["status"] | obj["status"]}, None, datetime.now(UTC)).status
    return await api.request(
        "PUT", await api.path("pods/status", made["metadata"]["name"]), made | {"status": status}
    )


async def add_upstreams(bench: Rig, numbers: range, shape: Shape = Shape()) -> None:
    theirs = upstream.Upstream(partial(_store_running, bench.api))
    await for_each(numbers, lambda number: theirs.add(differing_group(number, shape)))


async def _adopt(bench: Rig, groups: int) -> None:
    _stop_all_but_the_server(bench)
    for step, added in _sizes("adopt", groups):
        await add_upstreams(bench, added)
        kept = f"keeps {Shape().pods} pods"
        await _run_on(bench, step, added.stop, "adopt", "--dry-run", says=kept, times=added.stop)
