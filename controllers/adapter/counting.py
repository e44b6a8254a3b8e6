"""What an autoscaler sees of a role: no spares or extras of a rollout, which it would take for demand."""

from collections.abc import Iterable
from functools import partial

from understudy.controllers.api import controls, labels, names
from understudy.controllers.api.core import Pod
from understudy.controllers.api.group import Role, RoleBasedGroup
from understudy.controllers.api.ordinals import NONE, Ordinals
from understudy.controllers.api.surge import SPARE_FOR
from understudy.controllers.shared.availability import has_default_budget


def counts(group: RoleBasedGroup, role: Role) -> tuple[int, int]:
    """The instances that exist, and those that are ready."""
    status = group.status.role(role.name)
    if status is None:
        return 0, 0
    return min(status.replicas, status.desired_replicas), min(status.ready_replicas, status.desired_replicas)


def is_dormant(group: RoleBasedGroup) -> bool:
    """Suspended, or not yet serving again. It gets no requests, which says nothing about demand."""
    returning = (role for role in group.status.role_statuses if role.suspension)
    return controls.is_suspended(group) or any(
        role.last_size and not role.ready_replicas for role in returning
    )


def may_have_extras(group: RoleBasedGroup, role: Role) -> bool:
    status = group.status.role(role.name)
    if status is None or not status.rolling:
        return False
    is_lone = status.desired_replicas == 1 and has_default_budget(role, ())
    return is_lone or role.rolling_update.surge not in (0, "0%")


def selector(group: RoleBasedGroup, role: Role, replicas: int, pods: Iterable[Pod]) -> str:
    """One pod of each instance that counts. `pods` are the group's, and needed only if it has extras."""
    terms = [names.instance_selector(*group.key, role.name), f"!{SPARE_FOR}"]
    status = group.status.role(role.name)
    seniority = partial(_seniority, status.gaps if status else NONE)
    counted = sorted((pod for pod in pods if stands_for_instance(pod, role.name)), key=seniority)
    if extras := sorted(pod.metadata.labels.get(labels.INSTANCE_NAME, "") for pod in counted[replicas:]):
        terms.append(f"{labels.INSTANCE_NAME} notin ({','.join(extras)})")
    return ",".join(terms)


def stands_for_instance(pod: Pod, role: str) -> bool:
    given = pod.metadata.labels
    return (
        labels.INSTANCE_LEAD in given
        and given.get(labels.ROLE_NAME) == role
        and SPARE_FOR not in given
        and pod.live
    )


def _seniority(gaps: Ordinals, pod: Pod) -> tuple[bool, int, str, str]:
    """By ordinal, with those last that a scale-in has excluded, or for a stateless role by age."""
    ordinal = names.ordinal_of(pod.metadata.labels.get(labels.INSTANCE_NAME, ""))
    return ordinal in gaps, ordinal, str(pod.metadata.creation_timestamp), pod.metadata.name
