"""A group's rollouts as a user sees them: where the present one stands, the earlier ones, and going back."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from enum import Enum, auto
from typing import NamedTuple

import msgspec
import yaml

from understudy import field_ownership, targets
from understudy.controllers.api import controls, labels
from understudy.controllers.api.core import ControllerRevision
from understudy.controllers.api.group import GroupSpec, Role, RoleBasedGroup, RollingUpdate
from understudy.controllers.api.group_status import READY, ROLLING_UPDATE, STALLED, GroupStatus
from understudy.controllers.rbg.template.blueprint import Blueprint
from understudy.controllers.rbg.template.revisions import restore, stored_spec
from understudy.printing import side_by_side
from understudy.runtime.errors import SetupError
from understudy.runtime.kube.client import Client
from understudy.runtime.objects import Json
from understudy.targets import Target


class State(Enum):
    UNDER_WAY = auto()
    DONE = auto()
    STALLED = auto()


class Revision(NamedTuple):
    number: int
    hash: str
    created: datetime | None
    spec: Json
    """Its `roles` and `roleTemplates`, without replica counts."""
    changes: str
    pods: dict[str, str]
    """By role: the hash of the pods that it asks for."""
    is_current: bool


def standing(target: Target) -> tuple[State, str]:
    status, name = target.status, target.metadata.name
    if target.deleting:
        return State.STALLED, f"{name} is being deleted"
    if not target.observed:
        return State.UNDER_WAY, f"Waiting for the operator to see the latest change to {name}"
    ready, rolling, stalled = map(status.condition, (READY, ROLLING_UPDATE, STALLED))
    if stalled and stalled.status == "True":
        return State.STALLED, f"{name} is stalled: {stalled.reason}: {stalled.message}"
    if ready and ready.reason == controls.STOPPED:
        return State.DONE, f"{name} is suspended"
    by_revision = status.revisions_side_by_side if isinstance(status, GroupStatus) else {}
    revisions = "".join(f" | {line}" for line in side_by_side(by_revision))
    if ready is None or ready.status != "True":
        return (
            State.UNDER_WAY,
            f"Waiting for {name}: {ready.message if ready else 'no status yet'}{revisions}",
        )
    paused = ", and paused" if controls.is_paused(target) else ""
    if not isinstance(status, GroupStatus):
        counts = f"{ready.message}, {status.updated_replicas} updated"
        if rolling and rolling.reason == "Partitioned":
            return State.DONE, f"{name} is ready{paused}: {counts}; {rolling.message}"
        return State.DONE, f"{name} is {'ready' if paused else 'rolled out'}{paused}: {counts}"
    if rolling and rolling.status == "True" and rolling.reason != "Updating":
        updated = ", ".join(
            f"{r.name} {r.updated_replicas}/{r.desired_replicas}" for r in status.role_statuses
        )
        return State.DONE, f"{name} is ready. {rolling.message}; updated: {updated}{revisions}"
    return State.DONE, f"{name} is {'ready' if paused else 'rolled out'}{paused}: {status.ready_instances}"


async def history(client: Client, group: RoleBasedGroup) -> list[Revision]:
    """Oldest first."""
    meta = group.metadata
    found = await client.list(ControllerRevision, meta.namespace, labels=f"{labels.GROUP_NAME}={meta.name}")
    owned = [each for each in found if each.controller and each.controller.uid == meta.uid]
    owned.sort(key=lambda each: each.revision)
    revisions = []
    earlier: Mapping[str, Blueprint] = {}
    for stored in owned:
        spec = stored_spec(stored.data)
        is_current = stored is owned[-1] and _is_same(spec, group.spec)
        digest = stored.metadata.labels.get(labels.GROUP_REVISION, "")
        created = stored.metadata.creation_timestamp
        blueprints = restore(stored.data)
        pods = {role: blueprint.revision for role, blueprint in blueprints.items()}
        revisions.append(
            Revision(stored.revision, digest, created, spec, _changes(earlier, blueprints), pods, is_current)
        )
        earlier = blueprints
    return revisions


def _changes(old: Mapping[str, Blueprint], new: Mapping[str, Blueprint]) -> str:
    changes = [f"{name} removed" for name in old if name not in new]
    for name, blueprint in new.items():
        if name not in old or old[name].revision != blueprint.revision:
            containers = (
                each for part in blueprint.parts.values() for each in part.template["spec"]["containers"]
            )
            changes.append(
                f"{name} ({', '.join(dict.fromkeys(str(each.get('image')) for each in containers))})"
            )
    return ", ".join(changes) or "settings only"


def _is_same(stored: Json, spec: GroupSpec) -> bool:
    """Whether they differ in nothing but replica counts."""
    try:
        return msgspec.convert(stored, GroupSpec).unsized == spec.unsized
    except msgspec.ValidationError:
        return False


def pick(revisions: Sequence[Revision], number: int) -> Revision:
    for revision in revisions:
        if revision.number == number:
            return revision
    kept = ", ".join(str(revision.number) for revision in revisions) or "none"
    raise SetupError(f"there is no revision {number}; those kept are: {kept}")


def undo_target(group: RoleBasedGroup, revisions: Sequence[Revision], number: int | None) -> Revision | None:
    """None if the group is there already. A refused spec has no revision, so its undo is the newest."""
    if owner := group.controller:
        raise SetupError(
            f"{group.metadata.name} belongs to the {owner.kind} {owner.name}, which would put the spec back; "
            "change that instead"
        )
    if number is not None:
        revision = pick(revisions, number)
        return None if _is_same(revision.spec, group.spec) else revision
    return _previous(group, revisions)


def _previous(group: RoleBasedGroup, revisions: Sequence[Revision]) -> Revision:
    others = [revision for revision in reversed(revisions) if not _is_same(revision.spec, group.spec)]
    if others and revisions[-1].is_current:
        # Pausing is a revision too, and going back over only that would resume a bad release.
        others.sort(key=lambda revision: revision.pods == revisions[-1].pods)
    if others:
        return others[0]
    raise SetupError(f"{group.metadata.name} has no earlier revision")


def _spec_after_undo(group: RoleBasedGroup, revision: Revision) -> Json:
    roles = [_sized_as(group.spec.role(role["name"]), role) for role in revision.spec["roles"]]
    return {field: items for field, items in (revision.spec | {"roles": roles}).items() if items}


def _sized_as(present: Role | None, role: Json) -> Json:
    """What no revision holds stays as it is: see `Role.unsized`. A role that comes back gets 1 replica."""
    key = labels.EXCLUDED_ORDINALS
    sized: Json = role | {"replicas": present.replicas if present else 1}
    if present and (implied := present.rolling_update.implied):
        strategy = role.get("rolloutStrategy", {})
        update = msgspec.to_builtins(RollingUpdate(**implied)) | strategy.get("rollingUpdate", {})
        sized["rolloutStrategy"] = strategy | {"rollingUpdate": update}
    annotations = {each: value for each, value in sized.pop("annotations", {}).items() if each != key}
    if present and key in present.annotations:
        annotations[key] = present.annotations[key]
    return sized | {"annotations": annotations} if annotations else sized


def role_changes(group: RoleBasedGroup, revision: Revision) -> Iterator[str]:
    """A line for each role that an undo removes or brings back."""
    kept = [role["name"] for role in revision.spec["roles"]]
    for role in group.spec.roles:
        if role.name not in kept:
            yield f"role {role.name} is not in revision {revision.number}: all its pods are deleted"
    for name in kept:
        if group.spec.role(name) is None:
            yield f"role {name} comes back, with 1 replica"


def undo_diff(group: RoleBasedGroup, revision: Revision) -> Iterator[str]:
    then = msgspec.convert(_spec_after_undo(group, revision), GroupSpec)
    return _diff(group.spec, "current", then, f"revision {revision.number}")


async def diff(client: Client, target: Target, start: int | None, end: int | None) -> list[str]:
    """By default, from what `undo` would go back to, to the spec. For a set, from a group that is behind."""
    groups = await targets.groups_of(client, target)
    if not isinstance(target, RoleBasedGroup):
        if start or end or not groups:
            raise SetupError("a set has no revisions of its own; name one of its groups")
        template = targets.spec_of(target)
        if behind := next((group for group in groups if group.spec != template), None):
            return list(_diff(behind.spec, f"group {behind.metadata.name}", template, "template"))
    group = groups[0]
    revisions = await history(client, group)
    old = pick(revisions, start or (end or 0) - 1) if start or end else _previous(group, revisions)
    new = msgspec.convert(pick(revisions, end).spec, GroupSpec) if end else group.spec
    title = f"revision {end}" if end else "current"
    return list(
        _diff(msgspec.convert(old.spec, GroupSpec).unsized, f"revision {old.number}", new.unsized, title)
    )


def _diff(before: GroupSpec, first_title: str, after: GroupSpec, second_title: str) -> Iterator[str]:
    """A unified diff for each role and template. One diff of the whole would line up unrelated roles."""
    old, new = _as_yaml(before), _as_yaml(after)
    for item in old | new:
        titles = f"{item} ({first_title})", f"{item} ({second_title})"
        yield from difflib.unified_diff(old.get(item, []), new.get(item, []), *titles, lineterm="")


def _as_yaml(spec: GroupSpec) -> dict[str, list[str]]:
    """The lines of each role and template, without defaults."""
    return {
        f"{field}/{item['name']}": yaml.safe_dump(item).splitlines()
        for field, items in msgspec.json.decode(msgspec.json.encode(spec)).items()
        if isinstance(items, list)
        for item in items
    }


async def undo(client: Client, group: RoleBasedGroup, revision: Revision) -> None:
    applier = await field_ownership.applier_of_spec(client, group.key)
    unedited = {"op": "test", "path": "/metadata/generation", "value": group.metadata.generation}
    replacement = {"op": "replace", "path": "/spec", "value": _spec_after_undo(group, revision)}
    await client.json_patch(group, [unedited, replacement])
    await field_ownership.hand_over(client, group.key, applier)
