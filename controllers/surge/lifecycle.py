"""A Surge's phases, as a pure function of what is seen now.

    Pending <-> Surging <-> Released -> (Returning ->) Completed
       `-----------`-> Moving ----------'

Any of them can end as Undone or Refused instead, and those start again on a new signal.
"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from math import ceil
from typing import NamedTuple

from msgspec.structs import replace

from understudy.controllers.api.drainers import LONGEST_RETRY, Drainer
from understudy.controllers.api.durations import format_duration
from understudy.controllers.api.surge import Cause, Phase, Surge, SurgeStatus, Why
from understudy.controllers.shared.handover import wait_for_drainer
from understudy.controllers.shared.scale_up import NODE_WAIT, ROOM_WAIT
from understudy.controllers.surge.assessment import Assessment, Outcome
from understudy.controllers.surge.strategies.protocol import Progress
from understudy.runtime.timing.pacing import backoff

TURN = timedelta(minutes=1)
"""How long a released pod that nothing evicts may keep another node's drain waiting."""
LACKED_ROOM = frozenset({Cause.NO_ROOM, Cause.DRAIN_CANNOT_FINISH, Cause.UNSCHEDULABLE, Cause.NOT_CREATED})
"""The causes of a Pending Surge that has given up its spare."""

_LOOK_FOR_ROOM = timedelta(seconds=15)
_FIRST_BACKOFF_SECONDS = 60
_LONGEST_BACKOFF_SECONDS = 900
_RETURNING_DRAINERS = frozenset(each for each in Drainer if each.comes_back)


class Outlook(NamedTuple):
    """What the capacity model says."""

    missing: str = ""
    """What a spare needs and certainly cannot have. Empty if it may fit."""
    obstacle: str = ""
    """Why the drain could not finish even if the instance moved."""


@dataclass(frozen=True)
class Situation:
    """What is known about a Surge whose pod is still there."""

    surge: Surge
    assessment: Assessment
    progress: Progress
    deadline: timedelta
    opted_in: bool
    drainer: Drainer | None
    """Who has marked the node."""
    node_lost: bool
    signalled: bool
    """That mark is enough to start on, without an eviction attempt."""
    retry: timedelta
    """How long the drainer may take to ask for the pod again."""
    queued: Why | None
    in_the_way: bool
    """A pod on another node is queued behind this one."""
    can_move: bool
    room_in_doubt: bool
    """The outlook decides whether a replacement is started at all."""
    node_coming: bool
    outlook: Callable[[], Outlook]
    """It reads every node, so it is asked only when room is in doubt."""


class Next(NamedTuple):
    status: SurgeStatus
    at: datetime | None = None
    """When to look again, even if nothing changes."""


def advance(seen: Situation, now: datetime) -> Next:
    status = seen.surge.status
    if seen.surge.finished or not status.phase:
        return _start(seen, now)
    if seen.node_lost:  # Kubernetes is about to delete the pod, and the replacement is all there is
        why = Why(Cause.NODE_LOST, "The node is deleted or not Ready, so Kubernetes will remove the pod.")
        return Next(status if seen.surge.under_way else enter(status, Phase.PENDING, why, now), now + TURN)
    free_since = seen.progress.available_since
    status = replace(status, release_time=free_since and (status.release_time or free_since))
    if seen.drainer:
        status = replace(status, node_drained=True, drainer=seen.drainer.value)
    elif status.drainer in _RETURNING_DRAINERS and seen.progress.holds_room and not seen.progress.lacks_room:
        # A replacement that takes longer than the drainer waits would be thrown away in every round.
        status = replace(status, node_drained=False)
    if ending := _ending(seen, status, now):
        # Whatever the cause, the spare must not go while an eviction may pass on its account.
        draining = seen.drainer is not None
        if free_since and (
            wait := wait_for_drainer(free_since, seen.surge, now, draining=draining, retry=seen.retry)
        ):
            return Next(enter(status, status.phase, wait.why, now), now + timedelta(seconds=wait.seconds))
        return Next(ending)
    if status.phase == Phase.PENDING:
        return _admit(seen, status, now)
    if status.phase == Phase.MOVING:
        return Next(status, _due(seen, status, now))
    return _without_room(seen, status, now) or _follow(seen, status, now)


def after_pod_left(surge: Surge, deadline: timedelta, now: datetime, *, pods_remain: bool) -> Next:
    """`pods_remain` says that a group still has a spare, or released pods, for this Surge."""
    status = surge.status
    if surge.finished:
        return Next(status)
    if not surge.under_way:
        return Next(
            enter(status, Phase.COMPLETED, Why(Cause.LEFT_BY_ITSELF, "The pod left with no surge."), now)
        )
    moved = status.phase == Phase.MOVING or status.reason == Cause.MOVED
    why = (
        Why(Cause.MOVED, "The instance left with no spare.")
        if moved
        else Why(Cause.POD_LEFT, "The pod has left.")
    )
    if pods_remain:
        rebuilding = Why(
            Cause.MOVED if moved else Cause.REBUILDING, "The instance has left, and is being rebuilt."
        )
        returning = enter(status, Phase.RETURNING, rebuilding, now)
        if now < (due := _since(returning, now) + deadline):
            return Next(returning, due)
        why = Why(Cause.SPARE_REMAINS, "The instance is not back yet. The spare stays until it is.")
    return Next(enter(status, Phase.COMPLETED, why, now))


def retry_time(status: SurgeStatus) -> datetime | None:
    """When the backoff after a missed deadline ends."""
    if status.phase != Phase.UNDONE or not status.failures or status.phase_time is None:
        return None
    return status.phase_time + _backoff(status)


def room_due(status: SurgeStatus, progress: Progress, wait: timedelta, now: datetime) -> datetime:
    """When a replacement will have lacked room for `wait`."""
    created = (pod.metadata.creation_timestamp or now for pod in progress.unschedulable)
    return max(_since(status, now), min(created, default=_since(status, now))) + wait


def enter(status: SurgeStatus, phase: str, why: Why, now: datetime) -> SurgeStatus:
    """Staying in a phase does not restart its clock."""
    since = status.phase_time if phase == status.phase and status.phase_time else now
    return replace(status, phase=phase, reason=why.cause.value, message=why.message, phase_time=since)


def _since(status: SurgeStatus, now: datetime) -> datetime:
    return status.phase_time or now


def _due(seen: Situation, status: SurgeStatus, now: datetime) -> datetime:
    since = _since(status, now)
    return max(since, seen.progress.advanced_at or since) + seen.deadline


def _backoff(status: SurgeStatus) -> timedelta:
    turns = max(1, status.failures)
    return timedelta(seconds=backoff(turns, first=_FIRST_BACKOFF_SECONDS, longest=_LONGEST_BACKOFF_SECONDS))


def _start(seen: Situation, now: datetime) -> Next:
    """For a new Surge, or a finished one whose pod is wanted off its node again."""
    status, assessment = seen.surge.status, seen.assessment
    if status.node_drained and not seen.drainer:
        status = replace(status, node_drained=False, failures=0)
    asked = seen.surge.last_eviction(now)
    is_asked = asked is not None and asked > max(
        now - LONGEST_RETRY, status.phase_time or now - LONGEST_RETRY
    )

    if not status.phase and not seen.opted_in:
        return Next(enter(status, Phase.REFUSED, Why(Cause.NOT_OPTED_IN, "The pod is not opted in."), now))
    if not (seen.signalled or is_asked):
        why = Why(Cause.NO_SIGNAL, "Nothing is draining the node or evicting the pod.")
        if seen.drainer and not assessment.needs_record:  # the PDB opened just after it was recorded
            why = Why(Cause.NOT_NEEDED, assessment.why.message)
        return Next(status if status.phase else enter(status, Phase.UNDONE, why, now))
    if status.phase and not assessment.needs_record:
        return Next(status)
    # A surge that only lacked a drainer need not make the one that has now come wait.
    retry_at = None if is_asked and status.reason == Cause.NOT_EVICTED else retry_time(status)
    if retry_at and now < retry_at:
        return Next(status, retry_at)
    waited = status.failures > 0 or status.phase == Phase.REFUSED
    status = replace(
        status,
        start_time=status.start_time if waited and status.start_time else now,
        node_drained=seen.drainer is not None,
        drainer=seen.drainer.value if seen.drainer else "",
        release_time=seen.progress.available_since,
        retry_seconds=ceil(seen.retry.total_seconds()),
        replacement="",
    )
    if assessment.refused:
        return Next(enter(status, Phase.REFUSED, assessment.why, now))
    return _admit(seen, status, now)


def _admit(seen: Situation, status: SurgeStatus, now: datetime) -> Next:
    outcome, why = seen.assessment.outcome, seen.assessment.why
    if seen.progress.available_since:  # the record was lost, but not the surge
        return Next(enter(status, Phase.RELEASED, seen.progress.why, now))
    if outcome is Outcome.SURGE and (waiting := _wait_for_room(seen, status, now)):
        return waiting
    if seen.queued:
        return Next(enter(status, Phase.PENDING, seen.queued, now), now + TURN)
    if outcome is Outcome.MOVE:
        return _move_or_wait(seen, status, why, now)
    if outcome is Outcome.SURGE:
        return Next(enter(status, Phase.SURGING, seen.progress.why, now))
    # The PDB has room for now. That may be spent on another pod before this one's turn.
    status = enter(status, Phase.PENDING, why, now)
    if now < (due := _due(seen, status, now)):
        return Next(status, due)
    return Next(enter(status, Phase.UNDONE, Why(Cause.NOT_NEEDED, why.message), now))


def _wait_for_room(seen: Situation, status: SurgeStatus, now: datetime) -> Next | None:
    """For a Surge that has lately seen a spare fail. None if one is worth trying now."""
    has_failed = status.phase == Phase.PENDING and status.reason in LACKED_ROOM
    if not (has_failed or seen.room_in_doubt):
        return None
    if missing := seen.outlook().missing:
        why = Why(Cause.NO_ROOM, missing)
    elif has_failed and status.reason in (Cause.UNSCHEDULABLE, Cause.NOT_CREATED):
        why = Why(Cause(status.reason), status.message)  # for a reason that the model cannot see
    else:
        return None
    step = _move_or_wait(seen, status, why, now)
    # Only a pending pod makes an autoscaler act, so one spare of the role is tried again from time to time.
    if not status.failures and seen.room_in_doubt:
        return step
    is_due = (
        has_failed and step.status.phase == Phase.PENDING and now >= _since(status, now) + _backoff(status)
    )
    return None if is_due else step


def _move_or_wait(seen: Situation, status: SurgeStatus, why: Why, now: datetime) -> Next:
    obstacle = seen.outlook().obstacle if seen.can_move else ""
    if seen.can_move and not obstacle and not seen.queued:
        message = f"Moving the role's instances one at a time, with no spare. {why.message}"
        return Next(enter(status, Phase.MOVING, Why(why.cause, message), now))
    if obstacle and why.cause in (Cause.NO_ROOM, Cause.READ_WRITE_ONCE):
        why = Why(Cause.DRAIN_CANNOT_FINISH, obstacle)
    return Next(enter(status, Phase.PENDING, why, now), now + _LOOK_FOR_ROOM)


def _without_room(seen: Situation, status: SurgeStatus, now: datetime) -> Next | None:
    """None unless the replacement lacks room, and there is something better to do than wait for it."""
    progress = seen.progress
    if status.phase != Phase.SURGING or not progress.lacks_room or not (seen.can_move or progress.holds_room):
        return None
    wait, why = min(NODE_WAIT if seen.node_coming else ROOM_WAIT, seen.deadline), progress.why
    if now < (due := min(room_due(status, progress, wait, now), _due(seen, status, now))):
        if seen.node_coming:
            why = Why(Cause.NODE_COMING, f"An autoscaler is adding a node. {why.message}")
        elif seen.can_move and (obstacle := seen.outlook().obstacle):
            why = Why(why.cause, f"{why.message} {obstacle}")
        return Next(replace(enter(status, Phase.SURGING, why, now), replacement=progress.replacement), due)
    step = _move_or_wait(seen, status, why, now)
    if step.status.phase == Phase.MOVING:
        return step
    if missing := seen.outlook().missing:
        why = Why(Cause.NO_ROOM, missing)
    return _move_or_wait(seen, replace(status, failures=status.failures + 1, replacement=""), why, now)


def _follow(seen: Situation, status: SurgeStatus, now: datetime) -> Next:
    progress = seen.progress
    why = _still_closed(seen, now) or progress.why
    phase = Phase.RELEASED if progress.available_since else Phase.SURGING
    # Each eviction passes every replacement on to another held pod. Naming them would rewrite all Surges.
    if phase == status.phase == Phase.RELEASED and why.cause == status.reason:
        return Next(status, min(_due(seen, status, now), now + LONGEST_RETRY))
    # Another replacement after a release means that a sibling took the opening: the drain is moving.
    sibling_left = status.phase == Phase.RELEASED and progress.replacement != status.replacement
    status = replace(
        enter(status, phase, why, now),
        replacement=progress.replacement,
        phase_time=now if sibling_left else _since(status, now),
    )
    due = _due(seen, status, now)
    look_at = now + LONGEST_RETRY if progress.available_since else progress.changes_at
    return Next(status, min(due, look_at or due))


def _still_closed(seen: Situation, now: datetime) -> Why | None:
    """The PDB has had ample time to count the replacement, and refuses all the same."""
    since = seen.progress.available_since
    if seen.assessment.outcome is not Outcome.WAIT or since is None or now < since + LONGEST_RETRY:
        return None
    message = (
        f"The replacement is available, yet {seen.assessment.why.message} Are other pods of it not Ready?"
    )
    return Why(Cause.BUDGET_STILL_CLOSED, message)


def _ending(seen: Situation, status: SurgeStatus, now: datetime) -> SurgeStatus | None:
    if not seen.opted_in:
        return enter(status, Phase.UNDONE, Why(Cause.NOT_OPTED_IN, "The pod is no longer opted in."), now)
    if seen.assessment.refused:
        return enter(status, Phase.REFUSED, seen.assessment.why, now)
    if status.node_drained and not seen.drainer:
        why = Why(Cause.UNCORDONED, "The node is no longer being drained.")
        if seen.surge.declines_scale_down:
            why = Why(Cause.NO_ROOM, f"cluster-autoscaler is kept from the node for now. {status.message}")
        return enter(replace(status, node_drained=False, failures=0), Phase.UNDONE, why, now)
    failure = _failure(seen, status, now)
    return failure and enter(replace(status, failures=status.failures + 1), Phase.UNDONE, failure, now)


def _failure(seen: Situation, status: SurgeStatus, now: datetime) -> Why | None:
    progress, waited = seen.progress, format_duration(seen.deadline)
    if progress.exposed:
        return progress.why
    # Administrators cordon many nodes and then drain them one by one, not knowing which we chose first.
    if seen.in_the_way and progress.available_since and now >= progress.available_since + TURN:
        return Why(
            Cause.NOT_EVICTED, "The pod was free to go, but nothing evicted it, and another is waiting."
        )
    if status.phase == Phase.PENDING:
        # With no mark on the node, nothing else would ever end the wait for room.
        if (
            status.reason in LACKED_ROOM
            and not seen.drainer
            and now >= (status.start_time or now) + seen.deadline
        ):
            return Why(Cause.DEADLINE_EXCEEDED, f"There was no room for a spare in {waited}.")
        return None
    if now < _due(seen, status, now) or (
        status.phase == Phase.SURGING and seen.can_move and progress.lacks_room
    ):
        return None
    if closed := _still_closed(seen, now):
        return Why(Cause.DEADLINE_EXCEEDED, f"The pod could not leave within {waited}. {closed.message}")
    if progress.available_since or (status.phase == Phase.RELEASED and not progress.replacement):
        return Why(Cause.NOT_EVICTED, f"The pod was free to go, but nothing evicted it within {waited}.")
    if status.phase == Phase.MOVING:
        return Why(Cause.DEADLINE_EXCEEDED, f"The role could not spare the instance within {waited}.")
    return Why(Cause.DEADLINE_EXCEEDED, f"No replacement was available in {waited}. {progress.why.message}")
