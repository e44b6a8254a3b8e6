"""The default budget of a role of one: an extra instance first, unless none can run beside the old one.

It is `maxSurge: 1` and `maxUnavailable: 0` for as long as a rollout or a restart needs it. Otherwise the role
has the usual default, which replaces the instance where it is.
"""

from random import Random

from understudy.controllers.api import names
from understudy.controllers.api.core import Node, PersistentVolumeClaim, Pod
from understudy.controllers.api.durations import format_duration
from understudy.controllers.api.group_status import InstanceRecord
from understudy.controllers.rbg.plan import progress, renewal, update
from understudy.controllers.rbg.plan.instances import MIXED, Instance
from understudy.controllers.rbg.plan.marks import to_seconds
from understudy.controllers.rbg.plan.model import Extra, Verb
from understudy.controllers.rbg.plan.role import RolePlan
from understudy.controllers.rbg.plan.stand_in import revision_of_stand_in
from understudy.controllers.rbg.plan.trial import RevisionTrial
from understudy.controllers.rbg.template.inplace import change
from understudy.controllers.shared.capacity import Demand, amounts_of
from understudy.controllers.shared.scale_up import NODE_WAIT, ROOM_WAIT
from understudy.controllers.shared.stalls import Stall
from understudy.runtime.objects import Key


def resolve_budget(role: RolePlan) -> None:
    """For a role of one whose owner has set no budget. Comes before anything that reads the budget."""
    present = role.index.everyone - role.ledger.leaving
    old = present - role.updated
    restarting = renewal.due_among(role, present)
    if not (old or restarting or role.previous.rolling or role.previous.restart):
        return
    if role.stateful:
        has_extra = len(present) > 1 or any(each.ordinal not in role.own for each in present)
    else:
        if present and not old and not any(each.can_serve for each in present):
            _bring_back_lost_instance(role)
        away = {record.name for record in role.records() if record.revision}
        has_extra = len(away.union(each.name for each in present)) > 1
    is_rolled = not role.paused and not role.budget.partition
    only_rolls = old and not has_extra and (is_rolled or not restarting)
    if only_rolls and all(_restarts_nothing(role, each) for each in old):
        return

    due = restarting | (old if is_rolled or _lacks_ports(role) else set())
    extra = _follow(role, due) if due else Extra(role.revision)
    if extra.obstacle:
        # The old instance stays until the extra has gone, or that would take the room which it frees.
        if extra.has_gone:
            return
        role.gives_way = role.lacks_room = True
    elif not (
        has_extra
        or any(each.can_serve for each in present)
        or revision_of_stand_in(role, RevisionTrial(role))
    ):
        return
    role.starts_extra_first = True
    role.budget = role.budget._replace(max_unavailable=0, max_surge=1)


def report(role: RolePlan) -> None:
    """Comes after the steps of the rollout and the restart."""
    extra = role.plan.extras.get(role.name)
    if extra and extra.has_gone and not role.drains and any(each.ready for each in role.ledger.handled):
        message = f"role {role.name} is down while its only instance is replaced, since {extra.obstacle}"
        role.plan.warnings.append(Stall("ReplacedWithoutExtra", message))


def _bring_back_lost_instance(role: RolePlan) -> None:
    """Or a stateless role would count its extra, which may never serve, as the successor."""
    extra = role.inputs.memory.extras.get(role.name)
    if extra is None or extra.obstacle or any(record.revision for record in role.records()):
        return
    for lost in (*role.ledger.leaving, *role.inputs.instances.departed.values()):
        if lost.role == role.name and lost.revision not in (role.revision, MIXED):
            suffix = names.stateless_suffix(Random(lost.fingerprint))
            name = names.instance(role.inputs.group.metadata.name, role.name, suffix)
            role.plan.records[name] = InstanceRecord(name, role.name, revision=lost.revision)
            return


def _restarts_nothing(role: RolePlan, instance: Instance) -> bool:
    def keeps_images(revision: str) -> bool:
        old = role.blueprint_of(revision)
        changes = change(old, role.blueprint) if old else None
        return changes is not None and not any(each.images for each in changes.values())

    return _is_in_place(role, instance) and all(map(keeps_images, instance.revisions - {role.revision}))


def _is_in_place(role: RolePlan, instance: Instance) -> bool:
    return all(update.is_in_place(role, each) for each in instance.revisions - {role.revision})


def _follow(role: RolePlan, due: set[Instance]) -> Extra:
    """Notes how the extra for those instances fares. An obstacle stands until they are replaced."""
    extra = role.inputs.memory.extras.get(role.name)
    if extra is None or extra.revision != role.revision:
        extra = Extra(role.revision)
    # The spare of a drain or of a failed instance is not ours to give up.
    restarts = {each.pods[0].metadata.uid for each in due if each.can_serve}
    unready = (each for each in role.needs_attention if not each.ready and not role.is_stranded(each))
    starting = [
        each
        for each in unready
        if each not in due and (each.spare_for in restarts if each.spare_for else each in role.updated)
    ]
    if not extra.obstacle and not any(each.ready for each in role.index.everyone - due):
        obstacle = _obstacle(role, starting, due)
        extra = extra._replace(obstacle=obstacle) if obstacle else _await_node(role, extra, starting, due)
    if extra.obstacle and not starting:
        extra = extra._replace(has_gone=True)
    role.plan.extras[role.name] = extra
    return extra


def _obstacle(role: RolePlan, starting: list[Instance], due: set[Instance]) -> str:
    inputs, parts = role.inputs, role.blueprint.parts.values()
    if role.name in inputs.over_quota and not role.drains and any(each.can_serve for each in due):
        return "the quota has no room for an extra instance"
    if _lacks_ports(role):
        return "there are no ports for an extra instance"
    volumes = (volume for part in parts for volume in part.template["spec"].get("volumes") or ())
    for source in filter(None, (volume.get("persistentVolumeClaim") for volume in volumes)):
        name = source.get("claimName", "")
        claim = inputs.cache.get(PersistentVolumeClaim, Key(inputs.group.metadata.namespace, name))
        if not (claim and claim.is_shared):
            return f"PersistentVolumeClaim {name} cannot attach to a second node"
    # The scheduler keeps two such pods apart only if they declare their ports.
    if any(part.template["spec"].get("hostNetwork") and not part.wiring.allocations for part in parts):
        nodes = {pod.spec.node_name for each in due for pod in each.pods}
        if pod := next((p for each in starting for p in each.crashed if p.spec.node_name in nodes), None):
            return f"pod {pod.metadata.name} crashes on the host network that it shares with the old instance"
    return ""


def _lacks_ports(role: RolePlan) -> bool:
    return any(each.verb is Verb.ALLOCATE and each.role == role.name for each in role.inputs.refused)


def _await_node(role: RolePlan, extra: Extra, starting: list[Instance], due: set[Instance]) -> Extra:
    pods = [pod for each in starting for pod in each.live.values()]
    if not pods:
        return extra  # the clock runs on while it is made again for another topology domain
    if (pod := next((pod for pod in pods if not pod.spec.node_name), None)) is None:
        return Extra(role.revision)
    # Counted from the pod's creation, so that a restart of the operator does not start the wait again.
    created = to_seconds(pod.metadata.creation_timestamp)
    extra = extra._replace(unplaced_since=extra.unplaced_since or created)
    wait = NODE_WAIT if extra.node_is_coming else ROOM_WAIT
    if not role.wait_until(extra.unplaced_since + wait.total_seconds()):
        if any(each.unschedulable for each in pods):
            role.notes.append(f"its extra instance has {format_duration(wait)} to find a node")
        return extra
    keeps_pods = all(each not in role.updated and _is_in_place(role, each) for each in due)
    if not keeps_pods and _fits_no_node(role, pod):
        role.notes.append(f"no node could hold pod {pod.metadata.name}, so the old instance stays")
        role.wait_until(role.now + ROOM_WAIT.total_seconds())
        return extra
    if extra.node_is_coming is None:
        role.plan.wake_by(role.now)
        return extra._replace(asks_about=pod)
    return extra._replace(obstacle=f"its extra pod {pod.metadata.name} {progress.why_unready(pod)}")


def _fits_no_node(role: RolePlan, pod: Pod) -> bool:
    """Not even an empty one, so taking the old instance down would not help."""
    demand, nodes = Demand.of(pod.spec), role.inputs.cache.list(Node)
    return bool(nodes) and not any(
        demand.admits(node) and demand.times_in(amounts_of(node.status.allocatable)) for node in nodes
    )
