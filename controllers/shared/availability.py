"""The one availability budget of a role, which scaling, rollouts and drains all draw on."""

from collections.abc import Sequence
from typing import NamedTuple

from understudy.controllers.api.group import Role
from understudy.controllers.api.policy import CoordinatedRollingUpdate, PolicyRule
from understudy.runtime.schema import scaled

ROUTER_DELAY = 3.0
"""Seconds from turning Ready until routers and Services can be relied on to know of an instance."""


class Budget(NamedTuple):
    """All in instances."""

    replicas: int
    max_unavailable: int
    max_surge: int
    partition: int

    @property
    def floor(self) -> int:
        """No available instance is taken down if fewer than this would be left."""
        return max(0, self.replicas - self.max_unavailable)


def budget_of(role: Role, replicas: int, rules: Sequence[PolicyRule]) -> Budget:
    """A policy's values replace the role's own. Of several, the most careful wins."""
    own = role.rolling_update
    updates = _policy_updates(role, rules)

    surge = min(replicas, scaled(own.surge, replicas, round_up=True))
    limits = [update.max_unavailable for update in updates if update.max_unavailable is not None]
    unavailable = min(scaled(each, replicas, round_up=not surge) for each in limits or [own.unavailable])
    partition = max(
        (_policy_partition(update.partition, replicas) for update in updates if update.partition is not None),
        default=scaled(own.partition, replicas, round_up=not role.stateful),
    )
    return Budget(replicas, unavailable if surge else max(1, unavailable), surge, min(partition, replicas))


def has_default_budget(role: Role, rules: Sequence[PolicyRule]) -> bool:
    """If so, and it has one instance, its rollouts and restarts start an extra first."""
    own = role.rolling_update
    limits = (update.max_unavailable for update in _policy_updates(role, rules))
    return all(each is None for each in (own.max_surge, own.max_unavailable, *limits))


def _policy_updates(role: Role, rules: Sequence[PolicyRule]) -> list[CoordinatedRollingUpdate]:
    return [r.strategy.rolling_update for r in rules if role.name in r.roles and r.strategy.rolling_update]


def _policy_partition(value: int | str, replicas: int) -> int:
    """A share below 100% always leaves one instance to update."""
    count = scaled(value, replicas, round_up=True)
    if isinstance(value, str) and scaled(value, 100, round_up=True) < 100:
        return max(0, min(count, replicas - 1))
    return count
