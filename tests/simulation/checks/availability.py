"""Promise 2: no serving instance is taken beyond the role's budget, for any reason."""

import math
from collections import defaultdict

from tests.simulation.checks.check import MOMENT, Check
from tests.simulation.checks.groups import RACE
from tests.simulation.checks.spot_notices import has_notice
from tests.simulation.world.cluster import BUDGETS
from understudy.controllers.api.surge import OPT_IN


class Availability(Check):
    def __init__(self, judge):
        super().__init__(judge)
        self._most_replicas = {}
        """By instance, the most that its role has had while it existed."""
        self._best_rank = {}
        """By role and ordinal. It is the ordinal itself, unless lower ones were excluded."""
        self._available_since = {}
        self._protected_since = {}
        self._has_taken = set()
        """Each role and release that has had an instance, or for which one was taken."""
        self._proven = defaultdict(set)
        """By role, the releases that have served on an instance that was not due to be rebuilt."""
        self._urgent = set()
        """The spares of instances on a machine that is about to stop. They wait for no turn."""
        self.cluster.on(BUDGETS, self._budget_changed)

    def role_at_rest(self, role):
        replicas = max(terms.replicas for terms in role.terms)
        for instance in role.instances.values():
            self._most_replicas[instance] = max(replicas, self._most_replicas.get(instance, 0))
            if (ordinal := instance.ordinal) is not None:
                best = self._best_rank.get((role, ordinal), ordinal)
                self._best_rank[role, ordinal] = min(best, *role.ranks(ordinal))
            self._has_taken.update((role, release) for release in instance.releases)
            if instance.serving and self.judge.is_sound(instance):
                self._proven[role].add(instance.release)
            if instance.serving and role.wanted.min_ready:
                self._available_since[instance] = instance.ready_since
        return ()

    def group_at_rest(self, group):
        if OPT_IN in group.stored.meta.get("annotations", ()) and all(
            map(_is_accepted, group.roles.values())
        ):
            self._protected_since.setdefault(group, self.cluster.now)
        else:
            self._protected_since.pop(group, None)
        return ()

    def _budget_changed(self, old, new):
        if new is None:
            self._protected_since.clear()

    def taken(self, take):
        role, instance = take.role, take.instance
        self._has_taken.add((role, role.wanted.release))
        if (
            take.is_covered
            or self._was_scaled_in(take)
            or (take.how == "evicted" and not self._is_protected(role))
        ):
            return
        floor = min(terms.floor for terms in role.terms)
        left, state = take.others, "serving"
        if (wait := min(terms.min_ready for terms in role.terms)) and self._age(instance) > wait + 1 + RACE:
            left, state = [each for each in left if self._age(each) >= wait], "available"
        if len(left) < floor:
            rule = "2-evicted-beyond-budget" if take.how == "evicted" else "2-taken-beyond-budget"
            self.fail(
                rule, f"{instance.name} was {take.how}, leaving {len(left)} {state} where {floor} must be"
            )

    def pod_created(self, role, instance, pod):
        """A role may always fill its own places. Beyond them it has `maxSurge`, or one spare."""
        if (covered := role.instances.get(instance.spare_of)) and has_notice(self.cluster, covered):
            self._urgent.add(instance)
        is_own = any(instance.may_be_within(terms.replicas) for terms in role.terms)
        if len(instance.pods) == 1 and not is_own:
            # A release that has used up its batch and not served can prove itself only on an extra.
            releases = {release for each in role.instances.values() for release in each.releases}
            is_on_trial = any((role, release) in self._has_taken for release in releases - self._proven[role])
            self.cluster.later(RACE / 100, self._count_instances, role, instance, role.terms, is_on_trial)

    def _count_instances(self, role, new, earlier_terms, is_on_trial):
        # Of two terms with the same total, the larger role may have a spare on top.
        terms = max((*earlier_terms, *role.terms), key=lambda e: (e.replicas + e.surge, e.replicas))
        # Stopping in order leaves live pods in an instance that is on its way out.
        whole = [
            each for each in role.instances.values() if each.whole and not each.tampered and each is not new
        ]
        # A spare that must itself be moved or updated gets a second for the same instance.
        covered = [each.spare_of for each in (new, *whole) if each.spare_of]
        reliefs = len(covered) - len(set(covered))
        spares = bool(covered)
        limit = terms.replicas + max(terms.surge, spares, is_on_trial)
        if new.matched or any(each.matched for each in whole):
            # Each matched revision in use keeps an instance, even where the role has no place for it.
            revisions = {each.matched or each.release for each in (new, *whole)}
            limit = max(limit, terms.replicas + (len(revisions) > 1), len(revisions) + spares)
            is_alone = new.matched and all(each.matched != new.matched for each in whole)
            if is_alone and new.release in role.served and role.wanted and new.release != role.wanted.release:
                limit = max(limit, terms.replicas + max(1, terms.surge) + 1)
        elif _has_matched_instances(role.group) and any(each.release != new.release for each in whole):
            limit = max(limit, terms.replicas + 1)  # it rolls with its peers until their last has gone
        limit += min(reliefs, max(1, terms.surge)) + len(self._urgent.intersection([new, *whole]))
        if new.live and len(whole) >= limit and not self.judge.refusals.excuse("pods") > self.cluster.now:
            self.fail("2-too-many-extras", f"{new.name} joined {len(whole)} instances, where {limit} may be")

    def _was_scaled_in(self, take):
        """A stateful role that shrinks must lose certain ordinals, whatever state the others are in."""
        instance, ordinal = take.instance, take.instance.ordinal
        if ordinal is not None and take.place != instance.name:
            ordinal = int(suffix) if (suffix := take.place.rpartition("-")[2]).isdecimal() else None
        if ordinal is None or max(take.role.ranks(ordinal)) < take.role.replicas:
            return False
        return self._best_rank.get((take.role, ordinal), ordinal) < self._most_replicas.get(instance, 0)

    def _age(self, instance):
        since = instance.ready_since if instance.serving else self._available_since.get(instance, -math.inf)
        return self.cluster.now - since

    def _is_protected(self, role):
        """Whether the operator has had the time and the means to put its disruption budget in place."""
        since = self._protected_since.get(role.group, math.inf)
        able = max(since, self.judge.refusals.excuse(BUDGETS), self.world.operator.up_since)
        return able + MOMENT < self.cluster.now


def _has_matched_instances(group):
    return any(each.matched for role in group.roles.values() for each in role.instances.values())


def _is_accepted(role):
    return role.wanted is None or role.is_kept
