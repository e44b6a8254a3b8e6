"""Runs the installed `understudy` command."""

import os
import subprocess
from typing import NamedTuple

from tests.support.operators import UNDERSTUDY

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
