"""Has the API server refuse some requests for the CRDs that we share with upstream.

A guard is a webhook configuration and not a ValidatingAdmissionPolicy, because the API server takes up to a
second to load a new policy.
"""

import json
from collections.abc import Iterable

from understudy.runtime.objects import Json

KEEP_CRDS = "understudy-keep-crds"


def against_deleting(crd_names: Iterable[str]) -> Json:
    """Upstream's manifest lists these CRDs, so deleting it after a takeover would take every group along."""
    message = (
        "Understudy uses this CRD now, and deleting the CRDs would delete every group and its pods. "
        f"If you mean to, first run: kubectl delete validatingwebhookconfiguration {KEEP_CRDS}"
    )
    is_shared = f"oldObject.metadata.name in {json.dumps(sorted(crd_names))}"
    return guard(KEEP_CRDS, "DELETE", ("is-shared", is_shared), message)


def guard(name: str, operation: str, when: tuple[str, str], message: str, **selectors: Json) -> Json:
    """`when` is the name and the CEL expression of the condition on which it refuses."""
    webhook = {
        "name": f"{name.removeprefix('understudy-')}.understudy.dev",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "failurePolicy": "Fail",
        **selectors,
        "rules": [
            {
                "apiGroups": ["apiextensions.k8s.io"],
                "apiVersions": ["v1"],
                "resources": ["customresourcedefinitions"],
                "operations": [operation],
                "scope": "Cluster",
            }
        ],
        # A false condition lets a request pass. Otherwise one that cannot be evaluated refuses it, and is
        # quoted in the answer. So the Service is never called, and need not exist.
        "matchConditions": [
            {"name": when[0], "expression": when[1]},
            {"name": "refuse", "expression": f"{{'': true}}['{message}']"},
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
        "metadata": {"name": name, "annotations": annotations},
        "webhooks": [webhook],
    }
