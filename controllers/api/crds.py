"""The one source of our CustomResourceDefinitions."""

from understudy.controllers.api.adapter import ScalingAdapter
from understudy.controllers.api.group import RoleBasedGroup
from understudy.controllers.api.groupset import RoleBasedGroupSet
from understudy.controllers.api.policy import CoordinatedPolicy
from understudy.controllers.api.profile import EngineRuntimeProfile
from understudy.controllers.api.surge import Surge
from understudy.controllers.api.warmup import Warmup
from understudy.runtime.crds import AGE, Column, Scale, condition_column, definition
from understudy.runtime.objects import Json

INSTALL_COMMAND = "understudy crds | kubectl apply --server-side --field-manager=understudy -f -"
"""Under its own manager, it conflicts with another operator's CRDs instead of replacing them."""

_READY = condition_column("Ready")
# The message, since a reason outlives the stall and would still show when the condition is False.
_STALLED = condition_column("Stalled", "message")


def definitions() -> list[Json]:
    return [
        definition(
            RoleBasedGroup,
            short_names=["rbg"],
            starts_unobserved=True,
            columns=[
                _READY,
                Column("State", ".status.state"),
                Column("Instances", ".status.readyInstances"),
                _STALLED,
                AGE,
            ],
        ),
        definition(
            RoleBasedGroupSet,
            short_names=["rbgs"],
            starts_unobserved=True,
            scale=Scale(selector=".status.selector"),
            columns=[
                Column("Desired", ".spec.replicas", "integer"),
                Column("Ready", ".status.readyReplicas", "integer"),
                Column("Updated", ".status.updatedReplicas", "integer"),
                _STALLED,
                AGE,
            ],
        ),
        definition(
            ScalingAdapter,
            short_names=["rbgsa"],
            scale=Scale(selector=".status.selector"),
            columns=[
                Column("Phase", ".status.phase"),
                Column("Replicas", ".status.replicas", "integer"),
                Column("Ready_Replicas", ".status.readyReplicas", "integer"),
                _STALLED,
                AGE,
            ],
        ),
        definition(CoordinatedPolicy, short_names=["cpolicy"], columns=[_READY, _STALLED, AGE]),
        definition(EngineRuntimeProfile, columns=[Column("Strategy", ".spec.updateStrategy"), AGE]),
        definition(
            Warmup,
            short_names=["rbgwarmup"],
            columns=[
                Column("Phase", ".status.phase"),
                Column("Desired", ".status.desired", "integer"),
                Column("Succeeded", ".status.succeeded", "integer"),
                Column("Failed", ".status.failed", "integer"),
                _STALLED,
                AGE,
            ],
        ),
        definition(
            Surge,
            scale=Scale(),
            columns=[
                Column("Kind", ".spec.workload.kind", wide=True),
                Column("Workload", ".spec.workload.name"),
                Column("Pod", ".spec.pod.name", wide=True),
                Column("Node", ".spec.node"),
                Column("Phase", ".status.phase"),
                Column("Reason", ".status.reason"),
                Column("Message", ".status.message", wide=True),
                AGE,
            ],
        ),
    ]
