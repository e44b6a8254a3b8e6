"""A hang is mended after its deadline, one instance at a time, and a kept instance is out of service."""

import math

from tests.simulation.checks.check import MOMENT, Check, Doubt
from tests.simulation.checks.groups import RACE
from tests.simulation.checks.instances import seconds_of
from tests.simulation.world.cluster import node_of
from understudy.controllers.api.group_status import KEEP_FAILED, UNREADY_DEADLINE

_TURN = 10
"""Seconds between one rebuilt instance serving and the next being taken."""


def seconds_in(group, annotation):
    return int(group.stored.meta.get("annotations", {}).get(annotation, "0s").removesuffix("s"))


def kept_until(role):
    """By the name of each instance that the status says is kept."""
    keep = seconds_in(role.group, KEEP_FAILED)
    return {
        record["name"]: seconds_of(record["quarantine"]["since"]) + keep
        for record in role.group.status.get("instances", ())
        if record["role"] == role.name and "quarantine" in record
    }


class Hangs(Check):
    def __init__(self, judge):
        super().__init__(judge)
        self._served_until = {}
        """By instance: when it last stopped serving, and its pods and release then."""
        self._serving = {}
        self._awaited = {}
        """By role: the place that was rebuilt for a hang, and has not served since."""
        self._successors = set()
        """Stateless instances that were made meanwhile. Any of them may fill that place."""
        self._annotated = {}
        """By group: its two durations, and since when."""
        self._were_kept = {}
        """By instance: until when it is to stay."""

    def instance_changed(self, role, instance):
        if instance.serving:
            self._serving[instance] = self._serving.get(instance) or (self.cluster.now, _identity(instance))
            self._served_until.pop(instance, None)
            if self._awaited.get(role) == instance.place or instance in self._successors:
                self._awaited.pop(role, None)
                self._successors.discard(instance)
        elif served := self._serving.pop(instance, None):
            self._served_until[instance] = self.cluster.now, served[1]

    def pod_created(self, role, instance, pod):
        if role in self._awaited and instance.ordinal is None:
            self._successors.add(instance)

    def _annotated_since(self, group):
        durations = seconds_in(group, UNREADY_DEADLINE), seconds_in(group, KEEP_FAILED)
        if self._annotated.get(group, [None])[0] != durations:
            self._annotated[group] = durations, self.cluster.now
            for role in group.roles.values():
                self._awaited.pop(role, None)
        return self._annotated[group][1]

    def pod_stopping(self, role, instance, pod, how):
        if not (role.is_kept and self._is_steady(role)):
            self._awaited.pop(role, None)
            return
        if not self._is_left_alone(instance) or role.may_restart(instance):
            return
        now = self.cluster.now
        if instance in self._were_kept:
            if now < self._were_kept[instance] - RACE:
                self.fail("keep-ends-early", f"{pod.name} was {how} while its instance was to be kept")
        elif (since := self._hangs_since(instance)) is not None:
            deadline = seconds_in(role.group, UNREADY_DEADLINE) or math.inf
            if now < since + deadline - RACE:
                self.fail("hang-too-early", f"{pod.name} was {how} after {now - since:.0f} s unready")
            if (last := self._awaited.get(role, instance.name)) != instance.name:
                self.fail("hang-storm", f"{pod.name} was {how}, though {last} does not serve yet")
            self._awaited[role] = instance.name

    def role_at_rest(self, role):
        kept, excuse = kept_until(role), self.judge.refusals.excuse()
        excuse = max(excuse, self._annotated_since(role.group))
        if len(kept) > 1:
            yield Doubt("keep-several", role.title, f"{sorted(kept)} are all kept", MOMENT, excuse)
        for instance in role.instances.values():
            if instance.name in kept and instance.live:
                yield from self._check_kept(role, instance, kept[instance.name], excuse)
        if (deadline := seconds_in(role.group, UNREADY_DEADLINE)) and not kept:
            yield from self._check_mended(role, deadline, excuse)

    def _check_mended(self, role, deadline, excuse):
        """While every other instance serves or hangs too, there is no turn to wait for."""
        unready = [each for each in role.instances.values() if not each.serving]
        is_full = len(role.instances) >= max(terms.replicas for terms in role.terms)
        if unready and is_full and all(map(self._shows_a_hang, unready)):
            names = {each.name for each in unready}
            is_repeat = any(each["name"] in names for each in role.group.status.get("instances", ()))
            backoff = max(600, *(terms.backoff[1] for terms in role.terms)) if is_repeat else 0
            yield Doubt(
                "hang-not-mended", min(names), "it hangs", deadline + _TURN + MOMENT + backoff, excuse
            )

    def _check_kept(self, role, instance, until, excuse):
        if all(pod.gates for pod in instance.live) or not instance.whole:
            self._were_kept[instance] = until
        yield Doubt("keep-too-long", instance.name, "it is still kept", MOMENT, max(until, excuse))
        if instance.serving:
            yield Doubt("keep-serves", instance.name, "it is kept, and gets traffic", MOMENT, excuse)
        is_alone = len(role.instances) <= role.replicas and not self.judge.is_drained(instance)
        waits_for_gang = any(terms.has_gang_minimum for terms in role.terms) and not all(
            map(node_of, self.cluster.list("pods", "default"))
        )
        if is_alone and not waits_for_gang and not any(each.spare_of for each in role.instances.values()):
            yield Doubt("keep-no-stand-in", instance.name, "it is kept with no stand-in", MOMENT, excuse)

    def _hangs_since(self, instance):
        """None unless a failing probe is all that is wrong with the pods that served."""
        since, identity = self._served_until.get(instance, (None, None))
        pods = instance.pods.values()
        is_running = instance.whole and all(pod.live and not _restarts(pod) for pod in pods)
        is_probe = not all(pod.containers_ready for pod in pods)
        return since if identity == _identity(instance) and is_running and is_probe else None

    def _shows_a_hang(self, instance):
        """A pod's times are in whole seconds, so one that fails as it starts cannot show that it served."""
        since = self._hangs_since(instance)
        starts = (seconds_of(pod.stored.body["status"]["startTime"]) for pod in instance.live)
        return since is not None and not instance.tampered and since > max(starts) + 2

    def _is_steady(self, role):
        """No rollout, scaling or new duration explains the loss of an instance."""
        since = self._annotated_since(role.group)
        own = [each for each in role.instances.values() if not each.spare_of and each.live]
        return (
            any(self._annotated[role.group][0])
            and since < self.cluster.now - MOMENT
            and role.terms == [role.wanted]
            and len(own) <= role.replicas
            and all(each.release == role.wanted.release and not each.is_beyond(role.replicas) for each in own)
        )

    def _is_left_alone(self, instance):
        pods = instance.pods.values()
        is_intact = len(pods) >= max(pod.size for pod in pods) and not any(pod.deleting for pod in pods)
        is_wanted = instance.spare_of or instance.released or self.judge.is_drained(instance)
        return is_intact and not is_wanted and instance.tampered_at == -math.inf


def _identity(instance):
    return instance.release, sorted(pod.uid for pod in instance.pods.values())


def _restarts(pod):
    status = pod.stored.body["status"]
    containers = [*status.get("containerStatuses", ()), *status.get("initContainerStatuses", ())]
    return sum(each["restartCount"] for each in containers)
