"""Groups for the tests of the group controller, on the fake cluster and the real one alike."""

from collections import Counter

from tests.support.objects import template
from tests.support.specs import leader_worker, manifest, standalone
from understudy.controllers.api import labels
from understudy.runtime.testing.recorder import is_serving

GROUPS = "rolebasedgroups"
STATELESS = {labels.INSTANCE_PATTERN: "Stateless"}
NO_EXTRA = {"maxUnavailable": 1}
"""With this rollingUpdate, a role of one is replaced where it is."""


def pod_template(image="engine:1", version=None, annotations=None, **container):
    """A change of `version` needs new pods, while one of `image` can be made in place."""
    body = template(image, annotations=annotations)
    body["spec"]["containers"][0] |= container
    if version is not None:
        body["spec"]["containers"][0]["env"] = [{"name": "VERSION", "value": str(version)}]
    return body


def role(name="engine", replicas=1, size=1, pod=None, update=None, pattern=None, **fields):
    """Standalone at size 1, otherwise a leader and workers. `update` is its rollingUpdate."""
    fields["replicas"] = replicas
    if update is not None:
        fields["rolloutStrategy"] = {"rollingUpdate": update}
    pod = pod or pod_template()
    if size == 1:
        return standalone(name, pod, **fields)
    return leader_worker(name, size, {"template": pod, **(pattern or {})}, **fields)


def nine_pods(version=1, **options):
    """Prefill and decode, each two instances of two pods, and a router that depends on both."""
    pod = pod_template(version=version)
    engines = (role(name, 2, 2, pod) for name in ("prefill", "decode"))
    return manifest(*engines, role("router", pod=pod, dependencies=["prefill", "decode"]), **options)


def policy(roles, name="demo", **strategy):
    return {
        **manifest(name=name),
        "kind": "CoordinatedPolicy",
        "spec": {"policies": [{"name": "rule", "roles": roles, "strategy": strategy}]},
    }


def ready_instances(pods, size):
    """The names of the instances that have `size` Ready pods, from pods as dicts."""
    counts = Counter(pod["metadata"]["labels"][labels.INSTANCE_NAME] for pod in pods if is_serving(pod))
    return sorted(name for name, count in counts.items() if count == size)
