"""Steady requests through a Service, each on a new connection and never retried."""

from dataclasses import dataclass, field

import aiohttp
import anyio

_PAUSE_SECONDS = 0.05
_MOST_REQUESTS = 30_000


@dataclass
class Traffic:
    url: str
    answered: int = 0
    failures: list[str] = field(default_factory=list)

    async def send(self) -> None:
        for _ in range(_MOST_REQUESTS):
            if failure := await self.failure():
                self.failures.append(failure)
            else:
                self.answered += 1
            await anyio.sleep(_PAUSE_SECONDS)
        raise AssertionError(f"the scenario outlasted {_MOST_REQUESTS} requests")

    async def is_served(self) -> bool:
        return await self.failure() is None

    async def failure(self) -> str | None:
        try:
            async with aiohttp.request("GET", self.url, timeout=aiohttp.ClientTimeout(total=5)) as response:
                body = await response.text()
        except (aiohttp.ClientError, TimeoutError) as error:
            return repr(error)
        return None if (response.status, body) == (200, "ok\n") else f"{response.status} {body!r}"
