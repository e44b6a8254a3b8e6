"""Keeps a group's last failures in its status, since a rebuild takes the pods that show them.

A pod goes on showing a failure, and each plan sees it again. So an entry has the pod's own time, and only the
newest are kept: seeing one again changes nothing, even after it has been dropped.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from datetime import datetime
from typing import NamedTuple

from understudy.controllers.api.core import Pod
from understudy.controllers.api.group_status import InstanceFailure
from understudy.controllers.api.pod_parts import StateDetail
from understudy.controllers.rbg.plan.instances import Instance, ignores_failures
from understudy.controllers.rbg.plan.marks import to_datetime
from understudy.controllers.rbg.plan.model import Inputs, Plan
from understudy.controllers.rbg.plan.role import RolePlan
from understudy.controllers.shared.stalls import Stall

MOST_PER_INSTANCE = 3
MOST_PER_GROUP = 20
LONGEST_MESSAGE = 500
_LONGEST_REASON = 64


class Fault(NamedTuple):
    """Why an instance must be rebuilt."""

    why: str
    pod: str
    reason: str = ""
    """Empty if the pod's own status tells what happened, as it does of an exit."""


def note_exits(role: RolePlan, instance: Instance) -> None:
    """Of the pods that have ended, and the containers that have restarted unasked."""
    for pod in instance.live.values():
        if ignores_failures(pod):
            continue
        if pod.finished:
            role.plan.failures.append(_entry(instance, pod, *_end_of(pod)))
        else:
            role.plan.failures += (_entry(instance, pod, *each) for each in _restarts_of(instance, pod))


def note(role: RolePlan, instance: Instance, fault: Fault) -> None:
    """For a fault that is no exit. Call it once, as the fault is acted on."""
    if not fault.reason:
        return
    pod = next((each for each in instance.pods if each.metadata.name == fault.pod), None)
    statuses = pod.status.container_statuses if pod and not pod.deleting else ()
    # Kubernetes says there who has taken the pod: the scheduler for another's sake, say.
    taken = pod.status.condition("DisruptionTarget") if pod else None
    failure = InstanceFailure(
        to_datetime(int(role.now)),
        role.name,
        instance.name,
        fault.pod,
        node=pod.spec.node_name if pod else "",
        container=next((each.name for each in statuses if not each.ready), ""),
        reason=fault.reason,
        message=_end(taken.message if taken and taken.status == "True" else ""),
    )
    role.plan.failures.append(failure)


def conclude(inputs: Inputs, plan: Plan) -> None:
    """Joins those that this plan has seen with the known ones, and warns of each that is new."""
    known = {*inputs.group.status.last_failures, *inputs.memory.failures}
    plan.failures = _newest(known.union(plan.failures), inputs.accepted.replicas.keys())
    plan.warnings += (Stall("InstanceFailed", each.summary) for each in plan.failures if each not in known)


def _newest(failures: Iterable[InstanceFailure], roles: Collection[str]) -> list[InstanceFailure]:
    kept, counts = [], Counter[str]()
    for failure in sorted(failures, key=lambda each: (each.time, each.summary), reverse=True):
        counts[failure.instance] += 1
        if failure.role in roles and counts[failure.instance] <= MOST_PER_INSTANCE:
            kept.append(failure)
    return kept[:MOST_PER_GROUP]


def _restarts_of(instance: Instance, pod: Pod) -> Iterator[tuple[str, StateDetail]]:
    unexpected = instance.restarts[pod.metadata.uid].unexpected
    for container in (*pod.status.init_container_statuses, *pod.status.container_statuses):
        exited = container.last_state.terminated
        # An init container that keeps failing is no cause for a rebuild, but it is why the pod never starts.
        holds_it_up = pod.status.phase == "Pending" and exited and exited.exit_code
        if exited and (container.name in unexpected or holds_it_up):
            yield container.name, exited


def _end_of(pod: Pod) -> tuple[str, StateDetail]:
    """The first container to exit with an error. What the kubelet says of the whole pod comes before that."""
    status = pod.status
    exits = [
        (each.name, each.state.terminated)
        for each in (*status.container_statuses, *status.init_container_statuses)
        if each.state.terminated
    ]
    name, exited = min(
        exits, key=lambda each: (not each[1].exit_code, _time_of(pod, each[1])), default=("", StateDetail())
    )
    reason, message = status.reason or exited.reason or status.phase, status.message or exited.message
    return name, StateDetail(reason, message, exited.exit_code, finished_at=exited.finished_at)


def _entry(instance: Instance, pod: Pod, container: str, exited: StateDetail) -> InstanceFailure:
    return InstanceFailure(
        _time_of(pod, exited),
        instance.role,
        instance.name,
        pod.metadata.name,
        node=pod.spec.node_name,
        container=container,
        reason=exited.reason[:_LONGEST_REASON] or "Error",
        exit_code=exited.exit_code,
        message=_end(exited.message),
    )


def _time_of(pod: Pod, exited: StateDetail) -> datetime:
    """A kubelet that has lost a container does not know when it ended."""
    ready = pod.status.condition("Ready")
    ended = ready.last_transition_time if ready and pod.finished else None
    return exited.finished_at or ended or pod.metadata.creation_timestamp or to_datetime(0)


def _end(message: str) -> str:
    """A termination message is often the tail of a log, whose last lines matter most."""
    message = message.strip()
    return message if len(message) <= LONGEST_MESSAGE else "..." + message[3 - LONGEST_MESSAGE :]
