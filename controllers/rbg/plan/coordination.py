"""Keeps the roles of a CoordinatedPolicy's rule in step. Shares are of instances, never of pods.

Whole instances cannot always stay within a small skew. The role that is furthest behind may therefore always
take one step when nothing else is under way, so no rule, and no overlap of rules, can deadlock.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from understudy.controllers.api.group_status import RoleStatus
from understudy.controllers.api.policy import CoordinatedScaling, PolicyRule, rules_in_force
from understudy.controllers.rbg.plan.instances import MIXED, Instance
from understudy.controllers.rbg.plan.model import Inputs
from understudy.controllers.rbg.plan.role import RolePlan
from understudy.controllers.rbg.plan.rollout import Rollout
from understudy.runtime.schema import scaled


def _reach(share: Fraction, skew: int | str, total: int) -> Fraction:
    """The instances, of `total`, that are `skew` ahead of a role which has come as far as `share`."""
    if isinstance(skew, int):
        return share * total + skew
    return (share + Fraction(scaled(skew, 100, round_up=False), 100)) * total


class _Growth(NamedTuple):
    desired: int
    current: int
    instances: list[Instance]

    @property
    def share(self) -> Fraction:
        return Fraction(self.current, self.desired)


def paced_replicas(inputs: Inputs, started: Mapping[str, RoleStatus]) -> dict[str, int]:
    """How many instances each role may have for now. One that waits for a dependency holds back no other."""
    targets = dict(inputs.accepted.replicas)
    for rule in rules_in_force(inputs.policy):
        if scaling := rule.strategy.scaling:
            roles = {name: _growth(started[name], inputs) for name in rule.roles if name in started}
            growing = {name: role for name, role in roles.items() if role.current < role.desired}
            for name in roles:
                step = (
                    _next_size(growing[name], growing.values(), scaling) if name in growing else targets[name]
                )
                targets[name] = min(targets[name], step)
    return targets


def _growth(status: RoleStatus, inputs: Inputs) -> _Growth:
    desired = inputs.accepted.replicas[status.name]
    # An instance that is being replaced keeps its place.
    allowed = status.desired_replicas if status.paced_replicas is None else status.paced_replicas
    if status.started and allowed >= desired:
        return _Growth(desired, desired, [])
    found = inputs.instances.of(status.name).everyone
    place_of = {each: place for place, each in enumerate((-1, *inputs.accepted.ordinals_of(status.name)))}
    own = [each for each in found if each.ordinal in place_of and not each.spare_for]
    places = [sum(bool(each.live) for each in own), *(place_of[each.ordinal] for each in own)]
    return _Growth(desired, min(desired, max(allowed if status.started else 0, *places)), own)


def _next_size(role: _Growth, growing: Collection[_Growth], scaling: CoordinatedScaling) -> int:
    if not all(_has_landed(each, scaling) for each in growing):
        return role.current
    slowest = min(each.share for each in growing)
    reach = _reach(slowest, "100%" if scaling.max_skew is None else scaling.max_skew, role.desired)
    least = role.current + (role.share == slowest)
    return min(role.desired, max(least, math.ceil(reach)))


def _has_landed(role: _Growth, scaling: CoordinatedScaling) -> bool:
    match scaling.progression:
        case "OrderScheduled":
            return sum(each.scheduled for each in role.instances) >= role.current
        case "OrderReady":
            return sum(each.ready for each in role.instances) >= role.current
    return sum(bool(each.live) for each in role.instances) >= role.current


class _Update(NamedTuple):
    title: str
    rollout: Rollout
    total: int
    begun: int
    done: int

    @property
    def share(self) -> Fraction:
        return Fraction(self.done, self.total)

    @property
    def next_step(self) -> Fraction:
        """The share at the middle of its next step. Going by the lowest keeps the skew smallest."""
        return Fraction(2 * self.begun + 1, 2 * self.total)


def limit_rollouts(rules: Sequence[PolicyRule], roles: Mapping[str, tuple[RolePlan, Rollout]]) -> None:
    """Sets the allowance of each rollout that a rule ties to another."""
    for rule in rules:
        skew = rule.strategy.rolling_update.max_skew if rule.strategy.rolling_update else None
        if skew is None:
            continue
        found = (_update(*roles[name]) for name in dict.fromkeys(rule.roles) if name in roles)
        updates = [each for each in found if each]
        idle = all(each.done == each.begun for each in updates)
        first = min((each.next_step for each in updates), default=None)
        for each in updates if len(updates) > 1 else ():
            behind = min((other for other in updates if other is not each), key=lambda other: other.share)
            allowance = math.floor(_reach(behind.share, skew, each.total)) - each.begun
            allowance = max(allowance, int(idle and each.next_step == first))
            if each.rollout.allowance is None or allowance < each.rollout.allowance:
                each.rollout.allowance, each.rollout.paced_by = allowance, behind.title


def _update(role: RolePlan, rollout: Rollout) -> _Update | None:
    """None for a role that has nothing more to do, which holds back no other."""
    total = role.budget.replicas
    unsettled = rollout.old & (role.index.needs_attention | role.index.on(MIXED))
    touched = sum(not rollout.is_untouched(each) for each in unsettled)
    begun = max(0, total - len(rollout.old) + touched)
    done = min(begun, len(rollout.members & role.updated & role.ledger.available))
    if not total or not rollout.active or (not rollout.pending and done == begun):
        return None
    return _Update(f"{role.name} (paused)" if role.paused else role.name, rollout, total, begun, done)
