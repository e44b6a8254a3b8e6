"""Carries out `rollout restart`: replaces the instances that are older than the request, within the budget.

A new pod is marked with the latest request, so the pods alone show how far a restart has come. It makes no
revision: each instance comes back as a lost one would, on the revision that it should have.
"""

import heapq
from collections.abc import Iterable
from operator import attrgetter

from understudy.controllers.api import controls
from understudy.controllers.rbg.plan import progress
from understudy.controllers.rbg.plan.instances import Instance
from understudy.controllers.rbg.plan.model import Drain, Inputs, Plan
from understudy.controllers.rbg.plan.role import RolePlan
from understudy.controllers.rbg.plan.rollout import UNREADY_PATIENCE, Rollout
from understudy.controllers.shared.stalls import Stall

_TURN = attrgetter("turn")


def requests_for_spares(role: RolePlan) -> list[Drain]:
    """Where the budget allows no loss, the next instances ask for a spare, as they would for a drain."""
    due = _due(role, role.ledger.available)
    if not due or _is_rolling(role):
        return []
    if role.budget.max_unavailable:
        covered = {each.spare_of for each in role.needs_attention}
        due = {each for each in due if each.name in covered or role.is_last_kept(each)}
    own = (each for each in due if not each.spare_for and (each.ordinal < 0 or each.ordinal in role.own))
    return [
        Drain(uid := each.pods[0].metadata.uid, role.name, each.name, uid, node="", wants_spare=True)
        for each in heapq.nsmallest(max(1, role.budget.max_surge), own, _TURN)
    ]


def advance(role: RolePlan, rollout: Rollout) -> None:
    """Comes after the rollout, whose new pods need no restart, and before healing, which would be in vain."""
    ledger, floor = role.ledger, role.budget.floor
    if not (due := _due(role, rollout.members)):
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
        _check_deadline(role, due)


def wake_after_rollout(role: RolePlan) -> None:
    """Comes after the role's status. A rollout may end with no pod's change to bring on another pass."""
    if _is_rolling(role) and not role.plan.roles[-1].rolling and _due(role, role.index.everyone):
        role.plan.wake_by(role.now)


def mark_new_pods(inputs: Inputs, plan: Plan) -> None:
    if plan.creates and (restarts := controls.restarts_of(inputs.group)):
        mark = {controls.RESTARTED_FOR: controls.format_time(max(restarts.values()))}
        plan.creates = [each._replace(annotations={**each.annotations, **mark}) for each in plan.creates]


def _due(role: RolePlan, instances: Iterable[Instance]) -> set[Instance]:
    """A pause holds a restart as it does a rollout, unless the request names the instance."""
    if not (restarts := controls.restarts_of(role.inputs.group)):
        return set()
    asked = {scope: time.timestamp() for scope, time in restarts.items()}
    of_all = 0.0 if role.paused else max(asked.get("", 0.0), asked.get(role.name, 0.0))
    prefix = f"{role.name}/"
    named = {scope.removeprefix(prefix): time for scope, time in asked.items() if scope.startswith(prefix)}
    if not (of_all or named):
        return set()
    return {each for each in instances if each.restarted_for < max(of_all, named.get(each.name, 0.0))}


def _is_rolling(role: RolePlan) -> bool:
    previous = role.previous
    is_under_way = previous.revision != role.revision or (previous.progress and previous.progress.rollout)
    return bool(is_under_way) and not role.paused


def _is_being_updated(role: RolePlan, instance: Instance) -> bool:
    """An update in place has shut its gates, and some routers never forget a pod deleted while unready."""
    if not instance.held_for_update or not instance.whole or instance.crashed:
        return False
    return not role.wait_until(instance.since + progress.deadline_of(role.inputs.group)[0])


def _check_deadline(role: RolePlan, due: set[Instance]) -> None:
    """New pods can fail on an old template, since they read ConfigMaps and image tags anew."""
    unready = (each for each in role.needs_attention if each.restarted_for and not each.ready)
    culprit = min(set(unready) - due - role.ledger.leaving, key=attrgetter("created", "name"), default=None)
    group = role.inputs.group
    if culprit and role.wait_until(max(culprit.created, culprit.since) + progress.deadline_of(group)[0]):
        message = (
            f"the restart of role {role.name} makes no progress: {progress.explain(culprit)}; mend the cause "
            "and restart again, or give up with `understudy rollout restart --cancel`"
        )
        role.plan.stalls.append(Stall("ProgressDeadlineExceeded", message))
