"""A fresh cluster, an operator on it, and the meters: the audit log and /proc."""

import math
import os
import shutil
import sys
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from itertools import pairwise
from pathlib import Path

import anyio
import yaml
from anyio.abc import TaskStatus
from prometheus_client.parser import text_string_to_metric_families

from bench.options import Figures, Options
from understudy.controllers.surge.webhook.server import PATH
from understudy.runtime.objects import Json
from understudy.runtime.tasks import for_each
from understudy.runtime.testing.api import Api
from understudy.runtime.testing.background import running
from understudy.runtime.testing.cluster import LocalCluster
from understudy.runtime.testing.operator import OperatorProcess
from understudy.runtime.testing.simulation import Simulation

# With these and the local cluster's own flags, no part of the control plane limits a request rate.
_NO_LIMITS = (
    "--enable-priority-and-fairness=false",
    "--max-requests-inflight=0",
    "--max-mutating-requests-inflight=0",
)
_RESTING_CPU_SHARE = 0.05
_LONGEST_UNREST = 300


def cpu_seconds(pid: int) -> float:
    """User and system time, of all threads."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def resident_bytes(pid: int) -> int:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def peak_resident_bytes(pid: int) -> int:
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024


def _pin(pid: int, cores: Sequence[int]) -> None:
    for thread in Path(f"/proc/{pid}/task").iterdir():
        with suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread.name), cores)


def read_crds(folder: Path) -> list[Json]:
    files = sorted(folder.glob("*.yaml"))
    documents = (found for file in files for found in yaml.load_all(file.read_bytes(), yaml.CSafeLoader))
    crds = [found for found in documents if found and found.get("kind") == "CustomResourceDefinition"]
    if not crds:
        raise ValueError(f"no *.yaml file in {folder} holds a CustomResourceDefinition")
    return crds


def say(text: str) -> None:
    print(time.strftime("%H:%M:%S"), text, file=sys.stderr, flush=True)


class Rig:
    """What it measures collects in `figures`."""

    def __init__(self, cluster: LocalCluster, api: Api, account: tuple[str, str], options: Options) -> None:
        self.cluster = cluster
        self.api = api
        self.sim = Simulation(api)
        self.options = options
        self.figures: Figures = {}
        self._user, self._token = account
        self._operator: OperatorProcess | None = None
        self._lag_buckets: Counter[float] = Counter()

    @property
    def operator(self) -> OperatorProcess:
        assert self._operator is not None, "no operator is running"
        return self._operator

    async def add_nodes(self) -> None:
        await for_each([f"node-{n}" for n in range(self.options.nodes)], self.sim.add_node)

    def spawn(self, command: Sequence[str | Path], *, server: str = "") -> None:
        kubeconfig = self.cluster.write_kubeconfig({"token": self._token}, server=server)
        self._operator = OperatorProcess(self.cluster, command, kubeconfig, self._user)
        say(f"  operator is process {self.operator.process.pid}")

    async def start(self, command: Sequence[str | Path], *, server: str = "") -> None:
        """Returns within 20 ms of its being ready."""
        self.spawn(command, server=server)
        with anyio.fail_after(_LONGEST_UNREST):
            while (await self.operator.probe("/readyz"))[0] != 200:
                await anyio.sleep(0.02)

    async def start_with_webhook(self, command: Sequence[str | Path]) -> str:
        """The webhook's URL. The API server is not told of it."""
        workspace, serving = self.cluster.workspace, self.cluster.serving
        address = f"127.0.0.1:{workspace.reserve_port()}"
        shutil.copy(serving.certificate, workspace.directory / "tls.crt")
        shutil.copy(serving.key, workspace.directory / "tls.key")
        await self.start(
            [*command, f"--webhook-bind-address={address}", f"--webhook-cert-dir={workspace.directory}"]
        )
        return f"https://{address}{PATH}"

    async def stop(self) -> None:
        """Notes the process's event loop lag and lease renewals, if it has them, and ends it."""
        await self._note_loop_lag()
        self._note_lease()
        operator, self._operator = self.operator, None
        await operator.stop()

    def memory_mib(self) -> float:
        return resident_bytes(self.operator.process.pid) / 2**20

    @contextmanager
    def on_its_own_core(self) -> Iterator[None]:
        """Gives the operator and this process one core, and the rest to the cluster, until that ends."""
        first, *others = cores = sorted(os.sched_getaffinity(0))
        try:
            for process in self.cluster.processes.values():
                _pin(process.pid, others)
            _pin(self.operator.process.pid, [first])
            os.sched_setaffinity(0, [first])
            yield
        finally:
            os.sched_setaffinity(0, cores)

    @asynccontextmanager
    async def step(self, name: str) -> AsyncIterator[None]:
        """Times the block. Requests and CPU count on until the operator rests, so that late work shows."""
        mark, cpu_before, began = self.cluster.audit.mark(), self._cpu(), time.monotonic()
        yield
        seconds = time.monotonic() - began
        await self.rest()
        requests = self.cluster.audit.requests(self._user, since=mark)
        writes = requests.writes()
        figures = {
            "seconds": seconds,
            "writes": len(writes),
            "reads": sum(request.verb in ("get", "list") for request in requests),
            "throttled": len(requests.where(code=429)),
            **{part: used - cpu_before[part] for part, used in self._cpu().items()},
        }
        self.figures |= {f"{name}_{figure}": value for figure, value in figures.items()}
        say(f"  {name}: " + ", ".join(f"{figure} {round(value, 2)}" for figure, value in figures.items()))
        kinds = Counter(f"{w.verb} {w.resource} {w.code}{' (dry run)' * ('dryRun' in w.uri)}" for w in writes)
        for kind, count in kinds.most_common():
            say(f"    {count:6} {kind}")

    async def rest(self) -> None:
        """Returns once the operator has spent a quiet period with no write and next to no CPU."""
        if self._operator is None:
            return
        pid, quiet = self.operator.process.pid, self.options.quiet
        with anyio.fail_after(_LONGEST_UNREST):
            while True:
                mark, before = self.operator.mark(), cpu_seconds(pid)
                await anyio.sleep(quiet)
                if cpu_seconds(pid) - before <= quiet * _RESTING_CPU_SHARE and not self.operator.writes(mark):
                    return

    async def supervise(self, *, task_status: TaskStatus[None]) -> None:
        task_status.started()
        while True:
            await anyio.sleep(1)
            self.cluster.raise_if_broken()
            if self._operator and (process := self._operator.process).poll() is not None:
                raise RuntimeError(f"the operator exited with {process.returncode}:\n{process.output(20)}")

    def _cpu(self) -> Figures:
        parts = {name: cpu_seconds(process.pid) for name, process in self.cluster.processes.items()}
        return {
            "cpu": cpu_seconds(self._operator.process.pid) if self._operator else 0,
            "harness_cpu": parts.pop("kubelets", 0) + time.process_time(),
            "control_plane_cpu": sum(parts.values()),
            **{name.removeprefix("kube-").replace("-", "_") + "_cpu": used for name, used in parts.items()},
        }

    async def _note_loop_lag(self) -> None:
        if (await self.operator.probe("/readyz"))[0] != 200:
            return
        for family in text_string_to_metric_families(await self.operator.metrics()):
            for sample in family.samples:
                if sample.name == "understudy_event_loop_lag_seconds_bucket":
                    self._lag_buckets[float(sample.labels["le"])] += int(sample.value)
        if samples := self._lag_buckets[math.inf]:
            bound = min(bound for bound, count in self._lag_buckets.items() if count >= 0.99 * samples)
            self.figures["lag_p99_ms"] = bound * 1000

    def _note_lease(self) -> None:
        renewals = [
            request.received.timestamp()
            for request in self.operator.requests().where(resource="leases")
            if request.verb in ("create", "update", "patch") and request.code < 300
        ]
        gaps = [later - earlier for earlier, later in pairwise([*renewals, time.time()])]
        if gaps:
            self.figures["lease_gap_seconds"] = max(*gaps, self.figures.get("lease_gap_seconds", 0))


@asynccontextmanager
async def rig(crds: Iterable[Json], options: Options) -> AsyncIterator[Rig]:
    async with LocalCluster(crds, apiserver_flags=_NO_LIMITS) as cluster, cluster.api() as api:
        built = Rig(cluster, api, await cluster.administrator_account("operator"), options)
        async with running(built.supervise):
            yield built
