"""The flags of `understudy sandbox` that describe its nodes, pool by pool."""

import argparse
import re
from typing import Any, NamedTuple

from understudy.controllers.api.labels import HOSTNAME, LABEL_KEY, LABEL_VALUE
from understudy.controllers.api.quantities import parse_quantity
from understudy.runtime.errors import SetupError

MOST_NODES = 1000
_DEFAULT_NODES = 3
_BUILT_IN = re.compile(r"cpu|memory|ephemeral-storage|pods|hugepages-\w+")


class Node(NamedTuple):
    labels: dict[str, str]
    capacity: dict[str, str]


def add_flags(parser: argparse.ArgumentParser) -> None:
    about = "Each further --nodes starts another pool, which the flags after it describe."
    add = parser.add_argument_group("nodes", about).add_argument
    of_pool: dict[str, Any] = {"action": _Describe, "dest": "pools", "default": [{}]}
    add("--nodes", type=int, metavar="N", help=f"simulated nodes (default: {_DEFAULT_NODES})", **of_pool)
    help = "their size, as cpu=96,nvidia.com/gpu=8 (default: room for anything)"
    add("--capacity", type=_capacity, metavar="NAME=AMOUNT,...", help=help, **of_pool)
    add("--labels", type=_labels, metavar="KEY=VALUE,...", help="their labels", **of_pool)


def nodes(args: argparse.Namespace) -> list[Node]:
    counts = [pool.get("--nodes", _DEFAULT_NODES) for pool in args.pools]
    if min(counts) < 0 or sum(counts) > MOST_NODES:
        raise SetupError(f"--nodes must be between 0 and {MOST_NODES}, all pools together")
    found = []
    for pool, count in zip(args.pools, counts, strict=True):
        # A node whose size names no GPU has none.
        capacity = {"nvidia.com/gpu": "0"} | pool["--capacity"] if "--capacity" in pool else {}
        found += [Node(pool.get("--labels", {}), capacity)] * count
    return found


class _Describe(argparse.Action):
    def __call__(self, parser: object, args: argparse.Namespace, value: Any, option: object = None) -> None:
        flag, (*earlier, pool) = self.option_strings[0], args.pools
        if flag != "--nodes":
            value = pool.get(flag, {}) | value
        elif flag in pool:
            earlier, pool = args.pools, {}
        args.pools = [*earlier, pool | {flag: value}]


def _capacity(text: str) -> dict[str, str]:
    capacity = _pairs(text)
    for name, amount in capacity.items():
        if "/" not in name and not _BUILT_IN.fullmatch(name):
            raise argparse.ArgumentTypeError(f"{name!r} is no resource; try cpu, memory or nvidia.com/gpu")
        quantity = parse_quantity(amount)
        if quantity is None or ((name == "pods" or "/" in name) and quantity.denominator != 1):
            raise argparse.ArgumentTypeError(f"{amount!r} is no amount of {name}")
    return capacity


def _labels(text: str) -> dict[str, str]:
    labels = _pairs(text)
    if HOSTNAME in labels:
        raise argparse.ArgumentTypeError(f"{HOSTNAME} is each node's own name")
    for value in labels.values():
        if not re.fullmatch(LABEL_VALUE, value):
            raise argparse.ArgumentTypeError(f"{value!r} is no label value")
    return labels


def _pairs(text: str) -> dict[str, str]:
    pairs = {}
    for item in text.split(","):
        key, equals, value = item.strip().partition("=")
        if not (equals and re.fullmatch(LABEL_KEY, key)):
            raise argparse.ArgumentTypeError(f"{item!r} is not NAME=VALUE with a valid name")
        pairs[key] = value
    return pairs
