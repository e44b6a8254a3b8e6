"""`understudy logs NAME`"""

import argparse
import sys

from understudy.commands import options
from understudy.printing import one_line, use_utf8
from understudy.runtime.host import flags


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_target(parser)
    options.add_part(parser)
    parser.add_argument("-c", "--container", type=flags.name, metavar="NAME", help="default: all")
    when = parser.add_mutually_exclusive_group()
    when.add_argument("-f", "--follow", action="store_true", help="go on, with new pods and restarts too")
    when.add_argument("-p", "--previous", action="store_true", help="of containers before their last restart")
    parser.add_argument("--tail", type=_lines, metavar="N", help="only the last N lines of each container")
    parser.add_argument("--since", type=options.duration, metavar="DURATION", help="such as 10m")
    parser.add_argument("--timestamps", action="store_true", help="show each line's time")


def _lines(text: str) -> int | None:
    if not (text.isdecimal() or text == "-1"):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of lines")
    return None if text == "-1" else int(text)


async def run(args: argparse.Namespace) -> int:
    from understudy import logs, targets
    from understudy.runtime.kube import http

    def show(line: logs.Line) -> None:
        print(logs.shown(line, with_time=args.timestamps), flush=args.follow)

    def warn(message: str) -> None:
        print(one_line(f"warning: {message}"), file=sys.stderr)

    use_utf8()
    async with options.connect(args) as connection:
        client, target = connection.client, await options.find_target(connection, args)
        part = targets.part_of(target, await targets.groups_of(client, target), args.role, args.instance)
        choice = logs.Choice(args.container, args.previous, args.tail, args.since)
        async with http.kr8s_client(connection.transport, may_write=lambda: False) as api:
            reader = logs.Reader(api.log_lines, choice, show, warn)
            pods = await targets.pods_of(client, target, part)
            if args.follow:
                await reader.follow(pods, lambda: targets.pods_of(client, target, part, exact=False))
            return int(not await reader.merge(pods))
