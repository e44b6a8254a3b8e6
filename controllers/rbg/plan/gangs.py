"""Keeps a group's PodGroup in step with the pods that exist and those about to."""

from understudy.controllers.api import labels
from understudy.controllers.api.core import Pod
from understudy.controllers.rbg.objects import gang, network_topology
from understudy.controllers.rbg.objects.pods import PodOrder
from understudy.controllers.rbg.plan.model import Inputs, Plan, Verb, Write, subject_of


def plan(inputs: Inputs, plan: Plan) -> None:
    """Also holds back the new pods that must wait for the rest of their gang."""
    group, scheduler, cache = inputs.group, inputs.scheduler, inputs.cache
    # Without the CRD the group is stalled, but one that already runs must still heal.
    if cache.unavailable(scheduler.kind):
        return
    least = gang.minimums(group, inputs.policy)
    stored = next(iter(cache.owned(scheduler.kind, group)), None)
    if not least and stored is None:
        return
    members = [_member(inputs, pod) for pod in inputs.instances.pods.values() if pod.live]
    if least:
        count = _admit(inputs, plan, least, members, stored.spec.min_member if stored else None)
        blueprints = inputs.accepted.resolved.blueprints
        left = network_topology.roles_left_to(scheduler, blueprints, least.keys())
        sizes = {role: _fewest_pods(inputs, role) for role in left}
        pod_group = gang.pod_group(group, scheduler, count, stored)
        keep = Write(Verb.KEEP, network_topology.constrained(pod_group, blueprints, sizes))
        plan.supports.append(keep)
        # A scheduler never places a pod whose PodGroup is missing, so such a pod goes without its gang.
        if stored or keep.subject not in inputs.refused:
            plan.gang_roles, plan.volcano_roles = least.keys(), left
    elif any(member.marked and not member.scheduled for member in members):
        # The gang was turned off, but these pods still name it.
        plan.supports.append(Write(Verb.KEEP, gang.pod_group(group, scheduler, 1, stored)))
    elif stored and not stored.deleting:
        plan.leftovers.append(Write(Verb.DELETE, stored))


def _admit(
    inputs: Inputs, plan: Plan, least: gang.Minimums, members: list[gang.Member], stored: int | None
) -> int:
    """Returns the PodGroup's `minMember`. Pods that the server refuses do not count, or none would start."""
    refused = [order for order in plan.creates if subject_of(order) in inputs.refused]
    others = [order for order in plan.creates if subject_of(order) not in inputs.refused]
    admitted = gang.admitted(others, members, least)
    retried: list[PodOrder] = []
    for subject in dict.fromkeys(map(subject_of, refused)):
        # Judged as if only its own refusal had ended, or it would be held and let through by turns.
        orders = [
            each for each in plan.creates if (own := subject_of(each)) == subject or own not in inputs.refused
        ]
        retried += (order for order in gang.admitted(orders, members, least) if subject_of(order) == subject)
    plan.creates = [*admitted, *retried]
    coming = [
        gang.Member(role, "", marked=True, scheduled=False)
        for role, count in plan.postponed.items()
        if all(order.blueprint.role != role for order in refused)
        for _ in range(count)
    ]
    return gang.min_member(inputs.group, least, inputs.accepted.replicas, members + coming, admitted, stored)


def _fewest_pods(inputs: Inputs, role: str) -> int:
    """Volcano places no instance that has fewer pods than it is told, and a rollout may be changing that."""
    sizes = (each.size for each in inputs.instances.of(role).everyone)
    return min([len(inputs.accepted.resolved.blueprints[role].slots), *sizes])


def _member(inputs: Inputs, pod: Pod) -> gang.Member:
    meta, scheduler = pod.metadata, inputs.scheduler
    markers = meta.labels if scheduler.marker_field == "labels" else meta.annotations
    return gang.Member(
        meta.labels.get(labels.ROLE_NAME, ""),
        meta.labels.get(labels.INSTANCE_NAME, ""),
        marked=markers.get(scheduler.marker) == inputs.group.metadata.name,
        scheduled=bool(pod.spec.node_name),
    )
