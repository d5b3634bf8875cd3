"""The files of one run."""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from volterra_bench.training.tensor_files import CHECKPOINT, LAYERS, load_tensors, save_tensors
from volterra_reports.errors import UserError
from volterra_reports.records.files import from_document, load_record, save_record, to_document
from volterra_reports.records.training import Settings, TrainingRun


class RunFolder:
    """A folder under `runs` holds the run's state. A copy of its record goes under `results`."""

    def __init__(self, settings: Settings, runs: Path, results: Path) -> None:
        self.path = runs / settings.name
        self._settings = settings
        self._results = results / "training"
        self._record = self.path / "run.json"
        self._checkpoint = self.path / "checkpoint.pt"
        self._lock = FileLock(self.path / "lock")

    def claim(self) -> bool:
        """False if another process has the run. The system releases the claim of a process that dies."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._results.mkdir(parents=True, exist_ok=True)
            self._lock.acquire(blocking=False)
        except Timeout:
            return False
        except OSError as error:
            raise UserError(f"Cannot write {error.filename}: {error.strerror}.") from error
        return True

    def release(self) -> None:
        self._lock.release()

    def load(self) -> tuple[TrainingRun | None, dict[str, Any] | None]:
        """The record, and the checkpoint to go on from. Epochs after the checkpoint will be trained again."""
        checkpoint = None
        try:
            record = self._saved_record()
            if record is None or record.status == "unfinished":
                record = record and replace(record, epochs=())
                if self._checkpoint.exists():
                    checkpoint = load_tensors(self._checkpoint, CHECKPOINT)
                    record = from_document(TrainingRun, json.loads(checkpoint["record"]))
            if record is not None and record.settings != self._settings:
                raise UserError("It holds a run with other settings.")
        except (UserError, ValueError) as error:
            raise UserError(
                f"Cannot continue {self.path}: {str(error).rstrip('.')}. Move it away to start again."
            ) from error
        return record, checkpoint

    def _saved_record(self) -> TrainingRun | None:
        try:
            return load_record(TrainingRun, self._record)
        except UserError:
            if self._record.exists() and not self._checkpoint.exists():
                raise
            return None  # A power cut can empty it. The checkpoint holds a copy.

    def save_record(self, record: TrainingRun) -> None:
        """The start time in the copy's name keeps it from replacing a result from another day or machine."""
        started = re.sub(r"\D", "", record.starts[0].time)[:14]
        try:
            save_record(record, self._results / f"{self._settings.name}-{started}.json")
            save_record(record, self._record)
        except OSError as error:
            raise UserError(f"Cannot write the record of {self.path}: {error}.") from error

    def save_checkpoint(self, record: TrainingRun, state: dict[str, Any]) -> None:
        labels = {"record": json.dumps(to_document(record)), "data": self._settings.data.name}
        save_tensors(CHECKPOINT, labels | state, self._checkpoint)

    def save_layers(self, layers: dict[str, Any]) -> None:
        save_tensors(LAYERS, {"data": self._settings.data.name, "layers": layers}, self.path / "layers.pt")
