"""A role of one with no budget keeps serving through a rollout or a restart, if an extra can run."""

from tests.simulation.checks.check import Check
from tests.simulation.checks.groups import RACE

ROOM_WAIT = 60


class LoneRoles(Check):
    def __init__(self, judge):
        super().__init__(judge)
        self._without_room = set()
        """Each role and release of which a pod has waited for a node in vain."""

    def pod_created(self, role, instance, pod):
        if any(terms.is_lone for terms in role.terms):
            self.cluster.later(ROOM_WAIT - 2, self._note_lack_of_room, role)

    def _note_lack_of_room(self, role):
        pods = (pod for each in role.instances.values() for pod in each.live)
        if role.wanted and not all(pod.node for pod in pods):
            self._without_room.add((role, role.wanted.release))

    def taken(self, take):
        role, now = take.role, self.cluster.now
        if take.others or take.is_covered or not all(terms.is_lone for terms in role.terms):
            return
        is_restarted = role.group.controls.may_restart(role, take.instance, now, RACE)
        is_planned = take.is_for_update or (is_restarted and self.judge.is_sound(take.instance))
        was_refused = self.judge.refusals.excuse("pods", role=role) > now - ROOM_WAIT
        has_excuse = was_refused or (role, role.wanted.release) in self._without_room
        if is_planned and take.how != "evicted" and not has_excuse:
            self.fail("2-only-instance-taken", f"{take.instance.name} was {take.how} with no extra serving")
