"""Holds a role's rollout back until its new images are on the nodes that its instances use.

The warmup controller does the pulling. A pull that fails holds the rollout, since the new pods would fail in
the same way. Anything else that keeps a pull from running lets the rollout go on.
"""

import heapq
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from understudy.controllers.api import labels
from understudy.controllers.api.controls import PRE_PULL
from understudy.controllers.api.core import Node, Pod, cluster_key
from understudy.controllers.api.group_status import READY, STALLED, RoleStatus
from understudy.controllers.api.warmup import Warmup, WarmupSpec
from understudy.controllers.rbg.objects import warmups
from understudy.controllers.rbg.objects.pods import PodMaker
from understudy.controllers.rbg.plan import progress
from understudy.controllers.rbg.plan.instances import revision_of
from understudy.controllers.rbg.plan.marks import to_seconds
from understudy.controllers.rbg.plan.model import Inputs, Plan, Verb, Write
from understudy.controllers.rbg.plan.role import RolePlan
from understudy.controllers.shared.draining_nodes import DRAINING_NODES
from understudy.controllers.shared.stalls import Stall

_FIRST_REPORT = 60.0
"""Seconds after which a warmup that has no status is taken to have no controller."""
_MOST_PREFERRED = 64
"""Nodes that a new pod's affinity names. More would make every pod of a large role large."""


@dataclass
class Pull:
    """How far one role's new images have come."""

    awaited: str = ""
    """What its rollout waits for, if anything."""
    skipped: str = ""
    """Why some node will not have them."""
    stall: Stall | None = None
    warm: set[str] = field(default_factory=set)


def plan_pulls(inputs: Inputs, plan: Plan, previous: dict[str, RoleStatus]) -> dict[str, Pull]:
    """Adds the warmups to create and to delete. Returns nothing for a group that does not pre-pull."""
    existing = {each.key: each for each in inputs.cache.owned(Warmup, inputs.group) if not each.deleting}
    pulls = {}
    if inputs.group.metadata.annotations.get(PRE_PULL) == "true":
        for role, status in previous.items():
            own = [each for each in existing.values() if each.metadata.labels.get(labels.ROLE_NAME) == role]
            pull, kept = _plan_pull(inputs, plan, status, own)
            pulls[role] = pull
            for warmup in kept:
                del existing[warmup.key]
    plan.leftovers += (Write(Verb.DELETE, each) for each in existing.values())
    return pulls


def conclude(role: RolePlan, pull: Pull, *, has_pending: bool) -> None:
    """Reports the pull, and steers the role's new pods to the nodes that have their images."""
    if pull.warm and role.plan.creates:
        role.plan.warm_hostnames[role.name] = _emptiest_hostnames(role, pull.warm)
    if not has_pending:
        return
    role.plan.stalls += [pull.stall] if pull.stall else []
    if pull.awaited and role.awaits_images:
        role.notes.append(f"its rollout waits for {pull.awaited}")
    elif pull.skipped and not role.paused:
        message = f"its rollout goes on without a pre-pull: {pull.skipped}"
        role.notes.append(message)
        role.plan.warnings.append(Stall("PrePullSkipped", f"role {role.name}: {message}"))


def _emptiest_hostnames(role: RolePlan, names: set[str]) -> list[str]:
    hosted = Counter(pod.spec.node_name for each in role.index.everyone for pod in each.pods)
    emptiest = heapq.nsmallest(_MOST_PREFERRED, sorted(names), key=hosted.__getitem__)
    nodes = filter(None, (role.inputs.cache.get(Node, cluster_key(name)) for name in emptiest))
    return [each.hostname for each in nodes]


def _plan_pull(
    inputs: Inputs, plan: Plan, status: RoleStatus, own: list[Warmup]
) -> tuple[Pull, list[Warmup]]:
    role, pull = status.name, Pull()
    revision = inputs.accepted.resolved.blueprints[role].revision
    revisions = inputs.instances.of(role).revisions()
    has_begun = revision in revisions or (status.revision == revision and status.trial is not None)
    jobs = _jobs(inputs, role) if revisions - {revision} else {}
    kept = [each for each in own if warmups.job_of(each.spec) in jobs]
    if has_begun:
        pull.warm = {node for each in own for node, record in each.status.nodes.items() if record.succeeded}
    if jobs and inputs.over_quota:
        pull.skipped = "the quota is needed for the group's own pods"
        return pull, [each for each in kept if each.status.finished]
    if jobs and (problem := inputs.cache.problem(Warmup)):
        pull.skipped = problem
        return pull, kept

    for job, (spec, nodes) in jobs.items():
        covered = warmups.nodes_of(each for each in kept if warmups.job_of(each.spec) == job)
        for node in sorted(nodes & covered.keys()):
            _assess(inputs, plan, pull, covered[node], node)
        # A finished warmup takes no more nodes, so those that instances have moved to get another.
        if not has_begun and (uncovered := nodes - covered.keys()):
            write = Write(Verb.CREATE, warmups.warmup(inputs.group, role, spec, uncovered))
            plan.supports.append(write)
            if write.subject in inputs.refused:
                pull.skipped = "the API server refuses its warmup"
            else:
                pull.awaited = pull.awaited or f"warmup {write.target.metadata.name}"
    if has_begun:
        # Holding it now would give up its surge, and bring back on the old revision what it has taken.
        pull.awaited, pull.stall = "", None
    return pull, kept


def _jobs(inputs: Inputs, role: str) -> dict[str, tuple[WarmupSpec, set[str]]]:
    """What the role's old pods need pulled, each with the nodes that it is worth waiting for."""
    blueprint = inputs.accepted.resolved.blueprints[role]
    maker = PodMaker(inputs.group, blueprint)
    alike: dict[tuple[str, str], list[tuple[Pod, bool]]] = defaultdict(list)
    for instance in inputs.instances.of(role).everyone - inputs.instances.of(role).on(blueprint.revision):
        for pod in instance.pods:
            component = pod.metadata.labels.get(labels.COMPONENT_NAME, "")
            if revision_of(pod) != blueprint.revision:
                alike[revision_of(pod), component].append((pod, instance.can_serve))
    jobs: dict[str, tuple[WarmupSpec, set[str]]] = {}
    draining = {node.metadata.name for node in inputs.cache.find(DRAINING_NODES, True)}
    for (_, component), pods in sorted(alike.items()):
        successors = [component] if component in blueprint.parts else blueprint.parts
        first = min((pod for pod, _ in pods), key=lambda pod: pod.metadata.name)
        if spec := warmups.spec_for(first, [maker.prototype(each)["spec"] for each in successors]):
            _, nodes = jobs.setdefault(warmups.job_of(spec), (spec, set()))
            nodes.update({pod.spec.node_name for pod, serves in pods if serves} - draining)
    return jobs


def _assess(inputs: Inputs, plan: Plan, pull: Pull, warmup: Warmup, node: str) -> None:
    record, name = warmup.status.nodes.get(node), warmup.metadata.name
    began = to_seconds(warmup.metadata.creation_timestamp)
    report, stalled = warmup.status.condition(READY), warmup.status.condition(STALLED)
    if record and record.succeeded:
        return
    if record and not record.cannot_pull:
        pull.skipped = f"{node}: {record.cause}"
    elif stalled and stalled.status == "True" and not record:
        pull.skipped = stalled.message
    elif report is None and inputs.now >= began + _FIRST_REPORT:
        pull.skipped = f"nothing runs warmup {name}; enable the warmup controller"
    else:
        pull.awaited = f"warmup {name}" + (f" ({report.message})" if report else "")
        too_long = began + progress.deadline_of(inputs.group)[0]
        if record or inputs.now >= too_long:
            message = (
                f"the new images have not reached node {node}, so no instance was taken: {pull.awaited}; "
                f"correct the image or its credentials, or remove the annotation {PRE_PULL}"
            )
            pull.stall = Stall("ImagePullFailed", message)
        else:
            plan.wake_by(too_long if report else min(too_long, began + _FIRST_REPORT))
