"""What in a group is looking for room under a topology constraint, arranged as the constraints nest."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from understudy.controllers.api import labels
from understudy.controllers.api.core import Pod
from understudy.controllers.api.pod_parts import PodSpec
from understudy.controllers.api.scheduling import Toleration
from understudy.controllers.api.topology import Colocation, Pack, Packing, packing_of
from understudy.controllers.rbg.objects import gang
from understudy.controllers.rbg.plan.instances import Instance
from understudy.controllers.rbg.plan.model import Attempts, Inputs, Plan
from understudy.controllers.rbg.template import topology
from understudy.controllers.rbg.template.blueprint import Blueprint
from understudy.controllers.rbg.template.meaning import without_nulls
from understudy.controllers.shared.areas import Site
from understudy.controllers.shared.capacity import Demand, Room
from understudy.controllers.shared.packing import Batch, Scope, Unit, demand_of

EXCLUSIVE = ""
"""Exclusive topology is a rule of this name over the group's roles. Pod affinity enforces it, and no pin."""
_FIRST_OF_ROLE, _OWN, _EXTRA, _ABSENT = range(4)


class Seeker(NamedTuple):
    """An instance with pods that are gated, or that it has yet to get."""

    instance: Instance
    packing: Packing
    gated: list[Pod]
    peers: list[Pod]
    """Its pods that have a domain."""
    absent: list[str]
    """The component of each pod that does not exist."""
    blueprint: Blueprint | None


def seekers_of(inputs: Inputs, plan: Plan) -> Iterator[Seeker]:
    for role, found in sorted(inputs.instances.by_role.items()):
        current = inputs.accepted.resolved.blueprints.get(role)
        unplaced = (e for e in found.needs_attention if not e.scheduled and e.name not in plan.stopping)
        for instance in sorted(unplaced, key=lambda each: (each.ordinal, each.name)) if current else ():
            pods = [pod for pod in instance.live.values() if pod.live]
            gated = [pod for pod in pods if pod.awaits_domain]
            if not gated and (instance.whole or not pods or role in plan.volcano_roles):
                continue
            is_current = current and instance.revision in ("", current.revision)
            blueprint = current if is_current else inputs.revisions.blueprint(role, instance.revision)
            slots = blueprint.slots if blueprint else ()
            absent = [slot.component for slot in slots if slot.suffix not in instance.live]
            peers = [pod for pod in pods if not pod.awaits_domain]
            packing = packing_of(pods[0].metadata.annotations)
            if gated or (packing and absent):
                yield Seeker(instance, packing, gated, peers, absent, blueprint)


def attempts_key(instance: Instance) -> str:
    """A spare may come back under another name."""
    return f"spare/{instance.spare_of}" if instance.spare_of else instance.name


def rule_key(rule: Colocation) -> str:
    return f"rule/{rule.rule}"


def roles_under(inputs: Inputs) -> dict[Colocation, set[str]]:
    found: dict[Colocation, set[str]] = {}
    blueprints = inputs.accepted.resolved.blueprints.values()
    for blueprint in blueprints:
        for rule in blueprint.packing.shared:
            found.setdefault(rule, set()).add(blueprint.role)
    exclusive = {each.role for each in blueprints if any(part.topology_key for part in each.parts.values())}
    key = topology.topology_key(inputs.group.metadata.annotations)
    if key and all(roles <= exclusive or roles.isdisjoint(exclusive) for roles in found.values()):
        found[Colocation(EXCLUSIVE, Pack(key))] = exclusive
    return found


def must_start_whole(inputs: Inputs, roles: set[str]) -> bool:
    """Roles that have served take what room there is, since waiting for all of it would be an outage."""
    least = gang.minimums(inputs.group, inputs.policy)
    statuses = (inputs.memory.roles.get(role) or inputs.group.status.role(role) for role in roles)
    return not (
        any(each and (each.stable_revision or each.served_revisions) for each in statuses)
        or any(each.can_serve for role in roles for each in inputs.instances.of(role).everyone)
        or any(least.get(role) for role in roles)
    )


def vacancies(inputs: Inputs, plan: Plan, role: str, *, replacing: bool = False) -> int:
    """The role's instances that do not exist. With `replacing`, also those under other constraints."""
    found = inputs.instances.of(role)
    if replacing:
        return max(
            0, inputs.accepted.replicas[role] - len(found.everyone) + len(outgoing(inputs, plan, role))
        )
    others = sum(_is_no_member(each, plan) for each in found.needs_attention)
    stopped = sum(name in found.by_name and found.by_name[name].settled for name in plan.stopping)
    return max(0, inputs.accepted.replicas[role] - len(found.everyone) + others + stopped)


def outgoing(inputs: Inputs, plan: Plan, role: str) -> list[Instance]:
    """Those that are going, or that a rollout will replace with instances under the present rules."""
    shared = inputs.accepted.resolved.blueprints[role].packing.shared
    return [
        each
        for each in inputs.instances.of(role).by_name.values()
        if _is_no_member(each, plan) or packing_of(each.pods[0].metadata.annotations).shared != shared
    ]


def _is_no_member(instance: Instance, plan: Plan) -> bool:
    return bool(instance.spare_for) or not instance.live or instance.name in plan.stopping


class Layout:
    """The seekers as batches within scopes, ready to be packed."""

    def __init__(self, inputs: Inputs, plan: Plan, site: Site, seekers: Sequence[Seeker]) -> None:
        self._inputs = inputs
        self._plan = plan
        self._site = site
        self._room = site.room
        self._favoured: dict[Hashable, frozenset[str]] = {}
        self._rules = Room(inputs.cache, ())  # it remembers other pods' rules, so it must be fresh
        self._roles = roles_under(inputs)
        self._batches: dict[Hashable, Batch] = {}
        self._imagined: dict[tuple[Blueprint, str], Demand] = {}
        self._represented: set[str] = set()
        self.units: list[Unit] = []
        self.scopes: dict[Colocation, Scope] = {}
        self.members: dict[Batch, list[Seeker]] = {}
        """In the order of the batch's seats. Instances that do not exist have none."""
        for seeker in seekers:
            self._add(seeker)

    def rules_over(self, role: str, packing: Packing) -> list[Colocation]:
        exclusive = [r for r, roles in self._roles.items() if r.rule == EXCLUSIVE and role in roles]
        return [*exclusive, *packing.shared]

    def add_vacancies(self, *, replacing: bool = False) -> None:
        """A domain is chosen for all of its roles' instances, and then keeps room for those yet to come."""
        for role, blueprint in self._inputs.accepted.resolved.blueprints.items():
            rules = self.rules_over(role, blueprint.packing)
            if not rules or role in self._plan.volcano_roles:
                continue
            count = vacancies(self._inputs, self._plan, role, replacing=replacing)
            if count and any(rule in self.scopes or self._homes(rule) for rule in rules):
                demands = [self._imagine(blueprint, slot.component) for slot in blueprint.slots]
                for rank, size in Counter(
                    [self._rank(role, rules, _ABSENT), *[_ABSENT] * (count - 1)]
                ).items():
                    batch = Batch(pack=blueprint.packing.instance, demands=demands, count=size, rank=rank)
                    self._members_of(rules).append(batch)
                    self.members[batch] = []

    def _add(self, seeker: Seeker) -> None:
        instance, packing, room = seeker.instance, seeker.packing, self._room
        demands = [demand_of(pod) for pod in seeker.gated]
        if seeker.blueprint:
            demands += (self._imagine(seeker.blueprint, component) for component in seeker.absent)
        levels = filter(None, (packing.instance.required, packing.instance.preferred))
        homes = {key: home for key in levels for pod in seeker.peers if (home := room.domain_of(pod, key))}
        tried = self._plan.attempts.get(attempts_key(instance), Attempts()).tried
        rules = self.rules_over(instance.role, packing)
        own = self._inputs.accepted.ordinals_of(instance.role)
        is_extra = instance.spare_for or (instance.ordinal >= 0 and instance.ordinal not in own)
        rank = (
            _EXTRA if is_extra else _FIRST_OF_ROLE if seeker.peers else self._rank(instance.role, rules, _OWN)
        )
        favourites = self._favourites(seeker)
        alike = (instance.role, packing, *demands, *homes.items(), tried, rank, favourites)
        if batch := self._batches.get(alike):
            batch.count += 1
        else:
            batch = self._batches[alike] = Batch(
                pack=packing.instance,
                demands=demands,
                homes=homes,
                tried=tried,
                wants_slack=bool(tried) and any(map(self._rules.unknown_rule, seeker.gated)),
                favourites=favourites,
                rank=rank,
            )
            self._members_of(rules).append(batch)
        self.members.setdefault(batch, []).append(seeker)

    def _rank(self, role: str, rules: Sequence[Colocation], usual: int) -> int:
        """In a domain that is too small, every role gets one instance before any gets a second."""
        if not rules or role in self._represented:
            return usual
        self._represented.add(role)
        return usual if any(e.scheduled for e in self._inputs.instances.of(role).everyone) else _FIRST_OF_ROLE

    def _members_of(self, rules: Sequence[Colocation]) -> list[Unit]:
        members = self.units
        for rule in rules:
            if rule not in self.scopes:
                self.scopes[rule] = Scope(
                    pack=rule.pack,
                    homes=self._homes(rule),
                    tried=self._plan.attempts.get(rule_key(rule), Attempts()).tried,
                    whole=must_start_whole(self._inputs, self._roles.get(rule, set())),
                    exclusive=rule.rule == EXCLUSIVE,
                    rank=_OWN,
                )
                members.append(self.scopes[rule])
            members = self.scopes[rule].members
        return members

    def _homes(self, rule: Colocation) -> Mapping[str, str]:
        """Where most of the rule's instances are. Those that are going hold nobody there."""
        pods = [
            pod
            for found in self._inputs.instances.by_role.values()
            for instance in found.by_name.values()
            if instance.whole or instance.name not in self._plan.stopping
            if (pod := next((p for p in instance.live.values() if _is_placed_under(p, rule)), None))
        ]
        homes = {}
        for key in filter(None, (rule.pack.required, rule.pack.preferred)):
            if counts := Counter(filter(None, (self._room.domain_of(pod, key) for pod in pods))):
                homes[key] = max(sorted(counts), key=counts.__getitem__)
        return homes

    def _favourites(self, seeker: Seeker) -> frozenset[str]:
        """The nodes that its pods prefer by name or label, such as those that have the model or the image."""
        preferences = (each for pod in seeker.gated for each in pod.spec.affinity.node_affinity.preferred)
        terms = frozenset(each.preference.match_expressions for each in preferences)
        if terms not in self._favoured:
            everywhere, nodes = self._site.everywhere, self._room.nodes
            self._favoured[terms] = frozenset(
                node
                for term in terms
                for listing in term
                if listing.operator == "In"
                for value in listing.values
                for node in everywhere.domain(listing.key, value).nodes
                if all(each.matches(nodes[node].metadata.labels) for each in term)
            )
        return self._favoured[terms]

    def _imagine(self, blueprint: Blueprint, component: str) -> Demand:
        """What a pod that does not exist will ask for."""
        if (blueprint, component) not in self._imagined:
            instances = self._inputs.instances.of(blueprint.role).on(blueprint.revision)
            pods = (pod for each in instances if not each.spare_for for pod in each.pods)
            alike = (pod for pod in pods if pod.metadata.labels.get(labels.COMPONENT_NAME) == component)
            model = min(alike, key=lambda pod: pod.key, default=None)
            self._imagined[blueprint, component] = (
                demand_of(model) if model else self._from_template(blueprint, component)
            )
        return self._imagined[blueprint, component]

    def _from_template(self, blueprint: Blueprint, component: str) -> Demand:
        """Admission may add tolerations: those that the group's pods have, and one for each device."""
        part = blueprint.parts[component]
        body = without_nulls(part.template["spec"])
        for injection in part.injections:
            injection.apply(body)
        try:
            spec = msgspec.convert(body, PodSpec)
        except msgspec.ValidationError:  # the API server will say what is wrong
            return Demand.of(PodSpec())
        seen = {each for pod in self._inputs.instances.pods.values() for each in pod.spec.tolerations}
        devices = (Toleration(name, "Exists") for name in Demand.of(spec).requests if "/" in name)
        return Demand.of(replace(spec, tolerations=(*spec.tolerations, *seen, *devices)))


def _is_placed_under(pod: Pod, rule: Colocation) -> bool:
    if not pod.live or pod.awaits_domain:
        return False
    if rule.rule == EXCLUSIVE:
        return labels.GROUP_UNIQUE_HASH in pod.metadata.labels
    return rule in packing_of(pod.metadata.annotations).shared
