"""What a person has asked of a group or a set by annotation, and since when."""

import math

from understudy.controllers.api import controls


class Controls:
    def __init__(self):
        self.paused = self.suspended = False
        self._restarts = {}
        """By request: when it was made, and when it was called off."""
        self._announced = {}
        """By the time in a set's request: when this group first heard of it, which may be before its turn."""
        self._paused_since = math.inf

    def update(self, stored, now):
        given = stored.meta.get("annotations", {})
        self.paused, self.suspended = controls.PAUSED in given, controls.SUSPENDED in given
        self._paused_since = min(self._paused_since, now) if self.paused else math.inf
        asked = {
            request
            for key in (controls.RESTART, controls.SET_RESTART)
            for request in controls.parse_restarts(given.get(key, "")).items()
        }
        if announced := controls.parse_time(given.get(controls.SET_RESTART_ASKED, "")):
            self._announced.setdefault(announced, now)
        for request in asked | self._restarts.keys():
            heard = min((at for time, at in self._announced.items() if time >= request[1]), default=now)
            began, ended = self._restarts.get(request, (heard, math.inf))
            self._restarts[request] = began, math.inf if request in asked else min(ended, now)

    def may_restart(self, role, instance, now, race):
        """Whether the operator may take the instance to be older than a request that no pause holds."""
        is_held = self._paused_since < now - race or all(terms.paused for terms in role.terms)
        return any(
            ended >= now - race and _was_born(instance) <= began + race and ("/" in scope or not is_held)
            for scope, began, ended in self._requests_for(role, instance)
        )

    def must_restart(self, role, instance):
        requests = self._requests_for(role, instance)
        return any(ended == math.inf and _was_born(instance) < began for _, began, ended in requests)

    def _requests_for(self, role, instance):
        scopes = "", role.name, f"{role.name}/{instance.name}"
        return [(scope, *times) for (scope, _), times in self._restarts.items() if scope in scopes]


def _was_born(instance):
    return min(pod.born for pod in instance.pods.values())
