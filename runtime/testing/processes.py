"""Child processes, ports and a temporary directory that do not outlive their parent, however it ends."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self


class Process(subprocess.Popen[bytes]):
    """A child whose output goes to the file `log`."""

    log: Path

    def output(self, last: int | None = None) -> str:
        lines = self.log.read_text(errors="replace").splitlines()
        return "\n".join(lines[-last:] if last else lines)

    def end(self) -> None:
        self.kill()
        self.wait()


class Workspace:
    """Owns a private directory and a process group.

    The group is led by a janitor that waits for the end of a pipe from this process, so it cleans up even
    after SIGKILL. Ctrl-C reaches only this process, which can then stop its children in its own order.
    """

    def __init__(self) -> None:
        self.directory = Path(tempfile.mkdtemp(prefix="understudy-"))
        self._janitor = subprocess.Popen(
            [sys.executable, "-I", "-S", __file__, self.directory],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        self._children: list[Process] = []
        self._reservations: list[socket.socket] = []

    def spawn(
        self, name: str, command: Sequence[str | Path], env: Mapping[str, str] | None = None
    ) -> Process:
        """Starts `command` in the directory, appending its output to `<name>.log`."""
        log = self.directory / f"{name}.log"
        with log.open("ab") as output:
            process = Process(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=self.directory,
                env={**os.environ, "TMPDIR": str(self.directory), **(env or {})},
                process_group=self._janitor.pid,
            )
        process.log = log
        self._children.append(process)
        return process

    def reserve_port(self) -> int:
        """A loopback port that the kernel gives nobody else, even while its server restarts.

        A server that sets SO_REUSEADDR, as Go and asyncio do, can listen on it, because we never do.
        """
        reservation = socket.socket()
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind(("127.0.0.1", 0))
        self._reservations.append(reservation)
        return int(reservation.getsockname()[1])

    def close(self) -> None:
        if self._janitor.returncode is not None:
            return
        for child in reversed(self._children):
            child.end()
        for reservation in self._reservations:
            reservation.close()
        shutil.rmtree(self.directory, ignore_errors=True)
        os.killpg(self._janitor.pid, signal.SIGKILL)
        self._janitor.communicate()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _clean_up_after_parent(directory: Path) -> None:
    # A group with a stopped member is sent SIGHUP when it is orphaned.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    sys.stdin.read()
    group = os.getpgrp()
    if os.fork():
        os.wait()
        return
    os.setsid()  # Out of the group, to survive killing it.
    os.killpg(group, signal.SIGKILL)
    for _ in range(50):  # A dying process may still create a file.
        shutil.rmtree(directory, ignore_errors=True)
        if not directory.exists():
            return
        time.sleep(0.1)


if __name__ == "__main__":
    _clean_up_after_parent(Path(sys.argv[1]))
