"""What goes on a pod to hold it back, to send it to a domain, or to say that it waits for one."""

from collections.abc import Mapping

import msgspec

from understudy.controllers.api import topology
from understudy.controllers.api.core import Pod
from understudy.controllers.rbg.objects.affinity import add_preference
from understudy.runtime.objects import Json

_WAITING = "Its instance waits for room in one topology domain."


def hold(pod: Json) -> None:
    """Adds the gate to a pod from a `PodMaker`."""
    gates, ours = pod["spec"].get("schedulingGates", []), {"name": topology.GATE}
    pod["spec"]["schedulingGates"] = gates if ours in gates else [*gates, ours]


def release(pod: Pod, node: str, pins: Mapping[str, str], preferences: Mapping[str, str]) -> Json:
    """A strategic patch. Kubernetes lets a pod's choice of nodes be narrowed for as long as it is gated."""
    added = {key: value for key, value in pins.items() if key not in pod.spec.node_selector}
    spec: Json = {"schedulingGates": [{"name": topology.GATE, "$patch": "delete"}]}
    if added:
        spec["nodeSelector"] = added
    if preferences:
        node_affinity = msgspec.json.decode(msgspec.json.encode(pod.spec.affinity.node_affinity))
        for key, value in preferences.items():
            add_preference(node_affinity, {"key": key, "operator": "In", "values": [value]})
        spec["affinity"] = {"nodeAffinity": node_affinity}
    annotations = {topology.PLANNED_NODE: node, topology.PINNED: ",".join(added)}
    return {"metadata": {"annotations": annotations}, "spec": spec}


def waiting(since: object, why: str) -> Json:
    """The scheduler never sees a gated pod, so we say in its stead that there is no room."""
    message = f"{_WAITING} {why}".strip()
    state = {"status": "False", "reason": "Unschedulable", "message": message, "lastTransitionTime": since}
    return {"status": {"conditions": [{"type": "PodScheduled", **state}]}}


def is_waiting(pod: Pod) -> bool:
    scheduled = pod.status.condition("PodScheduled")
    return scheduled is not None and scheduled.status == "False" and scheduled.message.startswith(_WAITING)
