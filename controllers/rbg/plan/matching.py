"""Rolls the roles of a `matchRevisions` rule together, so that each revision in use can serve by itself.

Requests never cross from one revision to another. So a revision keeps an instance of every role while it is
in use, and each role moves about the same share of its instances. Shares are compared at the middle of each
step: with one router, the engines move half of theirs, then the router moves, then the rest.
"""

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction

from understudy.controllers.api.group import Role
from understudy.controllers.api.group_status import RoleStatus
from understudy.controllers.rbg.plan.instances import MIXED, Instance
from understudy.controllers.rbg.plan.model import Inputs
from understudy.controllers.rbg.plan.role import RolePlan
from understudy.controllers.rbg.plan.rollout import UNLIMITED, Rollout
from understudy.controllers.rbg.plan.trial import RevisionTrial
from understudy.controllers.rbg.template.matching import Matches, merged
from understudy.controllers.shared import order
from understudy.controllers.shared.availability import ROUTER_DELAY, Budget
from understudy.runtime.schema import scaled

_HALF = Fraction(1, 2)


def matches_in_force(inputs: Inputs) -> Matches:
    """The policy's, and those of the revisions that still run: their routers select no other."""
    blueprints = inputs.accepted.resolved.blueprints
    sets = [blueprint.matched_roles for blueprint in blueprints.values()]
    for role, present in blueprints.items():
        for revision in inputs.instances.of(role).matched_revisions() - {present.revision}:
            if earlier := inputs.revisions.blueprint(role, revision):
                sets.append(earlier.matched_roles)
    return merged(blueprints.keys() & each for each in sets) if any(sets) else ()


def share_partition(
    roles: Sequence[str], budgets: dict[str, Budget], previous: Mapping[str, RoleStatus], inputs: Inputs
) -> None:
    """The largest share that any partition holds back is held back in all, and a canary gets every role."""
    sized = {name: budgets[name] for name in roles if budgets[name].replicas}
    share = max(
        (_held_share(inputs.group.spec.role(name), sized[name]) for name in sized), default=Fraction(0)
    )
    blueprints = inputs.accepted.resolved.blueprints

    def has_old_revision(name: str) -> bool:
        if stable := previous[name].stable_revision:
            return stable != blueprints[name].revision
        return bool(inputs.instances.of(name).by_revision.keys() - {blueprints[name].revision})

    if not share or not any(map(has_old_revision, sized)):
        return
    for name, budget in sized.items():
        replicas = budget.replicas if share == 1 else max(2, budget.replicas)
        most = replicas if share == 1 else replicas - 1
        partition = min(most, max(1, math.floor(share * replicas + _HALF)))
        budgets[name] = budget._replace(replicas=replicas, partition=partition)


class Match:
    """The roles of one rule, in one plan."""

    def __init__(self, trials: Mapping[RolePlan, RevisionTrial]) -> None:
        self._trials = trials
        self._roles = roles = [role for role in trials if role.budget.replicas]
        running = [role for role in trials if role.budget.replicas or role.instances]
        self._dependants = {role: [d for d in running if role.name in d.spec.dependencies] for role in roles}
        self._new: dict[RolePlan, int] = {}
        """How many instances of its revision each role has that routers know of."""
        self._fallback: dict[RolePlan, str] = {}

    def keep_revisions(self) -> None:
        """Tells each role which revisions must not lose their last instance."""
        roles = self._roles
        is_over = any(role.previous.stable_revision == role.revision for role in roles) or all(
            role.revision in self._trials[role].served
            and role.index.everyone - role.updated <= role.ledger.leaving
            for role in roles
        )
        has_old = any(len(role.updated) < len(role.instances) for role in roles)
        # With no old instance left, only a revision that every role has served on is worth bringing back.
        if not has_old and (is_over or not all(self._trials[role].fallback for role in roles)):
            for role in roles:
                role.keeps_last = True
            return
        self._new = {role: _known_to_routers(role) for role in roles}
        self._fallback = self._best_old_revision()
        # After an undo the revision may have been stable once, and yet lack a role now.
        old_serves = all(role.index.on(self._fallback[role]) & role.ledger.available for role in roles)
        for role in roles:
            used = {each for dependant in self._dependants[role] for each in _revisions_running(dependant)}
            kept = {self._counterpart(role, revision) for revision in used}
            if not all(self._new.values()) and (old_serves or not is_over):
                kept.add(self._fallback[role])
            if role.paused:  # or a scale-in would end a revision, and move its traffic
                kept |= {e for e in _revisions_running(role) if role.index.on(e) - role.ledger.leaving}
            # A revision that never served has nothing to keep, and must not be started again.
            served, fallback = self._served(role), self._fallback[role]
            kept &= {*served, fallback if served and self._may_start(role, fallback) else ""} - {""}
            role.kept = kept | {role.revision} if self._new[role] else kept

    def pace(self, rollouts: Mapping[RolePlan, Rollout]) -> None:
        if not any(role.kept - {role.revision} for role in self._roles) and not any(
            rollouts[role].pending for role in self._roles if not self._dependants[role]
        ):
            return  # nothing uses an old revision, so each role finishes at its own pace
        for role in self._roles:
            rollout = rollouts[role]
            rollout.fallback = self._fallback_for(role)
            limits = [
                (self._limit(role, other, rollouts[other]), other.name)
                for other in self._roles
                if other is not role
            ]
            most, other = min(limits, default=(UNLIMITED, ""))
            if most < role.budget.replicas:
                rollout.most_updated, rollout.paced_by = min(most, rollout.most_updated), other
            is_full = rollout.pending and len(rollout.old) >= role.budget.replicas and not role.gives_way
            if (
                is_full
                and not self._new.get(role)
                and len(_last_ones(role, rollout.pending)) == len(rollout.pending)
            ):
                # After a third edit, an earlier extra may be the last of its revision, or the last to serve.
                old = role.index.everyone - role.updated - role.ledger.leaving
                serving = set() if rollout.pending & role.ledger.available else old & role.ledger.available
                kept = len(_last_ones(role, old) | {each.revision for each in serving})
                rollout.surge, rollout.needs_extra = (
                    max(1, rollout.surge, kept + 1 - role.budget.replicas),
                    True,
                )

    def _limit(self, role: RolePlan, other: RolePlan, theirs: Rollout) -> int:
        """How many instances of its revision `role` may have, going by how far `other` has come."""
        replicas, done = role.budget.replicas, self._new.get(other, 0)
        kept = len(other.kept - {other.revision}) if self._dependants[other] else 0
        if done and done >= other.budget.replicas - max(kept, len(theirs.old) - len(theirs.pending)):
            return UNLIMITED  # it has gone as far as it can
        if role in self._dependants[other]:
            # Only the steps that come before the dependency's next.
            return math.ceil(_middle(other, done) * replicas - _HALF) if done else 0
        limit = max(1, math.floor(_middle(other, done + _batch(other) - 1) * replicas + _HALF))
        levels = order.role_levels(role.inputs.group.spec)
        # Instances are of no use to a revision that lacks a role, so they wait to see it serve.
        return min(limit, _batch(role)) if not done and levels[other.name] <= levels[role.name] else limit

    def _served(self, role: RolePlan) -> list[str]:
        """Requests reach an instance as soon as it is ready, whatever its `minReadySeconds`."""
        return [*self._trials[role].served, *sorted(role.index.ready_revisions() - {MIXED, "unknown"})]

    def _best_old_revision(self) -> dict[RolePlan, str]:
        """By role: the revision that the most complete and the largest part of the group serves on."""
        candidates = dict.fromkeys(
            each for role in self._roles for each in self._served(role) if each != role.revision
        )

        def strength(revision: str) -> tuple[int, int]:
            counts = [len(role.index.on(revision) & role.ledger.available) for role in self._roles]
            return sum(map(bool, counts)), sum(counts)

        best = max(candidates, key=strength, default="")

        def own_best(role: RolePlan) -> str:
            """Without the rule, each role has revisions of its own."""
            served = (each for each in self._trials[role].served if each != role.revision)
            return max(served, key=lambda each: len(role.index.on(each) & role.ledger.available), default="")

        return {role: best if role.blueprint_of(best) else own_best(role) for role in self._roles}

    def _fallback_for(self, role: RolePlan) -> str:
        """The revision of an instance that may not have the role's. A dependant's must have served before."""
        best = self._fallback.get(role, "")
        if self._may_start(role, best):
            return best
        if not role.blueprint.matched_roles and best not in self._served(role):
            return self._trials[role].fallback  # it has left the rule, and can use any revision of theirs
        ready = set.intersection(*(other.index.ready_revisions() for other in self._needed_by(role)))
        return "" if role.revision in ready else min(filter(role.blueprint_of, ready), default=best)

    def _needed_by(self, role: RolePlan) -> list[RolePlan]:
        return [other for other in self._roles if role in self._dependants[other]]

    def _may_start(self, role: RolePlan, revision: str) -> bool:
        return all(revision in self._served(other) for other in self._needed_by(role))

    def _counterpart(self, role: RolePlan, revision: str) -> str:
        """The revision of `role` that a dependant's talks to. Before the rule, each had a hash of its own."""
        if any(revision == dependant.revision for dependant in self._dependants[role]):
            return role.revision
        return revision if role.blueprint_of(revision) else self._fallback[role]


def _last_ones(role: RolePlan, among: set[Instance]) -> set[str]:
    """The revisions that depend on one of these. Two that wait out `minReadySeconds` hold only one place."""
    return {each.revision for each in among if role.is_last_kept(each)}


def _held_share(role: Role | None, budget: Budget) -> Fraction:
    """A percentage that rounds up to a small role's whole size must not hold back all of the others."""
    declared = role.rolling_update.partition if role else 0
    if budget.partition == budget.replicas and isinstance(declared, str):
        return min(Fraction(1), Fraction(scaled(declared, 100, round_up=True), 100)) or Fraction(1)
    return Fraction(budget.partition, budget.replicas)


def _middle(role: RolePlan, step: int) -> Fraction:
    return Fraction(2 * step + 1, 2 * role.budget.replicas)


def _batch(role: RolePlan) -> int:
    return role.budget.max_unavailable + role.budget.max_surge


def _known_to_routers(role: RolePlan) -> int:
    available = role.updated & role.ledger.available
    own = (each for each in available if role.instances.get(each.spare_of) not in available)
    return sum(role.wait_until(each.since + ROUTER_DELAY) for each in own)


def _revisions_running(role: RolePlan) -> set[str]:
    """A terminating pod counts, since it is finishing its requests."""
    on = role.index.by_revision
    return {revision for revision in on if revision and not all(map(role.is_stranded, on[revision]))}
