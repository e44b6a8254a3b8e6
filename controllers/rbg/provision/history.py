"""Keeps the node history of in-place scheduling in the group's status, where it outlives its pods."""

from collections.abc import Mapping, Sequence

from controllers.api import labels
from controllers.api.core import Node, Pod, cluster_key
from controllers.api.group import Role, RoleBasedGroup
from controllers.rbg.render import affinity
from runtime.context import Context


async def record(
    ctx: Context, group: RoleBasedGroup, roles: Mapping[str, Role], pods: Sequence[Pod]
) -> affinity.History:
    stored = group.status.node_history
    if not roles and not stored:
        return stored
    seen = (
        affinity.Sighting(
            pod.metadata.labels.get(labels.ROLE_NAME, ""),
            pod.metadata.labels.get(labels.COMPONENT_NAME, ""),
            pod.metadata.name,
            pod.spec.node_name,
        )
        for pod in pods
        if pod.ready
    )
    blind = ctx.cache.unavailable(Node)
    history = affinity.remember(stored, roles, seen, lambda name: blind or _node(ctx, name) is not None)
    changes = {key: history.get(key) for key in {**stored, **history} if stored.get(key) != history.get(key)}
    if changes:
        # The write is guarded by version, and an earlier one in this pass may have made `group` stale.
        latest = ctx.cache.get(RoleBasedGroup, group.key)
        target = latest if latest and latest.metadata.uid == group.metadata.uid else group
        await ctx.client.patch(target, {"status": {"nodeHistory": changes}}, subresource="status")
    return history


def hostnames(ctx: Context, nodes: Sequence[str]) -> list[str]:
    """Affinity matches the hostname label, which on several clouds is not the node's name."""
    return [
        node.metadata.labels.get(affinity.HOSTNAME, name) if (node := _node(ctx, name)) else name
        for name in nodes
    ]


def _node(ctx: Context, name: str) -> Node | None:
    return ctx.cache.get(Node, cluster_key(name))
