"""Pauses, suspends and restarts a group or a set, by annotations that no manifest has a claim on."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from understudy import field_ownership, targets
from understudy.controllers.api import controls
from understudy.controllers.api.adapter import ScalingAdapter, claimants
from understudy.controllers.api.group import RoleBasedGroup
from understudy.controllers.api.policy import CoordinatedPolicy, rules_in_force
from understudy.controllers.shared.availability import budget_of, has_default_budget
from understudy.runtime import errors
from understudy.runtime.errors import SetupError
from understudy.runtime.kube.client import Client
from understudy.runtime.tasks import for_each
from understudy.targets import Part, Target

_ATTEMPTS = 20
_MOST_INSTANCES = 100
"""Requests for single instances that are kept. Older ones have long been carried out."""


async def switch(client: Client, target: Target, key: str, *, on: bool) -> bool:
    """Sets or removes `PAUSED` or `SUSPENDED`. False if there was nothing to do."""
    if not await _may_switch(client, target, key, on=on):
        return False
    await _annotate(client, target, key, "true" if on else None)
    return True


async def resume(client: Client, target: Target) -> list[str] | None:
    """Ends a suspension, and tells of the sizes that it put back. None if there was no suspension."""
    if not await _may_switch(client, target, controls.SUSPENDED, on=False):
        return None
    notes = await _restore_sizes(client, target)
    await _annotate(client, target, controls.SUSPENDED, None)
    return notes


async def restart(client: Client, target: Target, part: Part) -> None:
    if controls.is_suspended(target):
        raise SetupError(f"{target.metadata.name} is suspended; its pods start afresh when it is resumed")
    if part.instance and not await targets.pods_of(client, target, part):
        raise SetupError(f'{target.metadata.name} has no instance "{part.instance}"')
    groups = await targets.groups_of(client, target)
    holder = next((group for group in groups if group.metadata.name == part.group), target)
    await _refuse_if_declared(client, holder, controls.RESTART)
    scope = "/".join(filter(None, (part.role, part.instance)))
    for attempt in range(1, _ATTEMPTS + 1):
        # Whatever this machine's clock says, a request must be later than those that pods are marked with.
        earlier = filter(None, map(controls.latest_restart, (holder, *groups)))
        second = timedelta(seconds=1)
        now = max([datetime.now(UTC).replace(microsecond=0), *(time + second for time in earlier)])
        text = with_restart(holder.metadata.annotations.get(controls.RESTART, ""), scope, now)
        try:
            await _annotate(client, holder, controls.RESTART, text, if_unchanged=True)
            return
        except errors.Conflict:  # a status write, or another person's request
            if attempt == _ATTEMPTS:
                raise
            holder = await targets.read_again(client, holder)


def with_restart(annotation: str, scope: str, time: datetime) -> str:
    """Adds a request, and drops the earlier ones that it covers."""
    kept = {
        other: earlier
        for other, earlier in (controls.parse_restarts(annotation) or {}).items()
        if scope not in ("", other, other.partition("/")[0])
    }
    for oldest in [other for other in kept if "/" in other][:-_MOST_INSTANCES]:
        del kept[oldest]
    return controls.format_restarts(kept | {scope: time})


async def cancel_restart(client: Client, target: Target) -> bool:
    """Of a set, also what was asked of its groups. False if nothing was asked."""
    everyone = {each.metadata.uid: each for each in (target, *await targets.groups_of(client, target))}
    asked = [each for each in everyone.values() if controls.RESTART in each.metadata.annotations]
    await for_each(asked, lambda each: _refuse_if_declared(client, each, controls.RESTART))
    await for_each(asked, lambda each: _annotate(client, each, controls.RESTART, None))
    if controls.SET_RESTART in target.metadata.annotations and not asked and (owner := target.controller):
        raise SetupError(f"its set asks for the restart; call it off for rbgs/{owner.name}")
    return bool(asked)


async def restart_notes(client: Client, target: Target, part: Part) -> list[str]:
    """What a person would not expect of the restart."""
    if isinstance(target, RoleBasedGroup):
        policy = None
        with suppress(errors.Forbidden):
            policy = await client.get(CoordinatedPolicy, target.key)
        notes = list(_outages(target, policy, part))
    else:
        notes = []
    roles = [role for role in targets.spec_of(target).roles if part.role in ("", role.name)]
    paused = [role.name for role in roles if role.rolling_update.paused or controls.is_paused(target)]
    if paused and not part.instance:
        notes.append(f"the restart of {', '.join(paused)} waits until the rollout is resumed")
    return notes


def _outages(group: RoleBasedGroup, policy: CoordinatedPolicy | None, part: Part) -> Iterator[str]:
    rules = rules_in_force(policy)
    for role in group.spec.roles:
        size = status.desired_replicas if (status := group.status.role(role.name)) else 0
        is_matched = any(rule.matches_revisions and role.name in rule.roles for rule in rules)
        is_taken = part.role in ("", role.name) and (size == 1 or not part.instance)
        has_spare = is_matched or has_default_budget(role, rules)
        if size and is_taken and not has_spare and not budget_of(role, size, rules).floor:
            yield f"role {role.name} is down while it restarts; maxUnavailable 0 with maxSurge 1 avoids that"


async def _may_switch(client: Client, target: Target, key: str, *, on: bool) -> bool:
    value = target.metadata.annotations.get(key, "")
    if value in (("true",) if on else ("false", "")):
        return False
    if (owner := target.controller) and owner.kind == "RoleBasedGroupSet":
        raise SetupError(
            f"{target.metadata.name} belongs to a set, which would undo this; name rbgs/{owner.name} instead"
        )
    await _refuse_if_declared(client, target, key)
    return True


async def _refuse_if_declared(client: Client, target: Target, key: str) -> None:
    if applier := await field_ownership.declarer_of(client, target, "metadata", "annotations", key):
        raise SetupError(
            f"the manifest of {target.metadata.name} sets {key}, and {applier} would put it back; "
            "change it there, or take it out of the manifest"
        )


async def _annotate(
    client: Client, target: Target, key: str, value: str | None, *, if_unchanged: bool = False
) -> None:
    await client.patch(target, {"metadata": {"annotations": {key: value}}}, if_unchanged=if_unchanged)


async def _restore_sizes(client: Client, target: Target) -> list[str]:
    """An autoscaler may have taken the lack of requests for a lack of demand."""
    adapters = await client.list(ScalingAdapter, target.metadata.namespace)
    moved = [
        (ranked[0], status.suspension.replicas)
        for group in await targets.groups_of(client, target)
        for role in group.spec.roles
        if (status := group.status.role(role.name)) and status.suspension and not status.suspension.resumed_at
        if (ranked := claimants(group, role, adapters))
        and ranked[0].spec.replicas not in (None, status.suspension.replicas)
    ]
    notes = []

    async def restore(move: tuple[ScalingAdapter, int]) -> None:
        adapter, size = move
        name, now = adapter.metadata.name, adapter.spec.replicas
        if await field_ownership.declarer_of(client, adapter, "spec", "replicas"):
            notes.append(f"adapter {name} had {size} replicas, and stays at {now}: its manifest sets them")
        else:
            await client.patch(adapter, {"spec": {"replicas": size}})
            notes.append(f"adapter {name} goes back from {now} to the {size} replicas that it had")

    await for_each(moved, restore)
    return sorted(notes)
