"""The group or set that a command names, and the groups, roles and pods that it stands for."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from understudy.controllers.api import labels, names
from understudy.controllers.api.core import Pod
from understudy.controllers.api.group import GroupSpec, RoleBasedGroup
from understudy.controllers.api.groupset import RoleBasedGroupSet
from understudy.runtime import errors
from understudy.runtime.errors import SetupError
from understudy.runtime.kube.client import Client
from understudy.runtime.objects import Key

Target = RoleBasedGroup | RoleBasedGroupSet


class Part(NamedTuple):
    """Some of a target's pods. An empty field stands for all."""

    group: str = ""
    role: str = ""
    instance: str = ""


async def find(client: Client, key: Key, kind: str = "", *, prefer_group: bool = False) -> Target:
    """`kind` is `rbg`, `rbgs`, or empty for whichever has that name."""
    group = await client.get(RoleBasedGroup, key) if kind != "rbgs" else None
    groupset = None
    if kind != "rbg" and not (group and prefer_group):
        # Someone who may use groups need not be allowed to read sets.
        with suppress(*(() if kind else (errors.Forbidden,))):
            groupset = await client.get(RoleBasedGroupSet, key)
    if group and groupset:
        raise SetupError(f"both a group and a set have that name; say rbg/{key.name} or rbgs/{key.name}")
    if found := group or groupset:
        return found
    missing = (RoleBasedGroupSet if kind == "rbgs" else RoleBasedGroup).resource.kind
    raise SetupError(f'there is no {missing} "{key.name}" in namespace {key.namespace}')


async def read_again(client: Client, target: Target) -> Target:
    return await find(client, target.key, "rbg" if isinstance(target, RoleBasedGroup) else "rbgs")


def command_for(target: Target, command: str) -> str:
    kind = "rbgs/" if isinstance(target, RoleBasedGroupSet) else ""
    return f"understudy {command} {kind}{target.metadata.name} -n {target.metadata.namespace}"


def how_to_follow(target: Target) -> str:
    return f"Follow it with: {command_for(target, 'rollout status')}"


def spec_of(target: Target) -> GroupSpec:
    return target.spec if isinstance(target, RoleBasedGroup) else target.spec.group_template.spec


async def groups_of(client: Client, target: Target) -> list[RoleBasedGroup]:
    if isinstance(target, RoleBasedGroup):
        return [target]
    meta = target.metadata
    found = await client.list(RoleBasedGroup, meta.namespace, labels=f"{labels.GROUPSET_NAME}={meta.name}")
    return [group for group in found if group.controller and group.controller.uid == meta.uid]


def part_of(target: Target, groups: Sequence[RoleBasedGroup], role: str | None, instance: str | None) -> Part:
    """`instance` is a name, or with a role of one group, an ordinal."""
    roles = [each.name for each in spec_of(target).roles]
    if role and role not in roles:
        raise SetupError(f'{target.metadata.name} has no role "{role}"; it has {", ".join(roles)}')
    if not instance:
        return Part(role=role or "")
    roles = [role] if role else roles
    if instance.isdecimal() and len(groups) == len(roles) == 1:
        instance = names.instance(groups[0].metadata.name, roles[0], instance)
    stem = instance.rpartition("-")[0]
    for group in groups:
        if (found := stem.removeprefix(f"{group.metadata.name}-")) != stem and found in roles:
            return Part(group.metadata.name, found, instance)
    example = names.instance(groups[0].metadata.name if groups else "GROUP", roles[0], 0)
    raise SetupError(f'{target.metadata.name} has no instance "{instance}"; give a name such as {example}')


async def pods_of(client: Client, target: Target, part: Part, *, exact: bool = True) -> list[Pod]:
    """Of a set, also those of groups that it has gained since it was read."""
    name, is_set = target.metadata.name, isinstance(target, RoleBasedGroupSet)
    wanted = {
        labels.GROUP_NAME: part.group or ("" if is_set else name),
        labels.ROLE_NAME: part.role,
        labels.INSTANCE_NAME: part.instance,
    }
    selector = ",".join(f"{key}={value}" for key, value in wanted.items() if value) or labels.GROUP_NAME
    pods = await client.list(Pod, target.metadata.namespace, labels=selector, exact=exact)
    groups = {group.metadata.name for group in await groups_of(client, target)}
    return [pod for pod in pods if pod.controller and pod.controller.name in groups]
