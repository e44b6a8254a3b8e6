"""The warmups that pull a role's new images before its rollout begins."""

from collections.abc import Collection, Iterable, Sequence

import msgspec
from msgspec.structs import replace

from understudy.controllers.api import labels
from understudy.controllers.api.core import Pod
from understudy.controllers.api.digests import digest
from understudy.controllers.api.group import RoleBasedGroup
from understudy.controllers.api.warmup import (
    ImagePreload,
    SecretName,
    TargetNodes,
    Warmup,
    WarmupPolicies,
    WarmupSpec,
)
from understudy.runtime.objects import Json, Meta

_NODE_TROUBLE = "node.kubernetes.io/"
"""The taints of a node that is cordoned, unreachable or short of disk, which is no place for a pull."""
# A registry can come back, and a tag can be pushed late.
_NEVER_GIVES_UP = WarmupPolicies(backoff_limit_per_node=2**31 - 1)


def spec_for(pod: Pod, successors: Sequence[Json]) -> WarmupSpec | None:
    """What to pull for the pod specs that may follow `pod`, with no nodes yet. None if nothing is new."""
    present = {each.image for each in (*pod.spec.init_containers, *pod.spec.containers)}
    images = {
        container["image"]
        for spec in successors
        for container in (*spec.get("initContainers", ()), *spec["containers"])
        if container.get("imagePullPolicy") != "Never"
    }
    if images <= present:
        return None
    secrets = {each.get("name") for spec in successors for each in spec.get("imagePullSecrets", ())}
    preload = ImagePreload(
        images=tuple(sorted(images - present)),
        pull_secrets=tuple(map(SecretName, sorted(filter(None, secrets)))),
        service_account_name=successors[0].get("serviceAccountName", ""),
    )
    # The pod's and not its template's, since admission adds those for a GPU node's taints.
    tolerations = [each for each in pod.spec.tolerations if not each.key.startswith(_NODE_TROUBLE)]
    return WarmupSpec(
        policies=_NEVER_GIVES_UP,
        target_nodes=TargetNodes(image_preload=preload),
        tolerations=tuple(msgspec.to_builtins(tolerations)),
    )


def job_of(spec: WarmupSpec) -> str:
    """Equal for warmups that pull the same images with the same credentials, on whatever nodes."""
    return digest(spec.target_nodes and spec.target_nodes.image_preload)


def nodes_of(warmups: Iterable[Warmup]) -> dict[str, Warmup]:
    return {
        node: warmup
        for warmup in warmups
        if warmup.spec.target_nodes
        for node in warmup.spec.target_nodes.node_names or ()
    }


def warmup(group: RoleBasedGroup, role: str, spec: WarmupSpec, nodes: Collection[str]) -> Warmup:
    assert spec.target_nodes
    spec = replace(spec, target_nodes=replace(spec.target_nodes, node_names=tuple(sorted(nodes))))
    metadata = Meta(
        name=f"{group.metadata.name}-{role}-pull-{digest((group.metadata.uid, spec))}",
        namespace=group.metadata.namespace,
        labels={labels.GROUP_NAME: group.metadata.name, labels.ROLE_NAME: role},
        owner_references=(group.as_owner(),),
    )
    return Warmup(metadata=metadata, spec=spec)
