"""A set's groups, each beside what the template asks of it."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from understudy.controllers.api import controls, labels
from understudy.controllers.api.group import RoleBasedGroup
from understudy.controllers.api.group_status import READY, STALLED
from understudy.controllers.api.groupset import MAX_GROUPS, GroupTemplate, RoleBasedGroupSet
from understudy.controllers.shared.ownership import is_orphaned_copy
from understudy.runtime.objects import Condition
from understudy.runtime.work.children import difference

MAX_BYTES = 16 << 20
"""What all of a set's groups may add up to. The operator holds each one's spec and discovery file."""
_DISCOVERY_ENTRY_BYTES = 48


class Member(NamedTuple):
    wanted: RoleBasedGroup
    stored: RoleBasedGroup | None = None
    current: bool = False
    """The group exists, and has the template's spec and feature annotations."""
    drifted: bool = False
    """It is current or held, but differs in metadata that restarts nothing."""
    held: bool = False
    """It is not current, and the partition keeps it so."""
    awaits_restart: bool = False
    """It is held, and has yet to hear of the set's restart."""
    reshaped: bool = False
    """It differs in more than its roles' sizes and a restart."""
    resized: bool = False
    """It differs only in those sizes."""
    meanwhile: RoleBasedGroup | None = None
    """It waits for its turn, and is to have this until then, which differs only in plain metadata."""
    settled: bool = False
    served: bool = False

    @property
    def ready(self) -> bool:
        return self.stored is not None and is_ready(self.stored)

    @property
    def control_changes(self) -> dict[str, str | None]:
        """What waits for no turn: pausing and suspending, their ends, and news of a restart or its end."""
        if self.stored is None or self.stored.deleting:
            return {}
        has, wanted = self.stored.metadata.annotations, self.wanted.metadata.annotations
        keys = [controls.PAUSED, controls.SUSPENDED, controls.SET_RESTART_ASKED]
        keys += [] if controls.SET_RESTART in wanted else [controls.SET_RESTART]
        return {key: wanted.get(key) for key in keys if has.get(key) != wanted.get(key)}

    @property
    def outdated(self) -> bool:
        """Whether it waits for its turn."""
        is_due = self.awaits_restart if self.held else not self.current
        return self.stored is not None and not self.stored.deleting and is_due

    def needs_extra(self, *, on_trial: bool) -> bool:
        """To serve in its place, or to try the template out."""
        # A resize takes nothing down, and an extra would not have a held group's template.
        if self.stored is None or not self.outdated or self.resized or self.held:
            return False
        return on_trial or not serves_nothing(self.stored)


def groups_that_fit(groupset: RoleBasedGroupSet) -> int:
    template = groupset.spec.group_template
    listed = sum(role.replicas for role in template.spec.roles if role.stateful)
    size = max(len(msgspec.json.encode(template)), template.spec.template_bytes())
    return MAX_BYTES // (size + listed * _DISCOVERY_ENTRY_BYTES)


class Comparisons:
    """Compares one set's groups with its template, each only when either has changed."""

    def __init__(self) -> None:
        self._set_version: object = None
        self._known: dict[int, tuple[str, Member]] = {}
        """With the group's resource version. The group is left out, or an old copy would stay in memory."""

    def members(self, groupset: RoleBasedGroupSet, owned: Sequence[RoleBasedGroup]) -> dict[int, Member]:
        """By index, highest first: the groups that should exist, and those that scale-in has left over."""
        version = groupset.metadata.uid, groupset.metadata.generation, controls.of(groupset)
        if self._set_version != version:
            self._set_version, self._known = version, {}
        stored = {index: group for group in owned if (index := _index_of(groupset, group)) is not None}
        indexes = stored.keys() | range(min(groupset.spec.replicas, groups_that_fit(groupset)))
        return {i: self._member(groupset, i, stored.get(i)) for i in sorted(indexes, reverse=True)}

    def _member(self, groupset: RoleBasedGroupSet, index: int, stored: RoleBasedGroup | None) -> Member:
        version = stored.metadata.resource_version if stored else ""
        known = self._known.get(index)
        if known is None or known[0] != version:
            member = _compare(groupset.member(index), stored)
            if stored and (member.reshaped or member.resized) and index < groupset.spec.budget.partition:
                member = _held(member.wanted, stored)
            if stored and member._replace(stored=stored).outdated:
                member = member._replace(meanwhile=_before_its_turn(member.wanted, stored))
            known = self._known[index] = version, member
        return known[1]._replace(stored=stored)


def _index_of(groupset: RoleBasedGroupSet, group: RoleBasedGroup) -> int | None:
    stem, _, suffix = group.metadata.name.rpartition("-")
    is_member = stem == groupset.metadata.name and suffix.isdecimal() and suffix == str(int(suffix))
    return int(suffix) if is_member and int(suffix) <= 2 * MAX_GROUPS else None


def _compare(wanted: RoleBasedGroup, stored: RoleBasedGroup | None) -> Member:
    if stored is None:
        return Member(wanted)
    member = Member(wanted, settled=is_settled(stored), served=has_served(stored))
    if stored.deleting:
        return member
    if stored.spec != wanted.spec and stored.spec.unsized != wanted.spec.unsized:
        return member._replace(reshaped=True)
    changes = difference(stored, wanted).get("metadata", {})
    annotations = changes.get("annotations", {})
    if labels.feature_annotations(annotations):
        return member._replace(reshaped=True)
    if annotations.get(controls.SET_RESTART):
        return member  # a restart takes its turn as a release does
    if stored.spec != wanted.spec:
        return member._replace(resized=True)
    return member._replace(current=True, drifted=bool(changes))


def _held(wanted: RoleBasedGroup, stored: RoleBasedGroup) -> Member:
    """It is wanted on the template that it has. Plain metadata and restarts still reach it."""
    member = _compare(on_template(wanted, template_of(stored)), stored)
    return member._replace(current=False, held=True, awaits_restart=not member.current)


def _before_its_turn(wanted: RoleBasedGroup, stored: RoleBasedGroup) -> RoleBasedGroup | None:
    """With the new plain metadata alone, such as a deadline for a hang. None if it has that already."""
    group = on_template(wanted, template_of(stored))
    annotations = {
        key: value for key, value in group.metadata.annotations.items() if key != controls.SET_RESTART
    }
    if restart := stored.metadata.annotations.get(controls.SET_RESTART):
        annotations[controls.SET_RESTART] = restart
    group = replace(group, metadata=replace(group.metadata, annotations=annotations))
    return group if difference(stored, group) else None


def template_of(group: RoleBasedGroup) -> GroupTemplate:
    """With only what shapes the pods."""
    return GroupTemplate(group.spec, annotations=labels.feature_annotations(group.metadata.annotations))


def on_template(wanted: RoleBasedGroup, template: GroupTemplate) -> RoleBasedGroup:
    given = wanted.metadata.annotations
    plain = {key: given[key] for key in given.keys() - labels.feature_annotations(given)}
    return RoleBasedGroup(replace(wanted.metadata, annotations=plain | template.annotations), template.spec)


def is_former_member(stored: RoleBasedGroup, wanted: RoleBasedGroup) -> bool:
    """It has lost its set, to `--cascade=orphan` or a restore."""
    return is_orphaned_copy(stored, wanted, labels.GROUPSET_NAME, labels.GROUPSET_INDEX)


def is_ready(group: RoleBasedGroup) -> bool:
    return not group.deleting and group.status.is_true(READY)


def ready_since(group: RoleBasedGroup) -> float:
    ready = group.status.condition(READY)
    return ready.last_transition_time.timestamp() if ready and ready.last_transition_time else 0.0


def is_settled(group: RoleBasedGroup) -> bool:
    """Ready, and as far along as it will go. A paused or partitioned rollout has no running clock."""
    moving = any(role.progress and role.progress.since for role in group.status.role_statuses)
    if controls.is_paused(group):  # with its whole set, which has not given up on the rollout
        moving |= any(role.rolling for role in group.status.role_statuses)
    return group.observed and is_ready(group) and not moving and not group.status.is_true(STALLED)


def has_served(group: RoleBasedGroup) -> bool:
    """Whether its present spec is known to work, even if a pod has failed since."""
    roles = [role for role in group.status.role_statuses if role.desired_replicas]
    if not roles or not group.observed:
        return False
    ready = group.status.condition(READY)
    # With any other reason the spec may be a refused one, and the roles' revisions those of an earlier spec.
    only_lacks_pods = ready is not None and ready.reason == "RoleNotReady"
    return is_settled(group) or (
        only_lacks_pods and all(role.stable_revision == role.revision for role in roles)
    )


def has_never_served(group: RoleBasedGroup) -> bool:
    """Whether some role has yet to have a ready instance, on any revision."""
    roles = group.status.role_statuses
    return not roles or any(
        role.desired_replicas and not (role.ready_replicas or role.stable_revision or role.served_revisions)
        for role in roles
    )


def serves_nothing(group: RoleBasedGroup) -> bool:
    return not any(role.ready_replicas for role in group.status.role_statuses)


def is_stopped(group: RoleBasedGroup) -> bool:
    ready = group.status.condition(READY)
    return group.observed and ready is not None and ready.reason == controls.STOPPED


def stall_of(group: RoleBasedGroup) -> Condition | None:
    return group.status.condition(STALLED) if group.status.is_true(STALLED) and group.observed else None
