"""Fetching a CIFAR archive, once for each user."""

import hashlib
import http.client
import os
import urllib.request
from pathlib import Path

from filelock import FileLock
from rich.console import Console
from rich.progress import DownloadColumn, Progress

from volterra_bench.training.cifar import Cifar
from volterra_reports.errors import UserError

BASE_URL = "https://www.cs.toronto.edu/~kriz/"
TIMEOUT_SECONDS = 30
CHUNK_BYTES = 1 << 16


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "volterra"


def cached_archive(cifar: Cifar) -> Path:
    """The binary archive, downloaded if need be. It gets its name only after its checksum has matched."""
    archive = cache_folder() / cifar.archives[0]
    url = BASE_URL + archive.name
    partial = archive.with_suffix(".partial")
    try:
        archive.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(archive.with_suffix(".lock")):
            if not (archive.exists() and _sha256(archive) == cifar.sha256):
                try:
                    _fetch(url, partial)
                    if _sha256(partial) != cifar.sha256:
                        raise OSError("what arrived has the wrong checksum")
                    partial.replace(archive)
                finally:
                    partial.unlink(missing_ok=True)
    except (OSError, http.client.HTTPException) as error:
        raise UserError(
            f"Cannot download {url}: {getattr(error, 'reason', error)}. Try again, or fetch {cifar.title} "
            "another way and pass it with --data. To try things offline, use --data synthetic."
        ) from error
    return archive


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _fetch(url: str, path: Path) -> None:
    progress = Progress(*Progress.get_default_columns(), DownloadColumn(), console=Console(stderr=True))
    with urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response, path.open("wb") as file, progress:
        size = response.length
        task = progress.add_task(f"Downloading {url.rpartition('/')[2]}", total=size)
        while chunk := response.read(CHUNK_BYTES):
            progress.advance(task, file.write(chunk))
        if size is not None and file.tell() < size:
            raise OSError(f"the connection closed after {file.tell():,} of {size:,} bytes")
