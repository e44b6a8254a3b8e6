"""`understudy status [NAME]`"""

import argparse
import os
import sys
from typing import TYPE_CHECKING

from understudy.commands import options
from understudy.printing import one_line, use_utf8

if TYPE_CHECKING:
    from understudy.status.sources import Views
    from understudy.status.views import GroupView

_CLEAR_SCREEN = "\x1b[H\x1b[2J"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "name", nargs="?", type=options.group_name, metavar="NAME", help="default: every group"
    )
    options.add_namespace(parser, allow_all=True)
    parser.add_argument("-w", "--watch", action="store_true", help="keep showing changes")
    parser.add_argument("-o", "--output", choices=("json",), help="with --watch, one line for each change")
    options.add_connection(parser)


async def run(args: argparse.Namespace) -> int:
    from understudy.runtime.errors import SetupError
    from understudy.status import sources

    use_utf8()
    async with options.connect(args) as connection:
        views = await sources.snapshot(connection.client, connection.namespace, args.name)
        where = f"namespace {connection.namespace}" if connection.namespace else "any namespace"
        if not views and args.name:
            raise SetupError(f'there is no RoleBasedGroup "{args.name}" in {where}')
        if not views:
            print(f"No RoleBasedGroups in {where}.", file=sys.stderr)
        screen = _Screen(args, views)
        screen.show([])
        if args.watch:
            await sources.follow(connection.transport, connection.namespace, args.name, views, screen.show)
    return 0


class _Screen:
    """A watch redraws a terminal, and prints only the groups that changed to anything else."""

    def __init__(self, args: argparse.Namespace, views: "Views") -> None:
        self._args = args
        self._views = views
        self._shown: Views = {}
        self._is_terminal = sys.stdout.isatty() and os.environ.get("TERM") != "dumb"

    def show(self, problems: list[str]) -> None:
        from msgspec.structs import replace

        groups = [view for _, view in sorted(self._views.items())]
        if self._args.watch and self._is_terminal and not self._args.output:
            print(_CLEAR_SCREEN, end="")
        else:
            groups = [view for key, view in sorted(self._views.items()) if self._shown.get(key) != view]
            gone = (view for key, view in self._shown.items() if key not in self._views)
            groups += (
                replace(view, state="Deleted", waiting_for="", roles=[], surges=[], last_failures=())
                for view in gone
            )
        self._shown = dict(self._views)
        print(self._json(groups) if self._args.output else self._trees(groups), end="", flush=True)
        for problem in problems:
            print(f"warning: this may be out of date: {one_line(problem)}", file=sys.stderr)

    def _json(self, groups: list["GroupView"]) -> str:
        from msgspec import json

        if self._args.watch:
            return json.Encoder().encode_lines(groups).decode()
        is_one = self._args.name and not self._args.all_namespaces
        return json.format(json.encode(groups[0] if is_one else {"items": groups})).decode() + "\n"

    def _trees(self, groups: list["GroupView"]) -> str:
        from understudy.status.tree import draw

        colour = self._is_terminal and not os.environ.get("NO_COLOR")
        trees = [draw(group, with_namespace=self._args.all_namespaces, colour=colour) for group in groups]
        return "\n".join(f"{tree}\n" for tree in trees) + ("\n" if trees and self._args.watch else "")
