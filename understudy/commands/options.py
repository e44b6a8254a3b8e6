"""The flags and argument types that the commands share, and the connection that they describe."""

import argparse
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, NamedTuple

from understudy.controllers.api.durations import parse_duration
from understudy.runtime.host import flags

if TYPE_CHECKING:
    from understudy.runtime.kube.client import Client
    from understudy.runtime.kube.http import HttpTransport
    from understudy.targets import Target

_KINDS = {
    **dict.fromkeys(("rbg", "rolebasedgroup", "rolebasedgroups"), "rbg"),
    **dict.fromkeys(("rbgs", "rolebasedgroupset", "rolebasedgroupsets"), "rbgs"),
}


class Connection(NamedTuple):
    client: "Client"
    namespace: str
    """From -n, else the context. Empty with -A."""
    transport: "HttpTransport"


def add_connection(parser: argparse.ArgumentParser) -> None:
    flags.add_connection(parser, "KUBECONFIG, then ~/.kube/config, then the pod's service account")


def add_namespace(parser: argparse.ArgumentParser, *, allow_all: bool = False) -> None:
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("-n", "--namespace", type=flags.name, metavar="NS", help="default: the context's")
    if allow_all:
        choice.add_argument("-A", "--all-namespaces", action="store_true", help="look in every namespace")


@asynccontextmanager
async def connect(args: argparse.Namespace) -> AsyncIterator[Connection]:
    # Imported here so that `--help` does not pay for them.
    from prometheus_client import CollectorRegistry

    from understudy.metrics.runtime import ApiMetrics
    from understudy.printing import one_line
    from understudy.runtime.host import logs
    from understudy.runtime.kube import credentials, http
    from understudy.runtime.kube.client import Client
    from understudy.runtime.kube.concurrency import ConcurrencyLimit
    from understudy.runtime.kube.gate import Caller, Gate
    from understudy.runtime.timing.clock import Clock

    logs.configure("error")
    async with http.connect(credentials.locate(args.kubeconfig, args.context, home=True)) as transport:
        gate = Gate(transport, ApiMetrics(CollectorRegistry()), Clock(), ConcurrencyLimit())
        namespace = getattr(args, "namespace", None) or transport.namespace
        everywhere = getattr(args, "all_namespaces", False)
        client = Client(gate, Caller("cli"))
        try:
            yield Connection(client, "" if everywhere else namespace, transport)
        finally:
            for _, why in client.passed_over.values():
                print(one_line(f"warning: passed over, since {why}"), file=sys.stderr)


def group_name(text: str) -> str:
    """Also takes what `kubectl get -o name` prints."""
    kind, name = _kind_and_name(text)
    return flags.name(text if kind == "rbgs" else name)


def _kind_and_name(text: str) -> tuple[str, str]:
    given, _, name = text.rpartition("/")
    kind = _KINDS.get(given.lower().partition(".")[0], "")
    return kind, flags.name(name if kind else text)


def add_target(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "target",
        type=_kind_and_name,
        metavar="NAME",
        help="a group or a set; rbg/NAME or rbgs/NAME says which",
    )
    add_namespace(parser)
    add_connection(parser)


async def find_target(
    connection: Connection, args: argparse.Namespace, *, prefer_group: bool = False
) -> "Target":
    from understudy import targets
    from understudy.runtime.objects import Key

    kind, name = args.target
    return await targets.find(
        connection.client, Key(connection.namespace, name), kind, prefer_group=prefer_group
    )


def add_part(parser: argparse.ArgumentParser) -> None:
    """An empty value is refused, since an unset shell variable must not come to mean "all"."""
    parser.add_argument("--role", type=flags.name, metavar="ROLE", help="only this role")
    parser.add_argument(
        "--instance",
        type=flags.name,
        metavar="NAME",
        help="only this instance; with --role, an ordinal will do",
    )


def duration(text: str) -> timedelta:
    try:
        return parse_duration(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from error
