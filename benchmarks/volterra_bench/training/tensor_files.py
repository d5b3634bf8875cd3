"""Checkpoints and layer files: written whole or not at all, and read without running code from them."""

import os
import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch

from volterra_reports.errors import UserError

CHECKPOINT = "volterra-checkpoint"
LAYERS = "volterra-layers"
FORMAT_VERSION = 1


def save_tensors(kind: str, content: dict[str, Any], path: Path) -> None:
    partial = path.with_name(f"{path.name}.partial")
    try:
        with partial.open("wb") as file:
            torch.save({"format": kind, "format_version": FORMAT_VERSION, **content}, file)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except (OSError, RuntimeError) as error:  # torch reports a full disk as a RuntimeError.
        raise UserError(f"Cannot write {path}: {error.__context__ or error}.") from error
    finally:
        partial.unlink(missing_ok=True)


def load_tensors(path: Path, *kinds: str) -> dict[str, Any]:
    foreign = f"{path} is not a {' or '.join(kinds)} file"
    try:
        # torch checks no checksums, and would load damaged weights in silence.
        with zipfile.ZipFile(path) as archive:
            if damaged := archive.testzip():
                raise zipfile.BadZipFile(damaged)
        content = torch.load(path, map_location="cpu", weights_only=True)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    except pickle.UnpicklingError as error:
        raise UserError(f"{foreign}: it holds objects whose loading could run code.") from error
    except (zipfile.BadZipFile, RuntimeError, EOFError) as error:
        raise UserError(f"{foreign}, or it is truncated or damaged.") from error
    if not isinstance(content, dict) or content.get("format") not in kinds:
        raise UserError(f"{foreign}.")
    if (version := content.get("format_version")) not in range(1, FORMAT_VERSION + 1):
        raise UserError(f"{path} has format version {version}, which is newer than this release: upgrade it.")
    return content
