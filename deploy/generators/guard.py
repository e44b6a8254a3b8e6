"""What stops `kubectl apply`, which skips the chart's checks, from overwriting sgl-project/rbg's CRDs."""

from understudy.adoption.guards import guard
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
    selector = {"matchLabels": {LABEL: "true"}}
    first = guard(NAME, "UPDATE", ("is-theirs", _IS_THEIRS), _MESSAGE, objectSelector=selector)
    return [first, *(crd | {"metadata": crd["metadata"] | {"labels": {LABEL: "true"}}} for crd in crds)]
