"""A constrained instance is never split, keeps no half of its nodes, and waits only if it must."""

import math
from collections import Counter

from tests.simulation.checks.check import MOMENT, Check, Doubt
from tests.simulation.workload import CONSTRAINTS
from tests.simulation.world.cluster import is_finished, is_true, node_of
from tests.simulation.world.nodes import GPU
from tests.support.racks import BLOCK, RACK

_PATIENCE = 15
"""From docs/topology.md: how long pods may find no node, the longest rest, and between looks for room."""
_LONGEST_REST, _LOOK = 300, 10


class Topology(Check):
    def __init__(self, judge):
        super().__init__(judge)
        self._domains = {}
        """By node, and kept after it has gone."""
        self._last_setback = -math.inf
        self._last_exit = -math.inf
        if self.world.nodes.racks:
            self.cluster.on("pods", self._pod_changed)
            self.cluster.on("nodes", self._node_changed)
            for node in self.cluster.list("nodes"):
                self._node_changed(None, node)

    def _node_changed(self, old, new):
        if new:
            self._domains[new.key.name] = new.meta["labels"]

    def _pod_changed(self, old, new):
        if new is None and node_of(old):
            self._last_exit = self.cluster.now
        elif new is None and not _is_gated(old):
            self._last_setback = self.cluster.now

    def instance_changed(self, role, instance):
        if not self._domains:
            return
        if len(racks := self._spanned(RACK, _under("rack", instance.live))) > 1:
            self.fail("topology-split", f"{instance.name} is in the racks {racks}")
        whole = (each for r in role.group.roles.values() for each in r.instances.values() if each.whole)
        if len(blocks := self._spanned(BLOCK, _under("block", [p for e in whole for p in e.live]))) > 1:
            self.fail("topology-split", f"{role.group.name} is in the blocks {blocks}")

    def _spanned(self, level, pods):
        return sorted({self._domains[pod.node][level] for pod in pods if pod.node})

    def role_at_rest(self, role):
        for instance in role.instances.values() if self._domains else ():
            pods = _under("rack", instance.live) or _under("block", instance.live)
            if not pods or all(pod.node for pod in pods) or not instance.whole or instance.tampered:
                continue
            excuse = max(self.judge.refusals.excuse(), self._exits_until())
            subject = f"{instance.name} ({min(pod.uid for pod in pods)})"
            if any(pod.node for pod in pods):
                message = "it keeps some nodes, and lacks others"
                yield Doubt("topology-stranded", subject, message, _PATIENCE + 2 * MOMENT, excuse)
            elif all(_is_gated(pod.stored) for pod in pods) and self._has_room(pods):
                excuse = max(excuse, self._last_setback + _LONGEST_REST)
                yield Doubt(
                    "topology-waits", subject, "it waits though a rack has room", _LOOK + MOMENT, excuse
                )

    def _exits_until(self):
        """A pod that is terminating may be about to leave its room to the one that lacks it."""
        return math.inf if any(pod.deleting for pod in self.cluster.list("pods")) else self._last_exit

    def _has_room(self, pods):
        """Only where nothing else is in the way: a rule, a gang, or pods that the scheduler has in hand."""
        everyone = [pod for pod in self.cluster.list("pods") if not is_finished(pod)]
        in_hand = any(not node_of(pod) and not _is_gated(pod) for pod in everyone)
        if in_hand or self.cluster.list("podgroups"):
            return False
        roles = (role for group in self.judge.groups.values() for role in group.roles.values())
        instances = [each for role in roles for each in role.instances.values()]
        if not all(each.whole for each in instances):
            return False  # room is kept for the pods that an instance has yet to get
        if any(_under("near", each.live) or _under("block", each.live) for each in instances):
            return False  # and for the instances that a rule has yet to get
        used, free = Counter(map(node_of, everyone)), Counter()
        for node in self.cluster.list("nodes"):
            spec = node.body["spec"]
            if is_true(node, "Ready") and not spec.get("unschedulable") and not spec.get("taints"):
                free[node.meta["labels"][RACK]] += (
                    int(node.body["status"]["allocatable"][GPU]) - used[node.key.name]
                )
        return max(free.values(), default=0) >= len(pods)


def _under(level, pods):
    return [pod for pod in pods if level in pod.stored.meta["annotations"].get(CONSTRAINTS, "")]


def _is_gated(stored):
    return bool(stored.body["spec"].get("schedulingGates"))
