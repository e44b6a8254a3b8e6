"""An autoscaler never enlarges a canary, nor makes it the whole role."""

from tests.simulation.checks.check import MOMENT, Check, Doubt
from tests.simulation.checks.terms import ordinals_in
from tests.simulation.world.cluster import ADAPTERS, GROUPS, POLICIES


class Canaries(Check):
    """The other checks take the status's word for a canary's size and ordinals. This one checks that word."""

    def __init__(self, judge):
        super().__init__(judge)
        self.cluster.on(GROUPS, self._group_changed)
        self._policy_edits = 0
        self._edits_seen = {}
        self.cluster.on(POLICIES, self._policy_changed)

    def _policy_changed(self, old, new):
        self._policy_edits += not (old and new and old.body["spec"] == new.body["spec"])

    def _group_changed(self, old, new):
        if not (old and new) or (before := _statuses(old)) == (after := _statuses(new)):
            return
        if any("suspension" in each and not each.get("started") for each in after.values()):
            return  # an edit is read once the role runs again
        uid, edits = new.meta["uid"], (new.body["status"].get("observedGeneration"), self._policy_edits)
        was_edited, self._edits_seen[uid] = self._edits_seen.get(uid) != edits, edits
        for name, status in after.items():
            was, now = before.get(name, {}).get("canary"), status.get("canary")
            if was and now and was["replicas"] != now["replicas"] and not was_edited:
                self.fail("canary-resized", f"{name}'s partition is read anew, though nobody has edited it")

    def role_at_rest(self, role):
        terms, stable = role.wanted, role.status.get("stableRevision")
        excuse = self.judge.refusals.excuse(f"{GROUPS}/status")
        is_autoscaled = self.cluster.get(ADAPTERS, f"{role.group.name}-{role.name}")
        if not (is_autoscaled and role.group.is_true("Ready") and terms.replicas and terms.partition):
            return
        if not terms.read_at:
            if stable and stable != role.status["revision"] and not role.group.has_matched:
                yield Doubt("canary-forgotten", role.title, "its status has no canary", MOMENT, excuse)
        elif not terms.stateless and not role.group.has_matched:
            size, chosen = (
                terms.replicas - terms.kept_old,
                ordinals_in(role.status["canary"].get("ordinals", "")),
            )
            if len(chosen) != size:
                message = f"its canary is {sorted(chosen)}, and should have {size}"
                yield Doubt("canary-resized", role.title, message, MOMENT, excuse)

    def pod_created(self, role, instance, pod):
        """An instance that the autoscaler adds to a whole canary starts on the old release."""
        terms = role.wanted
        is_steady = all(each._replace(replicas=terms.replicas) == terms for each in role.terms)
        if not (terms.read_at and is_steady and pod.release == terms.release and len(instance.pods) == 1):
            return
        if instance.spare_of or role.group.has_matched or not role.group.is_observed:
            return
        if role.status.get("stableRevision") in (None, role.status["revision"]):
            return
        members = [each for each in role.instances.values() if each.whole and not each.spare_of]
        new = sum(each.release == terms.release for each in members if each is not instance)
        most = max(each.replicas - each.kept_old + max(1, each.surge) for each in role.terms)
        is_added = len(members) >= role.replicas or terms.stateless
        if new >= most and is_added and instance.name not in self._returning(role):
            self.fail("canary-grows", f"{instance.name} joined {new} on {terms.release}, where {most} may be")

    def _returning(self, role):
        return {record["name"] for record in role.group.status.get("instances", ())}


def _statuses(stored):
    return {each["name"]: each for each in stored.body.get("status", {}).get("roleStatuses", ())}
