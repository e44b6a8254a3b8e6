"""Keeps one copy of the values that many cached objects repeat."""

from collections.abc import Hashable, Mapping
from functools import lru_cache
from typing import TypeVar, cast

Value = TypeVar("Value", bound=Hashable)

# Not sys.intern: on Python 3.12 that never frees a string, and pods bring new ones without end.
_recent = lru_cache(maxsize=8192)(lambda value: value)


def one_copy(value: Value) -> Value:
    return cast(Value, _recent(value))


def shared_texts(texts: Mapping[str, str]) -> dict[str, str]:
    return dict(zip(map(_recent, texts), map(_recent, texts.values()), strict=True))
