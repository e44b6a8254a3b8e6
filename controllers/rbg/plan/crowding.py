"""Says, with the figures, why instances have no topology domain, and when Volcano has ignored a level."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from understudy.controllers.api.core import Node, Pod, cluster_key
from understudy.controllers.api.topology import packing_of
from understudy.controllers.rbg.objects.domains import is_waiting
from understudy.controllers.rbg.plan.model import Inputs, Plan
from understudy.controllers.rbg.plan.seekers import Layout, Seeker
from understudy.controllers.rbg.problems import quoted
from understudy.controllers.shared.areas import Area, Site
from understudy.controllers.shared.capacity import Demand, describe, total
from understudy.controllers.shared.packing import home_of
from understudy.controllers.shared.stalls import Stall


def report(inputs: Inputs, plan: Plan, site: Site, layout: Layout, waiting: Sequence[Seeker]) -> None:
    """That a spare has no room is for its Surge to say."""
    own = [each for each in waiting if not each.instance.spare_for]
    counts = Counter(each.instance.role for each in own)
    for role, seeker in sorted({each.instance.role: each for each in reversed(own)}.items()):
        who = f"{counts[role]} instances wait" if counts[role] > 1 else f"{seeker.instance.name} waits"
        message = f"{role}: {who} for room, since {_why(inputs, site, layout, seeker)}"
        plan.unready.append(message)
        if not is_waiting(seeker.gated[0]):
            plan.warnings.append(Stall("NoDomainFits", message))


def for_pods(inputs: Inputs, site: Site, layout: Layout, seeker: Seeker, *, is_homeless: bool) -> str:
    """A group is Ready without its spare, so that one's pods carry the figures, and its Surge quotes them."""
    if not seeker.instance.spare_for:
        return "The group's Ready condition has the figures."
    why = _why(inputs, site, layout, seeker) if is_homeless else ""
    return why and f"{why[0].upper()}{why[1:]}."


def _why(inputs: Inputs, site: Site, layout: Layout, seeker: Seeker) -> str:
    """Goes inwards, as far as the first required level at which no domain was found."""
    if problem := inputs.cache.problem(Node):
        return f"nodes cannot be read: {problem}"
    batch = next(batch for batch, members in layout.members.items() if seeker in members)
    area, within = site.everywhere, ""
    for rule in layout.rules_over(seeker.instance.role, seeker.packing):
        scope, key = layout.scopes[rule], rule.pack.required
        if key and (home := home_of(site, scope, key)):
            area, within = area.domain(key, home), f" in {key}={home}"
        elif key:
            who = "the exclusive group" if scope.exclusive else f"the rule {quoted(rule.rule)}"
            demands = [demand for each in scope.batches for demand in each.demands * each.count]
            found = {n: e for n, e in area.domains(key).items() if not (scope.exclusive and e.is_claimed())}
            return _needs(who, demands) + _best(site, found, key, within, demands)
    needs, key = _needs("an instance", batch.demands), batch.pack.required
    if key:
        return needs + _best(site, area.domains(key), key, within, batch.demands)
    return f"{needs}{within}, which has {_room_in(site, area, batch.demands)}"


def _needs(who: str, demands: Sequence[Demand]) -> str:
    needed = describe(total(each.requests for each in demands))
    return f"{who} needs {needed} for {len(demands)} pod{'s' * (len(demands) > 1)}"


def _best(site: Site, found: Mapping[str, Area], key: str, within: str, demands: Sequence[Demand]) -> str:
    largest = max(demands, key=lambda each: each.size)
    by_room = sorted(found, key=lambda name: -found[name].places(largest))
    if best := next((name for name in by_room if found[name].admitting(largest)), None):
        room = _room_in(site, found[best], demands)
        return f" in one {key}{within}, and the roomiest of {len(found)}, {quoted(best)}, has {room}"
    if found:
        return f", and no node{within} with the label {key} suits their selectors and tolerations"
    is_taken = site.everywhere.domains(key) and not within
    return f", and every {key} is another's" if is_taken else f", and no node{within} has the label {key}"


def _room_in(site: Site, area: Area, demands: Sequence[Demand]) -> str:
    largest = max(demands, key=lambda each: each.size)
    free = total(site.room.free(node) for node in area.admitting(largest))
    amounts = describe({name: max(0, free.get(name, 0)) for name in largest.requests})
    which = "" if len(set(demands)) == 1 else " of the largest"
    return f"room for {area.places(largest)}{which}" + (
        f" ({amounts} free)" if amounts != describe({}) else ""
    )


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
