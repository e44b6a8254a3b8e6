"""Idle GPUs: what a rollout costs on a full fleet, when a pull takes as long as a model load."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from bench.census import Census, census
from bench.groups import KIND
from bench.options import Figures, Options
from bench.rig import Rig, read_crds, rig
from understudy.controllers.api.controls import PRE_PULL
from understudy.controllers.api.crds import definitions
from understudy.controllers.api.group import API_VERSION
from understudy.controllers.api.labels import INSTANCE_NAME
from understudy.runtime.objects import Json
from understudy.runtime.testing.pods import is_ready
from understudy.runtime.testing.recorder import is_serving

_ROLES, _REPLICAS, _SIZE = ("prefill", "decode"), 3, 2
_INSTANCES = len(_ROLES) * _REPLICAS
_GPUS = {"nvidia.com/gpu": "8"}


class State(NamedTuple):
    instance: str
    """Empty for a pod that only pulls."""
    serves: bool
    image: str


History = Sequence[tuple[float, str, State | None]]


async def ours(options: Options) -> Figures:
    return await _run(options, options.operator, definitions(), {"plain": {}, "pre_pull": {PRE_PULL: "true"}})


async def peer(options: Options) -> Figures:
    return await _run(options, options.peer, read_crds(options.peer_crds), {"plain": {}})


async def _run(
    options: Options, command: Sequence[str], crds: Sequence[Json], settings: dict[str, dict[str, str]]
) -> Figures:
    async with rig(crds, options) as bench, census(bench.api, "pods", _state) as pods:
        nodes = [f"node-{n}" for n in range(_INSTANCES * _SIZE)]
        for node in nodes:
            await bench.sim.add_node(node, capacity=_GPUS)
        await bench.start(command)
        image = variable = 0
        await _release(bench, pods, image, variable, {})
        for node in nodes:
            await bench.sim.configure("nodes", node, ready_delay=options.load, pull_delay=options.load)

        gaps: list[float] = []
        for setting, annotations in settings.items():
            for change in ("in_place", "recreate"):
                image, variable, start = image + 1, variable + (change == "recreate"), len(pods.history)
                await _release(bench, pods, image, variable, annotations)
                bench.figures[f"{setting}_{change}_lost"] = instance_seconds_lost(pods.history, start)
                gaps += successor_gaps(pods.history, start)
        await bench.stop()
        return bench.figures | {"gap_ms": 1000 * statistics.median(gaps), "longest_gap_ms": 1000 * max(gaps)}


def instance_seconds_lost(history: History, start: int) -> float:
    """From the entry at `start` on. An instance serves while all its pods do."""
    states: dict[str, State | None] = {}
    lost, missing, last = 0.0, 0, 0.0
    for place, (moment, uid, state) in enumerate(history):
        lost += missing * (moment - last) * (place > start)
        states[uid], last = state, moment
        serving = Counter(each.instance for each in states.values() if each and each.instance and each.serves)
        missing = max(0, _INSTANCES - sum(count == _SIZE for count in serving.values()))
    return lost


def successor_gaps(history: History, start: int) -> Iterator[float]:
    """For each instance that lost all its pods: the seconds until it had all its new ones."""
    instance_of: dict[str, str] = {}
    present: dict[str, set[str]] = defaultdict(set)
    emptied: dict[str, float] = {}
    for place, (moment, uid, state) in enumerate(history):
        instance = instance_of.setdefault(uid, state.instance if state else "")
        (present[instance].add if state else present[instance].discard)(uid)
        if instance and place >= start and not present[instance]:
            emptied[instance] = moment
        elif instance in emptied and len(present[instance]) == _SIZE:
            yield moment - emptied.pop(instance)


async def _release(
    bench: Rig, pods: Census[State], image: int, variable: int, annotations: dict[str, str]
) -> None:
    container = {
        "name": "main",
        "image": f"engine:{image}",
        "env": [{"name": "VERSION", "value": str(variable)}],
        "resources": {"limits": _GPUS},
    }
    pattern = {"size": _SIZE, "template": {"spec": {"containers": [container]}}}
    roles = [{"name": name, "replicas": _REPLICAS, "leaderWorkerPattern": pattern} for name in _ROLES]
    metadata = {"name": "llm", "annotations": annotations}
    await bench.api.apply(
        {"apiVersion": API_VERSION, "kind": "RoleBasedGroup", "metadata": metadata, "spec": {"roles": roles}}
    )
    instances = (f"llm-{role}-{n}" for role in _ROLES for n in range(_REPLICAS))
    await pods.reaches({State(each, True, f"engine:{image}"): _SIZE for each in instances})
    async with census(bench.api, KIND, is_ready) as groups:
        await groups.reaches({True: 1})


def _state(pod: Json) -> State:
    """A patched pod says Ready until its kubelet acts, so the image is the one that runs."""
    running = pod["status"].get("containerStatuses", [{}])[0].get("image", "")
    return State(pod["metadata"]["labels"].get(INSTANCE_NAME, ""), is_serving(pod), running)
