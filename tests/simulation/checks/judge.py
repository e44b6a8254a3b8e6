"""Follows every write, tells the checks what it meant, and keeps time on their doubts."""

import math
import traceback

import anyio

from tests.simulation.checks.check import Take, Violation
from tests.simulation.checks.convergence import FINISHED
from tests.simulation.checks.groups import RACE, Group
from tests.simulation.checks.instances import Instance, Pod
from tests.simulation.checks.refusals import Refusals
from tests.simulation.checks.spot_notices import is_out_of_time
from tests.simulation.world.cluster import ADAPTERS, GROUPS, POLICIES, SETS, is_true
from understudy.controllers.api import labels

_INSTANT = 0.001
"""The operator's work takes no virtual time, so this long after a change it has done all that it will."""


class Judge:
    def __init__(self, world, checks, rule=""):
        """Only rules that begin with `rule` count. Others that are broken are passed over."""
        self.world = world
        self.violation = None
        self.is_over = anyio.Event()
        self.groups = {}
        """By UID. Only those of the story's own namespace."""
        self.refusals = Refusals(world)
        self._cluster = cluster = world.cluster
        self._rule = rule
        self._homes = {}
        """The role and instance of each pod, by its UID."""
        self._doubted_since = {}
        self._alarm_at = math.inf
        cluster.on("pods", self._pod_changed)
        cluster.on(GROUPS, self._group_changed)
        for plural in (ADAPTERS, POLICIES):
            cluster.on(plural, self._terms_changed)
        cluster.on("nodes", self._node_changed)
        cluster.on(SETS, self.look_again)
        world.operator.on_start.append(self.look_again)
        world.operator.on_bug.append(self._report_bug)
        self._checks = [check(self) for check in checks]

    def fail(self, rule, message):
        if self.violation is None and rule.startswith(self._rule):
            self.violation = Violation(rule, message, self._cluster.now)
            self._cluster.note(f"BROKEN: {rule}: {message}")
            self.is_over.set()

    def is_sound(self, instance):
        """Nothing but the operator has touched its pods."""
        return self.world.kubelets.harmed.isdisjoint(pod.uid for pod in instance.pods.values())

    def is_drained(self, instance):
        """A Surge wants one of its pods off a node."""
        uids = {pod.uid for pod in instance.pods.values()}
        return any(
            surge.body["spec"]["pod"]["uid"] in uids
            and surge.body.get("status", {}).get("phase") not in FINISHED
            for surge in self._cluster.list("surges")
        )

    def look_again(self, *_):
        self._cluster.soon(_INSTANT, self._rest)

    def _report_bug(self, error):
        self.fail("operator-raises", "".join(traceback.format_exception(error)[-4:]).rstrip())

    def _group_changed(self, old, new):
        stored = new or old
        if stored.key.namespace != "default":
            return
        uid = stored.meta["uid"]
        if old is None:
            self.groups[uid] = Group(self._cluster, new)
        elif new is None:
            self.groups[uid].is_leaving = True
        else:
            self.groups[uid].update(new)
        self.look_again()

    def _terms_changed(self, old, new):
        if not (old and new and old.body["spec"] == new.body["spec"]):
            for group in self.groups.values():
                group.work_out_terms()
        self.look_again()

    def _node_changed(self, old, new):
        name, is_down = (new or old).key.name, new is None or not is_true(new, "Ready")
        for role, instance in self._homes.values():
            counted = instance.counts
            for pod in instance.pods.values():
                if pod.node == name and pod.is_cut_off != is_down:
                    pod.is_cut_off, pod.working_since = is_down, math.inf
            instance.update()
            if counted and not instance.counts:
                role.note_loss(instance)
        self.look_again()

    def _pod_changed(self, old, new):
        stored, author = new or old, self._cluster.author
        if old is None:
            self._adopt(new)
        if stored.meta["uid"] not in self._homes:
            return
        if old and new and "ownerReferences" in new.meta and "ownerReferences" not in old.meta:
            self._follow_to_new_owner(new)
        role, instance = self._homes[stored.meta["uid"]]
        pod = instance.pods[stored.key.name]
        if author == "operator" and old and (how := self._how_stopped(old, new)):
            for check in self._checks:
                check.pod_stopping(role, instance, pod, how)
        counted = instance.counts
        before = counted and (instance.release, instance.place, self._is_explained(role, instance))
        if new is None:
            del instance.pods[pod.name], self._homes[pod.uid]
        else:
            pod.update(new, self._cluster.now, by_meddler=author == "meddler")
        if author == "meddler" or (old and instance.tampered):
            instance.tampered_at = self._cluster.now
        instance.update()
        if not instance.pods:
            del role.instances[instance.name]
        if instance.serving:
            role.served.add(instance.release)
        if counted and not instance.counts:
            self._judge_loss(role, instance, pod, *before)
        if role.is_kept:
            for check in self._checks:
                check.instance_changed(role, instance)
                if old is None:
                    check.pod_created(role, instance, pod)
        if author == "operator" and old and not old.deleting and (new is None or new.deleting):
            for check in self._checks:
                check.pod_deleted(role, instance, pod)
        self.look_again()

    def _how_stopped(self, old, new):
        """What the garbage collector does in the course of another request is not the operator's doing."""
        if old.deleting or self.world.operator.last_call.resource != "pods":
            return None
        if new is None or new.deleting:
            return "deleted"
        return "restarted" if old.body["spec"]["containers"] != new.body["spec"]["containers"] else None

    def _adopt(self, stored):
        given = stored.meta.get("labels", {})
        if group := self.groups.get(stored.meta["ownerReferences"][0]["uid"]):
            role, name = group.role(given[labels.ROLE_NAME]), given[labels.INSTANCE_NAME]
            index = given.get(labels.INSTANCE_INDEX)
            self._house(Pod(stored), role, name, index and int(index))

    def _follow_to_new_owner(self, stored):
        """An orphan outlives its group, and a new group of that name takes it."""
        role, instance = self._homes[stored.meta["uid"]]
        group = self.groups.get(stored.meta["ownerReferences"][0]["uid"])
        if group and group is not role.group:
            pod = instance.pods.pop(stored.key.name)
            instance.update()
            if not instance.pods:
                del role.instances[instance.name]
            self._house(pod, group.role(role.name), instance.name, instance.ordinal)

    def _house(self, pod, role, name, ordinal):
        instance = role.instances.setdefault(name, Instance(name, ordinal, role))
        instance.pods[pod.name] = pod
        self._homes[pod.uid] = role, instance

    def _is_explained(self, role, instance):
        is_wanted_gone = self.is_drained(instance) or role.may_restart(instance)
        return instance.spare_of or not self.is_sound(instance) or is_wanted_gone

    def _judge_loss(self, role, instance, pod, release, place, is_explained):
        author, recently = self._cluster.author, self._cluster.now - RACE
        if is_out_of_time(self._cluster, instance):
            author = "machine"
        if author != "operator":
            role.note_loss(instance)
        if author not in ("operator", "drainer") or not role.is_kept or instance.tampered_at >= recently:
            return
        lately_lost = role.lately_lost if author == "operator" else ()
        serving = (each for each in role.instances.values() if each.counts)
        others = [each for each in dict.fromkeys([*serving, *lately_lost]) if each is not instance]
        how = "evicted" if author == "drainer" else _how_taken(instance, pod)
        is_covered = any(each.place == place or each.spare_of == instance.name for each in others)
        is_surplus = len(others) >= role.replicas or instance.is_beyond(role.replicas)
        is_for_update = not (is_explained or is_covered or is_surplus or how in ("evicted", "released"))
        take = Take(role, instance, how, release, instance.matched, place, others, is_covered, is_for_update)
        for check in self._checks:
            check.taken(take)

    def _rest(self):
        now, up_since = self._cluster.now, self.world.operator.up_since
        earlier, self._doubted_since = self._doubted_since, {}
        for doubt in self._doubts():
            key = doubt.rule, doubt.subject
            since = self._doubted_since[key] = earlier.get(key, now)
            due = max(since, doubt.excused_until, up_since) + doubt.patience
            if due <= now:
                self.fail(doubt.rule, f"{doubt.subject}: {doubt.message}, for {now - since:.0f} s")
            elif due < self._alarm_at:
                self._alarm_at = due
                self._cluster.later(due - now, self._ring, due)

    def _ring(self, due):
        if due == self._alarm_at:
            self._alarm_at = math.inf
            self.look_again()

    def _doubts(self):
        groups = [group for group in self.groups.values() if not group.is_leaving]
        roles = [role for group in groups for role in group.roles.values() if role.is_kept]
        for check in self._checks:
            for role in roles:
                yield from check.role_at_rest(role)
            for group in groups:
                yield from check.group_at_rest(group)
            yield from check.at_rest()


def _how_taken(instance, pod):
    if pod.deleting or pod.name not in instance.pods:
        return "deleted"
    if pod.released and instance.serving:
        return "released"
    return "restarted in place" if pod.gates_open else "gated"
