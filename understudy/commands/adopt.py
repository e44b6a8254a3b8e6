"""`understudy adopt`: take a live cluster over from sgl-project/rbg, or give it back."""

import argparse
from pathlib import Path

from understudy.commands import options
from understudy.printing import use_utf8
from understudy.runtime.errors import SetupError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Stop both operators first. docs/from-rbg.md has the steps."
    options.add_connection(parser)
    answer = parser.add_mutually_exclusive_group().add_argument
    answer("--dry-run", action="store_true", help="print the plan, and change nothing")
    answer("-y", "--yes", action="store_true", help="agree to the plan without being asked")
    file = parser.add_mutually_exclusive_group().add_argument
    help = "where to save all that will change (default: understudy-adopt-ID.json)"
    file("--save", type=Path, metavar="FILE", help=help)
    file("--undo", type=Path, metavar="FILE", help="give the cluster back, using the file that was saved")
    help = "with --undo: delete the instances that have changed since, for upstream to start again"
    parser.add_argument("--restart-changed", action="store_true", help=help)


async def run(args: argparse.Namespace) -> int:
    from understudy.adoption.dialogue import Dialogue
    from understudy.runtime.timing.clock import Clock

    if args.restart_changed and not args.undo:
        raise SetupError("--restart-changed goes with --undo")
    use_utf8()
    async with options.connect(args) as connection:
        dialogue = Dialogue(connection.client, Clock(), dry_run=args.dry_run, yes=args.yes)
        if args.undo:
            await dialogue.undo(args.undo, restart_changed=args.restart_changed)
        else:
            await dialogue.adopt(args.save)
    return 0
