"""Results as Markdown tables, which read well in a terminal too, and as a chart."""

import math
import re
from html import escape
from pathlib import Path

from bench.results import Results
from bench.serving import tables as serving
from bench.targets import Row, tables

_TITLES = {
    "serving": "Serving",
    "fleet": "Fleet",
    "idle": "Idle GPUs",
    "mirror": "Mirror",
    "drain": "Drain",
    "webhook": "Eviction webhook",
    "scale": "Many groups",
    "large": "One large group",
    "wide": "Other features",
    "topology": "Topology",
    "foreign": "Pods that are not ours",
    "limits": "The largest cluster",
    "adopt": "Adopt",
    "commands": "Commands",
    "growth": "Large inputs",
}
_CHARTED = (
    "Create: time",
    "Create: writes",
    "Create: CPU",
    "Change a variable: time",
    "Change a variable: writes",
    "Change a variable: CPU",
    "Memory after the change",
)
_OURS, _PEER = "#1f6feb", "#9aa4af"
_LEFT, _LONGEST_BAR, _ROW_HEIGHT = 190, 360, 40


def markdown(results: Results) -> str:
    """For the terminal, with each figure's target."""
    sections = _sections(results, with_targets=True)
    return "\n".join(f"### {_TITLES[scenario]}\n\n{text}" for scenario, text in sections.items())


def publish(results: Results, page: Path) -> None:
    """Replaces the figures of each scenario that was run. If Fleet's peer was, it draws the chart too."""
    text = page.read_text()
    for scenario, figures in _sections(results, with_targets=False).items():
        text = _replaced(text, scenario, figures)
    page.write_text(text)
    fleet = tables(results).get("fleet", [])
    if rows := [row for row in fleet if row.label in _CHARTED and not math.isnan(row.peer)]:
        page.with_suffix(".svg").write_text(chart(rows))


def _replaced(text: str, scenario: str, figures: str) -> str:
    first, last = f"<!-- {scenario} -->", f"<!-- end of {scenario} -->"
    text, found = re.subn(f"{first}.*{last}", lambda _: f"{first}\n{figures}{last}", text, flags=re.DOTALL)
    if not found:
        raise ValueError(f"the page lacks the lines {first} and {last}")
    return text


def _sections(results: Results, *, with_targets: bool) -> dict[str, str]:
    def aligned(columns: list[list[str]]) -> str:
        return _aligned([each for each in columns if with_targets or each[0] not in ("Target", "Result")])

    sections = {}
    if setups := [f"**{title}**\n\n{aligned(columns)}" for title, columns in serving.tables(results)]:
        sections["serving"] = "\n\n".join([*setups, _source(results, "serving", "Totals")])
    for scenario, rows in tables(results).items():
        sections[scenario] = f"{aligned(_columns(rows))}\n\n{_source(results, scenario, 'Medians')}"
    return sections


def _source(results: Results, scenario: str, summary: str) -> str:
    ours, peer = (len(results.runs.get(name, ())) for name in (scenario, f"{scenario}-peer"))
    runs = f"{ours} run{'s' * (ours > 1)}" + f", and {peer} of the peer" * bool(peer)
    return f"{summary} of {runs}: {results.machines.get(scenario)}.\n"


def chart(rows: list[Row]) -> str:
    """A pair of bars for each row, scaled to the longer one."""
    height = _ROW_HEIGHT * (len(rows) + 1)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="640" height="{height}" '
        'font-family="sans-serif" font-size="12" fill="#24292f">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        '<text x="10" y="22" font-weight="bold">Fleet (shorter is better)</text>',
        _bar(_LEFT, 11, 12, _OURS, "Understudy"),
        _bar(_LEFT + 110, 11, 12, _PEER, "Peer"),
    ]
    for index, row in enumerate(rows, start=1):
        top, longest = index * _ROW_HEIGHT, max(row.ours, row.peer) or 1
        parts.append(f'<text x="10" y="{top + 19}">{escape(row.label)}</text>')
        for offset, value, colour in ((0, row.ours, _OURS), (15, row.peer, _PEER)):
            parts.append(
                _bar(_LEFT, top + offset, _LONGEST_BAR * value / longest, colour, _shown(value, row.unit))
            )
    return "\n".join([*parts, "</svg>\n"])


def _bar(x: int, y: int, width: float, colour: str, label: str) -> str:
    return (
        f'<rect x="{x}" y="{y}" width="{width:.1f}" height="13" fill="{colour}"/>'
        f'<text x="{x + width + 5:.1f}" y="{y + 11}">{escape(label)}</text>'
    )


def _columns(rows: list[Row]) -> list[list[str]]:
    return [
        ["Figure", *(row.label for row in rows)],
        ["Understudy", *(_shown(row.ours, row.unit) for row in rows)],
        ["Peer", *(_shown(row.peer, row.unit) for row in rows)],
        ["Target", *(_target(row) for row in rows)],
        ["Result", *(row.verdict for row in rows)],
    ]


def _aligned(columns: list[list[str]]) -> str:
    """Each column starts with its heading. Empty ones are left out."""
    padded = []
    for heading, *cells in (column for column in columns if any(column[1:])):
        width = max(map(len, [heading, *cells]))
        padded.append([cell.ljust(width) for cell in (heading, "-" * width, *cells)])
    return "\n".join(f"| {' | '.join(line)} |" for line in zip(*padded, strict=True))


def _target(row: Row) -> str:
    if row.limit is None or math.isnan(row.limit):
        return row.basis
    return f"{'≤ ' * bool(row.limit)}{_shown(row.limit, row.unit)}" + f" ({row.basis})" * bool(row.basis)


def _shown(value: float, unit: str) -> str:
    if math.isnan(value):
        return ""
    return f"{value:,.0f} {unit}".rstrip() if value >= 100 else f"{value:.3g} {unit}".rstrip()
