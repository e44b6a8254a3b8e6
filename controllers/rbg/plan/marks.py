"""What the planner writes on pods, and how it reads that back."""

from datetime import UTC, datetime

from understudy.controllers.api import labels
from understudy.controllers.api.core import Pod
from understudy.runtime.objects import Condition, Json

SPARE_OF = labels.OWN_PREFIX + "spare-of"
"""Annotation on a spare's pods: the instance that it stands in for."""
DELETION_COST = "controller.kubernetes.io/instance-deletion-cost"

# The reasons of a gate's condition. All but STARTING prove that the instance was once whole and running.
READY = "InstanceReady"
NOT_READY = "InstanceNotReady"
STARTING = "InstanceStarting"
UPDATING = "InstanceUpdating"


def gate_conditions(pod: Pod) -> list[Condition]:
    return [condition for condition in pod.status.conditions if condition.type in labels.GATES]


def gates_of(pod: Pod) -> list[str]:
    """Our gates that the pod declares, or has a condition for."""
    declared = {gate.condition_type for gate in pod.spec.readiness_gates}
    return [gate for gate in labels.GATES if gate in declared or pod.status.condition(gate)]


def others_gates_are_open(pod: Pod) -> bool:
    theirs = (
        gate.condition_type for gate in pod.spec.readiness_gates if gate.condition_type not in labels.GATES
    )
    return all(map(pod.status.is_true, theirs))


def gate_patch(gates: list[str], is_open: bool, reason: str, now: float) -> Json:
    state = {"status": str(is_open), "reason": reason, "lastTransitionTime": to_datetime(int(now))}
    return {"status": {"conditions": [{"type": gate, **state} for gate in gates]}}


def number(text: str | None) -> int:
    """Anyone can edit a pod's metadata, and a slip there must not stop the group."""
    try:
        return int(text or 0)
    except ValueError:
        return 0


def to_datetime(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def to_seconds(moment: datetime | None) -> float:
    return moment.timestamp() if moment else 0.0
