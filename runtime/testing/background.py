"""Concurrency for tests, where a lone failure should read as itself and not as an ExceptionGroup."""

from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import anyio
from anyio.abc import TaskGroup

T = TypeVar("T")


@asynccontextmanager
async def task_group() -> AsyncIterator[TaskGroup]:
    try:
        async with anyio.create_task_group() as tasks:
            yield tasks
    except BaseExceptionGroup as group:
        if len(group.exceptions) > 1:
            raise
        error = group.exceptions[0]
        raise error from error.__cause__


@asynccontextmanager
async def running(task: Callable[..., Coroutine[Any, Any, object]]) -> AsyncIterator[None]:
    """Runs `task`, which must call `task_status.started()`, for the length of the block."""
    async with task_group() as tasks:
        await tasks.start(task)
        yield
        tasks.cancel_scope.cancel()


async def together(*work: Awaitable[T]) -> list[T]:
    """Awaits all at once, and returns the results in order. The first failure cancels the rest."""
    results: dict[int, T] = {}

    async def collect(index: int) -> None:
        results[index] = await work[index]

    async with task_group() as tasks:
        for index in range(len(work)):
            tasks.start_soon(collect, index)
    return [results[index] for index in range(len(work))]
