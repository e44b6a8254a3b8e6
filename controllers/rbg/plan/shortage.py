"""Has a rollout's extra instances give way when a role that is down finds no quota or no node.

An extra that is waiting for room takes whatever a lost pod frees. If it then serves nothing, nothing would
ever give that room back.
"""

from collections.abc import Collection

from understudy.controllers.rbg.plan.instances import Instance
from understudy.controllers.rbg.plan.role import RolePlan
from understudy.controllers.rbg.template.matching import Matches

PATIENCE = 120.0
"""Seconds after which the extras go on. They were not in the way, and their revision may be the cure."""


def make_way(roles: Collection[RolePlan], matches: Matches) -> None:
    short = [role for role in roles if _is_down_for_want_of_room(role)]
    if not short:
        return
    for names in matches:
        together = [role for role in roles if role.name in names]
        # A matched revision serves nothing until it has every role.
        if not set(short).isdisjoint(together) and not all(role.revision in role.kept for role in together):
            for role in together:
                role.gives_way = True
                if not any(role.name in each.spec.dependencies and each.updated for each in together):
                    role.kept = role.kept - {role.revision}
    if any(role.name in role.inputs.over_quota for role in short):
        for role in roles:
            has_whole_extra = sum(each.whole for each in role.index.everyone) > role.budget.replicas
            role.gives_way |= role not in short and not has_whole_extra


def _is_down_for_want_of_room(role: RolePlan) -> bool:
    needed = [role.index.on(each) for each in role.kept - {role.revision}] or [role.index.everyone]
    lacking = [instances for instances in needed if not any(each.scheduled for each in instances)]
    if not lacking or not role.budget.replicas or not role.previous.started:
        return False
    began = [each.created for instances in lacking for each in instances if _is_unschedulable(each)]
    began += [role.inputs.over_quota[role.name]] if role.name in role.inputs.over_quota else []
    return bool(began) and not role.wait_until(max(began) + PATIENCE)


def _is_unschedulable(instance: Instance) -> bool:
    return any(pod.unschedulable for pod in instance.live.values())
