"""Numbers as people read them."""

import math
from collections.abc import Iterable

MILLI = 1e-3
MEGA = 1e6
GIGA = 1e9
TERA = 1e12


def figures(value: float) -> str:
    """Three significant figures, and every digit of a larger whole number."""
    rounded = abs(float(f"{value:.3g}"))
    decimals = max(0, 2 - math.floor(math.log10(rounded))) if 0 < rounded < math.inf else 0
    return f"{value:,.{decimals}f}"


def duration(seconds: float) -> str:
    scale, unit = (1.0, "s") if seconds >= 1 else (MILLI, "ms") if seconds >= MILLI else (1e-6, "µs")
    return f"{figures(seconds / scale)} {unit}"


def times(ratio: float) -> str:
    return f"{ratio:.2f}×" if ratio < 10 else f"{ratio:.1f}×"


def listed(names: Iterable[str]) -> str:
    """Such as `a, b and c`."""
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
