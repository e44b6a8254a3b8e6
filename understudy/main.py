"""Picks the subcommand, loads only its module, and turns failures into one line and an exit code."""

import argparse
import importlib
import inspect
import os
import sys
from collections.abc import Sequence
from types import ModuleType

COMMANDS = {
    "run": "run the operator",
    "crds": "print the CustomResourceDefinitions",
    "status": "show groups as a tree of roles, instances and pods",
    "rollout": "follow, list or undo a group's rollouts",
    "drain-plan": "say what draining nodes would do to each pod",
    "release": "undo every surge, and remove Understudy's finalizers and budgets",
    "validate": "check manifests offline",
    "render": "print the objects that a group would get",
    "migrate": "convert v1alpha1 manifests to v1alpha2",
    "sandbox": "keep a local cluster up, and print its kubeconfig",
}


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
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
    args = parser.parse_args(argv)
    assert command is not None
    return _run(command, args)


def _run(command: ModuleType, args: argparse.Namespace) -> int:
    from runtime.errors import KubeError, SetupError, first
    from understudy.printing import one_line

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
