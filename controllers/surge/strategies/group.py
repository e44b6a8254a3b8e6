"""A group's instance is covered by a whole spare one. The group's controller does all the writing."""

from datetime import datetime, timedelta

from understudy.controllers.api import labels
from understudy.controllers.api.core import Pod
from understudy.controllers.api.group import RoleBasedGroup
from understudy.controllers.api.surge import RELEASED, SPARE_FOR, Cause, RoleKey, Surge, Why, is_tied_to_node
from understudy.controllers.shared.availability import budget_of
from understudy.controllers.shared.draining_nodes import drainer_retry
from understudy.controllers.surge.strategies.protocol import (
    WORKLOAD_LEAVING,
    Progress,
    Strategy,
    unsupported,
    waiting_for,
)
from understudy.controllers.surge.subject import Subject, instance_of
from understudy.runtime.cache.reader import Cache
from understudy.runtime.cache.store import Index

_LOOK_AGAIN = timedelta(seconds=15)


def role_key(pod: Pod) -> RoleKey:
    owner = pod.controller
    return pod.metadata.namespace, owner.uid if owner else "", pod.metadata.labels.get(labels.ROLE_NAME, "")


_PODS_BY_SURGE = Index(
    Pod, lambda pod: [uid for key in (SPARE_FOR, RELEASED) if (uid := pod.metadata.labels.get(key))]
)
_PODS_BY_ROLE = Index(Pod, lambda pod: (role_key(pod),) if labels.ROLE_NAME in pod.metadata.labels else ())


def marked_pods(cache: Cache, surge: Surge) -> list[Pod]:
    """The live pods that are a spare for this Surge, or were released by it."""
    found = cache.find(_PODS_BY_SURGE, surge.metadata.uid)
    return [pod for pod in found if pod.live and pod.metadata.namespace == surge.metadata.namespace]


def role_pods(cache: Cache, role: RoleKey) -> list[Pod]:
    return [each for each in cache.find(_PODS_BY_ROLE, role) if each.live]


class SpareInstance(Strategy):
    def refusal(self, subject: Subject) -> Why | None:
        if subject.role is None:
            return unsupported(subject)
        if is_tied_to_node(subject.pod):
            return Why(
                Cause.EXCLUSIVE_NODE,
                "The group is exclusive on kubernetes.io/hostname, so it can only leave a node as a whole. "
                "Run several groups with a RoleBasedGroupSet.",
            )
        if subject.workload and subject.workload.deleting:
            return WORKLOAD_LEAVING
        for budget in subject.budgets:
            if not isinstance(budget.spec.min_available, int):
                return Why(
                    Cause.BUDGET_NEEDS_SCALE,
                    f"PodDisruptionBudget {budget.metadata.name} is relative to a scale, which a "
                    "RoleBasedGroup does not have, so it never opens. Use an integer minAvailable, or delete "
                    "it and let Understudy protect whole instances.",
                )
        return None

    def max_surge(self, subject: Subject) -> int | str:
        return subject.role.rolling_update.surge if subject.role else 0

    def progress(self, cache: Cache, surge: Surge, subject: Subject, now: datetime) -> Progress:
        uid, group = surge.metadata.uid, subject.workload
        marked = marked_pods(cache, surge)
        spare = [pod for pod in marked if pod.metadata.labels.get(SPARE_FOR) == uid]
        name = spare[0].metadata.labels.get(labels.INSTANCE_NAME, "") if spare else ""
        if any(pod.metadata.labels.get(RELEASED) == uid for pod in marked):
            cover = f"Spare instance {name} is available. " if name else ""
            why = Why(Cause.INSTANCE_RELEASED, f"{cover}The eviction's next retry passes.")
            return Progress(why, name, spare, available_since=surge.status.release_time or now)
        if isinstance(group, RoleBasedGroup) and (refusal := group.status.spare_refusals.get(uid)):
            return Progress(Why(Cause.NOT_CREATED, refusal), name, spare)
        if spare or not surge.wants_spare:
            return waiting_for(spare, name)
        # The role's spare is passed on once the instance that it stands in for is back.
        others = [pod for pod in role_pods(cache, surge.role_key) if instance_of(pod) != subject.instance]
        in_use = any(SPARE_FOR in pod.metadata.labels for pod in others)
        return waiting_for(others if in_use else (), "")._replace(pods=(), changes_at=now + _LOOK_AGAIN)

    def can_move(self, subject: Subject) -> bool:
        """A user's PDB is not ours to open."""
        if subject.role is None or subject.replicas < 2 or subject.budgets:
            return False
        return budget_of(subject.role, subject.replicas, subject.rules).max_unavailable > 0

    def eviction_delay(self, cache: Cache, surge: Surge, subject: Subject) -> timedelta | None:
        if surge.status.drainer and subject.drainer is None:
            return None  # between an autoscaler's rounds, the instance could be rebuilt on the same node
        # A drainer retries by name, and would take the rebuilt pod for the one that we evicted.
        return drainer_retry(cache, subject.pod.spec.node_name)
