"""Groups under topology constraints, and where their pods have ended up."""

from collections import defaultdict

from tests.support import groups, specs
from tests.support.fleets import gpu_template
from understudy.controllers.api import labels

RACK, BLOCK = "example.com/rack", "example.com/block"


def packed(name="engine", replicas=1, size=2, gpus=1, pod=None, pack=None, **fields):
    """A role whose instances each require one rack, unless `pack` says otherwise."""
    pack = {"required": RACK} if pack is None else pack
    constraint = {"instanceTopologyConstraint": {"pack": pack}} if pack else {}
    return groups.role(name, replicas, size, pod or gpu_template(gpus), **constraint, **fields)


def colocating(name="demo", **rules):
    """A policy. Each rule is its roles, and then its `pack`."""
    policies = [
        {"name": rule, "roles": roles, "strategy": {"scheduling": {"topologyConstraint": {"pack": pack}}}}
        for rule, (roles, pack) in rules.items()
    ]
    return specs.manifest(name=name) | {"kind": "CoordinatedPolicy", "spec": {"policies": policies}}


def whereabouts(pods, nodes, level=RACK):
    """For each instance, the sorted domains of its pods, with `-` for one that has no node."""
    domains = {node["metadata"]["name"]: node["metadata"]["labels"].get(level, "?") for node in nodes}
    found = defaultdict(list)
    for pod in pods:
        if instance := pod["metadata"].get("labels", {}).get(labels.INSTANCE_NAME):
            found[instance].append(domains.get(pod["spec"].get("nodeName"), "-"))
    return {instance: "".join(sorted(each)) for instance, each in sorted(found.items())}
