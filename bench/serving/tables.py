"""Serving's figures as tables. They are totals over the runs, since a median could hide a lost request."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from bench.results import Results
from bench.serving.changes import CHANGES

ENOUGH_REQUESTS = 10_000


class Table(NamedTuple):
    title: str
    columns: list[list[str]]
    """Each starts with its heading."""


class _Setup(NamedTuple):
    title: str
    peers: str
    """The setup of the peer's that stands beside it."""
    must_be_zero: Sequence[str]


_SETUPS = {
    "smg": _Setup("`smg`, default settings", "smg", ["lost", "stuck"]),
    "matched": _Setup("`sglang-router`, matched revisions", "sglang-router", ["lost", "mixed", "stuck"]),
    "sglang-router": _Setup("`sglang-router`, default settings", "sglang-router", ["lost", "stuck"]),
}


def tables(results: Results) -> Iterator[Table]:
    for name, setup in _SETUPS.items():
        changes = [change for change in CHANGES if _totals(results, "serving", name, [change])["sent"]]
        if not changes:
            continue
        rows = [*([change] for change in changes), changes]
        ours = [_totals(results, "serving", name, row) for row in rows]
        peer = [_totals(results, "serving-peer", setup.peers, row) for row in rows]
        verdicts = [_verdict(counts, setup.must_be_zero) for counts in ours]
        if verdicts[-1] == "pass" and ours[-1]["sent"] < ENOUGH_REQUESTS:
            verdicts[-1] = "too few"
        columns = [
            ["Change", *(CHANGES[change].title for change in changes), "All"],
            *(_column(count.capitalize(), count, ours) for count in ("sent", "cut", "failed", "mixed")),
            ["Result", *verdicts],
            *(_column(f"Peer: {count}", count, peer) for count in ("sent", "cut", "failed", "mixed")),
        ]
        yield Table(setup.title, columns)


def _totals(results: Results, scenario: str, setup: str, changes: Iterable[str]) -> Counter[str]:
    prefixes = {f"{setup}/{change}" for change in changes}
    totals: Counter[str] = Counter()
    for run in results.runs.get(scenario, ()):
        for figure, value in run.items():
            prefix, _, count = figure.rpartition("/")
            if prefix in prefixes:
                totals[count] += int(value)
    totals["lost"] = totals["cut"] + totals["failed"]
    return totals


def _verdict(counts: Counter[str], must_be_zero: Sequence[str]) -> str:
    return "miss" if any(counts[name] for name in must_be_zero) else "pass"


def _column(heading: str, count: str, rows: Iterable[Counter[str]]) -> list[str]:
    return [heading, *(_cell(row, count) for row in rows)]


def _cell(row: Counter[str], count: str) -> str:
    if not row["sent"]:
        return ""
    return f"{row[count]:,}" + " (stuck)" * (count == "sent" and row["stuck"] > 0)
