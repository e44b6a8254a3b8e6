"""A group with its roles, instances, pods and surges. These structs are also the JSON output. No I/O."""

from collections import defaultdict
from collections.abc import Sequence

import msgspec

from understudy.controllers.api import controls, labels
from understudy.controllers.api.core import Pod
from understudy.controllers.api.group import RoleBasedGroup
from understudy.controllers.api.group_status import READY, ROLLING_UPDATE, STALLED, InstanceFailure
from understudy.controllers.api.surge import Phase, Surge
from understudy.controllers.api.teardown import TERMINATING
from understudy.controllers.rbg.plan.instances import Instance
from understudy.controllers.rbg.plan.progress import why_unready


class _View(msgspec.Struct, frozen=True, rename="camel"):
    pass


class PodView(_View, frozen=True):
    name: str
    state: str
    node: str
    restarts: int
    """Of its containers."""


class InstanceView(_View, frozen=True):
    name: str
    ready: bool
    revision: str
    """Empty while its pods differ."""
    updated: bool
    rebuilds: int
    spare: bool
    released: bool
    kept: bool
    """It has failed, and keep-failed holds it out of service."""
    pods: list[PodView]


class RoleView(_View, frozen=True):
    name: str
    desired: int
    ready: int
    updated: int
    revision: str
    instances: list[InstanceView]
    skipped_ordinals: str = ""
    size_kept: bool = False
    """`desired` is what a removed adapter left, and applies until the role's `replicas` is edited."""


class SurgeView(_View, frozen=True):
    name: str
    instance: str
    node: str
    phase: str
    message: str


class GroupView(_View, frozen=True):
    namespace: str
    name: str
    state: str
    """Ready, NotReady, Updating, Stalled, Suspended or Terminating."""
    waiting_for: str
    roles: list[RoleView]
    surges: list[SurgeView]
    revisions: dict[str, dict[str, int]]
    """While matched roles have more than one: ready instances by revision and role."""
    last_failures: tuple[InstanceFailure, ...]


def view(group: RoleBasedGroup, pods: Sequence[Pod], surges: Sequence[Surge]) -> GroupView:
    """`pods` are those that the group owns."""
    sorted_pods: dict[str, dict[str, list[Pod]]] = {role.name: defaultdict(list) for role in group.spec.roles}
    for pod in sorted(pods, key=lambda pod: _natural(pod.metadata.name)):
        marks = pod.metadata.labels
        instances = sorted_pods.setdefault(marks.get(labels.ROLE_NAME, ""), defaultdict(list))
        instances[marks.get(labels.INSTANCE_NAME, pod.metadata.name)].append(pod)
    # A finished Surge is history, unless it says why a drain is still held.
    shown = [
        SurgeView(
            each.metadata.name, each.spec.instance, each.spec.node, each.status.phase, each.status.message
        )
        for each in sorted(surges, key=lambda each: each.metadata.name)
        if each.applies_to(group) and each.status.phase != Phase.COMPLETED
    ]
    state, waiting_for = _state(group, pods, shown)
    roles = [_role(group, name, instances) for name, instances in sorted_pods.items()]
    return GroupView(
        group.metadata.namespace,
        group.metadata.name,
        state,
        waiting_for,
        roles,
        shown,
        group.status.revisions_side_by_side,
        group.status.last_failures,
    )


def _natural(name: str) -> list[str]:
    return [part.zfill(6) if part.isdecimal() else part for part in name.split("-")]


def _role(group: RoleBasedGroup, name: str, pods: dict[str, list[Pod]]) -> RoleView:
    status, spec = group.status.role(name), group.spec.role(name)
    revision = status.revision if status else ""
    rebuilds = {record.name: record.restart_count for record in group.status.instances}
    kept = {record.name for record in group.status.instances if record.quarantine}
    instances = [
        InstanceView(
            each.name,
            each.ready,
            each.revision,
            revision in ("", each.revision),
            rebuilds.get(each.name, 0),
            bool(each.spare_for),
            each.released,
            each.name in kept,
            [_pod(pod) for pod in each.pods],
        )
        for each in (
            Instance(group.metadata.name, name, instance, own, None, lambda node: False)
            for instance, own in pods.items()
        )
    ]
    desired = status.desired_replicas if status else spec.replicas if spec else 0
    ready, updated = sum(each.ready for each in instances), sum(each.updated for each in instances)
    skipped, size_kept = (status.skipped_ordinals, status.size_kept) if status else ("", False)
    return RoleView(name, desired, ready, updated, revision, instances, skipped, size_kept)


def _pod(pod: Pod) -> PodView:
    containers = (*pod.status.init_container_statuses, *pod.status.container_statuses)
    restarts = sum(container.restart_count for container in containers)
    if pod.deleting:
        state = "Terminating"
    elif pod.finished:
        state = pod.status.reason or pod.status.phase
    elif pod.ready:
        state = "Ready"
    elif (scheduled := pod.status.condition("PodScheduled")) and scheduled.status == "False":
        state = scheduled.reason or "Unschedulable"
    else:
        reasons = (each.state.waiting.reason for each in containers if each.state.waiting)
        state = next(filter(None, reasons), "NotReady" if pod.status.phase == "Running" else "Pending")
    return PodView(pod.metadata.name, state, pod.spec.node_name, restarts)


def _state(group: RoleBasedGroup, pods: Sequence[Pod], surges: list[SurgeView]) -> tuple[str, str]:
    status = group.status

    def message(type: str) -> str:
        condition = status.condition(type)
        return condition.message if condition else ""

    if group.deleting:
        holders = f"the finalizers {', '.join(group.metadata.finalizers)}"
        return "Terminating", message(TERMINATING) if status.is_true(TERMINATING) else holders
    if status.observed_generation != group.metadata.generation:
        state = "Updating" if status.is_true(READY) else "NotReady"
        return state, "the operator to see the latest spec; if this lasts, check that it is running"
    if status.is_true(STALLED):
        return "Stalled", message(STALLED)
    if controls.is_suspended(group):
        return "Suspended", message(READY).removeprefix("waiting for ") if pods else ""
    # A pod that is unready only through its gate says nothing about the cause.
    unready = (pod for pod in pods if not pod.ready)
    culprit = min(unready, key=lambda pod: (pod.containers_ready, pod.metadata.name), default=None)
    cause = [f"pod {culprit.metadata.name} {why_unready(culprit)}"] if culprit else []
    if not status.is_true(READY):
        state = "Updating" if status.is_true(ROLLING_UPDATE) else "NotReady"
        return state, "; ".join(filter(None, (message(READY), *cause)))
    if status.is_true(ROLLING_UPDATE):
        return "Updating", "; ".join(filter(None, (message(ROLLING_UPDATE), *cause)))
    drains = (
        f"{each.instance} to leave node {each.node}" for each in surges if each.phase not in Phase.FINISHED
    )
    return "Ready", next(drains, "")
