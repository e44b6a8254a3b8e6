"""Where the workload must end up by itself, once its spec is good and the world is calm."""

from tests.simulation.workload import NAME, engine_of
from tests.simulation.world.cluster import ADAPTERS, BUDGETS, GROUPS, is_true
from understudy.controllers.api.controls import RESTART, SET_RESTART

FINISHED = ("Completed", "Undone", "Refused")


def shortfall(judge, workload):
    """The first thing that is not yet as it should be, or None."""
    return next(_shortfalls(judge, workload), None)


def _shortfalls(judge, workload):
    cluster, stored = judge.world.cluster, workload.stored
    names = [NAME] if workload.groups is None else [f"{NAME}-{index}" for index in range(workload.groups)]
    if stored is None or stored.deleting:
        names = []
    if (found := [each.key.name for each in cluster.list(GROUPS)]) != names:
        yield f"the groups are {found}, and should be {names}"
    for group in judge.groups.values():
        for role in group.roles.values():
            if not group.is_leaving and role.name in workload.roles:
                yield from _role_shortfalls(cluster, role, workload.roles[role.name])
            elif role.instances:
                yield f"{min(role.instances)} is left over"
        if not group.is_leaving:
            yield from _group_shortfalls(cluster, group, workload)
    if stored and workload.groups is not None:
        asked = stored.meta.get("annotations", {}).get(RESTART)
        for group in cluster.list(GROUPS):
            if group.meta.get("annotations", {}).get(SET_RESTART) != asked:
                yield f"{group.key.name} has not heard of its set's restart"
    if stored and not is_true(stored, "Ready"):
        yield f"the {stored.kind.resource.kind} is not Ready"
    for warmup in cluster.list("rolebasedgroupwarmups"):
        yield f"the warmup {warmup.key.name} is left over"
    for surge in cluster.list("surges"):
        if (phase := surge.body.get("status", {}).get("phase")) not in FINISHED or surge.deleting:
            yield f"the Surge {surge.key.name} is {phase}"


def _role_shortfalls(cluster, role, settings):
    if role.wanted is None:
        yield f"{role.title} is not in its group's spec"
    replicas = role.wanted.replicas
    for instance in role.instances.values():
        if not instance.counts or instance.spare_of or len(instance.pods) != settings.size:
            yield f"{instance.name} does not serve, or is a spare or released"
        if instance.is_beyond(replicas) or (instance.ordinal is None) != settings.stateless:
            yield f"{instance.name} is left over"
        if role.group.controls.must_restart(role, instance):
            yield f"{instance.name} has not been restarted"
        for pod in instance.live:
            engine = engine_of(settings, is_lead=pod.is_lead)
            is_new = pod.release == role.wanted.release and pod.release.startswith(settings.release)
            if not (is_new and engine.items() <= pod.engine.items()):
                yield f"{pod.name} runs {pod.release}, and should run {settings.release}"
    if len(role.instances) != replicas:
        yield f"{role.title} has {len(role.instances)} instances, and should have {replicas}"
    if (counts := [role.status.get(each, 0) for each in _COUNTS]) != [replicas] * len(_COUNTS):
        yield f"{role.title} has {replicas} instances, and its status says {counts}"
    if not cluster.get("services", f"s-{role.group.name}-{role.name}"):
        yield f"{role.title} has no Service"
    adapter = cluster.get(ADAPTERS, f"{role.group.name}-{role.name}")
    if settings.adapter and not (adapter and "ownerReferences" in adapter.meta):
        yield f"{role.title} owns no adapter"


_COUNTS = ("replicas", "readyReplicas", "updatedReplicas", "desiredReplicas")


def _group_shortfalls(cluster, group, workload):
    true = {type for type in group.conditions if group.is_true(type)}
    if true != {"Available", "Ready"} or not group.is_observed:
        yield f"{group.name} has the conditions { ({type: group.reason(type) for type in sorted(true)}) }"
    if bool(cluster.get(BUDGETS, f"{group.name}-understudy")) != bool(workload.annotated.get("opted_in")):
        yield f"the disruption budget of {group.name} does not follow its opt-in"
    if not all(role.stateless for role in workload.roles.values()) and not cluster.get(
        "configmaps", group.name
    ):
        yield f"{group.name} has no discovery file"
