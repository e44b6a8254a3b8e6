"""Runs seeds, or replays one story. It exits with 1 if a promise was broken."""

import argparse
import gc
import json
import multiprocessing
import signal
import sys
import time
import traceback
from collections import defaultdict
from functools import partial

from tests.simulation import reporting
from tests.simulation.actors import THEMES
from tests.simulation.checks.check import Violation
from tests.simulation.playing import play
from tests.simulation.shrinking import shrink
from tests.simulation.stories import story_of

_ENDLESS = 60
"""Seconds of CPU after which a seed is interrupted, so that a loop that never yields shows where it is."""


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("--seeds", type=_seeds, metavar="A:B", help="from A to just before B, or only A")
    what.add_argument(
        "--replay", type=json.loads, metavar="STORY", help="play it, and print all that happens"
    )
    parser.add_argument(
        "--theme", nargs="+", default=[], choices=THEMES, help="add these features to each seed's story"
    )
    parser.add_argument("--jobs", type=int, default=1, metavar="N", help="processes (default: 1)")
    parser.add_argument("--rule", default="", metavar="PREFIX", help="pass over all other rules")
    parser.add_argument(
        "--shrink", type=int, default=1, metavar="N", help="failures of each rule (default: 1)"
    )
    options = parser.parse_args()
    sys.exit(_replay(options) if options.replay else _explore(options))


def _seeds(text):
    first, _, end = text.partition(":")
    return range(int(first), int(end or int(first) + 1))


def _replay(options):
    violation, trace = play(options.replay, rule=options.rule)
    print(*reporting.trace_lines(trace), sep="\n")
    return violation is not None


def _explore(options):
    failed, seconds = defaultdict(list), 0.0
    with multiprocessing.Pool(options.jobs, initializer=_collect_seldom) as pool:
        for seed, violation, cost in pool.imap(partial(_try, options.rule, options.theme), options.seeds):
            seconds += cost
            if violation:
                failed[violation.rule].append(seed)
                print(reporting.headline(seed, violation), flush=True)
        chosen = [(seed, rule) for rule, seeds in sorted(failed.items()) for seed in seeds[: options.shrink]]
        for rule, seeds in sorted(failed.items()):
            print(f"{rule}: {len(seeds)} seeds, such as {', '.join(map(str, seeds[:12]))}", flush=True)
        for report in pool.imap(partial(_shrunk, options.rule, options.theme), chosen):
            print(report, flush=True)
    count, failures = len(options.seeds), sum(map(len, failed.values()))
    print(f"{count - failures} of {count} seeds passed, at {seconds / count:.3f} s of CPU each")
    return bool(failed)


def _collect_seldom():
    """In each worker, since from Python 3.14 on they are not forked from this process."""
    gc.freeze()
    gc.set_threshold(200_000)


def _try(only, themes, seed):
    began = time.process_time()
    signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, _ENDLESS)
    try:
        violation = play(story_of(seed, themes), rule=only).violation
    except (Exception, KeyboardInterrupt) as error:
        violation = Violation("simulation-fails", "".join(traceback.format_exception(error)[-4:]), 0)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    gc.collect()  # a world is one large cycle, and is cheapest to free while it is in the processor's cache
    return seed, violation, time.process_time() - began


def _shrunk(only, themes, failure):
    seed, rule = failure

    def still_fails(story):
        violation = play(story, rule=only).violation
        return violation is not None and violation.rule == rule

    story = shrink(story_of(seed, themes), still_fails)
    violation = play(story, rule=only).violation
    if violation is None:
        return f"seed {seed} broke {rule} once, and not again: something depends on more than the seed"
    return reporting.failure(story, violation) + (f" --rule {only}" if only else "")
