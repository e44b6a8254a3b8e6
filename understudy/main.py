"""Picks the subcommand, loads only its module, and turns failures into one line and an exit code."""

import argparse
import importlib
import inspect
import os
import sys
from collections.abc import Collection, Sequence
from itertools import pairwise
from types import ModuleType

from understudy.runtime.host import garbage

COMMANDS = {
    "run": "run the operator",
    "crds": "print the CustomResourceDefinitions",
    "status": "show groups as a tree of roles, instances and pods",
    "rollout": "follow, compare, pause or undo rollouts, or restart pods",
    "suspend": "stop every pod of a group or set, in order",
    "resume": "start a suspended group or set again, at the sizes that it had",
    "logs": "print the merged logs of a group's or set's pods",
    "drain-plan": "say what draining nodes would do to each pod",
    "release": "undo every surge, and remove Understudy's finalizers and budgets",
    "adopt": "take a live cluster over from sgl-project/rbg, or give it back",
    "validate": "check manifests offline",
    "render": "print the objects that a group would get",
    "migrate": "convert v1alpha1 manifests to v1alpha2",
    "sandbox": "keep a local cluster up, and print its kubeconfig",
}
# Their values are the user's own words, so one may equal a command's name.
_NAMING_FLAGS = (
    "-n",
    "--namespace",
    "--context",
    "--kubeconfig",
    "-f",
    "--filename",
    "--role",
    "-c",
    "--container",
)


def main(argv: Sequence[str] | None = None) -> int:
    garbage.collect_seldom()
    argv = _ahead_of_flags(COMMANDS, sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog="understudy",
        description="Keeps multi-role workloads serving through failures, rollouts and drains.",
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    command = None
    for name, summary in COMMANDS.items():
        subparser = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if argv and argv[0] == name:
            command = importlib.import_module(f"understudy.commands.{name.replace('-', '_')}")
            command.configure(subparser)
            argv[1:] = _ahead_of_flags(getattr(command, "ACTIONS", ()), argv[1:])
    args = parser.parse_args(argv)
    assert command is not None
    return _run(command, args)


def _ahead_of_flags(names: Collection[str], argv: Sequence[str]) -> list[str]:
    """Moves the first of `names` to the front: kubectl takes flags before a subcommand, and argparse not."""
    if argv and argv[0].startswith("-"):
        for index, (before, word) in enumerate(pairwise(argv), 1):
            if word in names and before not in _NAMING_FLAGS:
                return [word, *argv[:index], *argv[index + 1 :]]
    return list(argv)


def _run(command: ModuleType, args: argparse.Namespace) -> int:
    from understudy.printing import one_line
    from understudy.runtime.errors import KubeError, SetupError, first

    code = 1
    try:
        if inspect.iscoroutinefunction(command.run):
            import anyio

            code = anyio.run(command.run, args, backend_options={"use_uvloop": True})
        else:
            code = command.run(args)
        sys.stdout.flush()
    except* (SetupError, KubeError) as failures:
        print(one_line(f"error: {first(failures)}"), file=sys.stderr)
    except* KeyboardInterrupt:
        code = 130
    except* BrokenPipeError:  # such as `| head`; Python would complain again when it flushes at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = 141
    return code
