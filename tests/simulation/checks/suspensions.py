"""A suspended group stops, dependants first, stays stopped, and starts again in order."""

import math

from tests.simulation.checks.check import MOMENT, Check, Doubt
from tests.simulation.checks.groups import RACE
from tests.simulation.checks.hangs import seconds_in
from tests.simulation.checks.instances import seconds_of
from tests.simulation.workload import NAME
from tests.simulation.world.cluster import GROUPS, SETS
from understudy.controllers.api import controls
from understudy.controllers.api.group_status import KEEP_FAILED


class Suspensions(Check):
    def __init__(self, judge):
        super().__init__(judge)
        self._since = {}
        self._awaited = {}
        """By each role that a suspension has stopped, its dependencies that have not served since."""

    def pod_created(self, role, instance, pod):
        if self._is_suspended(role.group):
            self.fail("suspend-starts-pod", f"{pod.name} was created in a suspended group")
        for other in self._awaited.pop(role, ()):
            if (
                other.is_kept
                and other.wanted.replicas
                and all(other.name in terms.needs for terms in role.terms)
            ):
                self.fail(
                    "suspend-resumes-too-early", f"{pod.name} was created before {other.name} was ready"
                )

    def instance_changed(self, role, instance):
        if instance.ready:
            self._stop_awaiting(role)

    def role_at_rest(self, role):
        if not (role.wanted.replicas or role.group.controls.suspended):
            self._stop_awaiting(role)
        return ()

    def pod_deleted(self, role, instance, pod):
        """An instance that was already stopping goes on."""
        was_whole = sum(each.live for each in instance.pods.values()) + 1 >= pod.size
        if not (self._is_suspended(role.group) and role.is_kept and was_whole and pod.node):
            return
        if seconds_in(role.group, KEEP_FAILED) and not self.judge.is_sound(instance):
            return  # one that is kept for debugging serves no dependant
        for other in role.group.roles.values():
            needs_it = other.is_kept and all(role.name in terms.needs for terms in other.terms)
            if needs_it and (running := next(filter(self._runs, _pods(other)), None)):
                self.fail("suspend-stops-too-early", f"{pod.name} was deleted while {running.name} runs")

    def group_at_rest(self, group):
        if not group.controls.suspended:
            self._since.pop(group, None)
            return
        self._since.setdefault(group, self.cluster.now)
        pods = [pod for role in group.roles.values() for pod in _pods(role) if not pod.tampered]
        excuse = self.judge.refusals.excuse()
        if group.is_true("Ready") or (pods and group.reason("Ready") == controls.STOPPED):
            yield Doubt("suspend-status", group.name, f"it says {group.reason('Ready')}", MOMENT, excuse)
        if pods and not any(pod.deleting for pod in pods):
            yield Doubt("suspend-leaves-pods", group.name, f"{pods[0].name} is not stopped", MOMENT, excuse)
        if not pods and group.reason("Ready") == controls.STOPPED:
            for role in group.roles.values():
                needs = role.wanted.needs if role.wanted else ()
                self._awaited[role] = {group.roles[name] for name in needs if name in group.roles}

    def at_rest(self):
        """A set passes a pause or a suspension on to all its groups at once."""
        stored = self.cluster.get(SETS, NAME)
        for group in self.judge.groups.values() if stored and not stored.deleting else ():
            given = stored.meta.get("annotations", {})
            wanted = controls.PAUSED in given, controls.SUSPENDED in given
            is_member = group.stored.meta["ownerReferences"][0]["uid"] == stored.meta["uid"]
            if (
                is_member
                and not group.is_leaving
                and wanted != (group.controls.paused, group.controls.suspended)
            ):
                excuse = self.judge.refusals.excuse(GROUPS)
                yield Doubt("suspend-set-differs", group.name, "it does not follow its set", MOMENT, excuse)

    def _stop_awaiting(self, role):
        for awaited in self._awaited.values():
            awaited.discard(role)

    def _is_suspended(self, group):
        """And the operator knows, since it has had the time, or has said so."""
        has_had_time = self._since.get(group, math.inf) < self.cluster.now - RACE
        is_known = has_had_time or group.reason("Ready") == controls.STOPPING
        return group.controls.suspended and not group.is_leaving and is_known

    def _runs(self, pod):
        is_over = pod.deleting and self.cluster.now + RACE >= seconds_of(pod.stored.meta["deletionTimestamp"])
        return not (is_over or pod.tampered)


def _pods(role):
    return [pod for instance in role.instances.values() for pod in instance.pods.values()]
