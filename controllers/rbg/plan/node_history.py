"""Keeps the node history of in-place scheduling in the group's status, where it outlives its pods."""

from collections.abc import Collection, Mapping, Sequence

from understudy.controllers.api import labels
from understudy.controllers.api.core import Node, Pod, cluster_key
from understudy.controllers.api.group import Role
from understudy.controllers.api.surge import Surge, is_draining
from understudy.controllers.rbg.objects import affinity
from understudy.controllers.rbg.plan.model import Inputs, Plan, Verb, Write
from understudy.controllers.rbg.plan.role import stop


def plan(inputs: Inputs, plan: Plan) -> None:
    """The history is stored before any pod is deleted, since it says where that pod ran."""
    group, cache = inputs.group, inputs.cache
    stored, roles = group.status.node_history, affinity.steered_roles(group)
    if not roles and not stored:
        return
    seen = (_sighting(pod) for pod in inputs.instances.pods.values() if pod.ready)
    blind = cache.unavailable(Node)
    history = affinity.remember(stored, roles, seen, lambda name: blind or _node(inputs, name) is not None)
    for order in plan.creates:
        if role := roles.get(order.blueprint.role):
            visited = history.get(affinity.history_key(role, order.slot.component, order.name), ())
            plan.hostnames[order.name] = _hostnames(inputs, visited)

    changes = {key: history.get(key) for key in {**stored, **history} if stored.get(key) != history.get(key)}
    write = Write(Verb.PATCH, group, {"status": {"nodeHistory": changes}})
    if write.subject not in inputs.refused:
        for key in _free_stranded(inputs, plan, roles, stored.keys() - history.keys()):
            changes.pop(key)  # kept until the pod has gone, so that a crash cannot leave it waiting
    if changes:
        plan.supports.append(write)


def _hostnames(inputs: Inputs, names: Sequence[str]) -> list[str]:
    """Affinity matches the hostname label, which on several clouds is not the node's name."""
    found = []
    for name in names:
        node = _node(inputs, name)
        if not (is_draining(node) and _is_surging_off(inputs, name)):
            found.append(node.hostname if node else name)
    return found


def _is_surging_off(inputs: Inputs, node: str) -> bool:
    """A pod that waited for such a node would hold its spare for ever, and with it the rest of the drain."""
    surges = inputs.cache.list(Surge, inputs.group.metadata.namespace)
    return any(surge.spec.node == node and surge.applies_to(inputs.group) for surge in surges)


def _free_stranded(
    inputs: Inputs, plan: Plan, roles: Mapping[str, Role], forgotten: Collection[str]
) -> set[str]:
    """Affinity cannot be edited, so a pod that requires a deleted node is made again. Returns their keys."""
    keys: set[str] = set()
    if not forgotten:
        return keys
    for role in filter(affinity.is_required, roles.values()):
        for instance in sorted(inputs.instances.of(role.name).needs_attention, key=lambda each: each.name):
            for pod in instance.live.values():
                sighting = _sighting(pod)
                key = affinity.history_key(role, sighting.component, sighting.pod)
                if key in forgotten and not sighting.node:
                    stop(inputs, plan, instance, [pod], {})
                    keys.add(key)
    return keys


def _sighting(pod: Pod) -> affinity.Sighting:
    given = pod.metadata.labels
    role, component = given.get(labels.ROLE_NAME, ""), given.get(labels.COMPONENT_NAME, "")
    return affinity.Sighting(role, component, pod.metadata.name, pod.spec.node_name)


def _node(inputs: Inputs, name: str) -> Node | None:
    return inputs.cache.get(Node, cluster_key(name))
