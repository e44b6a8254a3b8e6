"""Finds room for what leaves, and says what the workload's limits make of a lack of it."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from understudy.controllers.api import labels
from understudy.controllers.api.core import PODS_BY_NODE, Pod
from understudy.controllers.api.surge import (
    RELEASED,
    Cause,
    Mode,
    RoleKey,
    Why,
)
from understudy.controllers.api.topology import Packing, packing_of
from understudy.controllers.shared.availability import budget_of
from understudy.controllers.shared.capacity import Demand, Room, describe, gpus, total
from understudy.controllers.shared.packing import place_again
from understudy.controllers.surge.forecast.destinations import instances_of
from understudy.controllers.surge.forecast.leavers import Action, Leaver, leaver_key
from understudy.controllers.surge.strategies import strategy_of
from understudy.controllers.surge.strategies.group import role_key
from understudy.controllers.surge.subject import (
    Subject,
    instance_pods,
)
from understudy.controllers.surge.turns import cap_of
from understudy.runtime.cache.reader import Cache
from understudy.runtime.objects import Key

Serving = dict[RoleKey, Counter[str | None]]
"""A role's serving instances by revision, counted when first needed."""


@dataclass
class Allowance:
    """Leavers that are held back by the same rule: a PDB, a role's budget, or `always`."""

    slack: int
    """How many of them may end up with nowhere to run."""
    leavers: list[Leaver] = field(default_factory=list)
    unplaced: int = 0
    spare: list[tuple[str, Demand]] = field(default_factory=list)
    """The room of a stateful role's spare, while that is free to cover the next instance."""


@dataclass
class Placements:
    destinations: dict[Key, str] = field(default_factory=dict)
    """For each pod that leaves, the node where it or its replacement ends up. Empty if it finds none."""
    loads: int = 0
    """Instances and pods with GPUs that are started."""


def size_of(pods: Sequence[Pod]) -> str:
    size = describe(total(Demand.of(pod.spec).requests for pod in pods))
    size = size if len(pods) == 1 else f"{size} in {len(pods)} pods"
    packing = packing_of(pods[0].metadata.annotations) if pods else Packing()
    levels = [f"its present {each.pack.required}" for each in packing.shared if each.pack.required]
    levels += [f"one {packing.instance.required}"] if packing.instance.required else []
    return f"{size}, within {' and '.join(levels)}" if levels else size


def allowances_of(cache: Cache, leavers: Iterable[Leaver], serving: Serving) -> list[Allowance]:
    """In the order in which they get room: the replacements of pods that go at once are made first."""
    allowances: dict[Hashable, Allowance] = {}
    for leaver in leavers:
        subject = leaver.subject
        if leaver.action in (Action.SKIP, Action.BLOCK) or not leaver.pods or subject.reference is None:
            continue
        is_held_back = leaver.action is not Action.EVICT
        key: Hashable
        if subject.budgets and not (is_held_back and subject.opt_in.mode is Mode.ALWAYS):
            budget = subject.budgets[0]
            pods_each = sum(budget.selects(pod.metadata.labels) for pod in leaver.pods)
            key, slack = budget.key, budget.status.disruptions_allowed // max(1, pods_each)
        elif is_held_back:
            key = subject.reference, subject.role and subject.role.name
            slack = allowances[key].slack if key in allowances else _role_slack(cache, subject, serving)
        else:
            key, slack = leaver_key(subject.pod), 1
        allowances.setdefault(key, Allowance(slack)).leavers.append(leaver)
    return sorted(allowances.values(), key=lambda allowance: allowance.leavers[0].action is not Action.EVICT)


def _serves(pods: Sequence[Pod], size: int) -> bool:
    return len(pods) >= size and all(pod.ready and RELEASED not in pod.metadata.labels for pod in pods)


def _role_slack(cache: Cache, subject: Subject, serving: Serving) -> int:
    """How many more instances the role may have down. One that is not Ready counts as staying so."""
    if subject.role is None or not strategy_of(subject).can_move(subject):
        return 0
    role, key = subject.role, role_key(subject.pod)
    if key not in serving:
        serving[key] = Counter(
            pods[0].metadata.labels.get(labels.REVISION)
            for pods in instances_of(cache, key)
            if _serves(pods, role.size)
        )
    revisions, floor = serving[key], budget_of(role, subject.replicas, subject.rules).floor
    slack = min(revisions.total(), subject.replicas) - max(1, floor)
    # Where revisions are matched, each one that is in use must keep an instance.
    if any(rule.matches_revisions and role.name in rule.roles for rule in subject.rules):
        for pod in cache.find(PODS_BY_NODE, subject.pod.spec.node_name):
            if role_key(pod) == key and _serves(
                [each for each in instance_pods(cache, pod) if each.live], role.size
            ):
                slack = min(slack, revisions[pod.metadata.labels.get(labels.REVISION)] - 1)
    return max(0, slack)


def find_room(leaver: Leaver, allowance: Allowance, room: Room, result: Placements) -> None:
    demands = leaver.demands
    uses_gpus = any(gpus(each.requests) for each in demands)
    cover: list[tuple[str, Demand]] = []
    if leaver.started:
        cover = [(pod.spec.node_name, Demand.of(pod.spec)) for pod in leaver.started]
    elif leaver.action is Action.SURGE and allowance.spare:
        cover, allowance.spare = allowance.spare, []
    elif leaver.action is Action.SURGE:
        cover = list(zip(place_again(room, leaver.pods) or (), demands, strict=False))
        result.loads += uses_gpus and bool(cover)

    if not cover and leaver.action is not Action.EVICT and allowance.unplaced >= allowance.slack:
        return _block(leaver, allowance)
    if not cover and leaver.why.cause is Cause.AFTER_OTHERS and allowance.unplaced >= max(1, allowance.slack):
        return _block(leaver, allowance)
    if not cover and leaver.action is Action.SURGE and leaver.subject.role and not leaver.subject.budgets:
        message = f"No other node has room for a spare ({size_of(leaver.pods)}), so it goes without one."
        leaver.action, leaver.why = Action.MOVE, Why(Cause.NO_ROOM, message)

    for pod, demand in zip(leaver.pods, demands, strict=True):
        room.give_back(pod.spec.node_name, demand)
    nodes: list[str] | None = [node for node, _ in cover]
    if leaver.returns or not cover:
        result.loads += uses_gpus
        nodes = place_again(room, leaver.pods)
        if nodes is not None:
            allowance.spare = cover
        elif cover:  # the spare stays until the instance has room
            nodes = [node for node, _ in cover]
        else:
            allowance.unplaced += 1
    result.destinations.update(
        zip((pod.key for pod in leaver.pods), nodes or [""] * len(demands), strict=False)
    )
    return None


def _block(leaver: Leaver, allowance: Allowance) -> None:
    subject = leaver.subject
    if subject.role and not subject.budgets:
        limit = "its role has no further Ready instance to spare"
        remedy = (
            "raise the role's maxUnavailable" if subject.replicas > 1 else "give the role a second instance"
        )
    else:
        limit, remedy = "it may not go without one", "let the workload run a pod short"
    message = (
        f"No other node has room for a replacement ({size_of(leaver.pods)}), and {limit}. "
        f"Add a node, or {remedy}."
    )
    leaver.action, leaver.why = Action.BLOCK, Why(Cause.NO_ROOM, message)


def extra_gpus(allowance: Allowance) -> int:
    sizes = [
        sum(gpus(each.requests) for each in leaver.demands)
        for leaver in (*allowance.leavers, *spares_of(allowance))
    ]
    return sum(sizes)


def spares_of(allowance: Allowance) -> list[Leaver]:
    """Those for which a spare runs beside the instance that has come back."""
    surging = [each for each in allowance.leavers if each.returns and each.action is Action.SURGE]
    return surging[: cap_of(surging[0].subject)] if surging else []
