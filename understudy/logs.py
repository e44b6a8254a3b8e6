"""Reads the logs of many containers as one, in the order of the times that their nodes gave each line."""

import heapq
import math
import re
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import NamedTuple, NoReturn

import anyio

from understudy.controllers.api.controls import format_time
from understudy.controllers.api.core import Pod
from understudy.controllers.api.pod_parts import ContainerStatus
from understudy.printing import one_line
from understudy.runtime import errors
from understudy.runtime.errors import SetupError
from understudy.runtime.tasks import for_each

MOST_STREAMS = 500
"""Each is a connection, and a process commonly may have 1,024 files open."""
POLL_SECONDS = 1.0
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mKA]")
_TIME = re.compile(r"(\d{4}-\d\d-\d\dT[\d:.]+(?:Z|[+-]\d\d:\d\d))(?: |$)")
_NEVER = datetime.min.replace(tzinfo=UTC)

LogLines = Callable[..., AsyncGenerator[str, None]]
"""Takes a namespace, a pod's name, and the options of kr8s's `Pod.logs`."""


class Choice(NamedTuple):
    container: str | None = None
    previous: bool = False
    tail: int | None = None
    since: timedelta | None = None


class Line(NamedTuple):
    time: datetime
    source: str
    text: str


def shown(line: Line, *, with_time: bool) -> str:
    """A container must not be able to steer the terminal, or to pass its text off as another's."""
    text = "\t".join(map(one_line, _COLOUR.sub("", line.text).split("\t")))
    time = f"{line.time.astimezone(UTC):%Y-%m-%dT%H:%M:%S.%fZ} " if with_time else ""
    return f"[{line.source}] {time}{text}"


@dataclass
class _Log:
    """One container's, and how far it has been read."""

    pod: Pod
    status: ContainerStatus
    tail: int | None
    latest: datetime = _NEVER
    count_at_latest: int = 0
    is_open: bool = False
    finished: ContainerStatus | None = None
    """The state of the stopped container that has been read to its end."""
    failure: str = ""

    @property
    def source(self) -> str:
        is_alone = len(self.pod.spec.containers) + len(self.pod.spec.init_containers) == 1
        return self.pod.metadata.name + ("" if is_alone else f"/{self.status.name}")


class Reader:
    def __init__(
        self, log_lines: LogLines, choice: Choice, show: Callable[[Line], None], warn: Callable[[str], None]
    ) -> None:
        self._log_lines = log_lines
        self._choice = choice
        self._show = show
        self._warn = warn
        self._logs: dict[tuple[str, str], _Log] = {}

    async def merge(self, pods: Sequence[Pod]) -> bool:
        """Shows what has been logged so far. False if some of it could not be read."""
        if not (logs := self._update(pods, self._choice.tail)):
            raise SetupError(self._why_nothing(pods))
        await self._merge(logs)
        return not any(log.failure for log in logs)

    async def follow(self, pods: Sequence[Pod], find: Callable[[], Awaitable[Sequence[Pod]]]) -> NoReturn:
        """Shows what has been logged so far, and then each line as it comes."""
        if not (logs := self._update(pods, self._choice.tail)):
            self._warn(f"{self._why_nothing(pods)}; waiting")
        await self._merge(logs)
        problem = ""
        async with anyio.create_task_group() as tasks:
            while True:
                for log in logs:
                    if not log.is_open and log.finished != log.status:
                        log.is_open = True
                        tasks.start_soon(self._pass_on, log)
                await anyio.sleep(POLL_SECONDS)
                try:
                    logs, problem = self._update(await find(), None), ""
                except (errors.Unreachable, errors.Unavailable) as error:
                    if not problem:
                        self._warn(problem := f"new pods are not seen for now: {error}")
        raise AssertionError

    def _update(self, pods: Sequence[Pod], tail: int | None) -> list[_Log]:
        """`tail` is for the containers that are new to us."""
        known, self._logs = self._logs, {}
        for pod in pods:
            for status in self._containers_of(pod):
                key = pod.metadata.uid, status.name
                log = self._logs[key] = known.get(key) or _Log(pod, status, tail)
                if log.status.restart_count != status.restart_count:
                    log.tail = None
                log.status = status
        if len(self._logs) > MOST_STREAMS:
            raise SetupError(
                f"that is {len(self._logs)} containers, and at most {MOST_STREAMS} can be read at once; "
                "choose some with --role, --instance or --container"
            )
        return list(self._logs.values())

    def _containers_of(self, pod: Pod) -> Iterator[ContainerStatus]:
        """Those that have a log."""
        for status in (*pod.status.init_container_statuses, *pod.status.container_statuses):
            state = status.state
            has_ended = status.restart_count or (state.waiting and state.waiting.reason == "CrashLoopBackOff")
            has_log = has_ended or (not self._choice.previous and (state.running or state.terminated))
            if has_log and self._choice.container in (None, status.name):
                yield status

    def _why_nothing(self, pods: Sequence[Pod]) -> str:
        names = sorted({c.name for pod in pods for c in (*pod.spec.init_containers, *pod.spec.containers)})
        if not pods:
            return "there are no such pods"
        if self._choice.container not in (None, *names):
            return f'no pod has a container "{self._choice.container}"; they have {", ".join(names)}'
        if self._choice.previous:
            return "no container has restarted, and the log of a pod that was replaced has gone with it"
        return "no container has started yet"

    async def _merge(self, logs: Sequence[_Log]) -> None:
        """Holds one line of each, however long the logs are."""
        heads: list[tuple[Line, int]] = []
        async with AsyncExitStack() as stack:
            streams = [await stack.enter_async_context(aclosing(self._read(log))) for log in logs]

            async def read_next(index: int) -> None:
                if line := await anext(streams[index], None):
                    heapq.heappush(heads, (line, index))

            await for_each(range(len(streams)), read_next)
            while heads:
                line, index = heapq.heappop(heads)
                self._show(line)
                await read_next(index)

    async def _pass_on(self, log: _Log) -> None:
        async with aclosing(self._read(log, follow=True)) as lines:
            async for line in lines:
                self._show(line)
        log.is_open = False

    async def _read(self, log: _Log, *, follow: bool = False) -> AsyncGenerator[Line, None]:
        """The lines that have not been read before."""
        meta, status, since = log.pod.metadata, log.status, self._choice.since
        start: dict[str, object]
        if log.latest == _NEVER:
            start = {"tail_lines": log.tail, "since_seconds": since and math.ceil(since.total_seconds())}
        else:  # the server takes whole seconds, so some lines come again
            start = {"since_time": format_time(log.latest.astimezone(UTC).replace(microsecond=0))}
        lines = self._log_lines(
            meta.namespace,
            meta.name,
            container=status.name,
            previous=self._choice.previous,
            follow=follow,
            timestamps=True,
            **start,
        )
        time, repeated = _NEVER, log.count_at_latest
        try:
            async with aclosing(lines):
                async for text in lines:
                    # A carriage return, as in a progress bar, begins a line that has no time of its own.
                    time, text = _timed(text, time)
                    if time == log.latest and (repeated := repeated - 1) >= 0:
                        continue
                    if time > log.latest:
                        log.latest, log.count_at_latest, repeated = time, 0, 0
                    elif time < log.latest and "since_time" in start and repeated > 0:
                        continue
                    log.count_at_latest += time == log.latest
                    yield Line(time, log.source, text)
        except errors.Forbidden:
            raise
        except errors.NotFound:
            pass  # the pod has gone
        except errors.KubeError as error:
            if not log.failure:
                self._warn(f"{log.source}: {error}")
            log.failure = str(error)
        else:
            log.failure, log.finished = "", None if status.state.running else status


def _timed(text: str, otherwise: datetime) -> tuple[datetime, str]:
    if found := _TIME.match(text):
        try:
            return datetime.fromisoformat(found[1]), text[found.end() :]
        except ValueError:
            pass
    return otherwise, text
