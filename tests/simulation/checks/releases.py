"""Promise 1: a release that has never served takes at most its first batch."""

from tests.simulation.checks.check import Check


class Trial:
    """A release of one role, from its first pod until one of its instances serves."""

    def __init__(self, role, down):
        self.release = role.wanted.release
        self.replicas = max(terms.replicas for terms in role.terms)
        self.batch = down
        """What was down anyway counts as part of the first batch."""
        self.surge = 0
        self.added = 0
        """New places, which a scale-out may fill with either release."""
        self.protected = self.replicas - down
        """The instances that must be left on older releases."""
        self.present = set()
        self.most_present = 0
        self.ordinals = set()

    @property
    def allowance(self):
        return self.batch + self.surge + self.added

    def follow(self, role):
        batch = max(self.batch, *(terms.unavailable for terms in role.terms))
        self.protected -= batch - self.batch
        self.batch = batch
        self.surge = max(self.surge, *(terms.surge for terms in role.terms))
        replicas = max(terms.replicas for terms in role.terms)
        self.added += max(0, replicas - self.replicas)
        self.replicas = replicas
        # A role that shrinks may lose old instances, and what is left of the batch may still be taken.
        fewest = role.replicas
        unspent = min(batch, max(0, batch + self.surge - self.most_present))
        spent = sum(min(role.ranks(ordinal)) < fewest for ordinal in self.ordinals)
        self.protected = min(self.protected, fewest - spent - unspent)


class Releases(Check):
    def __init__(self, judge):
        super().__init__(judge)
        self._trials = {}
        self._doomed = set()
        """The UIDs of the pods that the operator has asked to delete, though it may have been refused."""
        self.world.operator.on_request.append(self._note_request)

    def _note_request(self, call, write):
        if write and (write.verb, write.target, write.dry_run) == ("delete", "pods", False):
            self._doomed.add(call.body["preconditions"]["uid"])

    def _is_leaving(self, instance):
        is_doomed = not instance.whole and any(pod.uid in self._doomed for pod in instance.live)
        return is_doomed or len(instance.live) < len(instance.pods)

    def _trial_of(self, role):
        trial = self._trials.get(role)
        if trial and (trial.release in role.served or trial.release != role.wanted.release):
            del self._trials[role]
            return None
        if trial:
            trial.follow(role)
        return trial

    def role_at_rest(self, role):
        trial, release = self._trial_of(role), role.wanted.release
        if release in role.served:
            return ()
        present = [each for each in role.instances.values() if release in each.releases]
        if trial is None and present:
            trial = self._trials[role] = Trial(role, self._down(role))
            trial.follow(role)
        if trial:
            self._count(role, trial, present)
        return ()

    def group_at_rest(self, group):
        """A role that is removed and added again starts afresh."""
        for role in group.roles.values():
            if role.wanted is None:
                self._trials.pop(role, None)
        return ()

    def _down(self, role):
        terms = max(role.terms, key=lambda each: each.replicas)
        settled_by = self.cluster.now - max(each.min_ready for each in role.terms) - 2
        up = [
            each
            for each in role.instances.values()
            if each.counts and self.judge.is_sound(each) and not each.is_beyond(terms.replicas)
            if not each.spare_of and (not terms.min_ready or each.ready_since < settled_by)
        ]
        return max(0, terms.replicas - len(up))

    def _count(self, role, trial, present):
        # One that is on its way out may overlap with its successor, and a spare with its subject.
        names = {each.place for each in present if not (self._is_leaving(each) or each.tampered)}
        arrived = names - trial.present
        trial.present = names
        trial.most_present = max(trial.most_present, len(names))
        trial.ordinals.update(each.ordinal for each in present if each.ordinal is not None)
        if arrived and len(names) > trial.allowance:
            self.fail(
                "1-spreads",
                f"{trial.release} has never served, and with {min(arrived)} it has {len(names)} instances "
                f"where its first batch is {trial.allowance}",
            )

    def taken(self, take):
        trial = self._trial_of(take.role)
        if trial and take.is_for_update and take.release and len(take.others) < trial.protected:
            self.fail(
                "1-takes-more",
                f"{trial.release} has never served, and {take.instance.name} was {take.how} after its first "
                f"batch, leaving {len(take.others)} serving",
            )
