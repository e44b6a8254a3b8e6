"""What each pod's eviction would do, as far as opt-ins and PDBs decide it."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from enum import StrEnum

from msgspec import structs

from understudy.controllers.api.core import PODS_BY_NODE, Pod, PodDisruptionBudget
from understudy.controllers.api.drainers import is_drained
from understudy.controllers.api.surge import (
    Cause,
    Surge,
    Why,
)
from understudy.controllers.shared.capacity import Demand
from understudy.controllers.shared.packing import demand_of
from understudy.controllers.surge.assessment import Outcome, assess
from understudy.controllers.surge.strategies import strategy_of
from understudy.controllers.surge.subject import (
    Subject,
    anchor_of,
    instance_of,
    instance_pods,
    subject_of,
)
from understudy.runtime.cache.reader import Cache
from understudy.runtime.objects import Key


class Action(StrEnum):
    EVICT = "evict"
    SURGE = "surge"
    MOVE = "move"
    BLOCK = "block"
    UNKNOWN = "unknown"
    SKIP = "skip"


@dataclass
class Leaver:
    """What leaves as one: a pod, or a group's instance."""

    subject: Subject
    pods: list[Pod]
    action: Action
    why: Why
    started: Sequence[Pod] = ()
    """The pods of its replacement, if that has room already."""

    @property
    def demands(self) -> list[Demand]:
        return [demand_of(pod) for pod in self.pods]

    @property
    def returns(self) -> bool:
        return self.subject.returns


def leaver_key(pod: Pod) -> Hashable:
    return (
        (pod.metadata.namespace, pod.controller, instance_of(pod))
        if instance_of(pod) and pod.live
        else pod.key
    )


def leavers_of(
    cache: Cache, pods: Sequence[Pod], now: datetime, *, later: bool = False
) -> dict[Hashable, Leaver]:
    """Takes the pods in turn, each eviction using up some of its PDB's room. Room on nodes plays no part."""
    leavers: dict[Hashable, Leaver] = {}
    spent, subjects = Counter[Key](), [subject_of(cache, pod, now, with_surplus=not later) for pod in pods]
    broken = Counter(b.key for s in subjects if s.pod.live and not s.pod.ready for b in s.budgets)
    severity = [Action.SKIP, Action.EVICT, Action.MOVE, Action.SURGE, Action.BLOCK].index
    for subject in subjects:
        pod, (action, why) = subject.pod, _action(subject, spent)
        if action is Action.SURGE and (short := _short_elsewhere(subject, broken)):
            action, why = Action.BLOCK, short
        if action is Action.EVICT and pod.ready and pod.live:
            spent.update(budget.key for budget in subject.budgets)
        known = leavers.get(key := leaver_key(pod))
        if known is None or severity(action) > severity(known.action):
            together = [each for each in instance_pods(cache, pod) if each.live] if pod.live else []
            leavers[key] = Leaver(subject, together, action, why, _started(cache, subject, now))
    return leavers


def seeking_room(cache: Cache, node: str, now: datetime) -> list[Pod]:
    """The node's pods that will need a place on another, and have none yet."""
    return [
        pod
        for leaver in leavers_of(cache, cache.find(PODS_BY_NODE, node), now).values()
        if leaver.action is not Action.SKIP and (leaver.returns or not leaver.started)
        for pod in leaver.pods
        if pod.spec.node_name == node
    ]


def _started(cache: Cache, subject: Subject, now: datetime) -> Sequence[Pod]:
    if (surge := cache.get(Surge, anchor_of(cache, subject.pod).key)) is None or not surge.under_way:
        return ()
    progress = strategy_of(subject).progress(cache, surge, subject, now)
    return () if progress.lacks_room or not progress.holds_room else progress.pods


def _action(subject: Subject, spent: Counter[Key]) -> tuple[Action, Why]:
    if not is_drained(subject.pod):
        return Action.SKIP, Why(
            Cause.STAYS_ON_NODE, "Drainers leave DaemonSet and static pods where they are."
        )
    if subject.reference is None and subject.pod.live and assess(subject).outcome is Outcome.EVICT:
        return Action.BLOCK, Why(
            Cause.UNMANAGED, "Nothing would make the pod again, so kubectl drain needs --force."
        )
    left = tuple(_after(budget, spent[budget.key]) for budget in subject.budgets)
    outcome, why, _ = assess(replace(subject, budgets=left))
    if outcome is Outcome.BLOCK and assess(subject).outcome is Outcome.EVICT:
        return Action.EVICT, Why(
            Cause.AFTER_OTHERS, "It goes once the pods evicted before it are Ready elsewhere."
        )
    if outcome is Outcome.MOVE:
        return Action.MOVE, Why(
            why.cause, f"Its role's instances go one at a time, with no spare. {why.message}"
        )
    return {Outcome.SURGE: Action.SURGE, Outcome.BLOCK: Action.BLOCK}.get(outcome, Action.EVICT), why


def _short_elsewhere(subject: Subject, broken: Counter[Key]) -> Why | None:
    """Replacements make up for the `broken` pods on these nodes, but not for those on others."""
    for budget in subject.budgets:
        lacking = budget.status.desired_healthy - budget.status.current_healthy - broken[budget.key]
        if lacking > 0 and not subject.instance:  # a spare adds a whole instance's pods
            return Why(
                Cause.BUDGET_STILL_CLOSED,
                f"PodDisruptionBudget {budget.metadata.name} lacks {lacking} Ready elsewhere, so a "
                "replacement cannot open it. Wait for its other pods, or repair them.",
            )
    return None


def _after(budget: PodDisruptionBudget, evictions: int) -> PodDisruptionBudget:
    allowed = max(0, budget.status.disruptions_allowed - evictions)
    return structs.replace(budget, status=structs.replace(budget.status, disruptions_allowed=allowed))
