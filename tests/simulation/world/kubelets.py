"""Kubelets that act a moment late, on the same pod logic as the local cluster's."""

from tests.simulation.world.cluster import is_finished, node_of
from understudy.runtime.testing import pods
from understudy.runtime.testing.images import ImageCache


class Kubelets:
    def __init__(self, cluster, lag):
        self.silent = set()
        """The nodes whose kubelet does not reach the API server."""
        self.harmed = set()
        """The UIDs of the pods that something other than the operator has disturbed."""
        self._cluster = cluster
        self._lag = lag
        self._images = ImageCache()
        self._failing_probes = set()
        self._is_reporting = False
        cluster.on("pods", self._pod_changed)

    def pods_on(self, node):
        return [pod for pod in self._cluster.list("pods") if node_of(pod) == node]

    def runs(self, pod):
        return pod.body["status"].get("phase") == "Running" and node_of(pod) not in self.silent

    def crash(self, pod, container=None):
        if self.runs(pod):
            self._harm(pod, pods.crashed(pod.body, self._cluster.clock.now(), container))

    def finish(self, pod, exit_code):
        if self.runs(pod):
            self._harm(pod, pods.finished(pod.body, self._cluster.clock.now(), exit_code))

    def fail_probe(self, pod):
        self.harmed.add(pod.meta["uid"])
        self._failing_probes.add(pod.meta["uid"])
        self._wake(pod.key)

    def pass_probe(self, pod):
        self._failing_probes.discard(pod.meta["uid"])
        self._wake(pod.key)

    def silence(self, node):
        self.silent.add(node)

    def resume(self, node):
        self.silent.discard(node)
        for pod in self.pods_on(node):
            self._wake(pod.key)

    def restart_containers(self, node, *, forget_counts):
        for pod in self.pods_on(node):
            if "containerStatuses" in pod.body["status"] and not is_finished(pod):
                now = self._cluster.clock.now()
                self._harm(pod, pods.rebooted(pod.body, now, forget_counts=forget_counts))

    def _harm(self, pod, status):
        self.harmed.add(pod.meta["uid"])
        self._cluster.replace(pod, status=status)

    def _pod_changed(self, old, new):
        if new and node_of(new) and not self._is_reporting:
            self._wake(new.key)

    def _wake(self, key):
        self._cluster.soon(self._lag, self._sync, key)

    def _sync(self, key):
        cluster = self._cluster
        pod = cluster.get("pods", key.name, key.namespace)
        if not pod or not node_of(pod) or node_of(pod) in self.silent:
            return
        body = pod.body
        if pod.meta["uid"] in self._failing_probes:
            body = pod.with_meta(annotations={pods.BEHAVIOUR: pods.Behaviour.NEVER_READY}).body
        step = pods.next_step(
            body, cluster.get("nodes", node_of(pod)).body, cluster.clock.now(), self._images
        )
        if step.again_in is not None:
            cluster.later(step.again_in, self._wake, key)
        if step.delete:
            if self.runs(pod):
                pod = cluster.replace(pod, status=pods.finished(pod.body, cluster.clock.now(), 0))
            cluster.registry.delete(pod, {"gracePeriodSeconds": 0})
        elif step.status is not None:
            self._is_reporting = True
            cluster.replace(pod, status=step.status)
            self._is_reporting = False
