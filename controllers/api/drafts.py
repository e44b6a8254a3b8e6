"""The fields of upstream's drafts that we do not serve.

Our CRDs have them all the same, since the API server would drop an unknown field without a word to anyone
whose client does not ask for strict validation.
"""

from collections.abc import Iterator
from typing import NamedTuple

from understudy.controllers.api import labels
from understudy.controllers.api.adapter import ScalingAdapter
from understudy.controllers.api.group import GroupSpec, RoleBasedGroup
from understudy.controllers.api.groupset import RoleBasedGroupSet
from understudy.controllers.api.policy import CoordinatedPolicy
from understudy.controllers.api.profile import EngineRuntimeProfile
from understudy.controllers.api.warmup import Warmup
from understudy.runtime.objects import Object

FIELDS_IGNORED = "FieldsIgnored"
"""A condition, which an object has only once it has used such a field."""
REASON = "UnservedDraft"

_Path = tuple[str | int, ...]
_BY_ROLE = "scale and pace each role by itself"


class Draft(NamedTuple):
    path: _Path
    kep: int
    instead: str

    @property
    def message(self) -> str:
        return f"this is from upstream's draft KEP-{self.kep}, and has no effect"


def used_by(obj: Object) -> list[Draft]:
    match obj:
        case RoleBasedGroup():
            annotations = _of_annotations(obj.metadata.annotations, ("metadata", "annotations"))
            return [*annotations, *_of_group(obj.spec, ("spec",))]
        case RoleBasedGroupSet():
            template, path = obj.spec.group_template, ("spec", "groupTemplate")
            where = path if labels.DISCOVERY_VERSION in template.annotations else (*path, "metadata")
            annotations = _of_annotations(template.all_annotations, (*where, "annotations"))
            return [*annotations, *_of_group(template.spec, (*path, "spec"))]
        case CoordinatedPolicy():
            return list(_of_policy(obj))
        case ScalingAdapter() if obj.spec.scale_target_ref.segment:
            return [Draft(("spec", "scaleTargetRef", "segment"), 543, _BY_ROLE)]
        case Warmup() if obj.spec.mode == "Continuous":
            return [Draft(("spec", "mode"), 465, "it runs once, so warm later nodes with a DaemonSet")]
        case EngineRuntimeProfile() if obj.spec.container_patches:
            return [Draft(("spec", "containerPatches"), 531, "make these changes in the roles' templates")]
    return []


def _of_annotations(given: dict[str, str], path: _Path) -> Iterator[Draft]:
    if given.get(labels.DISCOVERY_VERSION) not in (None, "", "v1alpha1"):
        instead = 'the discovery file lists every instance, as "v1alpha1" does'
        yield Draft((*path, labels.DISCOVERY_VERSION), 576, instead)


def _of_group(spec: GroupSpec, path: _Path) -> Iterator[Draft]:
    if spec.topology_policy_required:
        yield Draft((*path, "topologyPolicyRequired"), 473, "apply the CoordinatedPolicy before the group")
    for index, role in enumerate(spec.roles):
        if role.lifecycle:
            instead = "nothing waits for a signal label, so use a preStop hook or a readiness gate"
            yield Draft((*path, "roles", index, "lifecycle"), 527, instead)
        for position, runtime in enumerate(role.engine_runtimes):
            where = (*path, "roles", index, "engineRuntimes", position)
            if runtime.component:
                yield Draft((*where, "component"), 531, "choose the pods with injectContainers")
            if runtime.target_containers:
                yield Draft(
                    (*where, "targetContainers"), 531, "use containers, or change the role's template"
                )


def _of_policy(policy: CoordinatedPolicy) -> Iterator[Draft]:
    for index, rule in enumerate(policy.spec.policies):
        strategy, path = rule.strategy, ("spec", "policies", index)
        scaling, update = strategy.scaling, strategy.rolling_update
        gang = strategy.scheduling and strategy.scheduling.gang
        fields = (
            (rule.segment, ("segment",), "keep roles in proportion with maxSkew or matchRevisions"),
            (scaling and scaling.seg_batch_size, ("strategy", "scaling", "segBatchSize"), "use maxSkew"),
            (scaling and scaling.scaling_adapter.enable, ("strategy", "scaling", "scalingAdapter"), _BY_ROLE),
            (
                gang and gang.min_segments,
                ("strategy", "scheduling", "gang", "minSegments"),
                "use minReplicas",
            ),
            (
                update and update.max_surge is not None,
                ("strategy", "rollingUpdate", "maxSurge"),
                "set it on the roles",
            ),
        )
        yield from (Draft((*path, *field), 543, instead) for is_used, field, instead in fields if is_used)
