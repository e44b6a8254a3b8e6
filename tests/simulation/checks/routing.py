"""With no update type chosen, a container restarts in place only once requests have stopped coming."""

from tests.simulation.checks.check import Check


class Routing(Check):
    def __init__(self, judge):
        super().__init__(judge)
        self._have_chosen = set()
        """The roles that have had an update type at some time."""

    def role_at_rest(self, role):
        for each in role.group.stored.body["spec"]["roles"]:
            if each["name"] == role.name and "type" in each["rolloutStrategy"]["rollingUpdate"]:
                self._have_chosen.add(role)
        return ()

    def pod_stopping(self, role, instance, pod, how):
        if how == "deleted" or role in self._have_chosen:
            return
        if pod.ready and pod.gates_open and "readinessProbe" in pod.engine:
            self.fail("stop-restarts-in-service", f"{pod.name} was {how} while Ready")
        instances = (each for peer in role.group.roles.values() for each in peer.instances.values())
        if any("--service-discovery" in p.engine.get("command", ()) for each in instances for p in each.live):
            self.fail("stop-unseen-by-router", f"{pod.name} was {how} behind a router that ignores gates")
