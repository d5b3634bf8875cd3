"""The suite's cases: one for each problem, contender and pass. The plugin supplies them from the plan."""

from typing import Any

import pytest

from volterra_bench.suite.sweep import Sweep
from volterra_reports.records import Contender, Pass

SuiteCase = tuple[str, Contender, Pass]

_elapsed = [0.0]


def measured_time() -> float:
    """The timer that pytest-benchmark reads. It advances by the suite's own samples.

    pytest-benchmark would time one case at a time, on the host's clock. The suite times the contenders in
    turns, and on a GPU with the device's clock.
    """
    return _elapsed[0]


@pytest.mark.benchmark(timer=measured_time)
def test_layer(benchmark: Any, sweep: Sweep, suite_case: SuiteCase) -> None:
    _run(benchmark, sweep, *suite_case)


@pytest.mark.benchmark(timer=measured_time)
def test_network(benchmark: Any, sweep: Sweep, suite_case: SuiteCase) -> None:
    _run(benchmark, sweep, *suite_case)


def _run(benchmark: Any, sweep: Sweep, job: str, contender: Contender, pass_name: Pass) -> None:
    case = sweep.case(job, contender)
    if case.status == "wrong":
        pytest.fail(f"{job} {contender.label}: {case.reason}", pytrace=False)
    if case.status != "ok":
        pytest.skip(f"{case.status}: {case.reason}")

    samples = case.timings[pass_name].samples
    remaining = iter(samples)

    def advance() -> None:
        _elapsed[0] += next(remaining)

    benchmark.group = f"{job} {pass_name}"
    benchmark.params = {"problem": job, "backend": contender.label, "pass": pass_name}
    benchmark.pedantic(advance, rounds=len(samples))
