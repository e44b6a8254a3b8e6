"""A scenario of `python -m bench`, run as a user runs it."""

import subprocess
import sys

from bench.options import ROOT
from bench.results import Results


def run_scenario(name, folder, *sizes):
    """The figures of its one run, and the report that it printed."""
    saved = folder / "results.json"
    command = [sys.executable, "-m", "bench", name, *sizes, f"--results={saved}"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    [run] = Results.load(saved).runs[name]
    return run, done.stdout
