"""Parses YAML or JSON into plain values, and remembers where each field was written.

It builds on libyaml's events rather than on a loader, so that nesting and aliases are refused before they
cost anything.
"""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import yaml
from yaml import events

from controllers.manifests import scalars
from controllers.rbg.render.problems import Path

MAX_BYTES = 16 * 2**20
"""Of one file, and again of all that its aliases stand for."""
MAX_DEPTH = 100
_NODE_BYTES = 16
_LINE_BREAK = re.compile("[\n\x85\u2028\u2029]")
_SURROGATE_PAIR = re.compile(r"\\\\|(\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2})")
_SPACE = re.compile(r"\s*")
_TYPED_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("int", "float", "bool", "null")}


class Unreadable(Exception):
    def __init__(self, message: str, line: int = 0) -> None:
        super().__init__(message)
        self.line = line
        """From 1. Zero if the fault is the whole file's."""


class Place(NamedTuple):
    """Where a map's entry or a list's item is. Lines count from 0."""

    above: int
    """The first of the comments and empty lines before it."""
    line: int
    column: int
    last: int
    in_block: bool
    """It has its lines to itself, as it is not inside brackets or merged in from elsewhere."""


@dataclass(eq=False)
class Document:
    file: str
    lines: list[str]
    """Of the whole file."""
    start: int
    end: int = 0
    value: Any = None
    in_block: bool = True
    places: dict[int, dict[str | int, Place]] = field(default_factory=dict)
    """By the `id` of a map or list in `value`."""
    alias_lines: set[int] = field(default_factory=set)
    repeated_keys: list[tuple[str, int]] = field(default_factory=list)

    def follow(self, path: Path) -> Iterator[tuple[Place, Any]]:
        """Each step's place and value, for as long as the path exists."""
        value = self.value
        for step in path:
            place = self.places.get(id(value), {}).get(step)
            if place is None:
                return
            value = value[step]
            yield place, value

    def line_of(self, path: Path) -> int:
        """From 1. A field that is missing gets the line of the nearest one around it."""
        lines = [place.line for place, _ in self.follow(path)]
        top = (place.line for place in self.places.get(id(self.value), {}).values())
        return 1 + (lines[-1] if lines else min(top, default=self.start))


def parse(file: str, text: str) -> list[Document]:
    """Raises `Unreadable`."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    builder = _Builder()
    return [
        document for piece, offset in _pieces(text) for document in builder.documents(file, piece, offset)
    ]


def _pieces(text: str) -> list[tuple[str, int]]:
    """Splits a stream of JSON objects, which kubectl takes, into YAML texts with their first lines."""
    pieces, position, line = [], 0, 0
    decode = json.JSONDecoder(parse_int=str).raw_decode
    while (space := _SPACE.match(text, position)) and space.end() < len(text):
        if text[space.end()] != "{":
            return [(text, 0)]
        try:
            _, end = decode(text, space.end())
        except (json.JSONDecodeError, RecursionError):  # libyaml reads it, or says what is wrong
            return [(text, 0)]
        line += text.count("\n", position, space.end())
        piece = text[space.end() : end]
        pieces.append((_SURROGATE_PAIR.sub(lambda m: json.loads(f'"{m[1]}"') if m[1] else m[0], piece), line))
        position, line = end, line + piece.count("\n")
    return pieces


class _Anchor(NamedTuple):
    value: Any
    size: int
    depth: int


class _Builder:
    def __init__(self) -> None:
        self._size = self._aliased = self._deepest = 0
        self._last = -1
        """The line on which the latest content ended."""
        self._offset = 0
        self._anchors: dict[str, _Anchor] = {}
        self._kept: list[object] = []
        """Every map and list, so that no `id` is reused while documents are being built."""

    def documents(self, file: str, text: str, offset: int) -> list[Document]:
        lines = [""] * offset + _LINE_BREAK.split(text.removesuffix("\n"))
        self._offset, self._last = offset, offset - 1
        self._next: Callable[[], Any] = yaml.CSafeLoader(text).get_event
        found: list[Document] = []
        try:
            while (event := self._next()) is not None:
                if isinstance(event, events.DocumentStartEvent):
                    start = self._line(event.start_mark) if found else offset
                    if found:
                        found[-1].end = start
                    self._document = document = Document(file, lines, start, len(lines))
                    self._anchors, self._last = {}, start - 1
                    root = self._next()
                    document.in_block = not getattr(root, "flow_style", False)
                    document.value = self._node(root, 0)
                    found.append(document)
        except yaml.MarkedYAMLError as error:
            line = self._line(error.problem_mark) + 1
            raise Unreadable(
                _explain(error, lines[min(line, len(lines)) - 1]), min(line, len(lines))
            ) from None
        except yaml.reader.ReaderError as error:
            line = offset + text.encode().count(b"\n", 0, error.position) + 1
            raise Unreadable(f"not text: {error.reason}", line) from None
        return found

    def _line(self, mark: Any) -> int:
        line: int = mark.line + self._offset
        return line

    def _refuse(self, event: Any, message: str) -> Unreadable:
        return Unreadable(message, self._line(event.start_mark) + 1)

    def _node(self, event: Any, depth: int) -> Any:
        if type(event) is events.AliasEvent:
            return self._alias(event, depth)
        if event.anchor is None:
            return self._content(event, depth)
        size, deepest, self._deepest = self._size, self._deepest, depth
        value = self._content(event, depth)
        self._anchors[event.anchor] = _Anchor(value, self._size - size, self._deepest - depth)
        self._deepest = max(deepest, self._deepest)
        return value

    def _alias(self, event: Any, depth: int) -> Any:
        anchor = self._anchors.get(event.anchor)
        if anchor is None:
            raise self._refuse(event, f"no anchor &{event.anchor} ends before this alias in its document")
        self._size += anchor.size
        self._aliased += anchor.size
        if self._aliased > MAX_BYTES:
            raise self._refuse(event, f"the aliases expand to more than {MAX_BYTES >> 20} MiB")
        self._descend(event, depth + anchor.depth)
        self._last = self._line(event.end_mark)
        self._document.alias_lines.add(self._last)
        return anchor.value

    def _descend(self, event: Any, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise self._refuse(event, f"nested more than {MAX_DEPTH} levels deep")
        self._deepest = max(self._deepest, depth)

    def _content(self, event: Any, depth: int) -> Any:
        if type(event) is events.ScalarEvent:
            text = self._text(event)
            return scalars.resolve(text) if event.implicit[0] or event.tag in _TYPED_TAGS else text
        self._descend(event, depth + 1)
        self._size += _NODE_BYTES
        is_map = type(event) is events.MappingStartEvent
        value: Any = {} if is_map else []
        places = self._document.places[id(value)] = {}
        self._kept.append(value)
        merges = []
        while not isinstance(first := self._next(), events.CollectionEndEvent):
            above, mark = self._last + 1, first.start_mark
            key = self._key(first) if is_map else len(value)
            item = self._node(self._next() if is_map else first, depth + 1)
            line = mark.line + self._offset
            if not is_map:
                value.append(item)
            elif key == "<<" and not first.style:
                merges += [(first, each) for each in (item if isinstance(item, list) else [item])]
                continue
            else:
                if key in value:
                    self._document.repeated_keys.append((str(key), line + 1))
                value[key] = item
            places[key] = Place(above, line, mark.column, self._last, not event.flow_style)
        if event.flow_style:
            self._last = self._line(first.end_mark)
        for at, merged in merges:
            self._merge(at, merged, value)
        return value

    def _merge(self, event: Any, merged: Any, into: dict[Any, Any]) -> None:
        if not isinstance(merged, dict):
            raise self._refuse(event, "<< takes a map, or a list of maps")
        places = self._document.places
        for key, item in merged.items():
            if key not in into:
                into[key] = item
                places[id(into)][key] = places[id(merged)][key]._replace(in_block=False)

    def _key(self, event: Any) -> str:
        if type(event) is events.ScalarEvent and event.anchor is None:
            return self._text(event)
        if isinstance(event, events.CollectionStartEvent):
            raise self._refuse(event, "a key must be text; if this is a {{ template }}, render it first")
        return str(self._node(event, 0))

    def _text(self, event: Any) -> str:
        text: str = event.value
        end = event.end_mark
        self._size += _NODE_BYTES + len(text)
        if text or event.style:
            self._last = end.line + self._offset
        if event.style in ("|", ">") and end.column == 0:  # its mark is past the empty lines that follow
            self._last -= 1
            while not (text.endswith("\n\n") or self._document.lines[self._last].strip()):
                self._last -= 1
        return text


def _explain(error: yaml.MarkedYAMLError, line: str) -> str:
    message = "not valid YAML: " + ", ".join(filter(None, (error.problem, error.context)))
    indent = line[: len(line) - len(line.lstrip())]
    if indent.strip(" "):
        return f"{message}; indent with plain spaces, not {indent.strip(' ')[0]!r}"
    return f"{message}; if this is a {{{{ template }}}}, render it first" if "{{" in line else message
