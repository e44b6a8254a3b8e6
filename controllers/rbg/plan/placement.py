"""Holds back new pods that are under a topology constraint, and lets them go once they have a domain."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from understudy.controllers.api import labels
from understudy.controllers.api.core import Pod
from understudy.controllers.rbg.objects import domains
from understudy.controllers.rbg.plan import crowding
from understudy.controllers.rbg.plan.marks import to_datetime
from understudy.controllers.rbg.plan.model import Attempts, Inputs, Plan, Verb, Write, subject_of
from understudy.controllers.rbg.plan.seekers import (
    EXCLUSIVE,
    Layout,
    Seeker,
    attempts_key,
    outgoing,
    roles_under,
    seekers_of,
    vacancies,
)
from understudy.controllers.rbg.plan.survey import Promise
from understudy.controllers.shared.areas import Site
from understudy.controllers.shared.capacity import Demand, Room, gpus
from understudy.controllers.shared.packing import pack
from understudy.runtime.cache.store import Index

_QUICK_LOOK, _SLOW_LOOK, _YOUNG = 2.0, 10.0, 60.0
"""Seconds between looks for room, while an instance is young and afterwards."""

_GATED = Index(Pod, lambda pod: (pod.controller.uid,) if pod.awaits_domain and pod.controller else ())


def plan(inputs: Inputs, plan: Plan) -> None:
    _hold_new_pods(inputs, plan)
    crowding.report_splits(inputs, plan)
    blueprints = inputs.accepted.resolved.blueprints
    packed = [role for role, each in blueprints.items() if each.packing and role not in plan.volcano_roles]
    if not packed and not inputs.cache.find(_GATED, inputs.group.metadata.uid):
        return
    seekers = list(seekers_of(inputs, plan))
    if not seekers and not any(blueprints[r].packing.shared and vacancies(inputs, plan, r) for r in packed):
        return
    resting = [each for each in seekers if each.gated and not each.peers and _is_resting(inputs, plan, each)]
    names = {each.instance.name for each in resting}
    site, layout = _packed(inputs, plan, [each for each in seekers if each.instance.name not in names])

    seats = {
        s.instance.name: n for b, each in layout.members.items() for s, n in zip(each, b.seats, strict=False)
    }
    creating = {order.instance for order in plan.creates}
    due = [s for each in layout.members.values() for s in each if s.gated and s.instance.name not in creating]
    homeless = [each for each in due if each.instance.name not in seats and _must_wait(each)]
    waiting = {each.instance.name: each for each in (*homeless, *resting)}
    if gang_waits := _gang_waits(inputs, plan, waiting.values()):
        waiting |= {each.instance.name: each for each in due if each.instance.role in plan.gang_roles}
    sizes = {gpus(demand.requests) for batch in layout.members for demand in batch.demands} - {0}
    packs = {unit.pack for unit in (*layout.members, *layout.scopes.values())}
    levels = sorted({key for each in packs for key in (each.required, each.preferred) if key})
    for seeker in due:
        if seeker.instance.name not in waiting:
            _release(plan, site.room, layout, seeker, seats.get(seeker.instance.name), sizes, levels)
    plan.promises = [] if gang_waits else list(_promises(inputs, plan, layout))
    lacking = {each.instance.name for each in homeless}
    for name, seeker in waiting.items():
        _wait(
            inputs, plan, seeker, crowding.for_pods(inputs, site, layout, seeker, is_homeless=name in lacking)
        )
    crowding.report(inputs, plan, site, layout, homeless)


def _hold_new_pods(inputs: Inputs, plan: Plan) -> None:
    """An exclusive group's pods follow its first ones by their own affinity, so only those are steered."""
    exclusive = [each for each in plan.creates if each.blueprint.parts[each.slot.component].topology_key]
    pods = inputs.instances.pods.values() if exclusive else ()
    has_domain = any(pod.spec.node_name and labels.GROUP_UNIQUE_HASH in pod.metadata.labels for pod in pods)
    held = (*(each for each in plan.creates if each.blueprint.packing), *(() if has_domain else exclusive))
    plan.held = {each.name for each in held if each.blueprint.role not in plan.volcano_roles}


def _is_resting(inputs: Inputs, plan: Plan, seeker: Seeker) -> bool:
    instance = seeker.instance
    until = plan.attempts.get(attempts_key(instance), Attempts()).retry_at
    if until > inputs.now and not instance.spare_for:
        plan.unready.append(
            f"{instance.role}: {instance.name} could not be placed, and tries again at "
            f"{to_datetime(until):%H:%M:%S} UTC"
        )
    plan.wake_by(until if until > inputs.now else None)
    return until > inputs.now


def _packed(inputs: Inputs, plan: Plan, seekers: Sequence[Seeker]) -> tuple[Site, Layout]:
    site, areas = inputs.survey.look(inputs.cache)
    layout = Layout(inputs, plan, site, seekers)
    layout.add_vacancies()
    homeless = [rule for rule, scope in layout.scopes.items() if not scope.homes]
    roles = {role for rule, each in roles_under(inputs).items() if rule in homeless for role in each}
    old = [
        pod for role in sorted(roles) for each in outgoing(inputs, plan, role) for pod in each.live.values()
    ]
    if old:
        # A new rule's domain is chosen as if its rollout were over, and the old pods' room free.
        for pod in old:
            site.give_back(pod.spec.node_name, Demand.of(pod.spec))
        trial = Layout(inputs, plan, site, seekers)
        trial.add_vacancies(replacing=True)
        for area in areas:
            pack(site, trial.units, area)
        for rule in homeless:
            if seat := next((seat for each in trial.scopes[rule].batches for seat in each.seats), None):
                layout.scopes[rule].homes = _labels(
                    site.room, seat[0], (rule.pack.required, rule.pack.preferred)
                )
        site, areas = inputs.survey.look(inputs.cache)
    for area in areas:
        pack(site, layout.units, area)
    return site, layout


def _must_wait(seeker: Seeker) -> bool:
    """Pods that have peers go to them whatever the room. If they find none, the instance is given back."""
    return bool(seeker.packing.required) and not seeker.peers


def _gang_waits(inputs: Inputs, plan: Plan, waiting: Iterable[Seeker]) -> bool:
    """None of a gang can start without the rest, and would only keep room from others."""
    return any(each.instance.role in plan.gang_roles for each in waiting) and not any(
        pod.spec.node_name
        for role in plan.gang_roles
        for instance in inputs.instances.of(role).everyone
        for pod in instance.live.values()
    )


def _release(
    plan: Plan,
    room: Room,
    layout: Layout,
    seeker: Seeker,
    seat: Sequence[str] | None,
    sizes: Collection[int],
    levels: Sequence[str],
) -> None:
    """`sizes`, in GPUs, and `levels` are those of everything that was planned together with it."""
    packing, instance = seeker.packing, seeker.instance
    rules = layout.rules_over(instance.role, packing)
    wishes = [each.pack.required if each.rule == EXCLUSIVE else each.pack.preferred for each in rules]
    wishes.append(packing.instance.preferred)
    homes = {k: home for k in packing.required for pod in seeker.peers if (home := room.domain_of(pod, k))}
    for pod, node in zip(seeker.gated, seat or [""] * len(seeker.gated), strict=False):
        # The scheduler spreads small pods over nodes that large ones were to have. Single pods that are all
        # alike lose nothing by that, and are safer apart.
        has_gpus = gpus(Demand.of(pod.spec).requests)
        wants_node = packing and has_gpus and (len(sizes) > 1 or instance.size > 1)
        # It also spreads them over the domains that other roles were to have whole.
        shared = [key for key in levels if key not in packing.required] if has_gpus or not sizes else []
        preferences = _labels(room, node, [*wishes, *shared, *([labels.HOSTNAME] if wants_node else [])])
        changes = domains.release(pod, node, _labels(room, node, packing.required) | homes, preferences)
        plan.patches.append(Write(Verb.PLACE, pod, changes))


def _labels(room: Room, node: str, keys: Sequence[str]) -> dict[str, str]:
    found = room.nodes[node].metadata.labels if node else {}
    return {key: found[key] for key in keys if found.get(key)}


def _promises(inputs: Inputs, plan: Plan, layout: Layout) -> Iterator[Promise]:
    """Pods that the server refuses may never come, so no room is kept for them."""
    refused = {order.instance for order in plan.creates if subject_of(order) in inputs.refused}
    exclusive = {b for rule, scope in layout.scopes.items() if rule.rule == EXCLUSIVE for b in scope.batches}
    for batch, seekers in layout.members.items():
        for index, seat in enumerate(batch.seats):
            seeker = seekers[index] if seekers else None
            if seeker.instance.name in refused if seeker else refused:
                continue
            keys = [pod.key for pod in seeker.gated] if seeker else []
            for place, (node, demand) in enumerate(zip(seat, batch.demands, strict=True)):
                yield Promise(node, demand, keys[place] if place < len(keys) else None, batch in exclusive)


def _wait(inputs: Inputs, plan: Plan, seeker: Seeker, why: str) -> None:
    is_young = inputs.now < seeker.instance.created + _YOUNG
    plan.wake_by(inputs.now + (_QUICK_LOOK if is_young else _SLOW_LOOK))
    plan.patches += (
        Write(Verb.PATCH, pod, domains.waiting(to_datetime(int(inputs.now)), why))
        for pod in seeker.gated
        if not domains.is_waiting(pod)
    )
