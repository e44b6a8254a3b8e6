"""With a pre-pull, an image that cannot be pulled costs no instance."""

import math

from tests.simulation.checks.check import Check
from understudy.controllers.api.controls import PRE_PULL

BAD = "unpullable"


class PrePull(Check):
    def __init__(self, judge):
        super().__init__(judge)
        self._tried = set()
        """The roles that have had a pod with such an image, and so are past their pre-pull."""

    def pod_created(self, role, instance, pod):
        if BAD in pod.release:
            self._tried.add(role.title)

    def taken(self, take):
        role = take.role
        is_on = role.group.stored.meta.get("annotations", {}).get(PRE_PULL)
        if not (is_on and take.is_for_update and role.wanted and BAD in role.wanted.release):
            return
        is_draining = any(node.body["spec"] for node in self.cluster.list("nodes"))
        may_skip = is_draining or self.judge.refusals.excuse() > -math.inf or role.title in self._tried
        self._tried.add(role.title)
        if not may_skip:
            self.fail("pull-costs-an-instance", f"{take.instance.name} was {take.how} for such an image")
