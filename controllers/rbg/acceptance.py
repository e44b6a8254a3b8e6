"""Decides which spec a pass works to: the group's own if it holds up, otherwise the last one that did.

So a mistake takes no pod down, and the group still heals and drains while it waits to be corrected.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from controllers.api.adapter import ADAPTERS_BY_GROUP, claimants, replicas_in_force
from controllers.api.core import Pod
from controllers.api.group import RoleBasedGroup
from controllers.rbg.plan import Memory, Stall
from controllers.rbg.provision import Provisioner
from controllers.rbg.refusals import NAME_POLL, Refusal, Refusals, is_refusal, waits_for_quota
from controllers.rbg.render import Blueprint, Invalid, Resolved
from controllers.rbg.revisions import History
from runtime import errors
from runtime.context import Context
from runtime.tasks import for_each


class Accepted(NamedTuple):
    group: RoleBasedGroup
    """With the accepted spec."""
    resolved: Resolved
    replicas: dict[str, int]


class Verdict(NamedTuple):
    accepted: Accepted | None
    """None if no spec has held up yet."""
    refusal: Refusal | None = None
    """Why the group's own spec is not the accepted one."""


class Acceptance:
    """One for each group."""

    def __init__(self, provisioner: Provisioner, memory: Memory) -> None:
        self._provisioner = provisioner
        self._memory = memory
        self._passed: set[tuple[str, str]] = set()
        self._refusals: Refusals[tuple[str, str]] = Refusals()

    async def decide(
        self, ctx: Context, group: RoleBasedGroup, pods: Sequence[Pod], history: History
    ) -> Verdict:
        now = ctx.now().timestamp()
        try:
            resolved = await self._provisioner.resolve(ctx, group)
            adapters = ctx.cache.find(ADAPTERS_BY_GROUP, group.key)
            replicas = {role.name: replicas_in_force(group, role, adapters) for role in group.spec.roles}
            accepted = Accepted(group, resolved, replicas)
            refusal = await self._dry_run(ctx, accepted, has_pods=bool(pods))
            if refusal is None:
                await self._publish(ctx, accepted, pods)
                await history.record(resolved)
                return Verdict(accepted)
        except Invalid as error:
            refusal = refusal_for(error, now)
        return Verdict(await self._fall_back(ctx, group, pods, history), refusal)

    async def _fall_back(
        self, ctx: Context, group: RoleBasedGroup, pods: Sequence[Pod], history: History
    ) -> Accepted | None:
        if (last := history.last_accepted()) is None:
            return None
        earlier = replace(group, spec=last[0])
        recorded = {role.name: role.desired_replicas for role in group.status.role_statuses}
        adapters = ctx.cache.find(ADAPTERS_BY_GROUP, group.key)
        autoscaled = {
            role.name: ranked[0].spec.replicas
            for role in earlier.spec.roles
            if (ranked := claimants(earlier, role, adapters)) and ranked[0].spec.replicas is not None
        }
        with suppress(Invalid):
            accepted = Accepted(earlier, last[1], recorded | autoscaled)
            await self._publish(ctx, accepted, pods)
            return accepted
        return Accepted(earlier, last[1], recorded)

    async def _publish(self, ctx: Context, accepted: Accepted, pods: Sequence[Pod]) -> None:
        group, resolved, replicas = accepted
        extras = _extra_ordinals(self._memory, replicas)
        await self._provisioner.publish(ctx, group, resolved, pods, replicas, extras)

    async def _dry_run(self, ctx: Context, accepted: Accepted, *, has_pods: bool) -> Refusal | None:
        """Has the server check each new template, since a CRD cannot."""
        group, resolved, replicas = accepted
        new = {}
        for role in group.spec.roles:
            blueprint, status = resolved.blueprints[role.name], group.status.role(role.name)
            # With nothing to lose, pods that are created at once are their own check.
            is_checked_for_real = not has_pods and not role.dependencies and replicas[role.name]
            if not (status and status.revision == blueprint.revision) and not is_checked_for_real:
                new[role.name, blueprint.revision] = blueprint
        self._passed &= new.keys()
        self._refusals.keep_only(new)
        now = ctx.now().timestamp()
        due = [new[each] for each in new if each not in self._passed and self._refusals.may_try(each, now)]
        await for_each(due, lambda blueprint: self._try(ctx, group, blueprint))
        return next((self._refusals.current[each] for each in new if each in self._refusals.current), None)

    async def _try(self, ctx: Context, group: RoleBasedGroup, blueprint: Blueprint) -> None:
        subject = blueprint.role, blueprint.revision
        # Of components from one template, the first has all that the others have.
        samples = dict(reversed(self._provisioner.samples(ctx, group, blueprint)))
        for origin, pod in reversed(samples.items()):
            try:
                await ctx.client.create(Pod, pod, dry_run=True)
            except errors.AlreadyExists:
                continue  # names are checked last, so the rest has passed
            except errors.ApiError as error:
                if not is_refusal(error):
                    raise
                # The old pods use up the quota now, and give it back as the rollout goes.
                if not waits_for_quota(error):
                    return self._refusals.note(subject, origin, error, ctx.now().timestamp())
        self._refusals.clear(subject)
        return self._passed.add(subject)


def refusal_for(error: Invalid, now: float) -> Refusal:
    retry_at = now + NAME_POLL if error.reason in ("NameTaken", "PortsExhausted") else float("inf")
    return Refusal(Stall(error.reason, str(error)), now, retry_at, 1)


def _extra_ordinals(memory: Memory, replicas: Mapping[str, int]) -> dict[str, list[int]]:
    """The spares and surge instances, which discovery lists for as long as they are up."""
    extras = {}
    for role, count in replicas.items():
        instances = memory.census.by_role.get(role, {}).values()
        if ordinals := [each.ordinal for each in instances if each.ordinal >= count and each.live]:
            extras[role] = sorted(ordinals)
    return extras
