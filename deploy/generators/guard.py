"""What stops `kubectl apply`, which runs none of the chart's checks, from overwriting sgl-project/rbg's CRDs.

It is a webhook configuration and not a ValidatingAdmissionPolicy, because the API server takes up to a second
to load a new policy, and the CRDs follow in the same apply.
"""

from understudy.runtime.objects import Json

NAME = "understudy-adopt-first"
LABEL = "understudy.dev/guarded"
"""Only the CRDs in deploy/ have it, so the guard lets `understudy adopt` write its own."""

_THEIR_ANNOTATION = "controller-gen.kubebuilder.io/version"
_MESSAGE = (
    "sgl-project/rbg still owns this CRD, which was left as it is. Run `understudy adopt` first; "
    "see docs/from-rbg.md"
)
_IS_THEIRS = (
    f"has(oldObject.metadata.annotations) && '{_THEIR_ANNOTATION}' in oldObject.metadata.annotations && "
    f"!(has(oldObject.metadata.labels) && '{LABEL}' in oldObject.metadata.labels)"
)


def guarded(crds: list[Json]) -> list[Json]:
    """The guard, and then the CRDs with its label."""
    return [_guard(), *(crd | {"metadata": crd["metadata"] | {"labels": {LABEL: "true"}}} for crd in crds)]


def _guard() -> Json:
    webhook = {
        "name": "adopt-first.understudy.dev",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "failurePolicy": "Fail",
        "objectSelector": {"matchLabels": {LABEL: "true"}},
        "rules": [
            {
                "apiGroups": ["apiextensions.k8s.io"],
                "apiVersions": ["v1"],
                "resources": ["customresourcedefinitions"],
                "operations": ["UPDATE"],
                "scope": "Cluster",
            }
        ],
        # A false condition lets a request pass. Otherwise one that cannot be evaluated refuses it, and is
        # quoted in the answer. So the Service is never called, and need not exist.
        "matchConditions": [
            {"name": "is-theirs", "expression": _IS_THEIRS},
            {"name": "refuse", "expression": f"{{'': true}}['{_MESSAGE}']"},
        ],
        "clientConfig": {"service": {"name": "never-called", "namespace": "kube-system"}},
    }
    annotations = {
        "argocd.argoproj.io/sync-wave": "-1",
        "admissions.enforcer/disabled": "true",  # or AKS edits the webhook
    }
    return {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": NAME, "annotations": annotations},
        "webhooks": [webhook],
    }
