"""Every run's figures, as saved in a JSON file."""

import json
import math
import os
import platform
import statistics
import subprocess
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from bench.options import ROOT, Figures


@dataclass
class Results:
    runs: dict[str, list[Figures]] = field(default_factory=dict)
    """By scenario. A peer's is named like `fleet-peer`."""
    machines: dict[str, str] = field(default_factory=dict)
    """By scenario: where, when and on which commit it ran."""

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls(**json.loads(path.read_text())) if path.exists() else cls()

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(asdict(self), indent=1) + "\n")

    def median(self, scenario: str, figure: str) -> float:
        """NaN if it was not measured, and so is whatever is computed from it."""
        values = [run[figure] for run in self.runs.get(scenario, ()) if figure in run]
        return statistics.median(values) if values else math.nan


def describe_machine() -> str:
    lines = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
    cpu = {name.strip(): value.strip() for name, _, value in lines}.get("model name", platform.machine())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    commit = subprocess.check_output(["git", "rev-parse", "--short", "HEAD"], cwd=ROOT, text=True).strip()
    return (
        f"{len(os.sched_getaffinity(0))} cores ({cpu}), {memory:.0f} GiB, "
        f"Python {platform.python_version()}, commit {commit}, {datetime.now(UTC):%Y-%m-%d}"
    )
