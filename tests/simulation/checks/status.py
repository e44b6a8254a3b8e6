"""Promise 5: status is true within seconds, even when a pass fails."""

from tests.simulation.checks.check import MOMENT, Check, Doubt
from tests.simulation.world.cluster import ADAPTERS, GROUPS

_GOOD_NEWS = 20 + MOMENT
"""Counts that have not fallen may be written this much later."""


class Status(Check):
    def _doubt(self, rule, subject, message, patience=MOMENT):
        return Doubt(rule, subject, message, patience, self.judge.refusals.excuse(f"{GROUPS}/status"))

    def role_at_rest(self, role):
        instances, said = role.instances.values(), role.status.get("readyReplicas", 0)
        ready = sum(each.ready for each in instances)
        if said > ready:
            yield self._doubt(
                "5-counts-too-many", role.title, f"{said} are said to be ready, and {ready} are"
            )
        elif said < ready and said < (sure := sum(map(self._surely_counts, instances))):
            message = f"{said} are said to be ready, and {sure} are"
            yield self._doubt("5-counts-too-few", role.title, message, _GOOD_NEWS)
        if role.group.is_true("Available") and not ready and role.terms and role.replicas:
            yield self._doubt("5-outage-unseen", role.title, "it has no ready instance, and is Available")
        if role.group.is_true("Ready"):
            yield from self._check_ready(role, ready)
        if adapter := self.cluster.get(ADAPTERS, f"{role.group.name}-{role.name}"):
            shown = adapter.body.get("status", {}).get("readyReplicas", 0)
            if shown > said:
                excuse = self.judge.refusals.excuse(ADAPTERS, f"{ADAPTERS}/status")
                message = f"its adapter says that {shown} are ready, and the group {said}"
                yield Doubt("5-adapter-is-wrong", role.title, message, MOMENT, excuse)

    def _surely_counts(self, instance):
        return instance.serving and self.judge.is_sound(instance)

    def _check_ready(self, role, ready):
        wanted = role.wanted
        if ready < wanted.replicas:
            message = f"the group is Ready with {ready} of {wanted.replicas} instances"
            yield self._doubt("5-ready-but-short", role.title, message)
        elif not (wanted.paused or wanted.partition) and _is_outdated(role):
            yield self._doubt(
                "5-ready-but-old", role.title, f"the group is Ready before {wanted.release} is out"
            )

    def group_at_rest(self, group):
        if not group.is_observed:
            yield self._doubt("5-edit-unseen", group.name, "its status is of an older generation")
            return
        roles = [role for role in group.roles.values() if role.wanted]
        yield from self._check_available(group, roles)
        is_ready, is_rolling = group.is_true("Ready"), group.is_true("RollingUpdateInProgress")
        if (is_rolling or not is_ready) and all(map(self._has_arrived, roles)):
            message = f"every role has arrived, and it says {group.reason('Ready')}, rolling: {is_rolling}"
            patience = _GOOD_NEWS + max(role.wanted.min_ready for role in roles)
            yield Doubt("5-arrival-unseen", group.name, message, patience, self.judge.refusals.excuse())
        if is_ready and not is_rolling and any(map(_is_outdated, roles)):
            yield self._doubt("5-rollout-unseen", group.name, "old pods remain, and it is not said to roll")

    def _check_available(self, group, roles):
        reason, state = group.reason("Available"), group.status.get("state")
        if reason == "RoleDown" and state != "Down":
            yield self._doubt("5-state-is-wrong", group.name, f"a role is down, and its state is {state}")
        if group.is_true("Available") and state in ("Down", "Starting"):
            message = f"it is Available, and its state is {state}"
            yield self._doubt("5-state-is-wrong", group.name, message, _GOOD_NEWS)
        kept = [role for role in group.roles.values() if role.terms]
        if (
            not group.is_true("Available")
            and reason != "Suspended"
            and roles
            and all(map(self._serves, kept))
        ):
            yield self._doubt("5-false-outage", group.name, f"every role serves, and it says {reason}")

    def _serves(self, role):
        is_wanted = any(terms.replicas for terms in role.terms) or role.status.get("desiredReplicas")
        return not is_wanted or any(map(self._surely_counts, role.instances.values()))

    def _has_arrived(self, role):
        instances, wanted = role.instances.values(), role.wanted
        is_sure = role.is_kept and role.terms == [wanted] and len(instances) == wanted.replicas
        is_sure &= not role.group.controls.suspended and not any(map(role.may_restart, instances))
        return is_sure and all(
            self._surely_counts(each) and each.release == wanted.release and not each.spare_of and each.counts
            for each in instances
        )


def _is_outdated(role):
    own = (each for each in role.instances.values() if not (each.spare_of or each.tampered))
    return any(each.whole and each.release != role.wanted.release for each in own)
