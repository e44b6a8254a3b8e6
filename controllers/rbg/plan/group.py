"""Plans one pass over a group: its pods, and every object around them."""

from collections.abc import Iterable, Iterator
from functools import partial

from msgspec.structs import replace

from understudy.controllers.api import controls, names
from understudy.controllers.api.core import ConfigMap, ControllerRevision, Pod, Service
from understudy.controllers.rbg.plan import (
    failures,
    gangs,
    health,
    node_history,
    placement,
    progress,
    publishing,
    scale_down,
    set_lead,
)
from understudy.controllers.rbg.plan.model import Inputs, Plan, Subject, Verb, Write
from understudy.controllers.rbg.plan.pods import plan_pods
from understudy.controllers.rbg.plan.protection import Protection
from understudy.controllers.shared.ownership import and_the_rest, is_left_by_predecessor
from understudy.controllers.shared.refusals import NAME_POLL
from understudy.controllers.shared.retirement import is_stuck
from understudy.controllers.shared.stalls import Stall
from understudy.runtime.objects import Key

_NEEDED_BY_PODS = {kind.resource.kind for kind in (Service, ConfigMap, ControllerRevision)}


def plan_group(inputs: Inputs, published: publishing.Published) -> Plan:
    protection = Protection(inputs.cache, inputs.group, inputs.instances)
    unsupported: dict[str, list[str]] = {}
    for role, kind in _unsupported_roles(inputs):
        unsupported.setdefault(role, []).append(kind)
    plan = plan_pods(inputs, protection.drains(), unsupported)
    _leave_taken_names(inputs, plan)
    _keep_sizing(inputs, plan)

    publishing.plan(inputs, published, plan)
    if revision := inputs.revisions.missing(inputs.accepted.resolved):
        plan.supports.append(Write(Verb.CREATE, revision))
    gangs.plan(inputs, plan)
    placement.plan(inputs, plan)
    node_history.plan(inputs, plan)
    protection.plan(plan)
    plan.movable_roles = protection.movable
    scale_down.plan(inputs, plan)
    set_lead.plan(inputs, plan)
    obsolete = inputs.revisions.obsolete(partial(_revisions_in_use, inputs, plan))
    plan.leftovers += (Write(Verb.DELETE, each) for each in obsolete)

    doomed = {write.target.metadata.uid for write in plan.deletes if write.subject not in inputs.refused}
    plan.patches = [write for write in plan.patches if write.target.metadata.uid not in doomed]
    deadline, problem = progress.deadline_of(inputs.group)
    failures.conclude(inputs, plan)
    health.note_starts(inputs, plan, deadline)
    plan.stalls += [problem] if problem else []
    mistakes = controls.mistakes(inputs.group.metadata.annotations)
    plan.stalls += (Stall("InvalidAnnotation", f"{key}: {remedy}") for key, remedy in mistakes.items())
    return plan


def keeps_pods_from_spec(subject: Subject) -> bool:
    """Whether the group cannot be Ready while that is refused. Of the rest, only `Stalled` tells."""
    return subject.kind == "Pod" or (subject.kind in _NEEDED_BY_PODS and subject.verb is not Verb.DELETE)


def _unsupported_roles(inputs: Inputs) -> Iterator[tuple[str, str]]:
    """Each role whose new pods lack something that the server refuses, and the kind of that."""
    needed = {*_NEEDED_BY_PODS, inputs.scheduler.kind.resource.kind}
    for subject in inputs.refused:
        if subject.verb is Verb.STORE:
            # A first start loses nothing with a crash, but a rollout would forget what it has taken.
            yield from ((role, "status") for role in inputs.instances.by_role)
        elif subject.verb is Verb.ALLOCATE:
            yield from [(subject.role, "ports")] if subject.role in inputs.instances.by_role else []
        elif subject.verb is not Verb.DELETE and subject.kind in needed:
            roles = [subject.role] if subject.role else inputs.accepted.replicas
            yield from ((role, subject.kind) for role in roles)


def _keep_sizing(inputs: Inputs, plan: Plan) -> None:
    """Also for a role that is not running, so that it comes back at its size and under the same names."""
    for place, status in enumerate(plan.roles):
        gaps = str(inputs.accepted.numberings[status.name].gaps)
        if (override := inputs.accepted.overrides.get(status.name)) or gaps:
            plan.roles[place] = replace(status, skipped_ordinals=gaps, override=override)


def _leave_taken_names(inputs: Inputs, plan: Plan) -> None:
    """Creates no pod of an instance while another pod has one of its names."""
    group = inputs.group

    def held(wanted: Iterable[tuple[str, str]]) -> list[tuple[str, Pod]]:
        found = ((each, inputs.cache.get(Pod, Key(group.metadata.namespace, pod))) for each, pod in wanted)
        return [(instance, holder) for instance, holder in found if holder]

    holders = held((order.instance, order.name) for order in plan.creates)
    if holders or inputs.refused:  # so that one round of renaming is enough
        holders += (
            each
            for each in held(_names_to_come(inputs, plan))
            if each[1].metadata.name not in inputs.instances.pods
        )
    if not holders:
        return
    blocked = {instance for instance, _ in holders}
    plan.creates = [order for order in plan.creates if order.instance not in blocked]
    plan.wake_by(inputs.now + NAME_POLL)
    theirs = [
        holder.metadata.name
        for _, holder in holders
        if not (holder.deleting or is_left_by_predecessor(holder, group))
    ]
    if theirs:
        message = (
            f"Pod {theirs[0]} already exists and belongs to someone else; delete it, or rename the group"
        )
        plan.stalls.append(Stall("NameTaken", message + and_the_rest(theirs)))
    elif stuck := next((each for each in holders if is_stuck(each[1], inputs.now)), None):
        plan.stalls.append(progress.stuck_stall(*stuck))
    else:
        plan.unready.append(f"waiting for an earlier pod {holders[0][1].metadata.name} to go")


def _names_to_come(inputs: Inputs, plan: Plan) -> Iterator[tuple[str, str]]:
    """The instances and pods of the stateful roles that wait to start."""
    for status in plan.roles:
        blueprint = inputs.accepted.resolved.blueprints[status.name]
        own = inputs.accepted.numberings[status.name].first(status.desired_replicas)
        for ordinal in own if blueprint.stateful and not status.started else ():
            instance = names.instance(inputs.group.metadata.name, status.name, ordinal)
            yield from ((instance, instance + slot.suffix) for slot in blueprint.slots)


def _revisions_in_use(inputs: Inputs, plan: Plan) -> set[tuple[str, str]]:
    return (
        {(role, each) for role in plan.outdated for each in inputs.instances.of(role).revisions()}
        | {(r.name, each) for r in plan.roles for each in (r.stable_revision, *r.served_revisions) if each}
        | {(record.role, record.revision) for record in plan.records.values() if record.revision}
    )
