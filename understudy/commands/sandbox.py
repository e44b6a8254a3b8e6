"""Keep a local cluster up, with the CRDs installed and simulated nodes, until Ctrl-C."""

import argparse
import shlex
import signal
import sys

import anyio

from understudy.commands import node_options
from understudy.commands import run as run_command
from understudy.controllers.api.crds import definitions
from understudy.controllers.surge.signals import PROBE, PROBE_ANSWER
from understudy.runtime.errors import SetupError
from understudy.runtime.objects import Json
from understudy.runtime.testing.api import Api, ApiError
from understudy.runtime.testing.cluster import ADMIN, LocalCluster
from understudy.runtime.testing.operator import OperatorProcess
from understudy.runtime.testing.simulation import Simulation
from understudy.runtime.testing.waiting import eventually

LONGEST_DELAY = 3600
_WEBHOOK = "understudy-webhook"


def configure(parser: argparse.ArgumentParser) -> None:
    node_options.add_flags(parser)
    parser.add_argument(
        "--ready-delay",
        type=float,
        default=1,
        metavar="SECONDS",
        help="how long a container takes to become ready (default: %(default)s)",
    )
    help = "also run the operator and its eviction webhook; any flags after this are those of `run`"
    parser.add_argument("--operator", nargs=argparse.REMAINDER, help=help)


async def run(args: argparse.Namespace) -> int:
    nodes = node_options.nodes(args)
    if not 0 <= args.ready_delay <= LONGEST_DELAY:
        raise SetupError(f"--ready-delay must be between 0 and {LONGEST_DELAY} seconds")
    if args.operator:  # refuse a mistake before the cluster starts
        parser = argparse.ArgumentParser(prog="understudy sandbox --operator")
        run_command.configure(parser)
        if "surge" not in parser.parse_args(args.operator).controllers:
            raise SetupError("--operator serves the eviction webhook, so --controllers must include surge")
    print("Starting a local cluster. The first run downloads Kubernetes and etcd.", file=sys.stderr)
    async with LocalCluster(definitions()) as cluster, cluster.api() as api:
        for number, node in enumerate(nodes, 1):
            await Simulation(api).add_node(
                f"node-{number}", labels=node.labels, capacity=node.capacity, ready_delay=args.ready_delay
            )
        if args.operator is not None:
            await _start_operator(cluster, api, args.operator)
        with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
            print(f"export KUBECONFIG={shlex.quote(str(cluster.kubeconfig))}")
            print(f"alias kubectl={shlex.quote(str(cluster.bin / 'kubectl'))}", flush=True)
            print("Paste these into another shell. Ctrl-C removes the cluster.", file=sys.stderr)
            while True:
                with anyio.move_on_after(1):
                    await anext(signals)
                    return 0
                cluster.raise_if_broken()


async def _start_operator(cluster: LocalCluster, api: Api, flags: list[str]) -> None:
    """With a certificate of its own, as the chart has it. Returns once the API server calls the webhook."""
    address = f"127.0.0.1:{cluster.workspace.reserve_port()}"
    await api.create({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": _WEBHOOK}})
    await api.create(_webhook_configuration(address))
    command = [
        *(sys.executable, "-m", "understudy", "run", *flags),
        f"--webhook-bind-address={address}",
        f"--webhook-secret=default/{_WEBHOOK}",
        f"--webhook-configuration={_WEBHOOK}",
        "--webhook-host=127.0.0.1",
    ]
    operator = OperatorProcess(cluster, command, cluster.kubeconfig, ADMIN)
    cluster.processes["the operator"] = operator.process
    path = await api.path("pods/eviction", "none")
    metadata = {"name": "none", "annotations": {PROBE: "true"}}
    probe = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata}

    async def is_called() -> bool:
        cluster.raise_if_broken()
        try:
            await api.request("POST", path, probe, params={"dryRun": "All"})
        except ApiError as error:
            return PROBE_ANSWER in error.message
        return False

    await eventually(is_called, "the API server to call the webhook")
    print(f"The operator logs to {operator.process.log}", file=sys.stderr)
    print(f"Its metrics are at http://{operator.metrics_address}/metrics", file=sys.stderr)


def _webhook_configuration(address: str) -> Json:
    rule = {
        "apiGroups": [""],
        "apiVersions": ["v1"],
        "operations": ["CREATE"],
        "resources": ["pods/eviction"],
    }
    exempt = {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["kube-system"]}
    webhook = {
        "name": "evictions.understudy.dev",
        "admissionReviewVersions": ["v1"],
        "failurePolicy": "Ignore",
        "sideEffects": "NoneOnDryRun",
        "timeoutSeconds": 3,
        "clientConfig": {"url": f"https://{address}"},
        "rules": [rule],
        "namespaceSelector": {"matchExpressions": [exempt]},
    }
    return {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": _WEBHOOK},
        "webhooks": [webhook],
    }
