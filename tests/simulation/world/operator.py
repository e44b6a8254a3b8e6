"""The operator as a process that can be killed, behind a connection that can fail."""

import asyncio
import math
from collections import deque
from dataclasses import replace

import anyio
from prometheus_client import CollectorRegistry

from tests.support.eviction_webhook import serving_evictions
from understudy.controllers import catalog
from understudy.controllers.surge.proofs import Signer
from understudy.controllers.surge.settings import Settings
from understudy.runtime import errors
from understudy.runtime.host.manager import Manager
from understudy.runtime.testing.fake.api import refused
from understudy.runtime.testing.fake.calls import parse

CONTROLLERS = ("rbg", "surge", "finalizer", "adapter", "groupset")
NO_ANSWER = 0


class Operator:
    def __init__(self, cluster, admission, webhook=False, *, warmups=False):
        self.up_since = math.inf
        """Infinite while it is down."""
        self.answered = deque()
        """For each of its next writes, whether the answer arrives."""
        self.writes = 0
        """Events are left out."""
        self.last_call = None
        self.meddle = lambda call: None
        """May answer in place of the server. Tests of the checks use it to make the operator misbehave."""
        self.on_start = []
        self.on_pass = []
        """Called with the controller's name and the key, as a pass begins."""
        self.on_request = []
        """Called with the `Call`, once it has a status, and with its `Write` or None."""
        self.on_bug = []
        """Called with an exception that is no failed request."""
        self.cluster = cluster
        self.admission = admission
        self.webhook = webhook
        self._controllers = (*CONTROLLERS, "warmup") if warmups else CONTROLLERS
        self._connection = None
        self._has_ended = False
        self._tasks = []
        self._after_writes = {}

    def start(self):
        if self._connection is None and not self._has_ended:
            self._connection = _Connection(self)
            self._tasks.append(asyncio.create_task(self._run(self._connection)))
            self.up_since = self.cluster.now
            self.cluster.note("the operator starts")
            _tell(self.on_start)

    def kill(self):
        if self._connection is not None:
            self._connection.close()
            self._connection, self.up_since = None, math.inf
            self.cluster.note("the operator is killed")

    def after_writes(self, count, action):
        """Calls `action` when that many more writes have been served, before the last answer arrives."""
        self._after_writes[self.writes + count] = action

    async def end(self):
        self._has_ended = True
        self.kill()
        await asyncio.gather(*self._tasks)

    async def _run(self, connection):
        registry, surge = CollectorRegistry(), Settings(webhook=self.webhook, signer=Signer(b"key"))
        services = [serving_evictions(self.cluster.server, surge.signer)] if self.webhook else []
        controllers = [
            replace(each, reconcile=self._watched(each, each.reconcile), gone=self._watched(each, each.gone))
            for each in catalog.build(registry, catalog.Options(surge=surge), names=self._controllers)
        ]
        try:
            with connection.scope:
                await Manager(
                    connection, controllers, services=services, registry=registry, clock=self.cluster.clock
                ).run()
        except Exception as error:
            _tell(self.on_bug, error)

    def _watched(self, controller, reconcile):
        async def watched(ctx, subject):
            _tell(self.on_pass, controller.name, ctx.key)
            try:
                return await reconcile(ctx, subject)
            except (errors.KubeError, errors.NameTaken):
                raise
            except Exception as error:
                _tell(self.on_bug, error)
                raise

        return reconcile and watched

    def serve(self, call):
        """The answer to a request, or None if there is none."""
        write = self.admission.describe(call) if call.is_write else None
        counts = write is not None and call.resource != "events"
        self.last_call = call
        self.cluster.note(call)
        refusal = self.admission.refusal_of(write) if write else None
        response = refused(refusal) if refusal else self.meddle(call) or self._handle(call)
        if counts and self.answered and not self.answered.popleft():
            response = None
        call.status = response.status if response else NO_ANSWER
        _tell(self.on_request, call, write)
        if counts:
            self.writes += 1
            if action := self._after_writes.pop(self.writes, None):
                action()
        return response

    def _handle(self, call):
        with self.cluster.writing_as("operator"):
            return self.cluster.server.api.handle(call)


class _Connection:
    """The `Transport` of one process. Nothing that a killed process still sends arrives."""

    host = "simulation"

    def __init__(self, operator):
        self.scope = anyio.CancelScope()
        self.watch = operator.cluster.server.watch
        self._operator = operator

    def close(self):
        self.scope.cancel()

    async def send(self, request):
        await asyncio.sleep(0)
        response = None if self.scope.cancel_called else self._operator.serve(parse(request))
        if self.scope.cancel_called:
            await anyio.sleep_forever()
        # Watchers may hear of a write before its author does, as on a real server.
        await asyncio.sleep(0)
        if response is None:
            raise errors.Unreachable("the connection was reset")
        return response


def _tell(listeners, *news):
    for listener in listeners:
        listener(*news)
