"""What a reconciler is given."""

from collections.abc import Collection
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any

import structlog
from structlog.typing import FilteringBoundLogger

from understudy.runtime.cache.reader import Cache
from understudy.runtime.cache.store import T
from understudy.runtime.kube.client import Client
from understudy.runtime.kube.gate import Gate
from understudy.runtime.objects import Condition, Key, Object
from understudy.runtime.timing.clock import Clock
from understudy.runtime.work import children, conditions
from understudy.runtime.work.events import Recorder

if TYPE_CHECKING:
    from understudy.runtime.kube.kr8s_adapter import Kr8sApi


@dataclass(frozen=True, slots=True)
class Context:
    """Read from `cache`, write through `client` or the helpers here. It lasts for one pass."""

    key: Key
    cache: Cache
    client: Client
    _clock: Clock
    _recorder: Recorder
    _conditions: Collection[str]
    _gate: Gate

    @property
    def log(self) -> FilteringBoundLogger:
        logger: FilteringBoundLogger = structlog.get_logger(controller=self.client.name, key=str(self.key))
        return logger

    def now(self) -> datetime:
        return self._clock.now()

    def kr8s(self) -> AbstractAsyncContextManager["Kr8sApi"]:
        """A kr8s client on this process's credentials, for logs, exec and port-forward. Use `async with`."""
        from understudy.runtime.kube import http  # here, so that tests on the fake do not load aiohttp

        return http.kr8s_client(self._gate.transport, self._gate.may_write)

    def event(self, obj: Object, reason: str, message: str, *, warning: bool = False) -> None:
        """Records an Event about `obj`. A repeat is counted, and written at most every five minutes."""
        self._recorder.record(self.client.name, obj.resource, obj.metadata, reason, message, warning=warning)

    async def ensure(self, owner: Object, child: T, *, exclusive: bool = False) -> T:
        """Creates `child` under `owner`, or patches what differs, or does nothing. Its kind must be watched.

        The fields that `child` sets are kept as given, and removed once it stops setting them. What the
        server or another client adds stays, unless `exclusive`: then every field of the struct but `status`
        is ours. Raises NameTaken if the name belongs to an object that `owner` does not control.
        """
        return await children.ensure(self.client, self.cache, owner, child, exclusive=exclusive)

    async def set_condition(
        self,
        obj: T,
        type: str,
        value: bool,
        reason: str,
        message: str = "",
        /,
        *,
        show: bool = False,
        any_generation: bool = False,
        **extra_status: Any,
    ) -> T:
        """Writes one condition, if it changed, and returns the object as now stored.

        Any type but `Ready` stays absent until it is first true, or set with `show`. `extra_status` holds
        other fields of the status struct, written in the same request. Give the same ones every time:
        None, or leaving one out, removes it. With `any_generation` the condition names no generation, so an
        edit that leaves it as it is costs no write.
        """
        if type not in self._conditions:
            raise ValueError(f"controller {self.client.name} must list {type!r} in its `conditions`")
        wanted = Condition(
            type,
            str(value),
            reason,
            message[: conditions.LONGEST_MESSAGE],
            observed_generation=0 if any_generation else obj.metadata.generation,
        )
        # An earlier write in this pass has made `obj` stale.
        latest = self.cache.get(obj.__class__, obj.key)
        if latest is not None and latest.metadata.uid == obj.metadata.uid:
            obj = latest
        if not (
            value or show or extra_status or type == "Ready" or conditions.status_of(obj).condition(type)
        ):
            return obj
        return await conditions.write(self.client, obj, wanted, extra_status, self.now())
