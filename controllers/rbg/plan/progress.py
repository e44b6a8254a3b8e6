"""A role's status, what it is waiting for, and whether it has waited too long."""

from datetime import timedelta

from msgspec.structs import replace

from understudy.controllers.api import controls
from understudy.controllers.api.core import Pod
from understudy.controllers.api.durations import format_duration, parse_duration
from understudy.controllers.api.group import RoleBasedGroup
from understudy.controllers.api.group_status import PROGRESS_DEADLINE, Progress, RoleStatus
from understudy.controllers.rbg.plan.instances import MIXED, Instance
from understudy.controllers.rbg.plan.marks import to_datetime, to_seconds
from understudy.controllers.rbg.plan.model import Inputs, Plan, Verb
from understudy.controllers.rbg.plan.role import RolePlan
from understudy.controllers.rbg.plan.rollout import Rollout
from understudy.controllers.rbg.template.matching import Matches
from understudy.controllers.shared.retirement import STUCK_AFTER, grace_ends
from understudy.controllers.shared.stalls import Stall

DEFAULT_DEADLINE = 1800.0
_LONGEST_DETAIL = 300
_NOTES_SHOWN = 2


def report(role: RolePlan, rollout: Rollout) -> None:
    """Adds the role to the plan's status, less what the plan takes down. A creation may yet be refused."""
    plan, revision, ledger = role.plan, role.revision, role.ledger
    desired = role.inputs.accepted.replicas[role.name]
    spared = _spared_by_refusals(role)
    down = (ledger.handled - spared).union(e for e in role.needs_attention if not e.ready or e.unlabelled)
    down -= _serving_through_their_grace(role)
    leaving = ledger.leaving - spared
    ready = len(role.instances) - len(down)
    replicas = len(role.instances) - len(leaving)
    updated = len(role.updated) - len(role.updated & leaving)
    members_ready = len(rollout.members) - len(down & rollout.members)
    # Until its extras are seen to go, a rollout must stay on record: it is why they are kept.
    beyond = role.index.beyond(role.own) if rollout.active else ()
    has_extras = any(each.whole and not each.spare_for for each in beyond)
    arrived = not rollout.pending and not has_extras and members_ready >= role.budget.replicas

    progress = _progress(role, rollout, arrived)
    is_stable = arrived and members_ready and updated == replicas and revision in rollout.trial.served
    stable, served = (revision, ()) if is_stable else _revisions_to_remember(role, rollout)
    has_old = progress or stable not in ("", revision) or len(role.updated) < len(role.instances)
    plan.roles.append(
        RoleStatus(
            name=role.name,
            replicas=replicas,
            ready_replicas=ready,
            updated_replicas=updated,
            desired_replicas=desired,
            paced_replicas=role.budget.replicas if role.budget.replicas < desired else None,
            revision=revision,
            stable_revision=stable,
            served_revisions=served,
            trial=rollout.trial.record,
            started=True,
            progress=progress,
            restart=role.restart,
            canary=role.canary if has_old and not is_stable else None,
        )
    )
    paused = role.paused and not role.awaits_images
    if len(role.updated) < len(role.instances):
        held = rollout.old and not rollout.pending and role.budget.partition
        otherwise = "Partitioned" if held else "Waiting" if paused else "Updating"
        plan.outdated[role.name] = "Paused" if paused and _is_paused_by_user(role) else otherwise
    _wake_for_instances(role)
    report_stuck_pods(role)
    if rollout.needs_extra:
        _report_lack_of_room(role)
    _report_unlabelled_pods(role)
    if progress and progress.since:
        _check_deadline(role, to_seconds(progress.since))

    rolling = rollout.active and not arrived and not paused
    plan.rolling |= rolling
    if rolling and rollout.waits_for_policy:
        role.notes.append(f"the CoordinatedPolicy holds it in step with {rollout.paced_by}")
    if rolling or ready < desired or role.notes:
        counts = f"{ready} of {desired} ready" + (f", {updated} updated" if rolling else "")
        if role.budget.replicas < desired:
            counts += f", paced at {role.budget.replicas} by the CoordinatedPolicy"
        plan.unready.append(", ".join([f"{role.name}: {counts}", *role.notes[:_NOTES_SHOWN]]))


def _is_paused_by_user(role: RolePlan) -> bool:
    """A refused spec or write holds a rollout too, as does a resumed group that does not serve yet."""
    group, names = role.inputs.group, (role.name, *role.blueprint.matched_roles)
    return controls.is_paused(group) or any(
        each.rolling_update.paused for each in group.spec.roles if each.name in names
    )


def report_revisions(inputs: Inputs, plan: Plan, matches: Matches) -> None:
    """Adds the ready instances of each revision, for matched roles that have more than one."""
    for names in matches:
        if plan.outdated.keys().isdisjoint(names):
            continue
        for place, status in enumerate(plan.roles):
            if status.name in names:
                found = inputs.instances.of(status.name)
                revisions = (status.revision, *sorted(found.by_revision.keys() - {MIXED}))
                plan.roles[place] = replace(
                    status, ready_by_revision={e: found.ready(found.on(e)) for e in revisions}
                )


def deadline_of(group: RoleBasedGroup) -> tuple[float, Stall | None]:
    """In seconds, and what is wrong with the annotation, if anything."""
    text = group.metadata.annotations.get(PROGRESS_DEADLINE)
    try:
        return parse_duration(text).total_seconds() if text else DEFAULT_DEADLINE, None
    except ValueError as error:
        return DEFAULT_DEADLINE, Stall("InvalidAnnotation", f"{PROGRESS_DEADLINE}: {error}")


def _spared_by_refusals(role: RolePlan) -> set[Instance]:
    """Instances that this plan would take, but that go on serving because the server refuses."""
    if not role.inputs.refused:
        return set()
    refused = {each.which for each in role.inputs.refused}
    return {each for each in role.ledger.handled if each.ready and not refused.isdisjoint(each.uids)}


def _serving_through_their_grace(role: RolePlan) -> set[Instance]:
    """Pods that are older than `gracePeriodSeconds` have no gate, so they serve until their images change."""
    if not role.spec.rolling_update.in_place_update_strategy.grace_period_seconds:
        return set()
    patched = {each.target.metadata.uid for each in role.plan.patches if each.verb is Verb.UPDATE}
    return {
        each
        for each in role.ledger.handled - role.ledger.leaving
        if each.running
        and not each.unlabelled
        and all(pod.ready and not pod.spec.readiness_gates for pod in each.pods)
        and patched.isdisjoint(each.uids)
    }


def _revisions_to_remember(role: RolePlan, rollout: Rollout) -> tuple[str, tuple[str, ...]]:
    """The stable revision, and the others in use that have served."""
    previous = role.previous
    is_idle = not role.inputs.accepted.replicas[role.name] and not role.instances
    is_held = role.paused or role.spec.rolling_update.partition not in (0, "0%")
    if is_idle and not is_held and role.revision not in (previous.revision, previous.stable_revision):
        return "", ()  # edited while it had no instances, so there is nothing to go back to
    in_use = {role.revision, rollout.trial.fallback, *role.index.by_revision}
    in_use.update(record.revision for record in role.records())
    others = (each for each in rollout.trial.served if each in in_use and each != previous.stable_revision)
    return previous.stable_revision, tuple(others)


def _wake_for_instances(role: RolePlan) -> None:
    """Time alone makes an instance available, and a terminating pod stuck."""
    if role.spec.min_ready_seconds:
        for instance in role.index.everyone - role.ledger.available:
            if instance.ready:
                role.wait_until(role.ledger.dependable_at(instance))
    for pod in (pod for instance in role.needs_attention for pod in instance.pods if pod.deleting):
        role.wait_until(grace_ends(pod) + STUCK_AFTER)


def _report_lack_of_room(role: RolePlan) -> None:
    if any(pod.unschedulable for instance in role.updated for pod in instance.live.values()):
        role.notes.append(
            "there is no room for the extra instance that matchRevisions needs; add capacity or a replica"
        )


def _report_unlabelled_pods(role: RolePlan) -> None:
    if pod := next((pod for instance in role.needs_attention for pod in instance.unlabelled), None):
        role.notes.append(
            f"pod {pod.metadata.name} has lost a label that its Service selects it by; "
            "put the label back, or delete the pod"
        )


def _progress(role: RolePlan, rollout: Rollout, arrived: bool) -> Progress | None:
    previous = role.previous
    earlier = previous.progress if previous.revision == role.revision else None
    if not (earlier or rollout.active or not previous.started):
        return None
    # A rollout's extras stay until the last instance has been ready for minReadySeconds.
    if arrived and (
        not rollout.active or all(each.released for each in rollout.members - role.ledger.available)
    ):
        return None
    available = len(role.updated) - len(role.updated - role.ledger.available)
    best = max(available, earlier.available) if earlier else available
    if (role.paused and rollout.active) or rollout.waits_for_policy:
        return Progress(best, None, rollout.active)
    unchanged = earlier and earlier.since and best == earlier.available
    return Progress(
        best, earlier.since if earlier and unchanged else to_datetime(int(role.now)), rollout.active
    )


def stuck_stall(instance: str, pod: Pod) -> Stall:
    return Stall(
        "PodStuckTerminating",
        f"instance {instance} waits for pod {pod.metadata.name}, which is stuck terminating on node "
        f"{pod.spec.node_name}; if that node is dead, delete the Node or force-delete the pod, otherwise "
        "check the pod's finalizers",
    )


def report_stuck_pods(role: RolePlan) -> None:
    for instance in role.needs_attention:
        if stuck := role.stuck_pods(instance):
            if not role.stateful and instance in role.ledger.leaving:
                continue  # it is replaced under another name
            role.plan.stalls.append(stuck_stall(instance.name, stuck[0]))
            return
    if role.stateful:
        ending = (
            pod
            for each in role.needs_attention
            if each.ordinal < 0 or each.ordinal in role.own
            for pod in each.pods
        )
        if pod := min((pod for pod in ending if pod.deleting), key=lambda p: p.metadata.name, default=None):
            role.notes.append(
                f"waiting for pod {pod.metadata.name} to terminate on node {pod.spec.node_name}"
            )


def _check_deadline(role: RolePlan, since: float) -> None:
    deadline, _ = deadline_of(role.inputs.group)
    if not role.wait_until(since + deadline):
        return
    unready = (each for each in role.needs_attention if not each.ready)
    culprit = min(unready, key=lambda each: (each.revision != role.revision, each.name), default=None)
    if culprit is None and len(role.instances) >= role.budget.replicas:
        return  # only minReadySeconds has yet to pass
    cause = explain(culprit) if culprit else "an instance has no pods"
    waited = format_duration(timedelta(seconds=deadline))
    message = (
        f"role {role.name} has made no progress for {waited}: {cause}; correct the spec, or go back with "
        f"`understudy rollout undo {role.inputs.group.metadata.name}`"
    )
    role.plan.stalls.append(Stall("ProgressDeadlineExceeded", message))


def explain(instance: Instance) -> str:
    # Its peers are unready only through their gates.
    pod = min(instance.pods, key=lambda pod: (pod.containers_ready and not pod.deleting, pod.ready))
    if pod.containers_ready and not pod.deleting and not instance.whole:
        return f"instance {instance.name} has {len(instance.live)} of its {instance.size} pods"
    return f"pod {pod.metadata.name} {why_unready(pod)[:_LONGEST_DETAIL]}"


def why_unready(pod: Pod) -> str:
    """Completes a sentence that begins with the pod's name."""
    status = pod.status
    if pod.deleting:
        return "is terminating"
    if pod.finished:
        return _detailed(f"has {status.phase.lower()}", status.reason, status.message)
    if (scheduled := status.condition("PodScheduled")) and scheduled.status == "False":
        return _detailed("cannot be scheduled", scheduled.reason, scheduled.message)
    for container in (*status.init_container_statuses, *status.container_statuses):
        if (waiting := container.state.waiting) and waiting.reason != "PodInitializing":
            return _detailed(f"has container {container.name} waiting", waiting.reason, waiting.message)
    if unready := [container.name for container in status.container_statuses if not container.ready]:
        return f"is {status.phase}, and container {unready[0]} is not ready"
    return "waits for a readiness gate or a restart" if pod.containers_ready else f"is {status.phase}"


def _detailed(summary: str, reason: str, message: str) -> str:
    detail = ": ".join(filter(None, (reason, message)))
    return f"{summary} ({detail})" if detail else summary
