"""What a run measures, and at what size. The defaults are the sizes that the targets are set for."""

import argparse
import shlex
import sys
from pathlib import Path

from understudy.runtime.host import flags

ROOT = Path(__file__).parent.parent
UNDERSTUDY = str(Path(sys.executable).with_name("understudy"))

Options = argparse.Namespace
Figures = dict[str, float]


def add(parser: argparse.ArgumentParser) -> None:
    who = parser.add_argument_group("operators").add_argument
    who("--operator", type=shlex.split, default=[UNDERSTUDY, "run"], metavar="COMMAND", help="default: ours")
    who("--peer", type=shlex.split, metavar="COMMAND", help="an operator to run Serving and Fleet with too")
    who("--peer-crds", type=_existing, metavar="FOLDER", help="its CRDs, as *.yaml files")
    who("--mirror-peer", type=shlex.split, metavar="COMMAND", help="another controller of Mirrors")

    size = parser.add_argument_group("sizes").add_argument
    for flag, default, meaning in (
        ("--nodes", 20, "simulated nodes"),
        ("--groups", 100, "fleet and adopt: groups of 9 pods"),
        ("--failures", 5, "fleet and scale: pods that fail, each in a group of its own"),
        ("--mirrors", 10_000, "mirror: objects"),
        ("--scale-groups", 1000, "scale: groups of 9 pods"),
        ("--large-pods", 2000, "large and wide: pods in the one workload"),
        ("--large-max-unavailable", 1, "large: instances of a role that roll at once"),
        ("--set-groups", 600, "wide: groups in the set"),
        ("--warmup-nodes", 1000, "wide: nodes to warm up"),
        ("--packed-instances", 50, "topology: instances of 3 nodes"),
        ("--growth-groups", 1000, "growth: groups, with half as many instances and a fifth as many nodes"),
        ("--foreign-pods", 50_000, "foreign: replayed pods"),
        ("--limit-groups", 10_000, "limits: replayed groups, each with half a node and 6 other pods"),
        ("--churn", 10_000, "foreign: changes to them, sent at 500 a second"),
    ):
        size(flag, type=flags.count, default=default, metavar="N", help=f"{meaning} (default: %(default)s)")
    for flag, default, meaning in (
        ("--ready-delay", 3, "drain: how long a replacement takes to be Ready"),
        ("--load", 10, "idle: how long a model takes to load, and an image to pull"),
        ("--quiet", 2, "a step's writes and CPU count until the operator has rested this long"),
    ):
        size(
            flag,
            type=flags.positive,
            default=default,
            metavar="SECONDS",
            help=f"{meaning} (default: {default})",
        )


def _existing(text: str) -> Path:
    if not Path(text).exists():
        raise argparse.ArgumentTypeError(f"{text} does not exist")
    return Path(text).absolute()
