"""Tells the autoscalers, by annotations, what they may do with an opted-in group's pods.

cluster-autoscaler passes over any node with a pod whose controller it does not know, or whose PDB allows
nothing, unless the pod says that it is safe to evict. Its evictions still have to get past the PDB and the
webhook. It looks again 5 s after it has tainted a node, so taking the annotation off ends that scale-down.
"""

from collections.abc import Iterator

from understudy.controllers.api import labels
from understudy.controllers.api.core import DO_NOT_DISRUPT, SAFE_TO_EVICT, PersistentVolumeClaim, Pod
from understudy.controllers.api.drainers import ADDED, annotation_changes
from understudy.controllers.api.surge import SURGES_BY_WORKLOAD
from understudy.controllers.rbg.objects.pods import PodOrder
from understudy.controllers.rbg.plan import karpenter
from understudy.controllers.rbg.plan.model import Inputs, Plan, Verb, Write
from understudy.runtime.cache.reader import Cache
from understudy.runtime.cache.store import Index
from understudy.runtime.objects import Key

_ANNOTATIONS = {SAFE_TO_EVICT: "true", ADDED: SAFE_TO_EVICT}


def _state(pod: Pod) -> Iterator[tuple[str, str, bool]]:
    """A group's UID, a role, and whether we have annotated the pod. Nothing where the user has."""
    owner, role, annotations = (
        pod.controller,
        pod.metadata.labels.get(labels.ROLE_NAME),
        pod.metadata.annotations,
    )
    if owner and role and pod.live and (ADDED in annotations or SAFE_TO_EVICT not in annotations):
        yield owner.uid, role, ADDED in annotations and SAFE_TO_EVICT in annotations


_PODS_BY_STATE = Index(Pod, _state)


def plan(inputs: Inputs, plan: Plan) -> None:
    cache, group, movable = inputs.cache, inputs.group, plan.movable_roles
    uid, namespace = group.metadata.uid, group.metadata.namespace
    kept = cache.find(karpenter.KEPT_PODS, uid)
    surges = (
        [each for each in cache.find(SURGES_BY_WORKLOAD, uid) if each.applies_to(group)] if movable else []
    )
    declined = {each.spec.pod.name for each in surges if each.declines_scale_down}
    to_keep = list(karpenter.pods_to_keep(inputs, plan, surges, kept)) if movable else []
    keeping = {pod.key for pod in to_keep}

    in_doubt = [*kept, *to_keep, *filter(None, map(inputs.instances.pods.get, declined))]
    for role in group.spec.roles:
        in_doubt += cache.find(_PODS_BY_STATE, (uid, role.name, role.name not in movable))
    for pod in {
        each.key: each for each in in_doubt if each.live and each.key.namespace == namespace
    }.values():
        is_safe = (
            pod.metadata.labels.get(labels.ROLE_NAME) in movable
            and pod.metadata.name not in declined
            and _can_have_a_twin(cache, pod)
        )
        wanted = [SAFE_TO_EVICT] * is_safe + [DO_NOT_DISRUPT] * (pod.key in keeping)
        if changes := annotation_changes(pod, wanted):
            plan.patches.append(Write(Verb.PATCH, pod, {"metadata": {"annotations": changes}}))
    if movable:
        plan.creates = [
            _annotated(order) if order.blueprint.role in movable else order for order in plan.creates
        ]


def _annotated(order: PodOrder) -> PodOrder:
    """A pod with a claim is left for a later patch, when its claims can be looked up."""
    template = order.blueprint.parts[order.slot.component].template
    has_claims = any("persistentVolumeClaim" in volume for volume in template["spec"].get("volumes") or ())
    if has_claims or SAFE_TO_EVICT in template["metadata"]["annotations"]:
        return order
    return order._replace(annotations={**order.annotations, **_ANNOTATIONS})


def _can_have_a_twin(cache: Cache, pod: Pod) -> bool:
    claims = (cache.get(PersistentVolumeClaim, Key(pod.metadata.namespace, name)) for name in pod.claim_names)
    return all(claim is not None and claim.is_shared for claim in claims)
