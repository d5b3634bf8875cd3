"""Runs the installed suite under pytest, with no checkout."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import pytest

from volterra_bench.suite import plugin
from volterra_bench.suite.plan import Plan
from volterra_bench.suite.sweep import Sweep

FOLDER = Path(__file__).parent


class Outcome(NamedTuple):
    # None if no case finished.
    path: Path | None
    passed: bool
    interrupted: bool


def run_suite(plan: Plan, results: Path, name: str, say: Callable[[str], None]) -> Outcome:
    """`say` is given lines of progress."""
    driver = _Driver(Sweep(plan, say))
    arguments = [
        str(FOLDER / "test_suite.py"),
        *(
            "-c",
            str(FOLDER / "pytest.ini"),
            "--noconftest",
            "--capture=no",
            "-qq",
            "--disable-warnings",
            "-rN",
        ),
        *(f"--benchmark-save={name}", f"--benchmark-storage=file://{results.resolve()}", "--benchmark-quiet"),
    ]
    # The user's own pytest options and plugins are meant for the user's own tests.
    isolated = {"PYTEST_ADDOPTS": "", "PYTEST_PLUGINS": "", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    with mock.patch.dict(os.environ, isolated):
        status = pytest.main(arguments, plugins=[driver])
    return Outcome(driver.path, status == pytest.ExitCode.OK, status == pytest.ExitCode.INTERRUPTED)


class _Driver:
    def __init__(self, sweep: Sweep) -> None:
        self.path: Path | None = None
        self._sweep = sweep

    def pytest_configure(self, config: pytest.Config) -> None:
        config.stash[plugin.SWEEP] = self._sweep

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str]:
        """No dots, since the sweep shows its own progress."""
        return report.outcome, "", ""

    def pytest_unconfigure(self, config: pytest.Config) -> None:
        self.path = config.stash.get(plugin.SAVED_PATH, None)
