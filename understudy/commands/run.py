"""`understudy run`: the operator."""

import argparse

from prometheus_client import CollectorRegistry, ProcessCollector

from understudy import installation
from understudy.commands import group_options, surge_options
from understudy.controllers import catalog
from understudy.runtime import process
from understudy.runtime.cache.informers import required_kinds
from understudy.runtime.host import flags
from understudy.runtime.host.manager import Manager


def configure(parser: argparse.ArgumentParser) -> None:
    flags.add_operator(parser, lease="understudy", metrics="127.0.0.1:8080", probes="127.0.0.1:8081")
    which = parser.add_mutually_exclusive_group()
    which.add_argument(
        "--controllers",
        type=_controller_names,
        default=catalog.NAMES,
        metavar="NAME,...",
        help=f"which to run (default: {','.join(catalog.NAMES)})",
    )
    help = "surge Deployments and run no groups, as beside sgl-project/rbg; it needs only the Surge CRD"
    which.add_argument("--surge-only", action="store_true", help=help)
    parser.add_argument(
        "--finalizer-strategy",
        choices=("patch", "ssa"),
        default=catalog.Options.finalizer_strategy,
        help="add finalizers by JSON Patch or by server-side apply (default: %(default)s)",
    )
    group_options.add_flags(parser)
    surge_options.add_flags(parser)


async def run(args: argparse.Namespace) -> int:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    options = catalog.Options(
        finalizer_strategy=args.finalizer_strategy,
        scheduler_name=args.scheduler_name,
        ports=group_options.ports(args),
        role_metrics=args.role_metrics,
        surge=surge_options.settings(args),
    )
    if args.surge_only:
        controllers = catalog.surge_only(registry, options)
    else:
        controllers = catalog.build(registry, options, args.controllers)
    services = surge_options.services(args, registry, options.surge) if "surge" in args.controllers else []

    async def preflight(manager: Manager) -> None:
        needed = [kind.resource for controller in controllers for kind in required_kinds(controller)]
        await installation.check(manager.client("runtime"), needed)

    await process.serve(args, controllers, services=services, registry=registry, preflight=preflight)
    return 0


def _controller_names(text: str) -> tuple[str, ...]:
    names = flags.names(text)
    if not names or not set(names) <= set(catalog.NAMES):
        raise argparse.ArgumentTypeError(f"choose from {', '.join(catalog.NAMES)}, not {text!r}")
    return names
