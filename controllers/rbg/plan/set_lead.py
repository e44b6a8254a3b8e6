"""Keeps a label on one pod of a set's group, so that an autoscaler can count groups by their pods."""

from collections.abc import Iterator

from understudy.controllers.api import labels
from understudy.controllers.api.core import Pod
from understudy.controllers.api.groupset import RoleBasedGroupSet
from understudy.controllers.rbg.plan.model import Inputs, Plan, Verb, Write
from understudy.runtime.cache.store import Index


def _group_led(pod: Pod) -> Iterator[str]:
    if labels.SET_LEAD in pod.metadata.labels and pod.live and pod.controller:
        yield pod.controller.uid


_LEADS_BY_GROUP = Index(Pod, _group_led)


def plan(inputs: Inputs, plan: Plan) -> None:
    """It is the first pod of an instance of the first role that has any. A new pod gets it at no cost."""
    group = inputs.group
    if (owner := group.controller) is None or owner.kind != RoleBasedGroupSet.resource.kind:
        return
    role = next((each.name for each in group.spec.roles if inputs.accepted.replicas[each.name]), "")
    found = inputs.cache.find(_LEADS_BY_GROUP, group.metadata.uid)
    marked = [pod for pod in found if pod.metadata.namespace == group.metadata.namespace]
    lead = next((pod for pod in marked if _can_lead(pod, role)), None) or _longest_lasting(inputs, role)
    for pod in filter(None, (*(each for each in marked if each != lead), lead)):
        if pod.metadata.labels.get(labels.SET_LEAD) != (value := owner.name if pod is lead else None):
            plan.patches.append(Write(Verb.PATCH, pod, {"metadata": {"labels": {labels.SET_LEAD: value}}}))
    for place, order in enumerate(plan.creates if lead is None else ()):
        blueprint = order.blueprint
        if blueprint.role == role and order.slot == blueprint.slots[0]:
            plan.creates[place] = order._replace(labels={**order.labels, labels.SET_LEAD: owner.name})
            return


def _can_lead(pod: Pod, role: str) -> bool:
    given = pod.metadata.labels
    return given.get(labels.ROLE_NAME) == role and labels.INSTANCE_LEAD in given


def _longest_lasting(inputs: Inputs, role: str) -> Pod | None:
    """One that no rollout, drain or scale-in is about to take, since each move of the label is a write."""
    instances = inputs.instances.of(role).everyone
    revision = inputs.accepted.resolved.blueprints[role].revision if instances else ""
    ranked = sorted(
        instances, key=lambda each: (each.ready, not each.spare_for, each.revision == revision, each.turn)
    )
    return next(
        (pod for each in reversed(ranked) for pod in each.live.values() if _can_lead(pod, role)), None
    )
