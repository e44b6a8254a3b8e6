"""A role's ordinals follow `excluded-ordinals`, and the discovery file follows those."""

import math
import re
from collections import defaultdict

from tests.simulation.checks.check import MOMENT, Check, Doubt
from tests.simulation.checks.groups import RACE
from tests.simulation.checks.terms import ordinals_in
from tests.simulation.world.cluster import ADAPTERS, GROUPS
from understudy.controllers.api import labels

_ORDINALS = range(60)


def resized(own, replicas, excluded):
    own = set(own)
    while len(own) > replicas:
        own.remove(max(own & excluded or own))
    while len(own) < replicas:
        own.add(next(each for each in _ORDINALS if each not in own and each not in excluded))
    return frozenset(own)


class _Possible:
    """The ordinals that a role may have. An operator that is down sees several edits as one."""

    def __init__(self, role, judge):
        self._role, self._judge = role, judge
        self.stored = frozenset(range(_size_in(role.status)))
        self.sets = {self.stored}
        self._asked = set()
        self._changed_at = role.group.cluster.now

    def follow(self, sizes, excluded):
        """Returns the ordinals that the status newly gives, if they are wrong."""
        self._settle()
        now, status = self._role.group.cluster.now, self._role.status
        gaps = ordinals_in(status.get("skippedOrdinals", ""))
        given = frozenset([each for each in _ORDINALS if each not in gaps][: _size_in(status)])
        if "suspension" in status:
            sizes = sizes | {status["suspension"]["replicas"]}
        asked = {(size, excluded) for size in sizes}
        # A role that is added again starts afresh.
        starts = self.sets | ({frozenset()} if not status.get("revision") else set())
        self.sets |= {resized(own, *each) for own in starts for each in asked}
        if asked != self._asked or given != self.stored:
            self._asked, self._changed_at = asked, now
        is_wrong = given != self.stored and status.get("revision") and given not in self.sets
        self.stored = given
        return given if is_wrong else None

    def _settle(self):
        judge = self._judge
        sure_at = max(
            self._changed_at, judge.refusals.excuse(f"{GROUPS}/status"), judge.world.operator.up_since
        )
        if sure_at + RACE < self._role.group.cluster.now:
            sizes = {_size_in(self._role.status), *(terms.replicas for terms in self._role.terms)}
            self._asked = {each for each in self._asked if each[0] in sizes} or self._asked
            self.sets = {self.stored} | {resized(self.stored, *each) for each in self._asked}

    def ranks(self, ordinal):
        self._settle()
        return {_rank(ordinal, own, excluded) for own in self.sets for _, excluded in self._asked} or {
            ordinal
        }


def _size_in(status):
    """A suspended role keeps its ordinals."""
    suspension = status.get("suspension", {"resumedAt": True})
    return status.get("desiredReplicas", 0) if "resumedAt" in suspension else suspension["replicas"]


def _rank(ordinal, own, excluded):
    order = [*sorted(own), *(e for e in _ORDINALS if e > max(own, default=-1) and e not in excluded)]
    return order.index(ordinal) if ordinal in order else math.inf


class Exclusions(Check):
    def __init__(self, judge):
        super().__init__(judge)
        self._possible = {}
        self._plain_sizes = defaultdict(set)
        """By role, those that it was last given before it excluded anything."""
        self.cluster.on(GROUPS, self._changed)
        self.cluster.on(ADAPTERS, self._changed)

    def _changed(self, old, new):
        for group in self.judge.groups.values():
            specs = {each["name"]: each for each in group.stored.body["spec"]["roles"]}
            for role in group.roles.values() if not group.is_leaving else ():
                given = specs.get(role.name, {}).get("annotations", {})
                text = "" if labels.INSTANCE_PATTERN in given else given.get(labels.EXCLUDED_ORDINALS, "")
                if text and role not in self._possible:
                    self._possible[role] = _Possible(role, self.judge)
                    self._possible[role].sets |= {frozenset(range(size)) for size in self._plain_sizes[role]}
                    role.ranks = self._possible[role].ranks
                if role not in self._possible:
                    self._plain_sizes[role] = {terms.replicas for terms in role.terms}
                elif wrong := self._possible[role].follow(self._sizes(role), ordinals_in(text)):
                    self.fail("ordinals-wrong", f"{role.title} cannot have come to {sorted(wrong)}")

    def _sizes(self, role):
        """A new adapter starts at the running size."""
        sizes = {terms.replicas for terms in role.terms}
        adapter = self.cluster.get(ADAPTERS, f"{role.group.name}-{role.name}")
        return sizes if adapter else sizes | {role.status.get("desiredReplicas", 0)}

    def role_at_rest(self, role):
        if role not in self._possible or not role.group.is_true("Ready") or role.wanted.stateless:
            return
        if (file := self.cluster.get("configmaps", role.group.name)) is None:
            return
        pattern = rf"address: {role.group.name}-{role.name}-(\d+)"
        listed = set(map(int, re.findall(pattern, file.body["data"]["config.yaml"])))
        running = {each.ordinal for each in role.instances.values() if each.live} - {None}
        # One of the role's own is listed also while a spare stands in for it.
        if listed != (wanted := running | self._possible[role].stored):
            message = f"the discovery file lists {sorted(listed)}, and should list {sorted(wanted)}"
            yield Doubt("ordinals-not-listed", role.title, message, MOMENT, self.judge.refusals.excuse())
