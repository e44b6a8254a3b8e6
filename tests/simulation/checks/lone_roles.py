"""A role of one with no budget keeps serving through a rollout or a restart, if an extra can run."""

from tests.simulation.checks.check import Check, Doubt
from tests.simulation.checks.groups import RACE

ROOM_WAIT = 60


class LoneRoles(Check):
    def __init__(self, judge):
        super().__init__(judge)
        self._without_room = set()
        """Each role and release of which a pod has waited for a node in vain."""
        self._stood_in = {}
        """By role, the untried release of its own ordinal for which another instance has served."""

    def role_at_rest(self, role):
        release, instances = role.wanted.release, role.instances.values()
        is_lone = all(terms.is_lone and not terms.stateless for terms in role.terms)
        if self._stood_in.get(role) != release or release in role.served or not is_lone:
            self._stood_in.pop(role, None)
        own = [each for each in instances if each.is_within(1) and each.whole and each.release == release]
        if not (is_lone and own) or release in role.served:
            return
        if any(each.counts and each.is_beyond(1) for each in instances):
            self._stood_in[role] = release
        elif role in self._stood_in and len(instances) == 1:
            message = f"the instance that served in place of {own[0].name} is lost, and is not replaced"
            yield Doubt("3-no-stand-in", role.title, message, 20, self.judge.refusals.excuse(role=role))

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
