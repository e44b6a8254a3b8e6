"""What holds a rollout back: having nothing to update, a pause, a partition, and a policy's skew."""

from fractions import Fraction

from tests.simulation.checks.check import Check


class Pacing(Check):
    def __init__(self, judge):
        super().__init__(judge)
        self._pinned = {}
        """By role and name, the instances that have served under a pause or a partition that still holds."""
        self._seen = set()
        """Each role, instance name and release that have met."""

    def taken(self, take):
        if not take.is_for_update or take.release is None:
            return
        role, what = take.role, f"{take.instance.name} was {take.how}"
        if all(terms.release == take.release for terms in role.terms):
            self.fail("needless-disruption", f"{what}, though it was sound and up to date")
        elif all(terms.paused for terms in role.terms):
            self.fail("pause-ignored", f"{what} while the rollout is paused")
        elif all(_partition_holds(terms, take) for terms in role.terms):
            self.fail("partition-ignored", f"{what}, though the partition holds it")
        elif _is_steady(role) and role.wanted.skew is not None:
            self._check_skew(take, what)

    def _check_skew(self, take, what):
        role, terms = take.role, take.role.wanted
        ahead = 1 - Fraction(_old_ones(role, besides=take.instance), terms.replicas)
        for other in role.group.roles.values():
            theirs = other.wanted
            if other is role or not _is_steady(other) or theirs.skew is None or not theirs.replicas:
                continue
            if theirs.partition or theirs.in_place_only or not (old := _old_ones(other, only_sound=True)):
                continue
            skew = terms.skew
            allowed = (
                Fraction(skew, terms.replicas) if isinstance(skew, int) else Fraction(int(skew[:-1]), 100)
            )
            # A whole instance cannot be split.
            allowed = max(allowed, Fraction(1, min(terms.replicas, theirs.replicas)))
            if ahead - max(0, 1 - Fraction(old, theirs.replicas)) > allowed:
                self.fail(
                    "skew-exceeded", f"{what}, putting its role at {ahead} with {old} old in {other.name}"
                )

    def pod_deleted(self, role, instance, pod):
        if not role.is_kept:  # a role that is added again starts afresh
            self._pinned.pop(role, None)

    def role_at_rest(self, role):
        """An instance that is held also comes back on its own release, if it is rebuilt."""
        pinned = self._pinned.setdefault(role, {})
        for name, instance in list(pinned.items()):
            if not _is_held(role, instance):
                del pinned[name]
        wanted = role.wanted.release
        for instance in role.instances.values():
            is_new_to_it = wanted in instance.releases and (role, instance.name, wanted) not in self._seen
            if is_new_to_it and instance.name in pinned and wanted not in role.served:
                self.fail("hold-ignored", f"{instance.name} is held, and has moved to {wanted}")
            self._seen.update((role, instance.name, release) for release in instance.releases)
            if instance.serving and instance.release and _is_held(role, instance):
                pinned[instance.name] = instance
        return ()


def _is_steady(role):
    """Nothing but its release has changed lately."""
    return role.is_kept and all(
        terms._replace(release=role.wanted.release) == role.wanted for terms in role.terms
    )


def _is_held(role, instance):
    return all(
        not terms.stateless and instance.is_within(terms.replicas) and (terms.paused or terms.holds(instance))
        for terms in role.terms
    )


def _partition_holds(terms, take):
    if terms.stateless:
        return _old_ones(take.role, besides=take.instance) < terms.kept_old
    return terms.holds(take.instance)


def _old_ones(role, besides=None, only_sound=False):
    return sum(
        each is not besides
        and bool(each.releases - {role.wanted.release})
        and (each.counts or not only_sound)
        for each in role.instances.values()
        if not (only_sound and (each.spare_of or each.is_beyond(role.wanted.replicas)))
    )
