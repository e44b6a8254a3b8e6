"""The checks that depend on how many instances there are: counts, name lengths and name collisions."""

from collections.abc import Collection, Iterator, Mapping

from msgspec import json

from understudy.controllers.api import labels, names
from understudy.controllers.api.group import (
    MAX_PODS,
    MAX_SIZE,
    MAX_TEMPLATE_BYTES,
    GroupSpec,
    Role,
    RoleBasedGroup,
)
from understudy.controllers.api.ordinals import LIMIT, Numbering
from understudy.controllers.rbg.objects import affinity, discovery
from understudy.controllers.rbg.problems import Invalid, Problem, quoted
from understudy.controllers.rbg.template.blueprint import Blueprint
from understudy.controllers.rbg.template.profiles import Profiles
from understudy.runtime.schema import scaled


def exceeded(
    group: RoleBasedGroup,
    blueprints: Mapping[str, Blueprint],
    replicas: Mapping[str, int],
    numberings: Mapping[str, Numbering],
) -> list[Problem]:
    """`replicas` are the counts in force, by role, which an autoscaler may have changed."""
    roles = [(index, role) for index, role in enumerate(group.spec.roles) if role.name in blueprints]
    pods = sum(replicas[role.name] * role.size for _, role in roles)
    if pods > MAX_PODS:
        message = f"the roles add up to {pods} pods, and a group is limited to {MAX_PODS}"
        return [Problem(("spec", "roles"), "TooLarge", message, "split it with a RoleBasedGroupSet")]

    if (remembered := _remembered(roles, replicas)) > affinity.MAX_REMEMBERED_PODS:
        message = (
            f"{remembered} pods keep a node history each, and the limit is {affinity.MAX_REMEMBERED_PODS}"
        )
        remedy = f"set {labels.INPLACE_GRANULARITY} to Component"
        return [Problem(("spec", "roles"), "TooLarge", message, remedy)]

    name = group.metadata.name
    ordinals = {role.name: numberings[role.name].first(_most(role, replicas[role.name])) for _, role in roles}
    problems = []
    file_bytes = 0
    for index, role in roles:
        blueprint, highest = blueprints[role.name], max(ordinals[role.name])
        if max(numberings[role.name].first(replicas[role.name]), default=0) >= LIMIT:
            message = f"this leaves too few ordinals below {LIMIT} for {replicas[role.name]} replicas"
            where = ("spec", "roles", index, "annotations", labels.EXCLUDED_ORDINALS)
            problems.append(Problem(where, "InvalidAnnotation", message, "exclude fewer"))
        suffix = highest if role.stateful else "x" * names.STATELESS_SUFFIX_LENGTH
        pod = names.instance(name, role.name, suffix) + max((s.suffix for s in blueprint.slots), key=len)
        service = names.service(name, role.name)
        if blueprint.matched_revision:
            service = names.revision_service(name, role.name, blueprint.matched_revision)
        longest = max(pod, service, key=len)
        if (excess := len(longest) - names.MAX_DNS_LABEL) > 0:
            message = f"{quoted(longest)} is longer than the {names.MAX_DNS_LABEL} characters of a DNS label"
            remedy = f"shorten the group's or the role's name by {excess}"
            problems.append(Problem(("spec", "roles", index, "name"), "NameTooLong", message, remedy))
        if role.stateful:
            file_bytes += len(ordinals[role.name]) * discovery.entry_bytes(name, role, blueprint, highest)
    if file_bytes > discovery.MAX_BYTES:
        message = f"the discovery file would take {file_bytes} bytes, more than a ConfigMap holds"
        remedy = "use fewer replicas or servicePorts, or make a role Stateless"
        problems.append(Problem(("spec", "roles"), "TooLarge", message, remedy))
    return problems or list(_collisions(name, roles, blueprints, ordinals))


def check_template_bytes(spec: GroupSpec, profiles: Profiles) -> None:
    """Comes first: references can multiply a small spec into one that takes a minute to resolve."""
    size = spec.template_bytes({name: len(json.encode(each)) for name, each in profiles.items()})
    if size > MAX_TEMPLATE_BYTES:
        message = (
            f"the roles' templates add up to {size} bytes, and a group is limited to {MAX_TEMPLATE_BYTES}"
        )
        remedy = "move large values into a ConfigMap, or split the group"
        raise Invalid(Problem(("spec", "roles"), "TooLarge", message, remedy))


def oversized(role: Role, index: int) -> Iterator[Problem]:
    if role.size > MAX_SIZE:
        message = f"an instance has {role.size} pods, and is limited to {MAX_SIZE}"
        yield Problem(("spec", "roles", index), "TooLarge", message, "use more replicas of a smaller size")


def _remembered(roles: list[tuple[int, Role]], replicas: Mapping[str, int]) -> int:
    return sum(replicas[role.name] * role.size for _, role in roles if affinity.remembers_pods(role))


def _most(role: Role, replicas: int) -> int:
    """The role's instances, and the spares that a rollout or a drain may add."""
    surge = scaled(role.rolling_update.surge, replicas, round_up=True)
    return replicas + max(1, min(surge, replicas))


def _collisions(
    group: str,
    roles: list[tuple[int, Role]],
    blueprints: Mapping[str, Blueprint],
    ordinals: Mapping[str, Collection[int]],
) -> Iterator[Problem]:
    """Pod 1 of `a`'s instance 0 has the same name as instance 1 of a role `a-0`."""
    owners: dict[str, str] = {}
    for index, role in roles:
        related = any(
            role.name.startswith(f"{other}-") or other.startswith(f"{role.name}-") for other in blueprints
        )
        if not (related and role.stateful):
            continue
        pods = {
            names.instance(group, role.name, ordinal) + slot.suffix
            for ordinal in ordinals[role.name]
            for slot in blueprints[role.name].slots
        }
        if clash := min(pods & owners.keys(), default=""):
            message = f"this role and {quoted(owners[clash])} would both have a pod {quoted(clash)}"
            yield Problem(("spec", "roles", index, "name"), "NameCollision", message, "rename one of them")
        owners |= dict.fromkeys(pods, role.name)
