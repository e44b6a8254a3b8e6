"""Validates a group and resolves every role."""

from typing import NamedTuple

import msgspec

from understudy.controllers.api import ordinals
from understudy.controllers.api.group import GroupSpec, RoleBasedGroup
from understudy.controllers.api.policy import CoordinatedPolicy, rules_in_force
from understudy.controllers.rbg.problems import Invalid, Problem
from understudy.controllers.rbg.spec import checks, limits, warnings
from understudy.controllers.rbg.template import revisions, roles, topology
from understudy.controllers.rbg.template.blueprint import Blueprint
from understudy.controllers.rbg.template.colocation import Colocations, colocated, colocations_of
from understudy.controllers.rbg.template.matching import Matches, matched, matches_of
from understudy.controllers.rbg.template.profiles import Profiles
from understudy.runtime.objects import Json


class Resolved(NamedTuple):
    revision: str
    """The hash of the group's ControllerRevision."""
    encoded: msgspec.Raw
    """That ControllerRevision's data."""
    blueprints: dict[str, Blueprint]
    """By role, in spec order."""
    warnings: tuple[Problem, ...]

    @property
    def data(self) -> Json:
        return msgspec.json.decode(self.encoded, type=Json)


def first_numberings(spec: GroupSpec) -> dict[str, ordinals.Numbering]:
    """By role, the ordinals of a new group."""
    return {
        role.name: ordinals.scaled_to(role.replicas, role.excluded_ordinals or ordinals.NONE)
        for role in spec.roles
    }


def resolve_under(
    group: RoleBasedGroup, profiles: Profiles | None, policy: CoordinatedPolicy | None
) -> Resolved:
    rules = rules_in_force(policy)
    return resolve(group, profiles, matches_of(group.spec, rules), colocations_of(group.spec, rules))


def resolve(
    group: RoleBasedGroup,
    profiles: Profiles | None = None,
    matches: Matches = (),
    colocations: Colocations | None = None,
) -> Resolved:
    """Raises `Invalid` with all the problems that can be found without the API server."""
    profiles = profiles or {}
    spec, topology_key = group.spec, topology.topology_key(group.metadata.annotations)
    limits.check_template_bytes(spec, profiles)
    problems = list(checks.of_spec(group))
    blueprints = {}
    for index, role in enumerate(spec.roles):
        try:
            blueprints[role.name] = roles.blueprint(spec, index, profiles, topology_key)
        except Invalid as error:
            problems += error.problems
        else:
            problems += checks.of_blueprint(role, blueprints[role.name], ("spec", "roles", index))
    blueprints = matched(colocated(blueprints, colocations or {}), matches)
    problems += limits.exceeded(
        group, blueprints, {role.name: role.replicas for role in spec.roles}, first_numberings(spec)
    )
    if problems:
        raise Invalid(*problems)
    revision, data = revisions.snapshot(spec, blueprints, profiles, topology_key)
    return Resolved(
        revision, data, blueprints, tuple(dict.fromkeys(warnings.without_effect(group, blueprints)))
    )
