"""Manifests that use each field of upstream's drafts which we do not serve."""

from tests.support.groups import policy
from tests.support.scaling import adapter, groupset, preload, warmup
from tests.support.specs import manifest, standalone
from understudy.controllers.api import labels

_PATCH = {"jsonPatch": {"op": "add", "path": "/env/-", "value": {"name": "A", "value": "1"}}}
_RUNTIME_FIELDS = {"component": "web", "targetContainers": [{"name": "main", "extraPatches": [_PATCH]}]}
_LIFECYCLE = {"preDelete": {"signalLabels": {"example.com/drain": "true"}}}


def plain_group(profile):
    return manifest(standalone(engineRuntimes=[{"profileName": profile}]))


def drafted(profile):
    """Each manifest, with the fields that must be named. The profile comes first."""
    role = standalone(lifecycle=_LIFECYCLE, engineRuntimes=[{"profileName": profile, **_RUNTIME_FIELDS}])
    compact = {labels.DISCOVERY_VERSION: "v1"}
    segments = policy(
        ["web"],
        scaling={"segBatchSize": 1, "scalingAdapter": {"enable": True}},
        rollingUpdate={"maxSurge": 0},
    )
    segments["spec"]["policies"][0]["segment"] = {"web": 1}
    gang = policy(["web"], name="absent", scheduling={"gang": {"minSegments": 1}})
    scaler = adapter("scaler")
    scaler["spec"]["scaleTargetRef"]["segment"] = "rule"
    of_group = [
        "lifecycle",
        "component",
        "targetContainers",
        "topologyPolicyRequired",
        "discovery-config-version",
    ]
    return [
        (
            manifest(name=profile)
            | {"kind": "ClusterEngineRuntimeProfile", "spec": {"containerPatches": [_PATCH]}},
            ["containerPatches"],
        ),
        (manifest(role, annotations=compact, topologyPolicyRequired=True), of_group),
        (
            groupset(
                role,
                replicas=1,
                template={"annotations": compact},
                group_spec={"topologyPolicyRequired": True},
            ),
            of_group,
        ),
        (segments, ["segment", "segBatchSize", "scalingAdapter", "maxSurge"]),
        (gang, ["minSegments"]),
        (scaler, ["segment"]),
        (warmup(mode="Continuous", targetNodes={"nodeSelector": {"no": "node"}, **preload("a")}), ["mode"]),
    ]
