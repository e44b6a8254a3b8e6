"""Checks the feature annotations, so that none is ever ignored in silence."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from understudy.controllers.api import labels, ordinals
from understudy.controllers.api.labels import DOMAIN, LABEL_KEY
from understudy.controllers.rbg.problems import Path, Problem, near_miss, quoted
from understudy.controllers.rbg.template import topology

NATIVE_WORKLOAD = "workloads.x-k8s.io/v1alpha2/RoleInstanceSet"
_WORKLOAD_REMEDIES = {
    "apps/v1/StatefulSet": "remove this annotation: pods keep their ordinal names and their Service",
    "apps/v1/Deployment": f"replace this annotation with {labels.INSTANCE_PATTERN}: Stateless",
    "leaderworkerset.x-k8s.io/v1/LeaderWorkerSet": (
        "remove this annotation, and read RBG_LWP_* in place of the LWS_* variables"
    ),
}


class _Value(NamedTuple):
    pattern: str
    wanted: str


def _one_of(*values: str) -> _Value:
    return _Value("|".join(values), " or ".join(quoted(value) for value in values))


_ANY = _Value(r"(?s:.*)", "anything")
_BOOLEAN = _one_of("true", "false")
_OBJECT_NAME = _Value(DOMAIN, "an object's name")

Known = Mapping[str, _Value]

ON_GROUP: Known = {
    **dict.fromkeys(topology.GROUP_KEYS, _Value(LABEL_KEY, "the key of a node label")),
    labels.GANG: _BOOLEAN,
    labels.GANG_TIMEOUT: _Value(r"[1-9]\d{0,8}", "a number of seconds"),
    labels.GANG_VOLCANO_QUEUE: _OBJECT_NAME,
    labels.GANG_VOLCANO_PRIORITY: _OBJECT_NAME,
    # Upstream's operator sets it, so exported manifests have it. Both values mean the same to us.
    labels.DISCOVERY_MODE: _one_of("refine", "legacy"),
    labels.DISCOVERY_VERSION: _ANY,
}
ON_ROLE: Known = {
    labels.WORKLOAD_TYPE: _Value(re.escape(NATIVE_WORKLOAD), quoted(NATIVE_WORKLOAD)),
    labels.INSTANCE_PATTERN: _one_of("Stateful", "Stateless"),
    labels.EXCLUDED_ORDINALS: _ANY,
    labels.INSTANCE_GANG: _BOOLEAN,
    labels.INPLACE_SCHEDULING: _one_of("Preferred", "Required"),
    labels.INPLACE_GRANULARITY: _one_of("Pod", "Component"),
    labels.INPLACE_AVOID: _Value(rf" *{LABEL_KEY}( *, *{LABEL_KEY})*[ ,]*", "node label keys, with commas"),
}
ON_POD: Known = {
    labels.RESTART_TRIGGER_POLICY: _one_of("Inherit", "Ignore"),
    **dict.fromkeys(topology.OPT_OUT_KEYS, _ANY),
    **dict.fromkeys((labels.PORT_ALLOCATOR, labels.COMPONENT_DISCOVERY, labels.COMPONENT_DEPENDS_ON), _ANY),
}
_PLACES = {
    "the group's metadata.annotations": ON_GROUP,
    "a role's annotations": ON_ROLE,
    "a pod template's metadata.annotations": ON_POD,
}


def bad_value(key: str, value: str, known: Known, path: Path) -> Iterator[Problem]:
    """An empty value counts as unset, as templating tools often leave one."""
    if key == labels.WORKLOAD_TYPE and value in _WORKLOAD_REMEDIES:
        message = f"the deprecated workload type {value} is not served, since a group owns its pods directly"
        yield Problem(path, "DeprecatedWorkloadType", message, _WORKLOAD_REMEDIES[value])
    elif key == labels.EXCLUDED_ORDINALS and key in known:
        try:
            ordinals.parse(value)
        except ValueError as entry:
            message = f"{quoted(entry)} is neither an ordinal nor an ascending range of them"
            yield Problem(path, "InvalidAnnotation", message, 'write them as in "1,3,8-10"')
    elif value and key in known and not re.fullmatch(known[key].pattern, value, re.ASCII):
        yield Problem(path, "InvalidAnnotation", f"{quoted(value)} is not valid", f"use {known[key].wanted}")


def unread(key: str, known: Known, path: Path) -> Iterator[Problem]:
    """A key under one of our prefixes that nothing reads in this place."""
    if key in known or not key.startswith((labels.PREFIX, labels.OLD_PREFIX)):
        return
    if place := next((place for place, keys in _PLACES.items() if key in keys), ""):
        yield Problem(path, "NoEffect", "this annotation is not read here", f"move it to {place}")
        return
    yield Problem(path, "NoEffect", "no feature reads this annotation", near_miss(key, known) or "remove it")
