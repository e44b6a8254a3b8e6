"""No pod is held until its machine stops, and none is deleted for that before it has to be."""

import math

from tests.simulation.checks.check import MOMENT, Check
from tests.simulation.world.cluster import is_finished
from understudy.controllers.api.surge import OPT_IN

STOPS_AT = "sim.understudy.dev/stops-at"
"""Annotation on a node that has had a spot notice. The operator does not read it."""
_NOTICE = 120
_MARGIN = 10


def stop_time(node):
    return float(node.meta.get("annotations", {}).get(STOPS_AT, math.inf)) if node else math.inf


def has_notice(cluster, instance):
    nodes = (cluster.get("nodes", pod.node) for pod in instance.pods.values() if pod.node)
    return any(stop_time(node) < math.inf for node in nodes)


def is_out_of_time(cluster, instance):
    """Whether one of its pods must begin to stop now, to have done so before its machine."""
    return any(
        cluster.now + pod.stored.body["spec"]["terminationGracePeriodSeconds"] + _MARGIN + 1
        >= stop_time(cluster.get("nodes", pod.node))
        for pod in instance.pods.values()
        if pod.node
    )


class SpotNotices(Check):
    def __init__(self, judge):
        super().__init__(judge)
        self._warned = {}
        """By node, the UIDs of the pods that it had at the notice."""
        self.cluster.on("nodes", self._node_changed)

    def _node_changed(self, old, new):
        name, pods_on = (new or old).key.name, self.world.kubelets.pods_on
        if stop_time(new) < stop_time(old):
            self._warned[name] = {pod.meta["uid"] for pod in pods_on(name)}
        if new or self.cluster.now < stop_time(old) - MOMENT:
            return
        if max(self.world.operator.up_since, self.judge.refusals.excuse()) > self.cluster.now - _NOTICE:
            return
        for pod in pods_on(name):
            group = self.judge.groups.get(pod.meta.get("ownerReferences", [{}])[0].get("uid"))
            is_opted_in = group and OPT_IN in group.stored.meta.get("annotations", ())
            if (
                is_opted_in
                and pod.meta["uid"] in self._warned[name]
                and not (pod.deleting or is_finished(pod))
            ):
                self.fail("stop-with-machine", f"{pod.key.name} had not been told to stop when {name} did")
