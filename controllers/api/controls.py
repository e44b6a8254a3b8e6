"""The annotations by which a person pauses, suspends or restarts a group or a set.

They are no part of the spec, so whoever applies the manifest neither reverts them nor conflicts with them,
and none of them enters a revision's hash.
"""

from understudy.controllers.api.labels import OWN_PREFIX
from understudy.runtime.objects import Object

PAUSED = OWN_PREFIX + "paused"
"""`"true"` holds the rollout of every role. A set copies it to its groups."""
SUSPENDED = OWN_PREFIX + "suspended"
"""`"true"` stops every pod. A set copies it to its groups."""
RESTART = OWN_PREFIX + "restart"
"""When restarts were asked for, as `TIME,ROLE=TIME,ROLE/INSTANCE=TIME`, with any of these left out."""
SET_RESTART = OWN_PREFIX + "set-restart"
"""On a set's group: the set's `RESTART`, from when that group's turn came."""
ALL = (PAUSED, SUSPENDED, RESTART, SET_RESTART)

# The reasons of `Ready`, which is False, while a group or a set is suspended.
STOPPING = "Suspending"
STOPPED = "Suspended"


def is_paused(obj: Object) -> bool:
    return obj.metadata.annotations.get(PAUSED) == "true"


def is_suspended(obj: Object) -> bool:
    return obj.metadata.annotations.get(SUSPENDED) == "true"


def of(obj: Object) -> dict[str, str]:
    annotations = obj.metadata.annotations
    return {key: annotations[key] for key in ALL if key in annotations}
