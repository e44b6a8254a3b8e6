"""Nodes for the simulated kubelets, and the things that can go wrong with them and their pods."""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime

from understudy.runtime.objects import Json
from understudy.runtime.testing import pods
from understudy.runtime.testing.api import Api, ApiError
from understudy.runtime.testing.images import PULL_DELAY
from understudy.runtime.testing.waiting import eventually

_UNREACHABLE = "node.kubernetes.io/unreachable"


class Simulation:
    """Pods are named within the client's namespace."""

    def __init__(self, api: Api) -> None:
        self._api = api

    async def add_node(
        self,
        name: str,
        *,
        labels: Mapping[str, str] | None = None,
        capacity: Mapping[str, str] | None = None,
        ready_delay: float = 0,
        stop_delay: float = 0,
    ) -> Json:
        """A Ready node, with room for anything unless `capacity` says otherwise."""
        resources = {**pods.ROOM_FOR_ANYTHING, **(capacity or {})}
        labels = {"kubernetes.io/os": "linux", **(labels or {})}
        metadata = pods.node_metadata(name, labels, ready_delay, stop_delay)
        status = {"capacity": resources, "allocatable": resources, "conditions": [_ready("True")]}
        return await self._api.create(
            {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status}
        )

    async def configure(
        self,
        kind: str,
        name: str,
        *,
        behaviour: str | None = None,
        ready_delay: float | None = None,
        stop_delay: float | None = None,
        pull_delay: float | None = None,
    ) -> None:
        """Changes how one pod behaves from now on, or all those of one node."""
        settings = {
            pods.BEHAVIOUR: behaviour and pods.Behaviour(behaviour),
            pods.READY_DELAY: ready_delay,
            pods.STOP_DELAY: stop_delay,
            PULL_DELAY: pull_delay,
        }
        annotations = {key: str(value) for key, value in settings.items() if value is not None}
        await self._api.patch(kind, name, {"metadata": {"annotations": annotations}})

    async def crash(self, pod: str, container: str | None = None) -> None:
        """One container exits and is restarted: its `restartCount` rises by one."""
        await self._change_status(pod, lambda live, now: pods.crashed(live, now, container))

    async def fail(self, pod: str, reason: str = "Evicted") -> None:
        await self._change_status(pod, lambda live, now: pods.finished(live, now, 1, reason))

    async def succeed(self, pod: str) -> None:
        await self._change_status(pod, lambda live, now: pods.finished(live, now, 0))

    async def kill_node(self, name: str) -> None:
        """Its pods turn unready, and once deleted they stay Terminating, as when a machine is lost."""
        await self._set_node_health(name, "Unknown", [{"key": _UNREACHABLE, "effect": "NoSchedule"}])

        # Again and again, because a kubelet that has not heard of its death makes the pod Ready.
        async def pods_are_unready() -> bool:
            on_node = await self._api.list("pods", namespace="", fieldSelector=f"spec.nodeName={name}")
            ready = [pod["metadata"] for pod in on_node if pods.is_ready(pod)]
            for metadata in ready:
                await self._change_status(metadata["name"], pods.unreachable, metadata["namespace"])
            return not ready

        await eventually(pods_are_unready)

    async def revive_node(self, name: str) -> None:
        await self._set_node_health(name, "True", [])

    async def _set_node_health(self, name: str, ready: str, taints: list[Json]) -> None:
        node = await self._api.patch("nodes/status", name, {"status": {"conditions": [_ready(ready)]}})
        others = [taint for taint in node["spec"].get("taints", ()) if taint["key"] != _UNREACHABLE]
        await self._api.patch("nodes", name, {"spec": {"taints": others + taints}})

    async def _change_status(
        self, name: str, change: Callable[[Json, datetime], Json], namespace: str | None = None
    ) -> None:
        path = await self._api.path("pods/status", name, namespace)

        async def status_is_written() -> bool:
            pod = await self._api.request("GET", path)
            try:
                await self._api.request("PUT", path, pod | {"status": change(pod, datetime.now(UTC))})
            except ApiError as error:
                if error.code != 409:
                    raise
                return False
            return True

        await eventually(status_is_written)


def _ready(status: str) -> Json:
    return {"type": "Ready", "status": status, "lastTransitionTime": datetime.now(UTC).replace(microsecond=0)}
