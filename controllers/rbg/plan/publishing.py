"""A group's Services and discovery file, which follow its spec without stranding pods of an older one."""

from collections.abc import Iterator, Mapping, Sequence, Set
from typing import NamedTuple

import msgspec

from understudy.controllers.api import labels, names
from understudy.controllers.api.core import ConfigMap, Pod, Service
from understudy.controllers.api.group import LEADER, WORKER
from understudy.controllers.api.ordinals import Numbering
from understudy.controllers.rbg.objects import discovery, services
from understudy.controllers.rbg.plan.index import GroupInstances
from understudy.controllers.rbg.plan.model import Accepted, Inputs, Plan, Verb, Write
from understudy.controllers.rbg.template.blueprint import Blueprint
from understudy.runtime.objects import Object


class Needs(NamedTuple):
    """All that the objects depend on besides the spec. It seldom changes, so they are seldom built."""

    revision: str
    replicas: Mapping[str, int]
    numberings: Mapping[str, Numbering]
    extras: Mapping[str, Sequence[int]]
    """By role: the ordinals of spares and surge instances, which are listed for as long as they are up."""
    old_roles: frozenset[str]
    """Roles that have pods of an older revision."""
    leaderless_roles: frozenset[str]
    """Roles with pods that a selector for leaders would leave without DNS."""
    old_leads: frozenset[tuple[str, int, str]]
    """The role, ordinal and name of each first pod that is not named as the present revision's."""
    matched: Mapping[str, Set[str]]
    """By role: the matched revisions that need a Service."""
    listed_revisions: Mapping[tuple[str, int], str]
    """By role and ordinal: what the discovery file gives for an old instance of a matched role."""


class Published(NamedTuple):
    needs: Needs
    objects: Sequence[Object]


def published(accepted: Accepted, instances: GroupInstances, earlier: Published | None) -> Published:
    needs = _needs(accepted, instances)
    return earlier if earlier and earlier.needs == needs else Published(needs, _objects(accepted, needs))


def plan(inputs: Inputs, wanted: Published, plan: Plan) -> None:
    group, old_roles = inputs.group, wanted.needs.old_roles
    objects, kept = wanted.objects, {(type(each), each.key) for each in wanted.objects}
    file = None if inputs.accepted.is_latest else inputs.cache.get(ConfigMap, group.key)
    if file and labels.KEPT_FILE in file.metadata.annotations:
        objects = [each for each in objects if not isinstance(each, ConfigMap)]
        kept.add((ConfigMap, group.key))
    plan.supports += (Write(Verb.KEEP, each) for each in objects)
    unwanted: list[Object] = []
    for service in inputs.cache.owned(Service, group):
        role = service.metadata.labels.get(labels.ROLE_NAME, "")
        is_ours = service.metadata.name == names.service(group.metadata.name, role)
        revision = service.metadata.labels.get(labels.MATCHED_REVISION, "")
        is_of_revision = service.metadata.name == names.revision_service(group.metadata.name, role, revision)
        is_needed = role in old_roles and (is_ours or role not in inputs.accepted.replicas)
        if (is_ours or is_of_revision) and (Service, service.key) not in kept and not is_needed:
            unwanted.append(service)
    if not old_roles and (ConfigMap, group.key) not in kept:
        unwanted += (each for each in inputs.cache.owned(ConfigMap, group) if each.key == group.key)
    plan.leftovers += (Write(Verb.DELETE, each) for each in unwanted if not each.deleting)


def _needs(accepted: Accepted, instances: GroupInstances) -> Needs:
    blueprints = accepted.resolved.blueprints
    roles, leaderless, leads = set(), set(), set()
    for role, pod in _old_pods(instances, blueprints):
        given, blueprint = pod.metadata.labels, blueprints.get(role)
        if blueprint and blueprint.revision == given.get(labels.REVISION):
            continue
        roles.add(role)
        if blueprint is None:
            continue
        if blueprint.pattern == "leaderWorker" and given.get(labels.COMPONENT_NAME) not in (LEADER, WORKER):
            leaderless.add(role)
        instance = given.get(labels.INSTANCE_NAME, "")
        is_renamed = pod.metadata.name != instance + blueprint.slots[0].suffix
        if is_renamed and labels.INSTANCE_LEAD in given:
            leads.add((role, names.ordinal_of(instance), pod.metadata.name))
    extras = {
        role: [each.ordinal for each in instances.of(role).beyond(accepted.ordinals_of(role)) if each.live]
        for role in accepted.replicas
    }
    old = frozenset(roles), frozenset(leaderless), frozenset(leads)
    return Needs(
        accepted.resolved.revision,
        accepted.replicas,
        accepted.numberings,
        extras,
        *old,
        *_matched_needs(accepted, instances),
    )


def _matched_needs(
    accepted: Accepted, instances: GroupInstances
) -> tuple[dict[str, set[str]], dict[tuple[str, int], str]]:
    in_use = {role: found.matched_revisions() for role, found in instances.by_role.items()}
    matched: dict[str, set[str]] = {}
    listed: dict[tuple[str, int], str] = {}
    for role, blueprint in accepted.resolved.blueprints.items():
        # A router needs the name to resolve even while the revision's last engine is being rebuilt.
        revisions = {each for other in (role, *blueprint.matched_roles) for each in in_use.get(other, ())}
        if revisions := (revisions | {blueprint.matched_revision}) - {""}:
            matched[role], found = revisions, instances.of(role)
            old = (each for each in found.everyone - found.on(blueprint.revision) if each.ordinal >= 0)
            listed |= {(role, each.ordinal): each.revision if each.is_matched else "" for each in old}
    return matched, listed


def _old_pods(instances: GroupInstances, blueprints: Mapping[str, Blueprint]) -> Iterator[tuple[str, Pod]]:
    """Enough of them to show what they need. One instance speaks for its revision, unless names differ."""
    for role, found in instances.by_role.items():
        blueprint = blueprints.get(role)
        for revision, members in found.by_revision.items():
            if blueprint is None or revision != blueprint.revision:
                sample = next((each for each in members if each.whole), None)
                same_lead = sample and (blueprint is None or blueprint.slots[0].suffix in sample.live)
                for instance in [sample] if sample and same_lead else members:
                    yield from ((role, pod) for pod in instance.pods)


def _objects(accepted: Accepted, needs: Needs) -> list[Object]:
    group, replicas = accepted.group, accepted.replicas
    objects: list[Object] = []
    for role in group.spec.roles:
        only_leaders = services.selects_only_leaders(role) and role.name not in needs.leaderless_roles
        service = services.service(group, role, replicas[role.name], only_leaders=only_leaders)
        of_revisions = (
            services.of_revision(group, role, e) for e in sorted(needs.matched.get(role.name, ()))
        )
        objects += (msgspec.convert(each, Service) for each in (service, *of_revisions))

    def revision_of(role: str, ordinal: int) -> str:
        return needs.listed_revisions.get(
            (role, ordinal), accepted.resolved.blueprints[role].matched_revision
        )

    name = group.metadata.name
    listed = {role: sorted((*accepted.ordinals_of(role), *needs.extras[role])) for role in replicas}
    if addresses := discovery.addresses(name, accepted.resolved.blueprints, listed):
        for role_name, ordinal, pod in needs.old_leads:
            if ordinal in addresses.get(role_name, ()):
                addresses[role_name][ordinal] = f"{pod}.{names.service(name, role_name)}"
        objects.append(msgspec.convert(discovery.config_map(group, addresses, revision_of), ConfigMap))
    return objects
