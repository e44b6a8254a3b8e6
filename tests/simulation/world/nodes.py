"""Machines, and what the node lifecycle controller and the pod garbage collector do about lost ones."""

from tests.simulation.world.cluster import is_true
from tests.support.racks import BLOCK, RACK
from understudy.runtime.testing import pods
from understudy.runtime.testing.fake.kinds import NODE
from understudy.runtime.testing.fake.registry import Write
from understudy.runtime.testing.images import PULL_DELAY

GPU = "nvidia.com/gpu"

UNREACHABLE = "node.kubernetes.io/unreachable"
DEFAULT_TOLERATION = 300
"""Seconds for which a pod stays on an unreachable node, unless it says otherwise."""
ORPHAN_QUARANTINE = 40
"""Seconds from a Node's deletion until its pods are collected."""


class Nodes:
    def __init__(self, cluster, kubelets, *, start, stop, pull, noticed_after, racks=0):
        self.racks = racks
        self._cluster = cluster
        self._kubelets = kubelets
        self._delays = start, stop, pull
        self._noticed_after = noticed_after
        self._added = 0
        self._outages = {}
        """By node, a token for its present outage. Timers of an earlier outage do nothing."""

    def names(self):
        return [node.key.name for node in self._cluster.list("nodes")]

    def add(self, gpus):
        # No two nodes are equally fast, or the pods of an instance would always change together.
        start, stop, pull = (delay * (1 + self._added % 4 / 5) for delay in self._delays)
        rack = self._added % (self.racks or 1)
        domains = {RACK: f"r{rack}", BLOCK: f"b{rack // 2}"} if self.racks else {}
        metadata = pods.node_metadata(f"n{self._added}", domains, start, stop)
        metadata["annotations"][PULL_DELAY] = str(pull)
        status = {
            "allocatable": pods.ROOM_FOR_ANYTHING | {GPU: str(gpus)},
            "conditions": [self._ready("True")],
        }
        self._added += 1
        self._cluster.registry.create(NODE, "", {"metadata": metadata, "status": status}, Write("kubelet"))

    def cordon(self, name, cordoned=True):
        node = self._cluster.get("nodes", name)
        if node and node.body["spec"].get("unschedulable", False) != cordoned:
            self._cluster.replace(node, spec=node.body["spec"] | {"unschedulable": cordoned})

    def taint(self, name, key, *effects):
        """With no effects, it removes the taint."""
        if node := self._cluster.get("nodes", name):
            before = node.body["spec"].get("taints", [])
            taints = [each for each in before if each["key"] != key]
            taints += ({"key": key, "effect": effect} for effect in effects)
            if taints != before:
                self._cluster.replace(node, spec=node.body["spec"] | {"taints": taints})

    def disconnect(self, name):
        if name not in self._outages:
            self._outages[name] = outage = object()
            self._kubelets.silence(name)
            self._cluster.later(self._noticed_after, self._mark_unreachable, name, outage)

    def reconnect(self, name):
        if self._outages.pop(name, None):
            node = self._cluster.get("nodes", name)
            if not is_true(node, "Ready"):
                self._set_ready(node, "True")
                self.taint(name, UNREACHABLE)
            self._kubelets.resume(name)

    def reboot(self, name, *, forget_counts):
        """Ends an outage in which the machine restarted."""
        if name in self._outages:
            self._kubelets.restart_containers(name, forget_counts=forget_counts)
            self.reconnect(name)

    def remove(self, name):
        self._outages.pop(name, None)
        self._kubelets.silence(name)
        self._cluster.registry.delete(self._cluster.get("nodes", name), {})
        self._kubelets.harmed.update(pod.meta["uid"] for pod in self._kubelets.pods_on(name))
        self._cluster.later(ORPHAN_QUARANTINE, self._collect_pods, name)

    def _mark_unreachable(self, name, outage):
        if self._outages.get(name) is not outage:
            return
        cluster = self._cluster
        self._set_ready(cluster.get("nodes", name), "Unknown")
        self.taint(name, UNREACHABLE, "NoSchedule", "NoExecute")
        for pod in self._kubelets.pods_on(name):
            self._kubelets.harmed.add(pod.meta["uid"])
            if is_true(pod, "Ready"):
                cluster.replace(pod, status=pods.unreachable(pod.body, cluster.clock.now()))
            cluster.later(_tolerated_seconds(pod), self._evict, pod, name, outage)

    def _evict(self, earlier, node, outage):
        pod = self._cluster.get("pods", earlier.key.name, earlier.key.namespace)
        if self._outages.get(node) is outage and pod and pod.meta["uid"] == earlier.meta["uid"]:
            self._cluster.registry.delete(pod, {})

    def _collect_pods(self, node):
        cluster = self._cluster
        for pod in self._kubelets.pods_on(node):
            failed = cluster.replace(pod, status=pod.body["status"] | {"phase": "Failed"})
            cluster.registry.delete(failed, {"gracePeriodSeconds": 0})

    def _set_ready(self, node, status):
        self._cluster.replace(node, status=node.body["status"] | {"conditions": [self._ready(status)]})

    def _ready(self, status):
        now = pods.timestamp(self._cluster.clock.now())
        return {"type": "Ready", "status": status, "lastTransitionTime": now}


def _tolerated_seconds(pod):
    tolerations = pod.body["spec"].get("tolerations", ())
    own = (each["tolerationSeconds"] for each in tolerations if each.get("key") == UNREACHABLE)
    return next(own, DEFAULT_TOLERATION)
