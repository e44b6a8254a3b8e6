"""Running programs, with a failure that shows what they printed."""

import subprocess
import time
from pathlib import Path

ISOLATE = ("bash", Path(__file__).with_name("isolate.sh"))
_STARTED = time.monotonic()


def run(*command: str | Path) -> str:
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=1800)
    if result.returncode:
        raise AssertionError(f"{' '.join(map(str, command))} failed:\n{result.stdout}{result.stderr}")
    return result.stdout


def report(text: str) -> None:
    print(f"{time.monotonic() - _STARTED:5.0f} s  {text}", flush=True)
