"""Promises 1, 2 and 5 for a set, whose budget counts groups."""

import math
from collections import defaultdict

from tests.simulation.checks.check import MOMENT, Check, Doubt
from tests.simulation.checks.groups import RACE
from tests.simulation.checks.set_rollouts import budget_of
from tests.simulation.workload import NAME
from tests.simulation.world.cluster import GROUPS, SETS, is_true
from understudy.controllers.api.controls import SET_RESTART


class Sets(Check):
    def __init__(self, judge):
        super().__init__(judge)
        self._short_since = {}
        """By group, since when it has lacked a ready instance."""
        self._whole_since = {}
        self._had_extras = False
        self._was_whole = {}
        """By group, whether it was whole when the set last updated it."""
        self._hit = defaultdict(set)
        """By role and release, the whole groups from which it took before it had served anywhere."""
        self.cluster.on(GROUPS, self._group_changed)
        self.cluster.on(SETS, self._set_changed)

    @property
    def _budget(self):
        return budget_of(self.cluster.get(SETS, NAME)).unavailable

    @property
    def _cover(self):
        """The extra groups that serve, or did so a moment ago."""
        if (
            not self.cluster.get(SETS, NAME).body["spec"]["rolloutStrategy"].get("maxSurge")
            and not self._had_extras
        ):
            return 0
        self._had_extras = True
        extras = (
            each for each in self.judge.groups.values() if not each.is_leaving and each not in self._members()
        )
        return sum(
            self._short_since.get(each, math.inf) > self.cluster.now - MOMENT or each.is_true("Ready")
            for each in extras
        )

    def _members(self):
        """Less those that a scale-in is about to remove."""
        stored = self.cluster.get(SETS, NAME)
        names = [f"{NAME}-{index}" for index in range(stored.body["spec"]["replicas"])] if stored else ()
        return [group for group in self.judge.groups.values() if group.name in names and not group.is_leaving]

    def _set_changed(self, old, new):
        """A release that is withdrawn and made again gets another try."""
        spec = str(new.body["spec"]["groupTemplate"]) if new else ""
        for key in [key for key in self._hit if repr(key[1]) not in spec]:
            del self._hit[key]

    def _group_changed(self, old, new):
        if not (old and new and self.cluster.author == "operator") or not _takes_a_turn(old, new):
            return
        group = self.judge.groups.get(new.meta["uid"])
        if group not in self._members():
            return
        for member in self._members():
            self.group_at_rest(member)
        self._was_whole[group] = was_whole = group not in self._short_since and is_true(old, "Ready")
        if self._whole_since.get(group, -math.inf) > self.cluster.now - RACE:
            return  # the set last saw it short of instances
        # The set knows of a group only what its status says.
        known_by = max(self.judge.refusals.excuse(f"{GROUPS}/status"), self.world.operator.up_since) + MOMENT
        long_ago = self.cluster.now - MOMENT if known_by < self.cluster.now else -math.inf
        short = [each.name for each in self._members() if self._short_since.get(each, math.inf) < long_ago]
        if was_whole and len(short) >= max(1, self._budget + self._cover):
            self.fail("2-set-beyond-budget", f"{group.name} was updated while {short[0]} lacks instances")

    def taken(self, take):
        role, group = take.role, take.role.group
        if not (take.is_for_update and self._was_whole.get(group) and group in self._members()):
            return
        release = role.wanted.release
        peers = (each.roles.get(role.name) for each in self.judge.groups.values())
        if take.release != release and not any(peer and release in peer.served for peer in peers):
            hit = self._hit[role.name, release]
            hit.add(group.name)
            if len(hit) > max(1, self._budget):
                self.fail("1-set-spreads", f"{release} has never served, and has taken from {sorted(hit)}")

    def instance_changed(self, role, instance):
        """A paused role that is whole again, with no pod of the release, has got back what was taken."""
        release = role.wanted.release
        if role.wanted.paused and (hit := self._hit.get((role.name, release))):
            instances = role.instances.values()
            is_whole = sum(each.counts for each in instances) >= role.wanted.replicas
            if is_whole and not any(release in each.releases for each in instances):
                hit.discard(role.group.name)

    def group_at_rest(self, group):
        roles = (role for role in group.roles.values() if role.wanted)
        if any(sum(each.ready for each in role.instances.values()) < role.replicas for role in roles):
            self._short_since.setdefault(group, self.cluster.now)
        else:
            if self._short_since.pop(group, None) is not None:
                self._whole_since[group] = self.cluster.now
        return ()

    def at_rest(self):
        stored = self.cluster.get(SETS, NAME)
        if stored is None or stored.deleting:
            return
        ready = [
            group for group in self.judge.groups.values() if group.is_true("Ready") and not group.is_leaving
        ]
        said, wanted = stored.body.get("status", {}).get("readyReplicas", 0), stored.body["spec"]["replicas"]
        if said > len(ready) or (is_true(stored, "Ready") and len(ready) < wanted):
            message = f"it says that {said} groups are ready, and {len(ready)} of {wanted} are"
            yield Doubt("5-set-is-wrong", NAME, message, MOMENT, self.judge.refusals.excuse(f"{SETS}/status"))


def _takes_a_turn(old, new):
    before, restart = (each.meta.get("annotations", {}).get(SET_RESTART) for each in (old, new))
    return old.body["spec"] != new.body["spec"] or restart not in (None, before)
