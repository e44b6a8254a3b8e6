"""Says, with the figures, why instances have no topology domain, and when Volcano has ignored a level."""

from collections import Counter
from collections.abc import Iterable, Sequence

from understudy.controllers.api.core import Node, Pod, cluster_key
from understudy.controllers.api.topology import packing_of
from understudy.controllers.rbg.objects.domains import is_waiting
from understudy.controllers.rbg.plan.model import Inputs, Plan
from understudy.controllers.rbg.plan.seekers import EXCLUSIVE, Layout, Seeker
from understudy.controllers.rbg.problems import quoted
from understudy.controllers.shared import packing
from understudy.controllers.shared.capacity import Demand, Room, describe, total
from understudy.controllers.shared.stalls import Stall


def report(inputs: Inputs, plan: Plan, room: Room, layout: Layout, waiting: Sequence[Seeker]) -> None:
    """That a spare has no room is for its Surge to say."""
    own = [each for each in waiting if not each.instance.spare_for]
    counts = Counter(each.instance.role for each in own)
    for role, seeker in sorted({each.instance.role: each for each in reversed(own)}.items()):
        who = f"{counts[role]} instances wait" if counts[role] > 1 else f"{seeker.instance.name} waits"
        message = f"{role}: {who} for room, since {_why(inputs, room, layout, seeker)}"
        plan.unready.append(message)
        if not is_waiting(seeker.gated[0]):
            plan.warnings.append(Stall("NoDomainFits", message))


def _why(inputs: Inputs, room: Room, layout: Layout, seeker: Seeker) -> str:
    """Goes inwards, as far as the first required level at which no domain was found."""
    if problem := inputs.cache.problem(Node):
        return f"nodes cannot be read: {problem}"
    batch = next(batch for batch, members in layout.members.items() if seeker in members)
    nodes, within = list(room.nodes), ""
    for rule in layout.rules_over(seeker.instance.role, seeker.packing):
        scope, key = layout.scopes[rule], rule.pack.required
        if key and (home := packing.home_of(room, scope, key)):
            nodes, within = packing.domains(room, nodes, key).get(home, []), f" in {key}={home}"
        elif key:
            who = "the exclusive group" if rule.rule == EXCLUSIVE else f"the rule {quoted(rule.rule)}"
            nodes = [name for name in nodes if room.nodes[name].metadata.labels.get(key) not in scope.barred]
            demands = [demand for each in scope.batches for demand in each.demands * each.count]
            return _shortfall(room, nodes, key, within, who, demands)
    return _shortfall(room, nodes, batch.pack.required, within, "an instance", batch.demands)


def _shortfall(
    room: Room, nodes: list[str], key: str, within: str, who: str, demands: Sequence[Demand]
) -> str:
    needed, largest = total(each.requests for each in demands), max(demands, key=lambda each: each.size)
    needs = f"{who} needs {describe(needed)} for {len(demands)} pod{'s' * (len(demands) > 1)}"
    usable = [name for name in nodes if largest.admits(room.nodes[name])]
    found = packing.domains(room, usable, key) if key else {"": usable}
    if not any(found.values()):
        lacks = f"has the label {key}" if usable else "suits their selectors and tolerations"
        return f"{needs}, and no node{within} {lacks}"
    places = {name: packing.places(room, each, largest) for name, each in sorted(found.items())}
    best = max(places, key=places.__getitem__)
    free = {name: sum(max(0, room.free(node).get(name, 0)) for node in found[best]) for name in needed}
    amounts = f" ({describe(free)} free)" if describe(free) != describe({}) else ""
    room_for = f"room for {places[best]}{'' if len(set(demands)) == 1 else ' of the largest'}{amounts}"
    if not key:
        return f"{needs}{within}, which has {room_for}"
    return f"{needs} in one {key}{within}, and the roomiest of {len(found)}, {quoted(best)}, has {room_for}"


def report_splits(inputs: Inputs, plan: Plan) -> None:
    """Volcano passes over a tier name that it does not know, and says nothing."""
    instances = [
        instance
        for role in sorted(plan.volcano_roles)
        for instance in inputs.instances.of(role).by_name.values()
        if instance.name not in plan.stopping
    ]
    sharing: dict[str, list[Pod]] = {}
    for instance in instances:
        constraints = packing_of(instance.pods[0].metadata.annotations)
        if _report_split(inputs, plan, instance.name, constraints.instance.required, instance.live.values()):
            return
        for rule in constraints.shared:
            sharing.setdefault(rule.pack.required, []).extend(instance.live.values())
    for key, pods in sharing.items():
        _report_split(inputs, plan, "the gang", key, pods)


def _report_split(inputs: Inputs, plan: Plan, who: str, key: str, pods: Iterable[Pod]) -> bool:
    nodes = (inputs.cache.get(Node, cluster_key(pod.spec.node_name)) for pod in pods if key)
    found = sorted({node.metadata.labels.get(key, "") for node in nodes if node})
    if len(found) > 1:
        message = (
            f"Volcano has placed {who} in both {quoted(found[0])} and {quoted(found[1])} of {key}; it needs "
            f"subGroupPolicy, its network-topology-aware plugin, and HyperNodes whose tierName is {key}"
        )
        plan.stalls.append(Stall("TopologyIgnored", message))
    return len(found) > 1
