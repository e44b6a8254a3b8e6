"""Waiting for a condition, with a failure that says what was seen last."""

import inspect
from collections.abc import Awaitable, Callable
from typing import TypeVar, overload

import anyio

T = TypeVar("T")


@overload
async def eventually(check: Callable[[], Awaitable[T | None]], what: str = "", timeout: float = 90) -> T: ...
@overload
async def eventually(check: Callable[[], T | None], what: str = "", timeout: float = 90) -> T: ...
async def eventually(check: Callable[[], object], what: str = "", timeout: float = 90) -> object:
    """Calls `check`, plain or async, until it returns something true, and returns that.

    An AssertionError or LookupError in it counts as "not yet". So a check that asserts must end in
    `return True`, or in the value that the caller wants.
    """
    deadline, pause = anyio.current_time() + timeout, 0.02
    while True:
        cause = None
        try:
            result = check()
            if inspect.isawaitable(result):
                result = await result
            if result:
                return result
        except (AssertionError, LookupError) as error:
            result = cause = error
        if anyio.current_time() > deadline:
            what = what or getattr(check, "__name__", "the condition")
            raise AssertionError(f"waited {timeout:g} s for {what}; last saw {result!r}") from cause
        await anyio.sleep(pause)
        pause = min(pause * 1.5, 0.25)
