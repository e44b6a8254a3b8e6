"""Groups and roles as they really are, and the terms that the operator may be working to."""

import math

from tests.simulation.checks.controls import Controls
from tests.simulation.checks.terms import is_matching, last_size, shared, terms_of, with_canary
from tests.simulation.world.cluster import ADAPTERS, POLICIES, conditions_of

RACE = 0.5
"""Seconds for which the operator may act on what has just ceased to be true."""
_SPEC_IS_IN_FORCE = ("AllRolesReady", "RoleNotReady", "RolloutInProgress", "Suspending", "Suspended")


class Role:
    def __init__(self, group, name):
        self.group = group
        self.name = name
        self.title = f"{group.name}/{name}"
        self.instances = {}
        self.served = set()
        """The releases on which an instance has served."""
        self.wanted = None
        """The terms of the newest spec, or None if that has no such role."""
        self.edited_at = -math.inf
        """When its terms last changed."""
        self.ranks = lambda ordinal: {ordinal}
        """The places that an ordinal may have among the role's. `Exclusions` replaces it."""
        self._lost_at = {}
        self._terms = {}
        """Until when each was in force. None stands for the role's absence."""

    @property
    def terms(self):
        """All that the operator may rightly be working to. A check must hold it to the most lenient."""
        oldest = self.group.cluster.now - RACE
        return [terms for terms, until in self._terms.items() if terms and until >= oldest]

    @property
    def is_kept(self):
        """Neither it nor its group is being removed."""
        removed_until = self._terms.get(None, -math.inf)
        return not self.group.is_leaving and removed_until < self.group.cluster.now - RACE

    @property
    def replicas(self):
        """The fewest that the operator may be keeping."""
        return min(terms.replicas for terms in self.terms)

    @property
    def status(self):
        return next(
            (each for each in self.group.status.get("roleStatuses", ()) if each["name"] == self.name), {}
        )

    @property
    def lately_lost(self):
        """The instances whose failure the operator may not have heard of yet."""
        oldest = self.group.cluster.now - RACE
        return [each for each, time in self._lost_at.items() if time >= oldest and not each.counts]

    def may_restart(self, instance):
        return self.group.controls.may_restart(self, instance, self.group.cluster.now, RACE)

    def note_loss(self, instance):
        self._lost_at[instance] = self.group.cluster.now

    def set_terms(self, in_force):
        now = self.group.cluster.now
        recent = {terms: min(until, now) for terms, until in self._terms.items() if until >= now - RACE}
        self._terms = recent | dict.fromkeys(in_force, math.inf)
        if self.wanted != in_force[-1]:
            self.wanted, self.edited_at = in_force[-1], now


class Group:
    def __init__(self, cluster, stored):
        self.cluster = cluster
        self.name = stored.key.name
        self.roles = {}
        self.is_leaving = False
        self.has_matched = False
        """Its roles are matched, or were. Those of a matched revision that still runs roll together."""
        self._specs = []
        """The last that was surely accepted, and those since. The operator may be on any of them."""
        self.controls = Controls()
        self.update(stored)

    def role(self, name):
        if name not in self.roles:
            self.roles[name] = Role(self, name)
        return self.roles[name]

    def update(self, stored):
        self.stored = stored
        self.is_leaving = stored.deleting
        self.status = stored.body.get("status", {})
        self.conditions = conditions_of(stored)
        self.controls.update(stored, self.cluster.now)
        self.is_observed = self.status.get("observedGeneration") == stored.meta["generation"]
        spec = {role["name"]: role for role in stored.body["spec"]["roles"]}
        if self.is_observed and self.reason("Ready") in _SPEC_IS_IN_FORCE:
            self._specs = [spec]
        elif spec not in self._specs[-1:]:
            self._specs.append(spec)
        self.work_out_terms()

    def work_out_terms(self):
        policy = self.cluster.get(POLICIES, self.name)
        rule = policy.body["spec"]["policies"][0] if policy else {"roles": ()}
        roles = [self.role(name) for name in sorted(set(self.roles).union(*self._specs))]
        matches = is_matching(rule.get("strategy", {}))
        self.has_matched |= matches
        in_force = {role: [] for role in roles}
        for spec in self._specs:
            own = {role: self._terms(role, spec.get(role.name), rule) for role in roles}
            peers = [terms[-1] for terms in own.values() if terms[-1]]
            for role, terms in own.items():
                if self.has_matched and terms[-1]:
                    terms = ([] if matches else terms) + shared(terms[-1], peers)
                in_force[role] += terms
        for role, terms in in_force.items():
            role.set_terms(terms)

    def _terms(self, role, spec, rule):
        strategy = rule["strategy"] if role.name in rule["roles"] else {}
        if spec is None:
            return [None]
        counts = [spec.get("replicas", 1)]
        adapter = self.cluster.get(ADAPTERS, f"{self.name}-{role.name}")
        is_enabled, override = spec.get("scalingAdapter", {}).get("enable"), role.status.get("override", {})
        if adapter and (is_enabled or "ownerReferences" not in adapter.meta):
            counts = [adapter.body["spec"].get("replicas", counts[0])]
        elif is_enabled and override:
            counts = [last_size(role.status), max(counts[0], last_size(role.status))]
        elif override.get("declaredReplicas") == counts[0]:
            counts = [last_size(role.status)]
        if "scaling" in strategy and role.status:
            paced = role.status.get("pacedReplicas", role.status.get("desiredReplicas", 0))
            counts.insert(0, min(paced, counts[0]))
        found = [terms_of(spec, count, strategy) for count in ([0] if self.controls.suspended else counts)]
        found = [with_canary(terms, role.status) for terms in found]
        return [terms._replace(paused=True) for terms in found] if self.controls.paused else found

    def is_true(self, type):
        return self.conditions.get(type, {}).get("status") == "True"

    def reason(self, type):
        return self.conditions.get(type, {}).get("reason")
