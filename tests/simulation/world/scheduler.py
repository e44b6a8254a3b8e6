"""Places pods on nodes with free GPUs, and a gang's pods together or not at all."""

from collections import defaultdict

from tests.simulation.world.cluster import conditions_of, is_finished, node_of
from tests.simulation.world.nodes import GPU
from tests.support.racks import RACK
from understudy.runtime.testing import pods
from understudy.runtime.testing.fake.filters import selector_matches
from understudy.runtime.testing.fake.kubelets import fits

GANG = "scheduling.x-k8s.io/pod-group"
_LAG = 0.013


class Scheduler:
    def __init__(self, cluster, packs=False):
        self._cluster = cluster
        self._choose = min if packs else max
        self._jammed = set()
        cluster.on("pods", self._pod_changed)
        cluster.on("nodes", self._wake)
        cluster.on("podgroups", self._wake)

    def jam(self, node, jammed=True):
        (self._jammed.add if jammed else self._jammed.discard)(node)
        self._wake()

    def _pod_changed(self, old, new):
        if not old or not new or is_finished(new) or _is_gated(old) != _is_gated(new):
            self._wake()

    def _wake(self, *_):
        self._cluster.soon(_LAG, self._schedule)

    def _schedule(self):
        active = [pod for pod in self._cluster.list("pods") if not is_finished(pod)]
        waiting = defaultdict(list)
        for pod in active:
            if not node_of(pod) and not pod.deleting and not _is_gated(pod):
                waiting[_gang_of(pod)].append(pod)
        if not waiting:
            return
        nodes = [node for node in self._cluster.list("nodes") if node.key.name not in self._jammed]
        free = {node.key.name: int(node.body["status"]["allocatable"][GPU]) for node in nodes}
        for pod in active:
            if node_of(pod) in free:
                free[node_of(pod)] -= _gpus_of(pod)
        for gang, members in waiting.items():
            places, left = _place(members, nodes, free, self._choose)
            if gang and not self._is_complete(gang, len(places), active):
                places, left = {}, free
            free = left
            for pod in members:
                self._report(pod, places.get(pod))

    def _is_complete(self, gang, placed_now, active):
        namespace, name = gang
        pod_group = self._cluster.get("podgroups", name, namespace)
        placed = placed_now + sum(_gang_of(pod) == gang and bool(node_of(pod)) for pod in active)
        return pod_group is not None and placed >= pod_group.body["spec"].get("minMember", 0)

    def _report(self, pod, node):
        conditions = conditions_of(pod)
        scheduled = {"type": "PodScheduled", "lastTransitionTime": pods.timestamp(self._cluster.clock.now())}
        if node:
            spec, scheduled = pod.body["spec"] | {"nodeName": node}, scheduled | {"status": "True"}
        elif "PodScheduled" not in conditions or "message" in conditions["PodScheduled"]:
            spec, scheduled = pod.body["spec"], scheduled | {"status": "False", "reason": "Unschedulable"}
        else:
            return
        conditions["PodScheduled"] = scheduled
        status = pod.body["status"] | {"conditions": list(conditions.values())}
        self._cluster.replace(pod, spec=spec, status=status)


def _place(members, nodes, free, choose):
    """The node of each pod that fits, and the GPUs that are then left."""
    places, left = {}, dict(free)
    for pod in members:
        gpus = _gpus_of(pod)
        fitting = [node for node in nodes if left[node.key.name] >= gpus and fits(pod.body["spec"], node)]
        scores = {node.key.name: _liking(pod, node) for node in fitting}
        if names := [name for name, score in scores.items() if score == max(scores.values())]:
            places[pod] = choose(names, key=left.get)
            left[places[pod]] -= gpus
    return places, left


def _liking(pod, node):
    """Preferences count only in a world with racks. Elsewhere, stories show that nothing depends on them."""
    given, affinity = node.meta["labels"], pod.body["spec"].get("affinity", {}).get("nodeAffinity", {})
    terms = affinity.get("preferredDuringSchedulingIgnoredDuringExecution", ()) if RACK in given else ()
    return sum(term["weight"] for term in terms if selector_matches(term["preference"], given))


def _is_gated(pod):
    return bool(pod.body["spec"].get("schedulingGates"))


def _gang_of(pod):
    name = pod.meta.get("labels", {}).get(GANG)
    return name and (pod.key.namespace, name)


def _gpus_of(pod):
    spec = pod.body["spec"]
    containers = (*spec.get("initContainers", ()), *spec["containers"])
    return sum(int(each.get("resources", {}).get("limits", {}).get(GPU, 0)) for each in containers)
