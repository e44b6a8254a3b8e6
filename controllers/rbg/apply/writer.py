"""Carries out a plan. Every write goes through one policy for refusals, and none waits for another's."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial

from understudy.controllers.api.core import Pod
from understudy.controllers.api.group import RoleBasedGroup
from understudy.controllers.api.surge import SPARE_FOR
from understudy.controllers.rbg.apply.port_ledger import PortLedger
from understudy.controllers.rbg.objects import affinity, domains, gang
from understudy.controllers.rbg.objects.pods import PodMaker, PodOrder, Ports
from understudy.controllers.rbg.plan import karpenter
from understudy.controllers.rbg.plan.model import Inputs, Plan, Subject, Verb, Write, ports_of, subject_of
from understudy.controllers.shared.draining_nodes import DRAINING_NODES
from understudy.controllers.shared.ownership import is_left_by_predecessor
from understudy.controllers.shared.refusals import Blocked, Refusals, Wording
from understudy.controllers.shared.stalls import Stall
from understudy.runtime import errors
from understudy.runtime.context import Context
from understudy.runtime.objects import Key, Object
from understudy.runtime.tasks import for_each

_SMALL_BURST = 8


class Writer:
    """One for each group."""

    def __init__(self, refusals: Refusals[Subject], ports: PortLedger) -> None:
        self._refusals = refusals
        self._ports = ports
        self._verified: dict[Subject, tuple[Object, str]] = {}
        """The kept objects as last wanted, with the version at which they were right. Comparing is costly."""

    async def write_supports(self, ctx: Context, group: RoleBasedGroup, plan: Plan) -> None:
        wanted = {write.subject for write in plan.supports}
        self._verified = {subject: each for subject, each in self._verified.items() if subject in wanted}
        due = []
        for write in plan.supports:
            if self._is_verified(ctx, write):
                ctx.client.skipped("patch", type(write.target))
            else:
                due.append(write)
        await for_each(due, partial(self.write, ctx, group))

    async def write_pods(self, ctx: Context, inputs: Inputs, plan: Plan) -> None:
        """Creations, deletions and patches go side by side, so that one kind failing stops no other."""
        write = partial(self.write, ctx, inputs.group)
        batches = [partial(for_each, writes, write) for writes in (plan.deletes, plan.patches) if writes]
        if plan.creates:
            batches.append(partial(self._create_pods, ctx, inputs, plan))
        await for_each(batches, lambda batch: batch())
        await for_each(plan.leftovers, write)

    async def write(self, ctx: Context, group: RoleBasedGroup, write: Write) -> None:
        target = write.target
        stored = ctx.cache.get(type(target), target.key)
        noun = "pod" if isinstance(target, Pod) else target.resource.kind
        await self._refusals.attempt(
            ctx,
            write.subject,
            Wording(f"the API server refuses to {write.verb} {noun} {target.metadata.name}"),
            partial(self._send, ctx, group, write),
            # After an edit the write may differ, and a name may have come free.
            circumstances=(group.metadata.generation, stored and stored.metadata.uid),
            rehearsal=write.rehearsal,
        )

    def _is_verified(self, ctx: Context, write: Write) -> bool:
        stored = ctx.cache.get(type(write.target), write.target.key)
        return stored is not None and self._verified.get(write.subject) == (
            write.target,
            stored.metadata.resource_version,
        )

    async def _send(self, ctx: Context, group: RoleBasedGroup, write: Write) -> None:
        target, changes = write.target, write.changes
        if write.verb is Verb.KEEP:
            self._verified[write.subject] = (
                target,
                (await _keep(ctx, group, target)).metadata.resource_version,
            )
        elif write.verb is Verb.CREATE:
            await _create(ctx, type(target), target.key, target)
        elif changes is None and not write.rehearsal:
            await ctx.client.delete(target)
        else:
            with suppress(errors.NotFound):
                await _patch(ctx, write)

    async def _create_pods(self, ctx: Context, inputs: Inputs, plan: Plan) -> None:
        group = inputs.group
        # Made only as each pod is sent: after a refusal, most never are.
        maker_for = cache(partial(PodMaker, group))
        steered = affinity.steered_roles(group)

        async def send(order: PodOrder, ports: Ports) -> None:
            body, role = maker_for(order.blueprint).pod(order, ports), order.blueprint.role
            if role in steered:
                affinity.steer(body, steered[role], plan.hostnames.get(order.name, ()))
            elif warm := plan.warm_hostnames.get(role):
                affinity.prefer(body, warm)
            if role in plan.movable_roles and (draining := ctx.cache.find(DRAINING_NODES, True)):
                if is_spare := SPARE_FOR in order.labels:
                    draining = karpenter.worth_avoiding(ctx.cache, body, draining)
                affinity.avoid(body, draining, strictly=is_spare)
            if order.name in plan.held:
                domains.hold(body)
            if role in plan.gang_roles:
                gang.enlist(body, inputs.scheduler, group.metadata.name)
            await _create(ctx, Pod, Key(group.metadata.namespace, order.name), body)

        async def create(order: PodOrder) -> None:
            wording = _wording(order, plan)
            write = partial(send, order, ports.get(order.name, {}))
            await self._refusals.attempt(ctx, subject_of(order), wording, write)

        with self._ports.promising(group.key):
            orders = self._one_for_each_refusal(plan.creates)
            ports = await self._allocate_ports(ctx, inputs, [each for each in orders if _has_ports(each)])
            due = [each for each in orders if each.name in ports or not _has_ports(each)]
            if len(due) > _SMALL_BURST:
                # One of each sort goes ahead, so that a full quota costs one refusal and not a burst of them.
                ahead = {subject_of(order): order for order in reversed(due)}
                await for_each(ahead.values(), create)
                due = [order for order in due if ahead[subject_of(order)] is not order]
            await for_each(due, create)

    def _one_for_each_refusal(self, orders: Sequence[PodOrder]) -> Sequence[PodOrder]:
        """One pod finds out whether a refusal still stands. They take turns, in case it is about one name."""
        standing = self._refusals.standing
        if not standing:
            return orders
        refused: dict[Subject, list[PodOrder]] = {}
        fresh: list[PodOrder] = []
        for order in orders:
            subject = subject_of(order)
            (refused.setdefault(subject, []) if subject in standing else fresh).append(order)
        return [*(each[standing[subject].failures % len(each)] for subject, each in refused.items()), *fresh]

    async def _allocate_ports(
        self, ctx: Context, inputs: Inputs, orders: Sequence[PodOrder]
    ) -> dict[str, Ports]:
        assigned: dict[str, Ports] = {}
        for role in dict.fromkeys(order.blueprint.role for order in orders):
            own = [order for order in orders if order.blueprint.role == role]
            pods = (pod for instance in inputs.instances.of(role).everyone for pod in instance.pods)
            chosen, problem = self._ports.assign(ctx.cache, inputs.group.key, pods, own)
            assigned |= chosen
            if problem:
                self._refusals.block(
                    ports_of(own[0]), Stall(problem.reason, str(problem)), ctx.now().timestamp()
                )
        return assigned


def _has_ports(order: PodOrder) -> bool:
    return bool(order.blueprint.port_keys(order.slot))


def _wording(order: PodOrder, plan: Plan) -> Wording:
    """A template that has served is not to blame when its pods are called invalid."""
    role, revision = order.blueprint.role, order.blueprint.revision
    has_served = any(
        each.name == role and revision in (each.stable_revision, *each.served_revisions)
        for each in plan.roles
    )
    what = f"the API server refuses the pods of role {role}"
    return Wording(what, "PodRefused", if_invalid="" if has_served else "InvalidPodTemplate")


async def _create(ctx: Context, kind: type[Object], key: Key, body: Object | dict[str, object]) -> None:
    try:
        await ctx.client.create(kind, body)
    except errors.AlreadyExists:
        await ctx.client.get(kind, key)  # the cache is behind
        raise


async def _patch(ctx: Context, write: Write) -> None:
    target, changes = write.target, write.changes
    if write.rehearsal or changes is None:
        return await ctx.client.rehearse(target, changes)
    # A write to a group's status is guarded by version, and an earlier one may have made `target` stale.
    latest = ctx.cache.get(type(target), target.key)
    await ctx.client.patch(
        latest
        if latest and latest.metadata.uid == target.metadata.uid and write.verb is not Verb.ADOPT
        else target,
        changes,
        subresource="status" if "status" in changes else "",
        strategic=isinstance(target, Pod) and write.verb is not Verb.ADOPT,
        if_unchanged=write.verb is Verb.ADOPT,
    )
    return None


async def _keep(ctx: Context, group: RoleBasedGroup, wanted: Object) -> Object:
    kind, name = wanted.resource.kind, wanted.metadata.name
    try:
        return await ctx.ensure(group, wanted, exclusive=True)
    except errors.NameTaken as error:
        if is_left_by_predecessor(ctx.cache.get(type(wanted), wanted.key), group):
            failure = errors.Failure(409, "Conflict", f"{kind} {name} of a deleted group has yet to go")
            # As a conflict it would fail the pass, and warn of what the garbage collector ends in a moment.
            raise errors.Refused(failure) from error
        remedy = f"delete or rename that {kind}, since the group makes its own, or rename the group"
        raise Blocked(Stall("NameTaken", f"{error}; {remedy}")) from error
