"""A set's surge, partition and `Recreate`, and the selector that it gives an autoscaler."""

import math
from collections import Counter, defaultdict
from typing import NamedTuple

from tests.simulation.checks.check import MOMENT, Check, Doubt
from tests.simulation.checks.groups import RACE
from tests.simulation.workload import NAME
from tests.simulation.world.cluster import GROUPS, SETS, is_true
from understudy.controllers.api import labels


class Budget(NamedTuple):
    replicas: int
    unavailable: int
    surge: int
    partition: int


def budget_of(groupset):
    replicas, strategy = groupset.body["spec"]["replicas"], groupset.body["spec"]["rolloutStrategy"]

    def count(field, rounded):
        value = strategy.get(field, 0)
        return value if isinstance(value, int) else rounded(replicas * int(value[:-1]) / 100)

    surge, unavailable = min(replicas, count("maxSurge", math.ceil)), count("maxUnavailable", math.floor)
    return Budget(
        replicas, unavailable if surge else max(1, unavailable), surge, count("partition", math.floor)
    )


def _index(stored):
    return int(stored.key.name.rpartition("-")[2])


def _shape(spec):
    """All of a group's spec but its roles' sizes, and the ordinals that fill them."""

    def sizeless(role):
        annotations = role.get("annotations", {}) | {labels.EXCLUDED_ORDINALS: None}
        return role | {"replicas": None, "annotations": annotations}

    return list(map(sizeless, spec["roles"]))


class SetRollouts(Check):
    """It sees groups as the set must, by their status. `Status` checks that this is true."""

    def __init__(self, judge):
        super().__init__(judge)
        self._budgets = {}
        """Until when each was in force."""
        self._serving_since = {}
        self._lost_at = defaultdict(lambda: -math.inf)
        self.cluster.on(SETS, self._set_changed)
        self.cluster.on(GROUPS, self._group_changed)

    def _set_changed(self, old, new):
        if old:
            self._budgets[budget_of(old)] = self.cluster.now
        if new:
            self._budgets[budget_of(new)] = math.inf

    def _group_changed(self, old, new):
        stored, groupset = new or old, self.cluster.get(SETS, NAME)
        if new and _serves(new) and not (old and _serves(old)):
            self._serving_since[stored.key.name] = self.cluster.now
        if not groupset or groupset.deleting or stored.key.namespace != "default" or stored.key.name == NAME:
            return
        is_deleted = old and not old.deleting and (new is None or new.deleting)
        is_edited = old and new and _shape(old.body["spec"]) != _shape(new.body["spec"])
        by_set = self.cluster.author == "operator" and self.world.operator.last_call.resource == GROUPS
        if old and _serves(old) and not (new and _serves(new)) and not (by_set and (is_deleted or is_edited)):
            self._lost_at[stored.key.name] = self.cluster.now
        # Just after a budget is edited, the operator may be working to either.
        if not by_set or sum(until > self.cluster.now - RACE for until in self._budgets.values()) > 1:
            return
        budget, name = budget_of(groupset), stored.key.name
        if old is None and _index(stored) >= budget.replicas:
            extras = sum(_index(each) >= budget.replicas for each in self.cluster.list(GROUPS, "default"))
            # A template whose whole first batch was scaled in is tried on one more.
            most = budget.surge + ("trial" in groupset.body.get("status", {}))
            if budget.surge and extras > most:
                self.fail("2-too-many-extra-groups", f"{name} makes {extras} extras, where {most} may be")
        if (is_deleted or is_edited) and _index(stored) < min(budget.replicas, budget.partition):
            if _serves(old):
                self.fail("set-partition-ignored", f"{name} was changed, though the partition holds it")
        elif (
            (is_deleted or is_edited) and _serves(old) and self._serving_since[name] < self.cluster.now - RACE
        ):
            self._check_capacity(budget, stored)

    def _check_capacity(self, budget, taken):
        if not any(role["readyReplicas"] for role in taken.body["status"]["roleStatuses"]):
            return  # it is Ready with no instances
        others = [each for each in self.cluster.list(GROUPS, "default") if each.key != taken.key]
        left = sum(_serves(each) for each in others)
        left += sum(time > self.cluster.now - RACE for time in self._lost_at.values())
        if budget.surge and left < budget.replicas - budget.unavailable:
            self.fail(
                "2-set-loses-capacity", f"{taken.key.name} was taken, leaving {left} of {budget.replicas}"
            )

    def at_rest(self):
        groupset = self.cluster.get(SETS, NAME)
        if groupset is None or groupset.deleting or not is_true(groupset, "Ready"):
            return
        pods = self.cluster.list("pods", "default")
        leads = Counter(
            given.get(labels.GROUP_NAME)
            for pod in pods
            if (given := pod.meta.get("labels", {})).get(labels.SET_LEAD) == NAME and not pod.deleting
        )
        for group in self.judge.groups.values():
            instances = [each for role in group.roles.values() for each in role.instances.values()]
            is_plain = instances and all(each.serving and not each.tampered for each in instances)
            if is_plain and not group.is_leaving and group.is_true("Ready") and leads[group.name] != 1:
                message = f"the set's selector finds {leads[group.name]} of its pods"
                yield Doubt(
                    "set-selector-wrong", group.name, message, MOMENT, self.judge.refusals.excuse("pods")
                )


def _serves(group):
    is_observed = group.body.get("status", {}).get("observedGeneration") == group.meta["generation"]
    return not group.deleting and is_observed and is_true(group, "Ready")
