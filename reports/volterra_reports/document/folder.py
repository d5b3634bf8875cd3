"""A folder of generated files, which replaces its own earlier files and no one else's."""

from collections.abc import Mapping
from pathlib import Path

from volterra_reports.errors import UserError

MANIFEST = ".generated"


def write_folder(files: Mapping[str, bytes], folder: Path) -> None:
    """Writes `files` under `folder`, and removes what only an earlier call wrote there."""
    try:
        _write(files, folder)
    except OSError as error:
        raise UserError(f"cannot write {error.filename or folder}: {error.strerror}") from error


def _write(files: Mapping[str, bytes], folder: Path) -> None:
    manifest = folder / MANIFEST
    listed = set(manifest.read_text(errors="replace").splitlines()) if manifest.exists() else set()
    if taken := [name for name in files if name not in listed and (folder / name).exists()]:
        raise UserError(
            f"{folder / taken[0]} exists and is not from an earlier report: choose another folder"
        )
    # Listed before they are written, so that the next call can finish an interrupted one.
    folder.mkdir(parents=True, exist_ok=True)
    manifest.write_text("".join(f"{name}\n" for name in sorted({*listed, *files})))
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)
    for name in listed - set(files):
        if (folder / name).resolve().is_relative_to(folder.resolve()) and (folder / name).is_file():
            (folder / name).unlink()
    manifest.write_text("".join(f"{name}\n" for name in sorted(files)))
