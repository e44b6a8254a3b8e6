"""Counts, for one role and one plan, which instances serve and which the plan has already taken."""

import math

from understudy.controllers.rbg.plan.index import RoleInstances
from understudy.controllers.rbg.plan.instances import Instance
from understudy.controllers.shared.availability import ROUTER_DELAY
from understudy.controllers.shared.retirement import TIMESTAMP_ROUNDING


class Ledger:
    """Others read its sets, but change them only through its methods."""

    def __init__(self, found: RoleInstances, now: float, *, min_ready: float, rebuilds_whole: bool) -> None:
        self._now = now
        self._wait = min_ready + TIMESTAMP_ROUNDING if min_ready else 0.0
        self._rebuilds_whole = rebuilds_whole
        self.leaving = {each for each in found.needs_attention if not each.live}
        """Instances that are being deleted, or will be by this plan."""
        self.handled = set(self.leaving)
        """Instances whose next step is decided."""
        self.available = found.everyone - found.needs_attention
        """Instances that can be counted on, and that this plan has not spent."""
        self.available.update(
            each for each in found.needs_attention if self.is_dependable(each) and not each.released
        )
        young = {each for each in self.available if not self.is_dependable(each)} if min_ready else set()
        self.available -= young
        self._awaiting_rebuild = {
            each for each in found.needs_attention if each.ready and each.crashed and rebuilds_whole
        }
        """They serve after a crash. No rollout builds on them, but they cover for one another's rebuilds."""

    def is_dependable(self, instance: Instance) -> bool:
        """Ready for long enough, reachable through its Service, and not about to be rebuilt."""
        if not instance.ready or instance.unlabelled or (instance.crashed and self._rebuilds_whole):
            return False
        return not self._wait or self.dependable_at(instance) <= self._now

    def dependable_at(self, instance: Instance) -> float:
        return instance.since + self._wait

    def can_spend(self, instance: Instance, floor: int) -> bool:
        """Whether at least `floor` instances would serve without it, or it does not serve anyway."""
        if not instance.can_serve:
            return True
        others = len(self.available) - (instance in self.available)
        if instance in self._awaiting_rebuild:
            others += len(self._awaiting_rebuild) - 1
        return others >= floor

    def covered_at(self, instance: Instance) -> float:
        """When routers will know of another available instance, if there is any."""
        soonest = math.inf
        for other in self.available if instance.ready else ():
            if other is not instance and (soonest := min(soonest, other.since + ROUTER_DELAY)) <= self._now:
                break
        return 0.0 if soonest == math.inf else soonest

    def spend(self, instance: Instance) -> None:
        self.withhold(instance)
        self.handled.add(instance)

    def retire(self, instance: Instance) -> None:
        self.spend(instance)
        self.leaving.add(instance)

    def withhold(self, instance: Instance) -> None:
        """It serves, but may not be counted on: a drainer may take it, or it is another's spare."""
        self.available.discard(instance)
        self._awaiting_rebuild.discard(instance)

    def count_on(self, spare: Instance) -> None:
        self.available.add(spare)
