"""Fleet's floor: a script that sends the operator's recorded writes again, and decides nothing."""

import re
from collections.abc import Sequence

import anyio
import msgspec

from bench.groups import KIND, Fleet, fleet
from bench.options import Figures, Options
from bench.rig import Rig, rig
from understudy.controllers.api.crds import definitions
from understudy.runtime.tasks import for_each
from understudy.runtime.testing.api import ApiError
from understudy.runtime.testing.fake.calls import Call
from understudy.runtime.testing.proxy import fault_proxy

_UID = re.compile(rb"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_GUARDS = ("uid", "resourceVersion")
_NAME_POLL = 0.05


async def ours(options: Options) -> Figures:
    recorded, old_uids = await _record(options)
    async with rig(definitions(), options) as bench, fleet(bench, options.groups) as groups:
        for step, calls in recorded.items():
            async with bench.step(step):
                await _begin(groups, step)
                new_uids = await _uids(bench)
                await _send(bench, calls, {old_uids[name]: new_uids[name] for name in new_uids})
                await groups.ready()
        return bench.figures | {"groups": options.groups}


async def _record(options: Options) -> tuple[dict[str, list[Call]], dict[str, bytes]]:
    recorded = {}
    async with (
        rig(definitions(), options) as bench,
        fault_proxy(bench.cluster) as proxy,
        fleet(bench, options.groups) as groups,
    ):
        await bench.start(options.operator, server=proxy.url)
        for step in ("create", "rollout"):
            proxy.calls.clear()
            await _begin(groups, step)
            await groups.ready()
            await bench.rest()
            recorded[step] = [
                c for c in proxy.calls if c.is_write and c.status < 300 and c.resource != "leases"
            ]
        await bench.stop()
        return recorded, await _uids(bench)


async def _begin(groups: Fleet, step: str) -> None:
    await (groups.submit() if step == "create" else groups.change_variable(groups.names))


async def _uids(bench: Rig) -> dict[str, bytes]:
    return {each["metadata"]["name"]: each["metadata"]["uid"].encode() for each in await bench.api.list(KIND)}


async def _send(bench: Rig, calls: Sequence[Call], uids: dict[bytes, bytes]) -> None:
    """As many at once as the operator sends, but those to one object in turn."""
    latest: dict[tuple[str, str], anyio.Event] = {}

    async def send(call: Call) -> None:
        earlier, done = latest.get((call.resource, call.name)), anyio.Event()
        latest[call.resource, call.name] = done
        if earlier:
            await earlier.wait()
        while not await _attempt(bench, call, uids):
            await anyio.sleep(_NAME_POLL)
        done.set()

    await for_each(calls, send)


async def _attempt(bench: Rig, call: Call, uids: dict[bytes, bytes]) -> bool:
    """False while a new pod's predecessor still holds its name."""
    request = call.request
    body = msgspec.json.decode(_UID.sub(lambda found: uids.get(found[0], found[0]), request.body or b"{}"))
    if isinstance(body, list):
        body = [step for step in body if step["op"] != "test" and not step["path"].endswith(_GUARDS)]
    else:
        body.pop("preconditions", None)
        for guard in _GUARDS:
            body.get("metadata", {}).pop(guard, None)
    try:
        await bench.api.request(
            request.method, request.path, body, params=request.params, content_type=request.content_type
        )
    except ApiError as error:
        if (error.code, call.verb, call.resource) != (409, "create", "pods"):
            raise
        return False
    return True
