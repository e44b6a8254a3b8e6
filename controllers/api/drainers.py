"""The programs that drain nodes, as far as a node's mark tells them apart."""

from collections.abc import Collection
from datetime import datetime, timedelta
from enum import StrEnum

from understudy.controllers.api.core import DO_NOT_DISRUPT, SAFE_TO_EVICT, Node, Pod
from understudy.controllers.api.durations import parse_duration
from understudy.controllers.api.scheduling import Taint

ADDED = "understudy.dev/added-annotations"
"""Annotation on a pod: which of the autoscalers' annotations we put on it, and must take off again."""
LONGEST_RETRY = timedelta(seconds=35)
"""Every known drainer retries an eviction within this. Argo Rollouts is the slowest, at 30 s."""

_SPOT_NOTICE = timedelta(seconds=120)
_LONGEST_GRACE = timedelta(seconds=60)
_MARGIN = timedelta(seconds=10)


class Drainer(StrEnum):
    CORDON = "Cordon"
    """kubectl, a cloud's upgrade, or a person who wants no drain at all."""
    CLUSTER_AUTOSCALER = "ClusterAutoscaler"
    KARPENTER = "Karpenter"
    TERMINATION_HANDLER = "NodeTerminationHandler"
    SPOT_INTERRUPTION = "SpotInterruption"
    """The same handler, with two minutes until the machine stops."""
    REBALANCE = "RebalanceRecommendation"
    """The same handler, which by default evicts nothing for it."""

    @property
    def comes_back(self) -> bool:
        """It takes its mark off when it gives up, and tries the node again later."""
        return self in (Drainer.CLUSTER_AUTOSCALER, Drainer.KARPENTER)

    def evicts(self, pod: Pod, now: datetime) -> bool:
        if self is Drainer.KARPENTER:
            taint = Taint("karpenter.sh/disrupted", effect="NoSchedule")
            return not (any(each.tolerates(taint) for each in pod.spec.tolerations) or _is_kept(pod, now))
        return self is not Drainer.REBALANCE


TAINTS = {
    "aws-node-termination-handler/spot-itn": Drainer.SPOT_INTERRUPTION,
    "aws-node-termination-handler/scheduled-maintenance": Drainer.TERMINATION_HANDLER,
    "aws-node-termination-handler/asg-lifecycle-termination": Drainer.TERMINATION_HANDLER,
    "karpenter.sh/disrupted": Drainer.KARPENTER,
    "karpenter.sh/disruption": Drainer.KARPENTER,
    "ToBeDeletedByClusterAutoscaler": Drainer.CLUSTER_AUTOSCALER,
    "aws-node-termination-handler/rebalance-recommendation": Drainer.REBALANCE,
}
"""Where a node has several, the first here counts."""


def drainer_of(node: Node | None) -> Drainer | None:
    """Who has marked the node for a drain, if anyone has."""
    if node is None:
        return None
    if present := {taint.key for taint in node.spec.taints} & TAINTS.keys():
        return next(drainer for key, drainer in TAINTS.items() if key in present)
    return Drainer.CORDON if node.spec.unschedulable else None


def is_drained(pod: Pod) -> bool:
    """Drainers leave the pods of DaemonSets, and the mirrors of static pods, where they are."""
    owner = pod.controller
    return owner is None or owner.kind not in ("DaemonSet", "Node")


def drainer_behind(user: str, runs_on: str | None, pod: Pod) -> Drainer | None:
    """By default the termination handler only cordons, so its user is all that tells it from kubectl.

    It then runs on each node, and evicts only in the machine's last two minutes. One that runs elsewhere
    reads a queue, and also drains machines that will go on running.
    """
    if "node-termination-handler" not in user.rpartition(":")[2]:
        return None
    is_local = runs_on in (None, pod.spec.node_name)
    return Drainer.SPOT_INTERRUPTION if is_local else Drainer.TERMINATION_HANDLER


def longest_hold(pod: Pod, *, has_leader: bool = False) -> timedelta:
    """How long after a two-minute notice the pod can stay, and still stop gracefully.

    A worker's time to stop goes to its leader, which needs it for the last requests.
    """
    grace = timedelta(seconds=0 if has_leader else pod.spec.termination_grace_period_seconds)
    return _SPOT_NOTICE - min(grace, _LONGEST_GRACE) - _MARGIN


def annotation_changes(pod: Pod, wanted: Collection[str]) -> dict[str, str | None]:
    """The patch that sets `wanted` to true, and removes those that we set earlier. The user's own stay."""
    annotations, ours = pod.metadata.annotations, _added_by_us(pod)
    kept = {key for key in wanted if key in ours or key not in annotations}
    changes: dict[str, str | None] = dict.fromkeys(kept - ours, "true")
    changes |= dict.fromkeys(ours - kept)
    if (listed := ",".join(sorted(kept)) or None) != annotations.get(ADDED):
        changes[ADDED] = listed
    return changes


def is_kept_by_us(pod: Pod) -> bool:
    """Karpenter passes over such a pod, so it is ours to evict."""
    return DO_NOT_DISRUPT in pod.metadata.annotations and DO_NOT_DISRUPT in _added_by_us(pod)


def _added_by_us(pod: Pod) -> set[str]:
    annotations = pod.metadata.annotations
    listed = annotations.get(ADDED, "").split(",")
    return {
        key for key in (SAFE_TO_EVICT, DO_NOT_DISRUPT) if key in listed and annotations.get(key) == "true"
    }


def _is_kept(pod: Pod, now: datetime) -> bool:
    """Whether the user has told Karpenter to leave the pod alone: for good, or until it has some age."""
    value = pod.metadata.annotations.get(DO_NOT_DISRUPT)
    if value is None or is_kept_by_us(pod):
        return False
    try:
        return value == "true" or now < (pod.metadata.creation_timestamp or now) + parse_duration(value)
    except ValueError:  # Karpenter ignores it too
        return False
