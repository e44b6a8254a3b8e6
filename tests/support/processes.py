"""Finds what a program left running."""

from contextlib import suppress
from pathlib import Path


def processes_using(directory):
    """The ids of the processes whose working directory is, or was, under `directory`."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # It has just ended, or is not ours.
            if (process / "cwd").readlink().is_relative_to(directory):
                found.append(int(process.name))
    return found
