"""`/metrics`, `/healthz` and `/readyz`."""

import os
import ssl
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager

import anyio
from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from understudy.metrics.exposition import exposition
from understudy.runtime.errors import SetupError
from understudy.runtime.host.flags import Address
from understudy.runtime.host.manager import Manager


@asynccontextmanager
async def serving(
    address: Address,
    routes: Iterable[web.RouteDef],
    tls: ssl.SSLContext | None = None,
    largest_body: int = 2**20,
) -> AsyncIterator[None]:
    """Serves the routes for the length of the block. Raises SetupError if the address cannot be had."""
    app = web.Application(client_max_size=largest_body)
    app.add_routes(routes)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, address.host or None, address.port, ssl_context=tls).start()
        except OSError as error:
            why = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise SetupError(f"cannot listen on {address}: {why}") from error
        yield
    finally:
        with anyio.move_on_after(3, shield=True):
            await runner.cleanup()


@asynccontextmanager
async def probes_and_metrics(
    manager: Manager, *, probes: Address | None, metrics: Address | None
) -> AsyncIterator[None]:
    async def scrape(request: web.Request) -> web.Response:
        headers = {"Content-Type": CONTENT_TYPE_PLAIN_0_0_4}
        return web.Response(body=exposition(manager.registry), headers=headers)

    async def alive(request: web.Request) -> web.Response:
        # Always alive: a task that dies ends the process, and a restart fixes no readiness problem.
        return web.Response(text="ok\n")

    async def ready(request: web.Request) -> web.Response:
        problems = manager.problems()
        return web.Response(status=503 if problems else 200, text="\n".join(problems or ["ok"]) + "\n")

    routes: dict[Address, list[web.RouteDef]] = {}
    if metrics:
        routes.setdefault(metrics, []).append(web.get("/metrics", scrape))
    if probes:
        routes.setdefault(probes, []).extend([web.get("/healthz", alive), web.get("/readyz", ready)])
    async with AsyncExitStack() as servers:
        for address, served in routes.items():
            await servers.enter_async_context(serving(address, served))
        yield
