"""Runs the installed `understudy` command."""

import os
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.support.operators import UNDERSTUDY

UPSTREAM = Path(__file__).parents[3] / "shared" / "rbg-examples"
needs_upstream = pytest.mark.skipif(not UPSTREAM.is_dir(), reason="no copy of upstream's example manifests")
_ASCII_LOCALE = os.environ | {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}


class Result(NamedTuple):
    code: int
    out: str
    err: str


def understudy(*args, input="", cwd=None, command=UNDERSTUDY):
    data = input.encode() if isinstance(input, str) else input
    done = subprocess.run(
        [command, *map(str, args)], input=data, capture_output=True, cwd=cwd, env=_ASCII_LOCALE, timeout=120
    )
    assert b"Traceback" not in done.stderr, done.stderr.decode()
    return Result(done.returncode, done.stdout.decode(), done.stderr.decode())
