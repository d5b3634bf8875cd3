"""The one rule that ranks backends: a wrong one never wins, and a difference within noise is a tie."""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from volterra_reports.records.cases import Case
from volterra_reports.records.problems import Pass

CaseT = TypeVar("CaseT", bound=Case)

# Medians this close are a tie however tight the samples are: they move as much from run to run.
SMALLEST_DIFFERENCE = 0.03


@dataclass(frozen=True)
class Ranking(Generic[CaseT]):
    # The cases that may win, fastest first.
    order: tuple[CaseT, ...]
    # Those, other than the winner, that cannot be told from it.
    tied: tuple[CaseT, ...]

    @property
    def winner(self) -> CaseT | None:
        return self.order[0] if self.order else None


def rank(cases: Iterable[CaseT], pass_name: Pass = "step") -> Ranking[CaseT]:
    """Ranks the cases of one problem on one machine. Controls, and cases that are not ok, are left out."""
    eligible = [
        c for c in cases if c.status == "ok" and pass_name in c.timings and not c.contender.is_control
    ]
    order = sorted(eligible, key=lambda case: case.timings[pass_name].median)
    samples = [case.timings[pass_name].samples for case in order]
    tied = [case for case, own in zip(order[1:], samples[1:], strict=True) if within_noise(samples[0], own)]
    return Ranking(tuple(order), tuple(tied))


def within_noise(first: Sequence[float], second: Sequence[float]) -> bool:
    faster, slower = sorted((first, second), key=statistics.median)
    close = statistics.median(slower) <= statistics.median(faster) * (1 + SMALLEST_DIFFERENCE)
    # Two intervals of 1.4 standard errors part about when a test at 5% would tell the medians apart.
    return close or median_interval(slower, 1.4)[0] <= median_interval(faster, 1.4)[1]


def median_interval(samples: Sequence[float], standard_errors: float = 1.96) -> tuple[float, float]:
    """An interval for the median, by default of about 95%. For a few samples it is their range."""
    ordered = sorted(samples)
    outside = max(0, math.floor((len(ordered) - standard_errors * math.sqrt(len(ordered)) - 1) / 2))
    return ordered[outside], ordered[-1 - outside]
