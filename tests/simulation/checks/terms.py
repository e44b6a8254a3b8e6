"""What a role's owner has asked for, worked out from the manifests as docs/rollouts.md describes."""

import math
from fractions import Fraction
from typing import NamedTuple

from tests.simulation.workload import RELEASE
from understudy.controllers.api import labels

MATCHED = "+matched"
"""Ends the name of a release that runs under `matchRevisions`, since adding the rule makes a new one."""


class Terms(NamedTuple):
    """Counts are of instances."""

    replicas: int
    unavailable: int
    surge: int
    partition: int
    paused: bool
    release: str
    stateless: bool
    ordered: bool
    min_ready: int
    grace: int
    in_place_only: bool
    backoff: tuple[int, int]
    """The first and the longest wait between rebuilds."""
    needs: tuple[str, ...]
    starts_first: str
    """A component that the others wait for."""
    skew: int | str | None
    is_paced: bool
    has_gang_minimum: bool
    is_lone: bool
    """A role of one with no budget. It has an extra, and `LoneRoles` checks when it may go without."""
    read_at: int = 0
    """For an autoscaled role's canary, the size that its partition is read against."""
    canary: frozenset[int] = frozenset()
    """The ordinals of that canary. The operator chooses them, and `Canaries` checks its choice."""

    @property
    def kept_old(self):
        if not self.read_at:
            return min(self.partition, self.replicas)
        return min(self.replicas, max(1, self.replicas - max(0, self.read_at - self.partition)))

    def holds(self, instance):
        """Whether the partition keeps that stateful instance on its release."""
        if self.read_at:
            return instance.is_within(self.replicas) and instance.ordinal not in self.canary
        return instance.is_within(self.partition)

    @property
    def floor(self):
        return max(0, self.replicas - self.unavailable)


def terms_of(role, replicas, strategy):
    """`role` is from a group's spec, and `strategy` from its policy's rule, or empty."""
    own = role["rolloutStrategy"]["rollingUpdate"]
    update = own | strategy.get("rollingUpdate", {})
    surge = min(replicas, _count(own.get("maxSurge", 0), replicas, math.ceil))
    unavailable = _count(update.get("maxUnavailable", 1), replicas, math.floor if surge else math.ceil)
    is_lone = (
        replicas == 1 and not is_matching(strategy) and not {"maxSurge", "maxUnavailable"} & update.keys()
    )
    pattern = next(value for key, value in role.items() if key.endswith("Pattern"))
    components = pattern.get("components", [pattern])
    restart = pattern.get("restartPolicyConfig", {})
    return Terms(
        replicas=replicas,
        unavailable=unavailable if surge else max(1, unavailable),
        surge=surge or int(is_lone),
        partition=update.get("partition", 0),
        paused=own.get("paused", False),
        release=components[0]["template"]["metadata"]["labels"][RELEASE] + MATCHED * is_matching(strategy),
        stateless=labels.INSTANCE_PATTERN in role.get("annotations", {}),
        ordered=role.get("podManagementPolicy") == "OrderedReady",
        min_ready=role.get("minReadySeconds", 0),
        grace=own.get("inPlaceUpdateStrategy", {}).get("gracePeriodSeconds", 0),
        in_place_only=own.get("type") == "InPlaceOnly",
        backoff=(restart.get("baseDelaySeconds", 30), restart.get("maxDelaySeconds", 600)),
        needs=tuple(role.get("dependencies", ())),
        starts_first="head" if components[-1].get("annotations") else "",
        skew=update.get("maxSkew"),
        is_paced="scaling" in strategy,
        has_gang_minimum="gang" in strategy.get("scheduling", {}),
        is_lone=is_lone,
    )


def with_canary(terms, status):
    if not (canary := status.get("canary")):
        return terms
    return terms._replace(read_at=canary["replicas"], canary=ordinals_in(canary.get("ordinals", "")))


def last_size(status):
    """A suspended role's is the one that it will come back with."""
    suspension = status.get("suspension")
    is_suspended = suspension and "resumedAt" not in suspension
    return suspension["replicas"] if is_suspended else status.get("desiredReplicas", 0)


def ordinals_in(text):
    """Of `1,8-10`. No story has a role of 100."""
    bounds = ([int(each) for each in entry.split("-")] for entry in text.split(",") if entry)
    return frozenset(ordinal for each in bounds for ordinal in range(each[0], min(100, each[-1] + 1)))


def is_matching(strategy):
    return "matchRevisions" in strategy.get("rollingUpdate", {})


def shared(terms, peers):
    """What a matched role may work to, given the terms of all in its rule. The last is what it must reach."""
    sizes = ((each.partition, each.read_at or each.replicas) for each in peers)
    share = max(Fraction(min(partition, size), size or 1) for partition, size in sizes)
    terms = terms._replace(paused=any(each.paused for each in peers))
    if not share:
        return [terms]
    if terms.read_at == 1 and share < 1:
        terms = terms._replace(read_at=2)
    terms = terms._replace(partition=max(1, math.floor(share * (terms.read_at or terms.replicas))))
    has_canary = terms.replicas == 1 and share < 1
    return [terms._replace(replicas=2), terms] if has_canary else [terms]


def _count(value, replicas, rounded):
    return value if isinstance(value, int) else rounded(replicas * int(value.removesuffix("%")) / 100)
