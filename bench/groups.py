"""A fleet of RoleBasedGroups, driven and judged through what any operator of that API shows."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import NamedTuple

from bench.census import Census, census
from bench.rig import Rig
from understudy.controllers.api.labels import INSTANCE_NAME
from understudy.runtime.objects import Json
from understudy.runtime.tasks import for_each
from understudy.runtime.testing.pods import is_ready
from understudy.runtime.testing.recorder import is_serving

KIND = "rolebasedgroups"
_INSTANCE_SIZE = 2
_VARIABLE = "VERSION"


class State(NamedTuple):
    ready: bool
    version: int
    """A pod's variable, or a group's generation. Both start at 1, and each rollout adds 1."""


@dataclass(frozen=True)
class Shape:
    """`prefill` and `decode` with this many instances each, and a router that depends on both."""

    instances: int = 2
    max_unavailable: int = 1
    max_surge: int = 0
    options: int = 0
    """Further variables in each template, and as many arguments."""

    @property
    def pods(self) -> int:
        return 2 * self.instances * _INSTANCE_SIZE + 1

    def template(self, version: int) -> Json:
        env = [{"name": _VARIABLE, "value": str(version)}]
        env += ({"name": f"ENGINE_OPTION_{n}", "value": f"some value {n}"} for n in range(self.options))
        args = {"args": [f"--engine-option-{n}=value" for n in range(self.options)]} if self.options else {}
        return {"spec": {"containers": [{"name": "main", "image": "engine:1", "env": env, **args}]}}

    def roles(self, version: int) -> list[Json]:
        engine = {
            "replicas": self.instances,
            "rolloutStrategy": {
                "rollingUpdate": {"maxUnavailable": self.max_unavailable, "maxSurge": self.max_surge}
            },
            "leaderWorkerPattern": {"size": _INSTANCE_SIZE, "template": self.template(version)},
        }
        router = {
            "dependencies": ["prefill", "decode"],
            "standalonePattern": {"template": self.template(version)},
        }
        return [{"name": "prefill", **engine}, {"name": "decode", **engine}, {"name": "router", **router}]


class Fleet:
    """Each step returns once the pods show it done, and the groups' status agrees."""

    def __init__(self, rig: Rig, size: int, shape: Shape, pods: Census[State], groups: Census[State]) -> None:
        self.names = [f"group-{n:04}" for n in range(size)]
        self.pod_count = size * shape.pods
        self.pods = pods
        self.version = 1
        self._api, self._sim, self._shape, self._groups = rig.api, rig.sim, shape, groups

    async def create_bare_pods(self) -> None:
        pod = {"apiVersion": "v1", "kind": "Pod", **self._shape.template(self.version)}
        names = [f"bare-{n}" for n in range(self.pod_count)]
        await for_each(names, lambda name: self._api.create(pod | {"metadata": {"name": name}}))
        await self.pods.reaches({State(True, self.version): self.pod_count})

    async def delete_bare_pods(self) -> None:
        names = [f"bare-{n}" for n in range(self.pod_count)]
        await for_each(names, lambda name: self._api.delete("pods", name, gracePeriodSeconds=0))
        await self.pods.reaches({})

    async def create(self) -> None:
        await self.submit()
        await self.ready()

    async def submit(self) -> None:
        spec = {"roles": self._shape.roles(self.version)}
        group = {"apiVersion": "workloads.x-k8s.io/v1alpha2", "kind": "RoleBasedGroup", "spec": spec}
        await for_each(self.names, lambda name: self._api.create(group | {"metadata": {"name": name}}))

    async def roll_out(self) -> None:
        await self.change_variable(self.names)
        await self.ready()

    async def change_variable(self, names: Sequence[str]) -> None:
        self.version += 1
        patch = {"spec": {"roles": self._shape.roles(self.version)}}
        await for_each(names, lambda name: self._api.patch(KIND, name, patch))

    async def ready(self) -> None:
        done = State(True, self.version)
        await self.pods.reaches({done: self.pod_count})
        await self._groups.reaches({done: len(self.names)})
        await self.pods.reaches({done: self.pod_count})

    async def instance_uids(self, group: str) -> set[str]:
        """The pods that `fail` gets replaced."""
        pods = await self._api.list("pods", f"{INSTANCE_NAME}={group}-decode-0")
        assert len(pods) == _INSTANCE_SIZE, f"{group}-decode-0 has {len(pods)} pods"
        return {pod["metadata"]["uid"] for pod in pods}

    async def fail(self, group: str) -> None:
        """Fails one worker."""
        await self._sim.fail(f"{group}-decode-0-1")

    async def replaced(self, uids: set[str]) -> None:
        await self.pods.until(lambda: not any(uid in self.pods.states for uid in uids))

    async def delete(self) -> None:
        await for_each(self.names, lambda name: self._api.delete(KIND, name))
        await self.pods.reaches({})
        await self._groups.reaches({})


@asynccontextmanager
async def fleet(rig: Rig, size: int, shape: Shape = Shape()) -> AsyncIterator[Fleet]:
    await rig.add_nodes()
    async with census(rig.api, "pods", _pod_state) as pods, census(rig.api, KIND, _group_state) as groups:
        yield Fleet(rig, size, shape, pods, groups)


def _pod_state(pod: Json) -> State:
    version = next(env["value"] for env in pod["spec"]["containers"][0]["env"] if env["name"] == _VARIABLE)
    return State(is_serving(pod), int(version))


def _group_state(group: Json) -> State:
    return State(is_ready(group), group["metadata"]["generation"])
