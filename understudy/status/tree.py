"""Draws a group for `understudy status`."""

from collections.abc import Iterator
from datetime import UTC
from typing import NamedTuple

from understudy.printing import one_line, side_by_side
from understudy.status.views import GroupView, InstanceView, PodView, RoleView, SurgeView

_GREEN, _YELLOW, _RED = 32, 33, 31
_FAULTS = ("Stalled", "Failed", "Evicted", "Unschedulable", "Refused", "Undone", "BackOff", "Err", "Invalid")


class _Row(NamedTuple):
    name: str
    state: str
    details: list[str]
    is_well: bool = False


def draw(group: GroupView, *, with_namespace: bool, colour: bool) -> str:
    title = f"{group.namespace}/{group.name}" if with_namespace else group.name
    branches = [list(_role(role)) for role in group.roles] + [[_surge(surge)] for surge in group.surges]
    rows = [_Row(title, group.state, [], group.state == "Ready"), *_hang(branches)]
    names, states = max(len(row.name) for row in rows), max(len(row.state) for row in rows)
    lines = []
    for row in rows:
        state = one_line(row.state)
        if colour:
            shade = _GREEN if row.is_well else _RED if any(word in state for word in _FAULTS) else _YELLOW
            state = f"\x1b[{shade}m{state}\x1b[0m"
        padding = " " * (states - len(row.state))
        details = one_line(", ".join(filter(None, row.details)))
        lines.append(f"{one_line(row.name):{names}}  {state}{padding}  {details}".rstrip())
    lines += map(one_line, side_by_side(group.revisions))
    lines += _failures(group)
    if group.waiting_for:
        lines.append(f"Waiting for: {one_line(group.waiting_for)}")
    return "\n".join(lines)


def _failures(group: GroupView) -> Iterator[str]:
    if group.last_failures:
        yield "Last failures:"
    for failure in group.last_failures:
        yield f"  {failure.time.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC  {one_line(failure.summary)}"


def _hang(branches: list[list[_Row]]) -> Iterator[_Row]:
    for index, rows in enumerate(branches, 1):
        first, rest = ("└─ ", "   ") if index == len(branches) else ("├─ ", "│  ")
        for position, row in enumerate(rows):
            yield _Row((rest if position else first) + row.name, row.state, row.details, row.is_well)


def _role(role: RoleView) -> Iterator[_Row]:
    rolling = role.updated < len(role.instances)
    details = [role.revision and f"revision {role.revision}", f"{role.updated} updated" if rolling else ""]
    details.append(role.skipped_ordinals and f"skips {role.skipped_ordinals}")
    details.append("keeps its removed adapter's size until replicas is edited" if role.size_kept else "")
    yield _Row(role.name, f"{role.ready}/{role.desired} ready", details, role.ready >= role.desired)
    yield from _hang([list(_instance(instance)) for instance in role.instances])


def _instance(instance: InstanceView) -> Iterator[_Row]:
    old = f"old revision {instance.revision}" if instance.revision else "mixed revisions"
    details = [
        "" if instance.updated else old,
        _count(instance.rebuilds, "rebuild"),
        "spare" if instance.spare else "",
        "released for a drain" if instance.released else "",
        "kept for debugging" if instance.kept else "",
    ]
    pods = [_pod(pod) for pod in instance.pods]
    if [pod.name for pod in pods] == [instance.name]:  # a standalone instance is its pod
        yield pods[0]._replace(details=pods[0].details + details)
    else:
        yield _Row(instance.name, "Ready" if instance.ready else "NotReady", details, instance.ready)
        yield from _hang([[pod] for pod in pods])


def _pod(pod: PodView) -> _Row:
    details = [pod.node and f"node {pod.node}", _count(pod.restarts, "restart")]
    return _Row(pod.name, pod.state, details, pod.state == "Ready")


def _surge(surge: SurgeView) -> _Row:
    return _Row(f"surge of {surge.instance}", surge.phase or "Pending", [f"node {surge.node}", surge.message])


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' if number > 1 else ''}" if number else ""
