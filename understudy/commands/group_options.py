"""The flags of `understudy run` that concern groups."""

import argparse

from understudy.controllers.rbg.objects.gang import COSCHEDULING, SCHEDULERS
from understudy.controllers.rbg.objects.ports import DEFAULT_RANGE
from understudy.runtime.errors import SetupError
from understudy.runtime.host import flags

_HIGHEST_PORT = 65_535


def add_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("groups")
    group.add_argument(
        "--scheduler-name",
        choices=tuple(SCHEDULERS),
        default=COSCHEDULING.name,
        help="whose PodGroups gang scheduling uses (default: %(default)s)",
    )
    group.add_argument(
        "--start-port",
        type=flags.count,
        default=DEFAULT_RANGE.start,
        metavar="PORT",
        help="the lowest port to allocate to pods (default: %(default)s)",
    )
    group.add_argument(
        "--port-range",
        type=flags.count,
        default=len(DEFAULT_RANGE),
        metavar="COUNT",
        help="how many ports to allocate from (default: %(default)s)",
    )
    group.add_argument(
        "--no-role-metrics",
        dest="role_metrics",
        action="store_false",
        help="serve no metric that names a group or a role",
    )


def ports(args: argparse.Namespace) -> range:
    chosen = range(args.start_port, args.start_port + args.port_range)
    if chosen[-1] > _HIGHEST_PORT:
        raise SetupError(f"--start-port and --port-range reach port {chosen[-1]}, past {_HIGHEST_PORT}")
    return chosen
