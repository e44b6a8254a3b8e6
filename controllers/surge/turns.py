"""Which Surges may start, under the workload's `maxSurge` and the cluster's limit."""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime

from understudy.controllers.api.surge import SURGES_BY_WORKLOAD, Cause, Phase, Surge, Why
from understudy.controllers.shared.draining_nodes import is_lost
from understudy.controllers.shared.workload_pods import is_held
from understudy.controllers.surge.strategies import strategy_of
from understudy.controllers.surge.subject import Subject
from understudy.runtime.cache.reader import Cache
from understudy.runtime.cache.store import Index
from understudy.runtime.objects import Key
from understudy.runtime.schema import scaled

SURGES_BY_PHASE = Index(Surge, lambda surge: (surge.status.phase,))
STUCK = frozenset({Cause.UNSCHEDULABLE, Cause.NOT_CREATED})


def surges_of(cache: Cache, namespace: str, workload_uid: str) -> list[Surge]:
    return [s for s in cache.find(SURGES_BY_WORKLOAD, workload_uid) if s.metadata.namespace == namespace]


def siblings_of(cache: Cache, surge: Surge) -> list[Surge]:
    """The Surges that share its cap: those of its workload, or of its role."""
    found = surges_of(cache, surge.metadata.namespace, surge.spec.workload.uid)
    return [other for other in found if other.spec.role == surge.spec.role]


def cap_of(subject: Subject) -> int:
    """How many of the workload's pods, or of the role's instances, may surge at once."""
    return max(1, scaled(strategy_of(subject).max_surge(subject), subject.replicas, round_up=True))


def is_in_the_way(cache: Cache, surge: Surge) -> bool:
    """Whether a pod on another node is waiting for the place that this Surge has under a cap."""
    waiting = [other for other in siblings_of(cache, surge) if other.status.reason == Cause.MAX_SURGE]
    waiting += [
        other
        for other in cache.find(SURGES_BY_PHASE, Phase.PENDING)
        if other.status.reason == Cause.CLUSTER_LIMIT
    ]
    return any(other.spec.node != surge.spec.node for other in waiting)


class Turns:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self.starting: dict[Key, Surge] = {}
        """Surges whose start is being written. Counting them keeps two from taking the last place."""

    def why_queued(
        self, cache: Cache, surge: Surge, subject: Subject, now: datetime, *, urgent: bool
    ) -> Why | None:
        """`urgent` is for a pod whose machine is about to stop. It cannot wait for a turn."""
        if surge.under_way or is_held(subject.pod):
            return None
        siblings = siblings_of(cache, surge)
        active = [other for other in self._under_way(siblings) if other.role_key == surge.role_key]
        if subject.instance and any(other.spec.instance == subject.instance for other in active):
            return Why(Cause.SAME_INSTANCE, "Another Surge is already moving this instance.")
        if urgent:
            return None
        # The next instance asks for a spare while the last is still returning, so that it is given the same.
        active = [other for other in active if other.status.phase != Phase.RETURNING]
        # The replacement of a pod that was lost with its node is no extra one.
        active = [other for other in active if not is_lost(cache, other.spec.node)]
        # Where several pods are broken, the PDB opens only once all of them have replacements.
        if not subject.pod.ready:
            active = [other for other in active if other.status.reason != Cause.BUDGET_STILL_CLOSED]
        cap = cap_of(subject)
        capped = Why(Cause.MAX_SURGE, f"Waiting its turn: the workload's maxSurge allows {cap} at once.")
        # A held pod would wait for ever on a replacement whose own node is being drained, and the reverse.
        # The bound is for pods that tolerate the drain, and may land on its node every time.
        if active and strategy_of(subject).is_replacement(cache, subject, now):
            return None if len(active) < 2 * cap else capped
        # Those that have had fewer turns go first.
        ahead = sum(
            other.status.reason == Cause.MAX_SURGE and other.status.failures < surge.status.failures
            for other in siblings
        )
        if len(active) + ahead >= cap:
            return capped
        if self._is_at_limit(cache, surge):
            return Why(
                Cause.CLUSTER_LIMIT, f"Waiting its turn: the cluster's limit is {self._limit} surges at once."
            )
        return None

    def _is_at_limit(self, cache: Cache, surge: Surge) -> bool:
        """No workload whose pods cannot start, and no namespace, can use up the limit for the others."""
        everyone = self._under_way(
            each for phase in Phase.UNDER_WAY for each in cache.find(SURGES_BY_PHASE, phase)
        )
        by_namespace = Counter(
            other.key.namespace
            for other in everyone
            if other.status.reason not in STUCK or other.spec.workload.uid == surge.spec.workload.uid
            if not is_lost(cache, other.spec.node)
        )
        share = max(1, self._limit // len({surge.key.namespace, *by_namespace}))
        return by_namespace.total() >= self._limit and by_namespace[surge.key.namespace] >= share

    def _under_way(self, stored: Iterable[Surge]) -> list[Surge]:
        return list((self.starting | {each.key: each for each in stored if each.under_way}).values())
