"""Promise 4: an instance that cannot serve gets no traffic, and one that can is never left gated."""

from tests.simulation.checks.check import MOMENT, Check, Doubt
from tests.simulation.checks.hangs import kept_until
from tests.simulation.checks.refusals import is_refused


class Traffic(Check):
    def __init__(self, judge):
        super().__init__(judge)
        self._refused = set()
        """The names of the pods whose patch or deletion has been refused, with no write to them since."""
        self.world.operator.on_request.append(self._note_request)

    def role_at_rest(self, role):
        for instance in role.instances.values():
            if instance.serving:
                continue
            exposed = list(filter(_is_exposed, instance.live))
            if exposed and (why := self._cannot_serve(instance)):
                if not self._is_stopping(instance) and not all(_is_awaited(instance, pod) for pod in exposed):
                    message = f"{why}, and {exposed[0].name} still gets traffic"
                    yield Doubt("4-broken-gets-traffic", instance.name, message, MOMENT, self._excuse(role))
            elif self._can_serve(instance) and not all(pod.gates_open for pod in instance.live):
                yield from self._doubt_gates(role, instance)

    def _doubt_gates(self, role, instance):
        """An update shuts the gates ahead of its writes. Once one of those is refused, it must open them."""
        has_lost_a_pod = len({pod.stored.meta["creationTimestamp"] for pod in instance.live}) > 1
        if instance.name in kept_until(role) and (has_lost_a_pod or not self.judge.is_sound(instance)):
            return
        patience, message = MOMENT, "all its containers are ready, and it is gated"
        if any(instance.release != terms.release for terms in role.terms):
            # Where the leader is not restarted, its requests get its termination grace period to end.
            stopping = instance.live[0].stored.body["spec"]["terminationGracePeriodSeconds"]
            patience += max(stopping, *(terms.grace for terms in role.terms))
        yield Doubt("4-sound-is-gated", instance.name, message, patience, self._excuse(role))
        if any(pod.name in self._refused for pod in instance.live):
            message += ", though its update was refused"
            yield Doubt("4-gated-in-vain", instance.name, message, MOMENT, self._excuse(role))

    def _note_request(self, call, write):
        if write and write.target == "pods" and write.verb != "create" and is_refused(call):
            self._refused.add(write.name)
            self.judge.look_again()
        elif write and write.target in ("pods", "pods/status") and not is_refused(call):
            self._refused.discard(write.name)

    def _excuse(self, role):
        return self.judge.refusals.excuse("pods/status", role=role)

    def _is_stopping(self, instance):
        """Its first pod finishes the requests that it has, and needs the others for that."""
        leads = (pod for pod in instance.pods.values() if pod.is_lead)
        return any(pod.deleting and not pod.is_cut_off for pod in leads)

    def _cannot_serve(self, instance):
        if not instance.whole:
            return "it lacks a pod"
        for pod in instance.live:
            if not pod.containers_ready:
                return f"{pod.name} is not ready"
            if pod.is_cut_off:
                return f"the node of {pod.name} is lost"
        return None

    def _can_serve(self, instance):
        silent = self.world.kubelets.silent
        runs = (
            pod.containers_ready and pod.runs_its_spec and pod.node not in silent for pod in instance.live
        )
        return instance.whole and not instance.tampered and all(runs)


def _is_exposed(pod):
    """A gate does nothing where no kubelet acts on it, and Services leave out the pods of a deleted Node."""
    return pod.ready and pod.gates_open and not (pod.tampered or pod.is_cut_off)


def _is_awaited(instance, pod):
    """A component that others start after must be Ready before they are."""
    others = [each for each in instance.live if each is not pod]
    return pod.component == "head" and not any(each.has_been_ready for each in others)
