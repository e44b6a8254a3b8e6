import pytest
from msgspec.structs import replace
from prometheus_client import CollectorRegistry

from bench import upstream
from understudy.adoption import policies
from understudy.adoption.dialogue import Dialogue
from understudy.controllers import catalog
from understudy.metrics.runtime import ApiMetrics
from understudy.runtime.errors import SetupError
from understudy.runtime.kube.client import Client
from understudy.runtime.kube.concurrency import ConcurrencyLimit
from understudy.runtime.kube.gate import Caller, Gate
from understudy.runtime.kube.transport import Response
from understudy.runtime.testing.fake.kinds import schemaless_definition

ADMISSION = [each for each in policies.RESOURCES if each.version == "v1"]


class Site:
    """The fake cluster as upstream's stopped controller has left it."""

    host = "fake"

    def __init__(self, fake, file, capsys):
        self.fake, self.file, self._capsys = fake, file, capsys
        fake.install(*upstream.crds(), *map(schemaless_definition, ADMISSION))
        fake.add_node("n0", ready_delay=1, stop_delay=1)
        self.theirs = upstream.Upstream(self.store)
        # The fake calls no webhook, which would pass for one that answers.
        hooks = upstream.webhooks("https://127.0.0.1:1")
        fake.create(hooks | {"webhooks": [each | {"failurePolicy": "Ignore"} for each in hooks["webhooks"]]})

    async def store(self, obj):
        return self.fake.create(obj)

    async def send(self, request):
        """The fake cannot have managedFields written, which the test on a real cluster covers."""
        if "/admissionregistration.k8s.io/" in request.path and "/v1/" not in request.path:
            return Response(404, b"404 page not found")
        is_unmodelled = b'"managedFields"' in (request.body or b"")
        return await self.fake.server.send(replace(request, body=b"{}") if is_unmodelled else request)

    def dialogue(self, **options):
        gate = Gate(self, ApiMetrics(CollectorRegistry()), self.fake.clock, ConcurrencyLimit())
        return Dialogue(Client(gate, Caller("cli")), self.fake.clock, **{"yes": True} | options)

    async def adopt(self, **options):
        """What it printed."""
        await self.fake.advance(5)
        await self.dialogue(**options).adopt(self.file)
        return self._capsys.readouterr().out

    async def undo(self, restart_changed=False):
        await self.dialogue().undo(self.file, restart_changed=restart_changed)
        return self._capsys.readouterr().out

    async def refusal(self, attempt):
        """All that was said, after checking that nothing was written."""
        self.fake.forget_requests()
        with pytest.raises(SetupError) as caught:
            await attempt
        assert not self.writes()
        return f"{self._capsys.readouterr().err}{caught.value}"

    async def run_operator(self):
        registry = CollectorRegistry()
        controllers = catalog.build(registry, names=("rbg", "adapter", "groupset", "finalizer"))
        self.operator = self.fake.start(*controllers, registry=registry)
        await self.fake.advance(60)

    def writes(self):
        return [call for call in self.fake.writes() if "dryRun" not in call.request.params]

    def pods(self):
        return {pod["metadata"]["name"]: pod for pod in self.fake.list("pods")}

    def running(self):
        """Each pod's UID and restart count."""
        return {
            name: (pod["metadata"]["uid"], pod["status"]["containerStatuses"][0]["restartCount"])
            for name, pod in self.pods().items()
        }


@pytest.fixture
async def site(fake, tmp_path, capsys):
    return Site(fake, tmp_path / "saved.json", capsys)
