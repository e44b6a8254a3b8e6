"""The annotations by which a person pauses, suspends or restarts a group or a set, or has it pre-pull.

They are no part of the spec, so whoever applies the manifest neither reverts them nor conflicts with them,
and none of them enters a revision's hash.
"""

from collections.abc import Mapping
from datetime import UTC, datetime
from functools import lru_cache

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
SET_RESTART_ASKED = OWN_PREFIX + "set-restart-asked"
"""On a set's group, without waiting for its turn: the latest time in the set's `RESTART`, for new pods."""

PRE_PULL = OWN_PREFIX + "pre-pull"
"""On a group: with `"true"`, a rollout begins only once warmups have pulled its new images."""

RESTARTED_FOR = OWN_PREFIX + "restarted-for"
"""On a pod: the latest of those times when it was created. They are never compared with a clock."""

# The reasons of `Ready`, which is False, while a group or a set is suspended.
STOPPING = "Suspending"
STOPPED = "Suspended"

Restarts = Mapping[str, datetime]
"""By what is to restart: `ROLE`, `ROLE/INSTANCE`, or the empty string for everything."""


def is_paused(obj: Object) -> bool:
    return obj.metadata.annotations.get(PAUSED) == "true"


def is_suspended(obj: Object) -> bool:
    return obj.metadata.annotations.get(SUSPENDED) == "true"


def of(obj: Object) -> dict[str, str]:
    annotations = obj.metadata.annotations
    return {key: annotations[key] for key in ALL if key in annotations}


def for_members(groupset: Object, template: Mapping[str, str]) -> dict[str, str]:
    """The annotations of a set's groups. A restart in the template must also take them in turn."""
    own = of(groupset)
    annotations = {key: value for key, value in {**template, **own}.items() if key != RESTART}
    restarts = ",".join(filter(None, (template.get(RESTART), own.get(RESTART))))
    if restarts:
        annotations[SET_RESTART] = restarts
    if times := parse_restarts(restarts):
        annotations[SET_RESTART_ASKED] = format_time(max(times.values()))
    return annotations


def restarts_of(obj: Object) -> Restarts:
    """Its own and its set's. An annotation that cannot be read asks for nothing."""
    texts = (obj.metadata.annotations.get(key, "") for key in (RESTART, SET_RESTART))
    return parse_restarts(",".join(filter(parse_restarts, texts))) or {}


def latest_restart(obj: Object) -> datetime | None:
    """What new pods are marked with. It includes a request that has yet to get its turn."""
    coming = parse_restarts(obj.metadata.annotations.get(SET_RESTART_ASKED, "")) or {}
    return max((*restarts_of(obj).values(), *coming.values()), default=None)


@lru_cache(maxsize=1024)
def parse_restarts(text: str) -> Restarts | None:
    found: dict[str, datetime] = {}
    for entry in filter(None, map(str.strip, text.split(","))):
        scope, _, when = map(str.strip, entry.rpartition("="))
        if (time := parse_time(when)) is None:
            return None
        found[scope] = max(time, found.get(scope, time))
    return found


def format_restarts(restarts: Restarts) -> str:
    return ",".join(f"{scope}={format_time(time)}".removeprefix("=") for scope, time in restarts.items())


def parse_time(text: str) -> datetime | None:
    try:
        time = datetime.fromisoformat(text)
        return time.replace(tzinfo=time.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError):
        return None


def format_time(time: datetime) -> str:
    return time.isoformat().replace("+00:00", "Z")


def mistakes(annotations: Mapping[str, str]) -> dict[str, str]:
    """What is wrong with each of these annotations that cannot be read, and so has no effect."""
    found = {}
    for key in (PAUSED, SUSPENDED, PRE_PULL):
        if annotations.get(key, "") not in ("true", "false", ""):
            found[key] = 'use "true" or "false"'
    for key in (RESTART, SET_RESTART):
        if key in annotations and parse_restarts(annotations[key]) is None:
            found[key] = "use a time such as 2030-01-31T09:00:00Z, or ROLE=TIME"
    return found
