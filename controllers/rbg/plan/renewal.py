"""Carries out `rollout restart`: replaces the instances that are older than the request, within the budget.

A new pod is marked with the latest request, so the pods alone show how far a restart has come. It makes no
revision: each instance comes back as a lost one would, on the revision that it should have.
"""

import heapq
from collections.abc import Iterable
from operator import attrgetter

from understudy.controllers.api import controls
from understudy.controllers.api.group_status import RestartProgress
from understudy.controllers.rbg.plan import progress
from understudy.controllers.rbg.plan.instances import Instance
from understudy.controllers.rbg.plan.marks import to_datetime, to_seconds
from understudy.controllers.rbg.plan.model import Drain, Inputs, Plan
from understudy.controllers.rbg.plan.role import RolePlan
from understudy.controllers.rbg.plan.rollout import UNREADY_PATIENCE, Rollout
from understudy.controllers.shared.stalls import Stall

_TURN = attrgetter("turn")


def requests_for_spares(role: RolePlan) -> list[Drain]:
    """Where the budget allows no loss, the next instances ask for a spare, as they would for a drain."""
    due = due_among(role, role.ledger.available)
    if not due or _is_rolling(role) or role.lacks_room:
        return []
    if role.budget.max_unavailable:
        # A scale-out makes a spare one of the role's own.
        spares = (each for each in role.needs_attention if each.ordinal < 0 or each.ordinal not in role.own)
        covered = {each.spare_of for each in spares}
        due = {each for each in due if each.name in covered or role.is_last_kept(each)}
    own = (each for each in due if not each.spare_for and (each.ordinal < 0 or each.ordinal in role.own))
    return [
        Drain(uid := each.pods[0].metadata.uid, role.name, each.name, uid, node="", wants_spare=True)
        for each in heapq.nsmallest(max(1, role.budget.max_surge), own, _TURN)
    ]


def advance(role: RolePlan, rollout: Rollout) -> None:
    """Comes after the rollout, whose new pods need no restart, and before healing, which would be in vain."""
    ledger, floor = role.ledger, role.budget.floor
    if not (due := due_among(role, rollout.members)):
        if role.previous.restart and not _is_rolling(role) and _awaits_new_instances(role):
            role.plan.rolling = True
            role.notes.append("finishing its restart")
            _follow(role, due)
        return
    waits = _is_rolling(role) or bool(rollout.pending and not role.paused)
    waiting = {each for each in due - ledger.handled if not (each.released or _is_being_updated(role, each))}
    serving = {each for each in waiting if each.can_serve}
    for instance in sorted(waiting - serving, key=_TURN):
        is_broken = not instance.whole or instance.starting or instance.crashed
        if is_broken or len(ledger.available) >= floor or role.wait_until(instance.since + UNREADY_PATIENCE):
            role.retire(instance)
    if role.budget.max_unavailable and not waits:
        in_turn = sorted(serving - ledger.available, key=_TURN)
        candidates = (each for each in serving & ledger.available if not role.is_last_kept(each))
        in_turn += heapq.nsmallest(len(ledger.available) - floor, candidates, _TURN)
        for instance in in_turn:
            if role.wait_to_spend(instance, floor):
                role.retire(instance)

    role.plan.rolling = True
    role.notes.append(f"{len(due)} to restart" + (" after the rollout" if waits else ""))
    if any(each.spare_for == drain.uid for each in role.inputs.refused for drain in role.drains):
        role.notes.append("the API server refuses its extra instance: see status.spareRefusals")
    if not waits:
        _follow(role, due)


def wake_after_rollout(role: RolePlan) -> None:
    """Comes after the role's status. A rollout may end with no pod's change to bring on another pass."""
    if _is_rolling(role) and not role.plan.roles[-1].rolling and due_among(role, role.index.everyone):
        role.plan.wake_by(role.now)


def mark_new_pods(inputs: Inputs, plan: Plan) -> None:
    if plan.creates and (latest := controls.latest_restart(inputs.group)):
        mark = {controls.RESTARTED_FOR: controls.format_time(latest)}
        plan.creates = [each._replace(annotations={**each.annotations, **mark}) for each in plan.creates]


def _requests(role: RolePlan) -> dict[str, float]:
    """The times of those in force, by instance, and under the empty name for all.

    A pause holds a restart as it does a rollout, unless the request names the instance.
    """
    if not (restarts := controls.restarts_of(role.inputs.group)):
        return {}
    asked = {scope: time.timestamp() for scope, time in restarts.items()}
    of_all = 0.0 if role.paused else max(asked.get("", 0.0), asked.get(role.name, 0.0))
    prefix = f"{role.name}/"
    named = {scope.removeprefix(prefix): time for scope, time in asked.items() if scope.startswith(prefix)}
    return named | {"": of_all} if of_all else named


def due_among(role: RolePlan, instances: Iterable[Instance]) -> set[Instance]:
    if not (asked := _requests(role)):
        return set()
    of_all = asked.get("", 0.0)
    return {each for each in instances if each.restarted_for < max(of_all, asked.get(each.name, 0.0))}


def _awaits_new_instances(role: RolePlan) -> bool:
    """An instance that the restart has left alone fills its place, ready or not."""
    if not (asked := _requests(role)):
        return False
    earliest = min(asked.values())
    staying = role.index.everyone - role.ledger.leaving
    own = (each for each in staying if not _is_passing(role, each))
    filled = sum(each.ready or (each.whole and each.restarted_for < earliest) for each in own)
    return filled < role.budget.replicas


def _is_passing(role: RolePlan, instance: Instance) -> bool:
    """A spare that leaves once the instance that it covers is back. One for a dead node may stay for long."""
    if not (instance.spare_for and role.stateful):
        return False
    covered = role.instances.get(instance.spare_of)
    return covered is None or not (role.is_stranded(covered) or covered is role.quarantined)


def _is_rolling(role: RolePlan) -> bool:
    previous = role.previous
    is_under_way = previous.revision != role.revision or (previous.progress and previous.progress.rollout)
    return bool(is_under_way) and not role.paused


def _is_being_updated(role: RolePlan, instance: Instance) -> bool:
    """An update in place has shut its gates, and some routers never forget a pod deleted while unready."""
    if not instance.held_for_update or not instance.whole or instance.crashed:
        return False
    return not role.wait_until(instance.since + progress.deadline_of(role.inputs.group)[0])


def _follow(role: RolePlan, due: set[Instance]) -> None:
    """New pods can fail on an old template, since they read ConfigMaps and image tags anew.

    The clock is in the status, because the pods of a crashing instance are ever young.
    """
    earliest = min(_requests(role).values())
    new = {each for each in role.index.everyone - due if each.restarted_for >= earliest}
    ready, earlier = role.index.ready(new), role.previous.restart
    if earlier and earlier.due == len(due) and earlier.ready >= ready:
        role.restart = earlier
    else:
        role.restart = RestartProgress(len(due), ready, to_datetime(int(role.now)))
    culprit = min((each for each in new if not each.ready), key=attrgetter("created", "name"), default=None)
    if culprit is None and len(role.instances) >= role.budget.replicas:
        return
    if role.wait_until(to_seconds(role.restart.since) + progress.deadline_of(role.inputs.group)[0]):
        cause = progress.explain(culprit) if culprit else "an instance has no pods"
        message = (
            f"the restart of role {role.name} makes no progress: {cause}; mend the cause "
            "and restart again, or give up with `understudy rollout restart --cancel`"
        )
        role.plan.stalls.append(Stall("ProgressDeadlineExceeded", message))
