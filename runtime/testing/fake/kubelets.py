"""A scheduler and kubelets for the fake cluster, on the same pod logic as the local cluster's."""

import math
from collections import Counter

import anyio

from understudy.runtime.objects import Json, Key
from understudy.runtime.testing import pods
from understudy.runtime.testing.fake.api import Api
from understudy.runtime.testing.fake.filters import selector_matches
from understudy.runtime.testing.fake.kinds import NODE, POD
from understudy.runtime.testing.fake.registry import Write
from understudy.runtime.testing.fake.storage import Change, Stored
from understudy.runtime.testing.images import ImageCache

_STATUS = Write("kubelet", "status")
_UNSCHEDULABLE = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}


class Kubelets:
    """Puts each pod on the emptiest node that its `nodeSelector` and tolerations allow.

    Required node affinity counts too. Pod affinity, resources and volumes play no part.
    """

    def __init__(self, api: Api) -> None:
        self._api = api
        self._registry = api.registry
        self._due: dict[Key, float] = {}
        self._load: Counter[str] = Counter()
        self._images = ImageCache()
        self._wake = anyio.Event()
        for pod in api.storage.list(POD):
            self._observe(Change(0, None, pod))
        api.storage.listeners.append(self._observe)

    async def run(self) -> None:
        while True:
            self._wake = anyio.Event()
            for key in [key for key, due in self._due.items() if due <= anyio.current_time()]:
                del self._due[key]
                if pod := self._api.storage.get(POD, key):
                    self._step(pod)
            self._api.collector.run()
            with anyio.CancelScope(deadline=min(self._due.values(), default=math.inf)):
                await self._wake.wait()

    def _observe(self, change: Change) -> None:
        for stored, count in ((change.old, -1), (change.new, 1)):
            if stored and stored.kind is POD:
                self._load[stored.body["spec"].get("nodeName", "")] += count
        if change.new and change.new.kind in (POD, NODE):
            affected = [change.new] if change.new.kind is POD else self._api.storage.list(POD)
            self._due |= {pod.key: 0 for pod in affected}
            self._wake.set()

    def _step(self, pod: Stored) -> None:
        if not (node_name := pod.body["spec"].get("nodeName")):
            if not (pod.deleting or pod.body["spec"].get("schedulingGates")):
                self._schedule(pod)
        elif node := self._api.storage.get(NODE, Key("", node_name)):
            step = pods.next_step(pod.body, node.body, self._registry.clock.now(), self._images)
            if step.again_in is not None:
                self._due[pod.key] = anyio.current_time() + step.again_in
            if step.delete:
                self._registry.delete(pod, {"gracePeriodSeconds": 0})
            elif step.status is not None:
                self._registry.update(pod, pod.body | {"status": step.status}, _STATUS)

    def _schedule(self, pod: Stored) -> None:
        spec, status = pod.body["spec"], pod.body["status"]
        names = [node.key.name for node in self._api.storage.list(NODE) if fits(spec, node)]
        if names:
            bound = spec | {"nodeName": min(names, key=self._load.__getitem__)}
            self._api.storage.put(Stored(POD, pod.body | {"spec": bound}, pod.owners))
        elif _UNSCHEDULABLE not in (conditions := status.get("conditions", [])):
            others = [condition for condition in conditions if condition["type"] != "PodScheduled"]
            status = status | {"conditions": [*others, _UNSCHEDULABLE]}
            self._registry.update(pod, pod.body | {"status": status}, Write("kube-scheduler", "status"))


def fits(spec: Json, node: Stored) -> bool:
    """Whether a pod may be placed on the node, if it has room."""
    taints = [taint for taint in node.body["spec"].get("taints", ()) if taint["effect"] != "PreferNoSchedule"]
    tolerated = {toleration.get("key") for toleration in spec.get("tolerations", ())}
    return (
        pods.is_ready(node.body)
        and not node.body["spec"].get("unschedulable")
        and spec.get("nodeSelector", {}).items() <= node.meta.get("labels", {}).items()
        and all(tolerated & {None, taint["key"]} for taint in taints)
        and _has_affinity(spec, node)
    )


def _has_affinity(spec: Json, node: Stored) -> bool:
    affinity = spec.get("affinity", {}).get("nodeAffinity", {})
    if not (required := affinity.get("requiredDuringSchedulingIgnoredDuringExecution")):
        return True
    return any(
        selector_matches({"matchExpressions": term.get("matchExpressions", [])}, node.meta.get("labels", {}))
        and selector_matches(
            {"matchExpressions": term.get("matchFields", [])}, {"metadata.name": node.key.name}
        )
        for term in required["nodeSelectorTerms"]
    )
