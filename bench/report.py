"""Results as Markdown tables, which read well in a terminal too, and as a chart."""

import math
import re
from html import escape
from pathlib import Path

from bench.results import Results
from bench.serving import tables as serving
from bench.targets import Row, tables

_TITLES = {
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
    return _measured(results, [*_serving_sections(results), *_other_sections(results)])


def publish(results: Results, page: Path) -> None:
    """Replaces Serving's figures in the page if it was run, and the others' if any was.

    It draws the chart beside the page if Fleet's peer was run.
    """
    text = page.read_text()
    if sections := _serving_sections(results):
        text = _replaced(text, "serving figures", _measured(results, sections))
    if sections := _other_sections(results):
        figures, image = _measured(results, sections), page.with_suffix(".svg")
        fleet = tables(results).get("fleet", [])
        rows = [row for row in fleet if row.label in _CHARTED and not math.isnan(row.peer)]
        picture = f"![Fleet: Understudy beside the peer]({image.name})\n\n" if rows else ""
        text = _replaced(text, "figures", picture + figures)
        if rows:
            image.write_text(chart(rows))
    page.write_text(text)


def _replaced(text: str, part: str, figures: str) -> str:
    first, last = f"<!-- {part} -->", f"<!-- end of {part} -->"
    text, found = re.subn(f"{first}.*{last}", lambda _: f"{first}\n{figures}{last}", text, flags=re.DOTALL)
    if not found:
        raise ValueError(f"the page lacks the lines {first} and {last}")
    return text


def _measured(results: Results, sections: list[str]) -> str:
    return "\n\n".join([f"Measured on {results.machine}.", *sections]) + "\n"


def _serving_sections(results: Results) -> list[str]:
    return [f"### {title}\n\n{_aligned(columns)}" for title, columns in serving.tables(results)]


def _other_sections(results: Results) -> list[str]:
    sections = []
    for scenario, rows in tables(results).items():
        ours, peer = (len(results.runs.get(name, ())) for name in (scenario, f"{scenario}-peer"))
        runs = f"Runs: {ours}" + (f", and {peer} of the peer" if peer else "")
        sections += [f"### {_TITLES[scenario]}", _table(rows), f"{runs}. Each figure is their median."]
    return sections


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


def _table(rows: list[Row]) -> str:
    columns = [
        ["Figure", *(row.label for row in rows)],
        ["Understudy", *(_shown(row.ours, row.unit) for row in rows)],
        ["Peer", *(_shown(row.peer, row.unit) for row in rows)],
        ["Target", *(_target(row) for row in rows)],
        ["Result", *(row.verdict for row in rows)],
    ]
    return _aligned(columns)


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
