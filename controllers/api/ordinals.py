"""Which ordinals a stateful role's instances have, once some are excluded.

An exclusion only steers scaling. So the ordinals in use depend on the past, and the status keeps their gaps.
"""

import re
from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import count, islice, pairwise

from understudy.runtime.schema import INT32_MAX

LIMIT = 11_000
"""A role's own ordinals stay below it, which leaves as many again for spares and a rollout's extras."""
_ENTRY = re.compile(r"\s*(\d{1,10})\s*(?:-\s*(\d{1,10})\s*)?", re.ASCII)
_REMEMBERED = 64


@dataclass(frozen=True)
class Ordinals:
    """A set that is kept as ranges, so that a huge one costs nothing. It is written as `1,3,8-10`."""

    edges: tuple[int, ...] = ()
    """In ascending order, the first of each range and the ordinal after its last."""

    @classmethod
    def of(cls, ranges: Iterable[tuple[int, int]]) -> "Ordinals":
        edges: list[int] = []
        for start, stop in sorted(each for each in ranges if each[0] < each[1]):
            if edges and start <= edges[-1]:
                edges[-1] = max(edges[-1], stop)
            else:
                edges += start, stop
        return cls(tuple(edges))

    @property
    def ranges(self) -> Iterator[tuple[int, int]]:
        return zip(self.edges[::2], self.edges[1::2], strict=True)

    def __contains__(self, ordinal: int) -> bool:
        return bisect_right(self.edges, ordinal) % 2 == 1

    def __iter__(self) -> Iterator[int]:
        return (ordinal for start, stop in self.ranges for ordinal in range(start, stop))

    def __str__(self) -> str:
        return ",".join(
            f"{start}-{stop - 1}" if stop - start > 1 else str(start) for start, stop in self.ranges
        )

    def others(self) -> Iterator[int]:
        """Every ordinal that is not in it, in ascending order and without end."""
        bounds = (0, *self.edges)
        for start, stop in zip(bounds[::2], bounds[1::2], strict=False):
            yield from range(start, stop)
        yield from count(bounds[-1])

    def first_others(self, size: int) -> Collection[int]:
        """In ascending order, and quick to search."""
        return _first_others(self, size) if self.edges else range(size)


NONE = Ordinals()


@lru_cache(_REMEMBERED)
def _first_others(skipped: Ordinals, size: int) -> Collection[int]:
    return dict.fromkeys(islice(skipped.others(), size))


@lru_cache(_REMEMBERED)
def parse(text: str) -> Ordinals:
    """What lies beyond `LIMIT` is left out. Raises ValueError with the entry that is wrong."""
    ranges = []
    for entry in filter(str.strip, text.split(",")):
        if (found := _ENTRY.fullmatch(entry)) is None:
            raise ValueError(entry.strip())
        first, last = int(found[1]), int(found[2] or found[1])
        if not first <= last <= INT32_MAX:
            raise ValueError(entry.strip())
        ranges.append((first, min(last + 1, LIMIT)))
    return Ordinals.of(ranges)


@dataclass(frozen=True)
class Numbering:
    gaps: Ordinals = NONE
    """The ordinals below the role's highest that it does not have."""
    skipped: Ordinals = NONE
    """With the excluded ones above. The rest go to the role's own instances in order, and then to extras."""

    def first(self, size: int) -> Collection[int]:
        return self.skipped.first_others(size)


DENSE = Numbering()


def gaps_in(ordinals: Iterable[int]) -> Ordinals:
    return Ordinals.of((low + 1, high) for low, high in pairwise((-1, *sorted(ordinals))))


@lru_cache(_REMEMBERED)
def scaled_to(replicas: int, excluded: Ordinals, gaps: Ordinals = NONE, size: int = 0) -> Numbering:
    """The numbering of a role that had `size` instances, around those `gaps`."""
    if NONE == excluded == gaps:
        return DENSE
    own = set(gaps.first_others(size))
    own.update(islice((each for each in excluded.others() if each not in own), max(0, replicas - size)))
    kept = sorted(own, key=lambda each: (each in excluded, each))[:replicas]
    gaps, end = gaps_in(kept), max(kept, default=-1) + 1
    above = ((max(start, end), stop) for start, stop in excluded.ranges)
    return Numbering(gaps, Ordinals.of((*gaps.ranges, *above)))
