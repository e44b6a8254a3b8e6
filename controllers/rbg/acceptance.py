"""Decides which spec a pass works to: the group's own if it holds up, otherwise the last one that did.

So a mistake takes no pod down, and the group still heals and drains while it waits to be corrected.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from understudy.controllers.api import controls
from understudy.controllers.api.adapter import ADAPTERS_BY_GROUP, claimants, override_of, replicas_in_force
from understudy.controllers.api.core import Pod
from understudy.controllers.api.group import RoleBasedGroup
from understudy.controllers.api.group_status import Override, RoleStatus
from understudy.controllers.api.ordinals import NONE
from understudy.controllers.api.policy import CoordinatedPolicy, rules_in_force
from understudy.controllers.rbg.numbering import numberings
from understudy.controllers.rbg.plan.index import GroupInstances
from understudy.controllers.rbg.plan.model import Accepted, Memory, Subject, Verb
from understudy.controllers.rbg.plan.revisions import Revisions
from understudy.controllers.rbg.previews import sample
from understudy.controllers.rbg.problems import Invalid, Problem
from understudy.controllers.rbg.resolver import Resolver
from understudy.controllers.rbg.spec import limits
from understudy.controllers.rbg.template import matching
from understudy.controllers.rbg.template.blueprint import Blueprint, Part
from understudy.controllers.rbg.template.colocation import Colocations, colocations_in, colocations_of
from understudy.controllers.shared.refusals import Refusals, Wording, waits_for_quota
from understudy.controllers.shared.stalls import Stall
from understudy.runtime import errors
from understudy.runtime.context import Context
from understudy.runtime.tasks import for_each


class Acceptance:
    """One for each group."""

    def __init__(self, resolver: Resolver, instances: GroupInstances, refusals: Refusals[Subject]) -> None:
        self._resolver = resolver
        self._instances = instances
        self._refusals = refusals
        self._passed: set[str] = set()
        """The templates, by `Blueprint.template_ids`, that the server has accepted in a dry run."""
        self._warned: Sequence[Problem] = ()
        self._within_limits: object = None

    async def decide(
        self, ctx: Context, group: RoleBasedGroup, revisions: Revisions, memory: Memory
    ) -> tuple[Accepted | None, Stall | None]:
        """The spec, unless none has held up yet, and the mistake in the group's own, if we found one."""
        try:
            resolved = self._resolver.resolve(ctx.cache, group, *_from_policy(ctx, group, revisions))
            adapters = ctx.cache.find(ADAPTERS_BY_GROUP, group.key)
            pods = self._instances.pods.values()
            replicas = {
                role.name: replicas_in_force(group, role, adapters, pods, memory.roles.get(role.name))
                for role in group.spec.roles
            }
            overrides = {
                role.name: override
                for role in group.spec.roles
                if (override := override_of(group, role, adapters, _last_status(group, memory, role.name)))
            }
            ordinals = numberings(group, replicas, memory.roles, self._instances)
            accepted = Accepted(group, resolved, replicas, ordinals, overrides)
            self._check_limits(accepted)
        except Invalid as error:
            return self._fall_back(ctx, group, revisions, memory), Stall(error.reason, str(error))
        for warning in resolved.warnings:
            if warning not in self._warned:
                ctx.event(group, warning.reason, str(warning), warning=True)
        self._warned = resolved.warnings
        if await self._passes_dry_run(ctx, accepted):
            return accepted, None
        return self._fall_back(ctx, group, revisions, memory), None

    def _check_limits(self, accepted: Accepted) -> None:
        """An autoscaler can take a valid spec past them."""
        size = accepted.resolved.revision, accepted.replicas, accepted.numberings
        if size != self._within_limits:
            if problems := limits.exceeded(
                accepted.group, accepted.resolved.blueprints, accepted.replicas, accepted.numberings
            ):
                raise Invalid(*problems)
            self._within_limits = size

    def _fall_back(
        self, ctx: Context, group: RoleBasedGroup, revisions: Revisions, memory: Memory
    ) -> Accepted | None:
        if (last := revisions.last_accepted()) is None:
            return None
        earlier = replace(group, spec=last[0])
        recorded = {role.name: self._last_size(group, role.name) for role in earlier.spec.roles}
        adapters = ctx.cache.find(ADAPTERS_BY_GROUP, group.key)
        autoscaled = {
            role.name: ranked[0].spec.replicas
            for role in earlier.spec.roles
            if (ranked := claimants(earlier, role, adapters)) and ranked[0].spec.replicas is not None
        }
        for role in group.spec.roles:
            # Scaling in by the usual order might remove the very instance that was meant to stay.
            if role.name in autoscaled and role.excluded_ordinals is None:
                autoscaled[role.name] = max(autoscaled[role.name], recorded[role.name])
        overrides = {}
        for role in earlier.spec.roles:
            status = _last_status(group, memory, role.name)
            # An edit of `replicas` in the refused spec must still count as one when that is corrected.
            if status and status.override:
                overrides[role.name] = replace(status.override, adapter_removed=role.name not in autoscaled)
            elif role.name in autoscaled:
                overrides[role.name] = Override((group.spec.role(role.name) or role).replicas)

        def sized(replicas: dict[str, int]) -> Accepted:
            ordinals = numberings(group, replicas, memory.roles, self._instances)
            return Accepted(earlier, last[1], replicas, ordinals, overrides, is_latest=False)

        accepted = sized(recorded | autoscaled)
        with suppress(Invalid):
            self._check_limits(accepted)
            return accepted
        return sized(recorded)

    def _last_size(self, group: RoleBasedGroup, role: str) -> int:
        """A revision holds no sizes. If the status has lost them too, every instance that exists stays."""
        if (status := group.status.role(role)) and status.revision:
            return status.last_size
        found, spec = self._instances.of(role), group.spec.role(role)
        if spec and spec.excluded_ordinals not in (None, NONE):
            return len(found.everyone)
        return max(len(found.everyone), max(found.by_ordinal, default=-1) + 1)

    async def _passes_dry_run(self, ctx: Context, accepted: Accepted) -> bool:
        """Has the server check each new template once, since a CRD cannot."""
        group = accepted.group
        new: dict[str, tuple[Blueprint, Part]] = {}
        checked_for_real = set()
        for role in group.spec.roles:
            blueprint, status = accepted.resolved.blueprints[role.name], group.status.role(role.name)
            if status and status.revision == blueprint.revision:
                continue
            templates = blueprint.template_ids
            # With nothing to lose, pods that are created at once are their own check.
            starts_now = accepted.replicas[role.name] and not controls.is_suspended(group)
            if starts_now and not self._instances.pods and not role.dependencies:
                checked_for_real.update(templates)
            else:
                new = {
                    template: (blueprint, part)
                    for template, part in zip(templates, blueprint.parts.values(), strict=True)
                } | new
        self._passed = (self._passed & new.keys()) | checked_for_real

        async def try_out(template: str) -> None:
            blueprint, part = new[template]
            wording = Wording(part.origin, "PodRefused", if_invalid="InvalidPodTemplate")
            subject = Subject(Verb.TRY_OUT, "Pod", template)
            if await self._refusals.attempt(
                ctx, subject, wording, partial(_dry_run, ctx, group, blueprint, part)
            ):
                self._passed.add(template)

        await for_each([each for each in new if each not in self._passed], try_out)
        return self._passed >= new.keys()


def _last_status(group: RoleBasedGroup, memory: Memory, role: str) -> RoleStatus | None:
    return memory.roles.get(role) or group.status.role(role)


def _from_policy(
    ctx: Context, group: RoleBasedGroup, revisions: Revisions
) -> tuple[matching.Matches, Colocations]:
    """A policy that we cannot read has not been deleted, which would recreate the pods that it shapes."""
    policy = ctx.cache.get(CoordinatedPolicy, group.key)
    if policy is None and ctx.cache.problem(CoordinatedPolicy) and (last := revisions.last_accepted()):
        blueprints = last[1].blueprints
        return matching.merged(each.matched_roles for each in blueprints.values()), colocations_in(blueprints)
    rules = rules_in_force(policy)
    return matching.matches_of(group.spec, rules), colocations_of(group.spec, rules)


async def _dry_run(ctx: Context, group: RoleBasedGroup, blueprint: Blueprint, part: Part) -> None:
    try:
        await ctx.client.create(Pod, sample(group, blueprint, part.name), dry_run=True)
    except errors.AlreadyExists:
        pass  # names are checked last, so the rest has passed
    except errors.Forbidden as error:
        # The old pods use up the quota now, and give it back as the rollout goes.
        if not waits_for_quota(error):
            raise
