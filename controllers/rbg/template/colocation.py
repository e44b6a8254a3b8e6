"""Gives each role the topology constraints of the policy's rules that name it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations

from understudy.controllers.api.group import GroupSpec
from understudy.controllers.api.policy import PolicyRule
from understudy.controllers.api.topology import Colocation, Packing, TopologyConstraint
from understudy.controllers.rbg.problems import Invalid, Path, Problem, quoted
from understudy.controllers.rbg.template.blueprint import Blueprint

Colocations = Mapping[str, tuple[Colocation, ...]]
"""By role, the outermost first."""


def colocations_of(spec: GroupSpec, rules: Sequence[PolicyRule]) -> Colocations:
    """Raises `Invalid` if the rules do not nest."""
    if problems := [problem._replace(path=()) for problem in overlaps(spec, rules)]:
        raise Invalid(*problems)
    found: dict[str, tuple[Colocation, ...]] = {}
    for _, rule, roles in sorted(_packing_rules(spec, rules), key=lambda e: (-len(e[2]), e[1].rule)):
        for role in sorted(roles):
            found[role] = (*found.get(role, ()), rule)
    return found


def colocated(blueprints: Mapping[str, Blueprint], colocations: Colocations) -> dict[str, Blueprint]:
    return {
        role: replace(each, packing=Packing(each.packing.instance, colocations[role]))
        if role in colocations
        else each
        for role, each in blueprints.items()
    }


def colocations_in(blueprints: Mapping[str, Blueprint]) -> dict[str, tuple[Colocation, ...]]:
    return {role: each.packing.shared for role, each in blueprints.items() if each.packing.shared}


def overlaps(spec: GroupSpec, rules: Sequence[PolicyRule]) -> Iterator[Problem]:
    """The paths are in the policy."""
    for (_, first, some), (index, second, others) in combinations(_packing_rules(spec, rules), 2):
        if not nest(some, others):
            message = (
                f"the CoordinatedPolicy's rules {quoted(first.rule)} and {quoted(second.rule)} both have a "
                f"topologyConstraint for {quoted(min(some & others))}, and they do not nest"
            )
            remedy = "merge them, or give one all the roles of the other"
            yield Problem(
                ("spec", "policies", index, "roles"), "IncompatiblePlacementGroups", message, remedy
            )


def nest(some: set[str], others: set[str]) -> bool:
    return some <= others or others <= some or some.isdisjoint(others)


def unread(constraint: TopologyConstraint | None, path: Path) -> Iterator[Problem]:
    if constraint and not constraint.pack:
        yield Problem((*path, "pack"), "NoEffect", "it names no level", "set required or preferred")
    if constraint and constraint.topology_name:
        message = "no topology object is read: each level is the key of a node label"
        yield Problem((*path, "topologyName"), "NoEffect", message, "remove this")


def _packing_rules(spec: GroupSpec, rules: Sequence[PolicyRule]) -> list[tuple[int, Colocation, set[str]]]:
    known = {role.name for role in spec.roles}
    return [
        (index, Colocation(rule.name, rule.topology.pack), known.intersection(rule.roles))
        for index, rule in enumerate(rules)
        if rule.topology and rule.topology.pack
    ]
