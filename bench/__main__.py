"""`python -m bench [SCENARIO...]`"""

import argparse
import os
import shutil
import sys
import traceback
from collections.abc import Awaitable, Callable
from pathlib import Path

import anyio

from bench import (
    adopt,
    commands,
    drain,
    fleet,
    foreign,
    growth,
    idle,
    limits,
    mirror,
    options,
    report,
    script,
    topology,
    webhook,
    wide,
)
from bench.options import ROOT, Figures, Options
from bench.results import Results, describe_machine
from bench.rig import say
from bench.serving import scenario as serving
from understudy.runtime.host import flags

Scenario = Callable[[Options], Awaitable[Figures]]

SCENARIOS: dict[str, Scenario] = {
    "serving": serving.ours,
    "serving-peer": serving.peer,
    "fleet": fleet.ours,
    "fleet-peer": fleet.peer,
    "script": script.ours,
    "idle": idle.ours,
    "idle-peer": idle.peer,
    "mirror": mirror.ours,
    "mirror-peer": mirror.peer,
    "drain": drain.ours,
    "webhook": webhook.ours,
    "scale": fleet.scale,
    "large": fleet.large,
    "wide": wide.ours,
    "topology": topology.ours,
    "foreign": foreign.ours,
    "limits": limits.ours,
    "adopt": adopt.ours,
    "commands": commands.ours,
    "growth": growth.ours,
}


def main(argv: list[str] | None = None) -> int:
    args = _parse(argv)
    results = Results.load(args.results)
    fresh: dict[str, list[Figures]] = {name: [] for name in args.scenarios}
    failed = []
    # Run by run, so that ours and the peer take turns and share any drift in the machine.
    for run in range(1, args.runs + 1):
        for name in args.scenarios:
            say(f"{name}, run {run} of {args.runs}")
            load = os.getloadavg()[0]
            try:
                figures = anyio.run(SCENARIOS[name], args, backend_options={"use_uvloop": True})
            except Exception:  # the other scenarios may be an hour's work
                traceback.print_exc()
                failed.append(name)
            else:
                fresh[name].append({k: round(v, 4) for k, v in (figures | {"load_before": load}).items()})
            results.machines[name] = describe_machine()
            results.runs = {key: runs for key, runs in (results.runs | {name: fresh[name]}).items() if runs}
            results.save(args.results)
    print(report.markdown(results))
    if failed:
        print(f"error: did not finish: {', '.join(failed)}", file=sys.stderr)
        return 1
    if args.publish:
        report.publish(results, args.publish)
    return 0


def _parse(argv: list[str] | None) -> Options:
    parser = argparse.ArgumentParser(prog="python -m bench", description="See docs/performance.md.")
    add = parser.add_argument
    add(
        "scenarios", nargs="*", metavar="SCENARIO", help=f"{', '.join(SCENARIOS)} (default: all that can run)"
    )
    add(
        "--runs", type=flags.count, default=1, metavar="N", help="figures are medians over these (default: 1)"
    )
    add(
        "--results",
        type=Path,
        default=ROOT / "build/bench.json",
        metavar="FILE",
        help="a scenario replaces its own figures there, and keeps the others (default: build/bench.json)",
    )
    add("--report", action="store_true", help="run nothing, and print the saved results")
    add(
        "--publish",
        type=Path,
        metavar="PAGE",
        help="write the tables into this page, and the chart beside it",
    )
    options.add(parser)
    serving.add_options(parser)
    args = parser.parse_args(argv)

    peer_needs = "" if args.peer and args.peer_crds else "--peer and --peer-crds"
    needs = {
        "serving-peer": peer_needs,
        "fleet-peer": peer_needs,
        "idle-peer": peer_needs,
        "mirror-peer": "" if args.mirror_peer else "--mirror-peer",
    }
    if bool(args.peer) != bool(args.peer_crds):
        parser.error("--peer and --peer-crds go together")
    for name in args.scenarios:
        if name not in SCENARIOS:
            parser.error(f"choose from {', '.join(SCENARIOS)}, not {name!r}")
        if needs.get(name):
            parser.error(f"{name} needs {needs[name]}")
    for command in filter(None, (args.operator, args.peer, args.mirror_peer)):
        # It starts in the cluster's own directory, where a relative path would not resolve.
        command[0] = str(
            Path(shutil.which(command[0]) or parser.error(f"cannot run {command[0]}")).absolute()
        )
    if args.scale_groups < 3:
        parser.error("--scale-groups must be at least 3")
    if args.report and (args.scenarios or not args.results.exists()):
        parser.error(f"--report takes no scenario, and needs the results in {args.results}")
    if not args.report:
        args.scenarios = args.scenarios or [name for name in SCENARIOS if not needs.get(name)]
    return args


if __name__ == "__main__":
    sys.exit(main())
