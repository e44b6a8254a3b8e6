"""Durations as annotations and flags give them."""

import re
from datetime import timedelta

_DURATION = re.compile(r"(?:([0-9]{1,6})h)?(?:([0-9]{1,6})m)?(?:([0-9]{1,6})s)?")


def parse_duration(text: str) -> timedelta:
    """Reads `90s`, `45m` or `1h30m`. Raises ValueError for anything else, and for zero."""
    match = _DURATION.fullmatch(text.strip())
    hours, minutes, seconds = (int(part or 0) for part in match.groups()) if match else (0, 0, 0)
    if not (hours or minutes or seconds):
        if match and match.lastindex:
            raise ValueError(f"{text[:40]!r} is too short: the least is 1s")
        raise ValueError(f"{text[:40]!r} is not a duration such as 90s, 45m or 1h30m")
    return timedelta(hours=hours, minutes=minutes, seconds=seconds)


def format_duration(duration: timedelta) -> str:
    minutes, seconds = divmod(int(duration.total_seconds()), 60)
    hours, minutes = divmod(minutes, 60)
    return "".join(
        f"{count}{unit}" for count, unit in ((hours, "h"), (minutes, "m"), (seconds, "s")) if count
    )
