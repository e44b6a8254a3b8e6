"""Resource quantities, such as `500m` and `16Gi`."""

import re
from fractions import Fraction

_QUANTITY = re.compile(r"(\d{1,30}(?:\.\d{0,30})?|\.\d{1,30})(?:([KMGTPE]i|[mkMGTPE]?)|[eE]([-+]?\d{1,2}))")
_MULTIPLIERS = (
    {"": Fraction(1), "m": Fraction(1, 1000)}
    | {suffix: Fraction(1000**power) for power, suffix in enumerate("kMGTPE", 1)}
    | {f"{suffix}i": Fraction(1024**power) for power, suffix in enumerate("KMGTPE", 1)}
)


def parse_quantity(text: str) -> Fraction | None:
    """In the resource's own unit: cores, bytes or devices. None if the text is no quantity."""
    match = _QUANTITY.fullmatch(text)
    if match is None:
        return None
    return Fraction(match[1]) * (Fraction(10) ** int(match[3]) if match[3] else _MULTIPLIERS[match[2]])
