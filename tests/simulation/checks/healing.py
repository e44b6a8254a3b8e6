"""Promise 3: no refusal is permanent, and none stops the healing of anything else."""

import math
from collections import Counter, defaultdict

from tests.simulation.checks.check import MOMENT, Check, Doubt
from tests.simulation.checks.hangs import kept_until
from tests.simulation.checks.instances import seconds_of
from tests.simulation.checks.refusals import is_refused
from tests.simulation.workload import RELEASE
from tests.simulation.world.cluster import BUDGETS, GROUPS, is_true, node_of

_STUCK_AFTER = 60
"""Seconds past its grace period after which a terminating pod is no longer waited for."""
_NAMES_LEFT_UNUSED = 15
"""After a drain, for a drainer that retries by name."""
_LASTING = 10
"""A refusal that has lasted this long stalls the group."""
_NEXT_PASS = 0.02
"""The pass that reports a refusal may be held back this long."""
_INSTANT = 2 * _NEXT_PASS
"""Any later than this, the refused write may no longer be wanted."""
_OWNED = ("pods", "pods/status", "services", "configmaps", "controllerrevisions", "podgroups", BUDGETS)
_REFUSAL_REASONS = ("PodRefused", "WriteRefused", "QuotaExceeded")


class Healing(Check):
    def __init__(self, judge):
        super().__init__(judge)
        self._filled = Counter()
        """By role, the places that have had a whole instance. Unlike new ones, they wait for nothing."""
        self._last_write = defaultdict(lambda: -math.inf)
        self._endings = Counter()
        self._stalled_at = defaultdict(lambda: -math.inf)
        """By a group's name, when it last said so."""
        self._streaks = {}
        """The times of a write's refusals in a row."""
        self.world.operator.on_request.append(self._note_request)
        self.world.operator.on_start.append(self._streaks.clear)
        self.cluster.on(GROUPS, self._group_changed)
        self.cluster.on("pods", self._pod_changed)

    def pod_created(self, role, instance, pod):
        self._last_write[role] = self.cluster.now

    def pod_deleted(self, role, instance, pod):
        self._last_write[role] = self.cluster.now
        self._endings[role] += pod.stored.body["status"].get("phase") in ("Failed", "Succeeded")

    def role_at_rest(self, role):
        instances = role.instances.values()
        whole = sum(each.whole for each in instances)
        own = sum(
            each.whole and not each.spare_of and not each.is_beyond(role.replicas) for each in instances
        )
        self._filled[role] = filled = min(role.replicas, max(self._filled[role], own))
        if whole < filled and (waits := self._waits_until(role)) < math.inf:
            message = f"only {whole} of its {filled} instances have all their pods, and nothing is done"
            yield Doubt("3-does-not-heal", role.title, message, _NAMES_LEFT_UNUSED + MOMENT, waits)

    def _waits_until(self, role):
        """The end of the last wait that the docs allow."""
        instances = role.instances.values()
        pods = [pod for each in instances for pod in each.pods.values()]
        if any(self._waits_for_others(role, terms, pods) for terms in role.terms):
            return math.inf
        needed = ["pods"]
        if any(not each.whole for each in instances):
            needed.append(f"{GROUPS}/status")  # a rebuild is recorded before any pod is deleted
        waits = [self._last_write[role], self.judge.refusals.excuse(*needed, role=role)]
        for pod in pods:
            if pod.deleting:
                self._last_write[role] = self.cluster.now
                waits.append(seconds_of(pod.stored.meta["deletionTimestamp"]) + _STUCK_AFTER)
            elif not pod.live:
                waits.append(
                    seconds_of(pod.stored.meta["creationTimestamp"]) + min(300, 2 ** self._endings[role])
                )
        for record in role.group.status.get("instances", ()):
            if record["role"] == role.name and (count := record.get("restartCount")):
                delay = max(min(longest, first * 2 ** (count - 1)) for first, longest in _backoffs(role))
                waits.append(seconds_of(record["lastRestartTime"]) + delay)
        return max(*waits, *kept_until(role).values())

    def _waits_for_others(self, role, terms, pods):
        if any(pod.tampered for pod in pods):
            return True  # a pod that is no longer the group's may hold a name
        if terms.ordered and not all(each.ready for each in role.instances.values()):
            return True
        if any(pod.component == "head" and pod.live and not pod.ready for pod in pods):
            return True
        return terms.has_gang_minimum and not self._has_gang_minimum(role.group)

    def _has_gang_minimum(self, group):
        if not all(node_of(pod) for pod in self.cluster.list("pods", "default")):
            return False
        return all(any(each.whole for each in role.instances.values()) for role in group.roles.values())

    def _group_changed(self, old, new):
        if any(each and is_true(each, "Stalled") for each in (old, new)):
            self._stalled_at[(new or old).key.name] = self.cluster.now
        if not (old and new and old.meta["generation"] == new.meta["generation"]):
            self._streaks.clear()

    def _pod_changed(self, old, new):
        if new is None:
            for write in [each for each in self._streaks if each.name == old.key.name]:
                del self._streaks[write]

    def _note_request(self, call, write):
        if not write or write.target not in _OWNED or write.for_spare or write.namespace != "default":
            return
        is_new_pod = (write.verb, write.target) == ("create", "pods")
        # New pods change their names from try to try, and those of another release are another write.
        key = write._replace(name=call.body["metadata"]["labels"].get(RELEASE)) if is_new_pod else write
        # A dry run that only a full quota refuses has passed.
        if is_refused(call) and not (write.dry_run and not self.world.admission.rule_for(write)):
            now, times = self.cluster.now, self._streaks.get(key, [])
            # A long gap may be a new need for the same write.
            self._streaks[key] = [*times, now] if times and now - times[-1] <= now - times[0] < 60 else [now]
            self.judge.look_again()
        else:
            self._streaks.pop(key, None)

    def group_at_rest(self, group):
        for role in group.roles.values():
            if role.wanted is None:  # if it is added again, that is a first start
                self._filled.pop(role, None)
        refusals = self.judge.refusals
        if group.is_true("Stalled"):
            if (reason := group.reason("Stalled")) in _REFUSAL_REASONS:
                message = f"it is Stalled with {reason}, though nothing has been refused lately"
                yield Doubt("3-stops-asking", group.name, message, MOMENT, refusals.excuse())
            return
        for write, times in self._streaks.items():
            is_lasting = len(set(times)) >= 4 and times[-1] - times[0] > _LASTING + MOMENT
            is_news = times[-1] > max(self.cluster.now - _INSTANT, self._stalled_at[group.name])
            if write.group == group.name and is_lasting and is_news:
                message = f"a {write.verb} of {write.target} keeps being refused, and it is not Stalled"
                excuse = refusals.excuse(f"{GROUPS}/status")
                yield Doubt("3-hides-refusal", group.name, message, _NEXT_PASS, excuse)


def _backoffs(role):
    return [terms.backoff for terms in role.terms]
