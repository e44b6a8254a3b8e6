"""What a developer waits for, with no cluster: `--help`, and unit tests on the fake cluster."""

import statistics
import sys
import time

import anyio

from bench.options import ROOT, UNDERSTUDY, Figures, Options


async def ours(options: Options) -> Figures:
    pytest = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "bench/hundred_tests.py"]
    return {"help_seconds": await _time([UNDERSTUDY, "--help"]), "fake_tests_seconds": await _time(pytest)}


async def _time(command: list[str]) -> float:
    """The median of three, so that one run may fill the bytecode and file caches."""
    times = []
    for _ in range(3):
        began = time.monotonic()
        await anyio.run_process(command, cwd=ROOT)
        times.append(time.monotonic() - began)
    return statistics.median(times)
