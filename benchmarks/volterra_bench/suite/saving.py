"""Saves a run where pytest-benchmark would, in a file that both it and `volterra_reports` read."""

import re
import tempfile
from pathlib import Path
from typing import Any

import pytest_benchmark

from volterra_reports.errors import UserError
from volterra_reports.records import Run
from volterra_reports.records.files import save_document, to_document

# What pytest-benchmark's own tables and `--benchmark-compare` read of a case.
CASE_KEYS = ("name", "fullname", "group", "param")
STATISTICS = ("min", "max", "mean", "stddev", "median", "iqr", "ops", "total")


def check_destination(results: Path, name: str) -> None:
    """Fails before the run, not after it."""
    if (
        not name
        or len(name.encode(errors="replace")) > 200
        or re.search(r'[\\/:*?<>|"]', name)
        or not name.isprintable()
    ):
        raise UserError(f'{name!r} cannot name a file: use up to 200 characters, and none of \\/:*?<>|"')
    try:
        results.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=results).close()
    except OSError as error:
        raise UserError(f"cannot save results in {results}: {error.strerror}") from error


def save_run(run: Run, session: Any) -> Path:
    """`session` is pytest-benchmark's. Files are numbered, so none is ever overwritten."""
    folder: Path = session.storage.path / session.machine_id
    numbers = (int(path.name[:4]) for path in folder.glob("[0-9][0-9][0-9][0-9]_*.json"))
    path = folder / f"{max(numbers, default=0) + 1:04}_{run.name}.json"
    theirs = {
        "version": pytest_benchmark.__version__,
        "datetime": run.started,
        "machine_info": {},
        "commit_info": {"id": run.commit},
        # Ctrl-C can leave one without samples, which is falsy.
        "benchmarks": [_summary(benchmark) for benchmark in session.benchmarks if benchmark],
    }
    save_document(to_document(run) | theirs, path)
    return path


def _summary(benchmark: Any) -> dict[str, Any]:
    statistics = {name: float(f"{benchmark[name]:.5g}") for name in STATISTICS}
    counts = {name: benchmark[name] for name in ("rounds", "iterations", "outliers")}
    return {key: benchmark[key] for key in CASE_KEYS} | {"stats": statistics | counts}
