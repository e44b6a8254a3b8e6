"""`understudy drain-plan`: what a drain would do, before it is started."""

import argparse
import json
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from understudy import printing
from understudy.commands import options
from understudy.runtime import selectors

if TYPE_CHECKING:
    from understudy.controllers.shared.capacity import Amounts
    from understudy.drain_plan import Step

WOULD_BLOCK = 3
"""The exit status, apart from 1 for a failure and 2 for a wrong command line."""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = f"It changes nothing. It exits with {WOULD_BLOCK} if a drain would hang, or may."
    which = parser.add_mutually_exclusive_group(required=True)
    which.add_argument(
        "nodes", nargs="*", default=[], metavar="NODE", help="the nodes to be drained together"
    )
    help = "or a pool of nodes, to be drained and brought back one at a time"
    which.add_argument("-l", "--selector", type=_selector, metavar="SELECTOR", help=help)
    parser.add_argument("-o", "--output", choices=("table", "json"), default="table", help="default: table")
    options.add_connection(parser)


async def run(args: argparse.Namespace) -> int:
    from understudy import drain_plan
    from understudy.controllers.api.core import Node
    from understudy.runtime.errors import SetupError
    from understudy.runtime.timing.clock import Clock

    async with options.connect(args) as connection:
        cache, now = await drain_plan.read(connection.client), Clock().now()
        await drain_plan.add_quotas(cache, connection.client)
        if args.selector is None:
            steps = [
                drain_plan.together(
                    cache, dict.fromkeys(name.removeprefix("node/") for name in args.nodes), now
                )
            ]
        elif pool := [
            each.key.name for each in cache.list(Node) if args.selector.matches(each.metadata.labels)
        ]:
            steps = drain_plan.one_by_one(cache, pool, now)
        else:
            raise SetupError("no node has those labels")
        needs_operator = any(step.needs_operator for step in steps)
        no_operator = (
            await drain_plan.why_no_operator(connection.client, Clock().now()) if needs_operator else None
        )
    report = _report(steps, no_operator)
    print(json.dumps(report, indent=2) if args.output == "json" else _text(report))
    return WOULD_BLOCK if report["blocked"] else 0


def _selector(text: str) -> selectors.LabelSelector:
    try:
        return selectors.parse(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _report(steps: "Sequence[Step]", no_operator: str | None) -> dict[str, Any]:
    from understudy.controllers.shared.capacity import total

    rows = [row for step in steps for row in step.forecast.rows]
    return {
        "nodes": [node for step in steps for node in step.nodes],
        "blocked": no_operator is not None or any(step.may_hang for step in steps),
        "operatorProblem": no_operator,
        "extra": _extra(total(row.extra for row in rows)),
        "mostExtraGpus": max(step.forecast.extra_gpus for step in steps),
        "modelLoads": sum(step.forecast.loads for step in steps),
        "steps": [
            {
                "nodes": step.nodes,
                "blocked": step.may_hang,
                "estimate": step.estimate,
                "extraGpus": step.forecast.extra_gpus,
                "modelLoads": step.forecast.loads,
            }
            for step in steps
        ],
        "pods": [
            {
                "node": row.pod.spec.node_name,
                "namespace": row.pod.metadata.namespace,
                "name": row.pod.metadata.name,
                "workload": row.workload,
                "action": row.action,
                "reason": row.why.cause,
                "message": row.why.message,
                "extra": _extra(row.extra),
            }
            for row in rows
        ],
    }


def _extra(amounts: "Amounts") -> dict[str, float]:
    from understudy.controllers.shared.capacity import UNIT, gpus

    return {
        "cpu": amounts.get("cpu", 0) / UNIT,
        "memoryBytes": amounts.get("memory", 0) // UNIT,
        "gpus": gpus(amounts),
    }


def _text(report: dict[str, Any]) -> str:
    pods = report["pods"]
    if not pods:
        return "No pods."
    lines = [["NODE", "NAMESPACE", "POD", "ACTION", "CPU", "MEMORY", "GPUS", "WHY"]]
    for pod in pods:
        sizes = _sizes(pod["extra"]) if any(pod["extra"].values()) else ["-"] * 3
        lines.append([pod["node"], pod["namespace"], pod["name"], pod["action"], *sizes, pod["message"]])
    parts = [printing.table(lines)]
    if len(report["steps"]) > 1:
        parts.append(_order(report["steps"]))
    return "\n\n".join([*parts, "\n".join(_summary(report))])


def _order(steps: list[dict[str, Any]]) -> str:
    lines = [["ORDER", "NODE", "DRAIN", "EXTRA GPUS", "MODEL LOADS"]]
    for number, step in enumerate(steps, 1):
        outcome = "may hang" if step["blocked"] else "likely passes" if step["estimate"] else "passes"
        lines.append([str(number), *step["nodes"], outcome, str(step["extraGpus"]), str(step["modelLoads"])])
    return printing.table(lines)


def _summary(report: dict[str, Any]) -> list[str]:
    counts = Counter(pod["action"] for pod in report["pods"])
    shown = (
        each
        for each in ("evict", "surge", "move", "block", "unknown")
        if counts[each] or each in ("evict", "surge", "block")
    )
    sentences = [f"{', '.join(f'{counts[each]} {each}' for each in shown)}."]
    for actions, sentence in (
        (("surge",), "The surges need {} on other nodes."),
        (("move", "block"), "Replacements that cannot start would need {}."),
        (("unknown",), "Replacements that may not fit need {}."),
    ):
        extras = [pod["extra"] for pod in report["pods"] if pod["action"] in actions]
        summed = {key: sum(each[key] for each in extras) for key in report["extra"]}
        if any(summed.values()):
            sentences.append(sentence.format("{} CPU, {} of memory and {} GPUs".format(*_sizes(summed))))
    lines = [
        " ".join(sentences),
        f"Model loads: {report['modelLoads']}. "
        f"Most free GPUs needed at once, to keep everything up: {report['mostExtraGpus']}.",
    ]
    if any(step["estimate"] for step in report["steps"]):
        lines.append(
            "Later steps depend on where the scheduler puts pods. Plan each node again before draining it."
        )
    if report["operatorProblem"]:
        lines.append(report["operatorProblem"])
    if report["blocked"]:
        is_certain = counts["block"] or report["operatorProblem"]
        lines.append("The drain would block." if is_certain else "The drain may block.")
    return lines


def _sizes(extra: dict[str, float]) -> list[str]:
    from understudy.controllers.shared.capacity import format_bytes

    return [f"{extra['cpu']:g}", format_bytes(extra["memoryBytes"]), f"{extra['gpus']:g}"]
