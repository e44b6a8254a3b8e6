"""Each figure beside its target. Every target is an upper limit, and some are set by another figure."""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from bench.growth import WORK
from bench.results import Results
from bench.topology import WAYS
from understudy.runtime.host.leader import WRITE_SECONDS


class Row(NamedTuple):
    label: str
    unit: str
    ours: float
    limit: float | None = None
    """None if there is no target. NaN if it depends on a figure that was not measured."""
    basis: str = ""
    peer: float = math.nan

    @property
    def verdict(self) -> str:
        if self.limit is None:
            return ""
        if math.isnan(self.limit):
            return "not compared"
        return "pass" if self.ours <= self.limit else "miss"


def tables(results: Results) -> dict[str, list[Row]]:
    """By scenario, for those that were run."""
    rows = {
        "fleet": _fleet(results),
        "idle": _idle(results),
        "mirror": _mirror(results),
        "drain": _drain(results),
        "webhook": _webhook(results),
        "scale": _scale(results),
        "large": _large(results),
        "wide": _wide(results),
        "topology": _topology(results),
        "foreign": _foreign(results),
        "limits": _limits(results),
        "adopt": _adopt(results),
        "commands": _commands(results),
        "growth": _growth(results),
    }
    return {
        scenario: [row for row in (*found, *_health(results, scenario)) if not math.isnan(row.ours)]
        for scenario, found in rows.items()
        if scenario in results.runs
    }


def _fleet(results: Results) -> Iterator[Row]:
    ours, peer = partial(results.median, "fleet"), partial(results.median, "fleet-peer")
    same_size = ours("groups") == peer("groups")

    def row(label: str, unit: str, figure: str, limit: float | None = None, basis: str = "") -> Row:
        return Row(label, unit, ours(figure), limit, basis, peer(figure) if same_size else math.nan)

    def better(label: str, unit: str, figure: str, times: int) -> Row:
        found = row(label, unit, figure, basis=f"peer / {times}" if times > 1 else "peer")
        return found._replace(limit=found.peer / times)

    yield row("Groups", "", "groups")
    yield row("The same pods made bare: the floor", "s", "floor_seconds")
    for step, label, writes, times in (("create", "Create", 30, 6), ("rollout", "Change a variable", 40, 8)):
        yield better(f"{label}: time", "s", f"{step}_seconds", times)
        if ours("groups") == results.median("script", "groups"):
            scripted = results.median("script", f"{step}_seconds")
            yield Row(f"{label}: a script's time for the same writes", "s", scripted)
            yield Row(f"{label}: time, against the script", "x", ours(f"{step}_seconds") / scripted, 1.2)
        yield row(f"{label}: writes", "", f"{step}_writes", writes * ours("groups"), f"{writes} a group")
        yield better(f"{label}: CPU", "s", f"{step}_cpu", 10)
        yield row(f"{label}: the control plane's CPU", "s", f"{step}_control_plane_cpu")
    yield better("Rebuild a failed instance: time", "s", "rebuild_seconds", 2)
    yield row("Rebuild a failed instance: writes", "", "rebuild_writes", 12)
    yield row("Restart the operator: writes", "", "restart_writes", 0)
    yield better("Delete all: time", "s", "delete_seconds", 1)
    yield row("Memory after the change", "MiB", "memory_mib", 120)


def _idle(results: Results) -> Iterator[Row]:
    ours, peer = partial(results.median, "idle"), partial(results.median, "idle-peer")
    for change, label in (("in_place", "A new image"), ("recreate", "A new image and variable")):
        theirs = peer(f"plain_{change}_lost")
        yield Row(f"{label}: instance-seconds lost", "", ours(f"plain_{change}_lost"), peer=theirs)
        pulled = ours(f"pre_pull_{change}_lost")
        yield Row(f"{label}: the same with pre-pull", "", pulled, 0.55 * theirs, "0.55 x peer", theirs)
    for figure, label in (("gap_ms", "median"), ("longest_gap_ms", "longest")):
        yield Row(
            f"From old pods gone to new pods created, {label}", "ms", ours(figure), 100, "", peer(figure)
        )


def _limits(results: Results) -> Iterator[Row]:
    ours = partial(results.median, "limits")
    for figure in ("nodes", "pods", "groups"):
        yield Row(figure.capitalize(), "", ours(figure))
    yield Row("Memory, at its peak", "MiB", ours("peak_memory_mib"), 1024)
    yield Row("Restart: ready after", "s", ours("restart_seconds"), 30)
    yield Row("First write for a failed pod", "ms", ours("first_write_ms"), 250)
    yield Row("Counts in status, at their latest", "s", ours("counts_late_seconds"), 30)


def _mirror(results: Results) -> Iterator[Row]:
    ours = partial(results.median, "mirror")

    def peer(figure: str) -> float:
        same_size = ours("mirrors") == results.median("mirror-peer", "mirrors")
        return results.median("mirror-peer", figure) if same_size else math.nan

    yield Row("Mirrors", "", ours("mirrors"), peer=peer("mirrors"))
    yield Row("Time", "s", ours("sync_seconds"), peer=peer("sync_seconds"))
    yield Row("CPU", "s", ours("sync_cpu"), 1.25 * peer("sync_cpu"), "1.25 x peer", peer("sync_cpu"))
    yield Row("Memory", "MiB", ours("memory_mib"), peer=peer("memory_mib"))
    yield Row("Writes", "", ours("sync_writes"), peer=peer("sync_writes"))


def _drain(results: Results) -> Iterator[Row]:
    ours = partial(results.median, "drain")
    yield Row("Cases blocked, of eight", "", ours("blocked"), 0)
    yield Row("Ready pods lost", "", ours("ready_lost"), 0)
    yield Row("Needless pods", "", ours("needless_pods"), 0)
    yield Row("Back to size, for each pod moved (slowest case)", "s", ours("seconds_a_pod"), 6, "about 5")
    yield Row("From replacement Ready to old pod gone (median case)", "s", ours("ready_to_gone_seconds"))
    yield Row("Extra pod-seconds, for each pod moved (median case)", "", ours("extra_pod_seconds"))


def _webhook(results: Results) -> Iterator[Row]:
    ours = partial(results.median, "webhook")
    yield Row("Evictions held, of 2,000", "", ours("refused"))
    yield Row("Answer, median", "ms", ours("p50_ms"))
    yield Row("Answer, p99", "ms", ours("p99_ms"), 10)
    yield Row("Answer, p99, with the control plane on other cores", "ms", ours("apart_p99_ms"), 10)


def _against_fleet(
    results: Results, scenario: str, figure: str, per: str, times: float, *, scaled: int = 1
) -> tuple[float, float, str]:
    """A figure for each group or pod, its limit, and the limit's basis."""
    here, fleet = (results.median(name, figure) / results.median(name, per) for name in (scenario, "fleet"))
    return here * scaled, fleet * times * scaled, f"{times} x Fleet"


def _scale(results: Results) -> Iterator[Row]:
    ours, against = partial(results.median, "scale"), partial(_against_fleet, results, "scale")
    yield Row("Groups", "", ours("groups"))
    for step in ("create", "rollout"):
        label = step.capitalize()
        yield Row(f"{label}: time", "s", ours(f"{step}_seconds"))
        yield Row(f"{label}: writes a group", "", *against(f"{step}_writes", "groups", 1.3))
        yield Row(f"{label}: CPU a group", "ms", *against(f"{step}_cpu", "groups", 1.3, scaled=1000))
    yield Row("Memory after the rollout", "MiB", ours("memory_mib"), 250)
    yield Row("Restart: ready after", "s", ours("restart_seconds"), 5)
    yield Row("Restart: writes", "", ours("restart_writes"), 0)
    yield Row("Scrape: series", "", ours("scrape_series"))
    yield Row("Scrape: slowest of 10", "ms", ours("scrape_ms"), 200)
    for figure, during in (
        ("backlog", "the start-up backlog"),
        ("busy", "a fleet-wide rollout"),
        ("scraped", "one scrape after another"),
    ):
        yield Row(
            f"First write for a failed pod, during {during}", "ms", ours(f"{figure}_first_write_ms"), 250
        )
    yield Row("`understudy drain-plan`", "s", ours("drain_plan_seconds"), 2)


def _large(results: Results) -> Iterator[Row]:
    ours, against = partial(results.median, "large"), partial(_against_fleet, results, "large")
    yield Row("Pods", "", ours("pods"))
    for step in ("create", "rollout"):
        yield Row(f"{step.capitalize()}: time", "s", ours(f"{step}_seconds"))
        yield Row(f"{step.capitalize()}: CPU a pod", "ms", *against(f"{step}_cpu", "pods", 2, scaled=1000))


def _wide(results: Results) -> Iterator[Row]:
    ours = partial(results.median, "wide")
    yield Row("Fleet with long templates: CPU for the change", "s", ours("engines_cpu"))
    yield Row("Fleet with long templates: memory after it", "MiB", ours("engines_memory_mib"), 120)
    for step, label, count, each in (
        ("set", "Update a set", "set_groups", "group"),
        ("warmup", "Warm up", "warmup_nodes", "node"),
        ("group", "Drain a large group", "group_moved", "pod"),
        ("deployment", "Drain a large Deployment", "deployment_moved", "pod"),
    ):
        yield Row(f"{label}: time for {ours(count):,.0f} {each}s", "s", ours(f"{step}_seconds"))
        yield Row(f"{label}: writes a {each}", "", ours(f"{step}_writes") / ours(count))
        yield Row(f"{label}: CPU a {each}", "ms", 1000 * ours(f"{step}_cpu") / ours(count))


def _foreign(results: Results) -> Iterator[Row]:
    ours = partial(results.median, "foreign")
    yield Row("Pods", "", ours("pods"))
    yield Row("Memory a pod, after the churn", "bytes", ours("bytes_a_pod"), 2500)
    yield Row("Reconciles", "", ours("reconciles"), 0)
    yield Row("Ready after", "s", ours("list_seconds"))
    yield Row("CPU for the churn", "s", ours("churn_cpu"))


def _adopt(results: Results) -> Iterator[Row]:
    ours = partial(results.median, "adopt")
    yield Row("Groups", "", ours("groups"))
    yield Row("`understudy adopt --dry-run`", "s", ours("dry_run_seconds"), 5)
    yield Row("`understudy adopt --yes`", "s", ours("adopt_seconds"), 0.3 * ours("groups"), "0.3 a group")
    yield Row("Pods replaced once the operator runs", "", ours("pods_replaced"), 0)


def _topology(results: Results) -> Iterator[Row]:
    ours = partial(results.median, "topology")
    for way, name in WAYS.items():
        limit = None if way == "affinity" else 0
        yield Row(f"Instances placed whole, of {ours('instances'):g}: {name}", "", ours(f"{way}_whole"))
        for outcome in ("split", "stranded", "waiting"):
            yield Row(f"Instances {outcome}: {name}", "", ours(f"{way}_{outcome}"), limit)
        yield Row(f"GPUs held by stranded instances: {name}", "", ours(f"{way}_idle_gpus"), limit)
        yield Row(f"Time: {name}", "s", ours(f"{way}_seconds"))


def _commands(results: Results) -> Iterator[Row]:
    ours = partial(results.median, "commands")
    yield Row("`understudy --help`", "s", ours("help_seconds"), 0.3)
    yield Row(
        "100 unit tests on the fake cluster, pytest's start included", "s", ours("fake_tests_seconds"), 2
    )


def _growth(results: Results) -> Iterator[Row]:
    ours = partial(results.median, "growth")
    for work, (label, unit) in WORK.items():
        few, many = ours(f"{work}_quarter_size"), ours(f"{work}_full_size")
        short, long = ours(f"{work}_quarter_seconds"), ours(f"{work}_full_seconds")
        yield Row(f"{label}: time for {many:,.0f} {unit}", "s", long, 5)
        yield Row(f"{label}: our CPU", "s", ours(f"{work}_full_cpu"))
        yield Row(f"{label}: the control plane's CPU", "s", ours(f"{work}_full_control_plane_cpu"))
        yield Row(f"{label}: time, against {few:,.0f} {unit}", "x", long / short, many / few, "as the input")


def _health(results: Results, scenario: str) -> Iterator[Row]:
    ours = partial(results.median, scenario)
    yield Row("Event loop lag, p99, at most", "ms", ours("lag_p99_ms"), 50)
    yield Row(
        "Longest gap between lease renewals", "s", ours("lease_gap_seconds"), WRITE_SECONDS, "lease kept"
    )
