"""The text of a scrape.

prometheus_client takes about 5 µs over each sample. With several series for every role, that would hold the
event loop for over 0.1 s at 1,000 groups, so such families bring their own lines, which takes 0.01 s.
"""

from collections.abc import Iterable

from prometheus_client import CollectorRegistry, Metric, generate_latest
from prometheus_client.registry import Collector


class Preformatted(Metric):
    """A family whose samples are lines of the text format already."""

    def __init__(self, name: str, documentation: str, type: str, lines: Iterable[str]) -> None:
        super().__init__(name, documentation, type)
        self.text = "".join(lines)


class _Alone(Collector):
    def __init__(self, family: Metric) -> None:
        self._family = family

    def collect(self) -> list[Metric]:
        return [self._family]


def exposition(registry: CollectorRegistry) -> bytes:
    parts = []
    for family in registry.collect():
        parts.append(generate_latest(_Alone(family)))
        if isinstance(family, Preformatted):
            parts.append(family.text.encode())
    return b"".join(parts)


def quoted(value: str) -> str:
    """As a label's value."""
    return '"' + value.replace("\\", r"\\").replace("\n", r"\n").replace('"', r"\"") + '"'
