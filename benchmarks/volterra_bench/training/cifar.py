"""Reading CIFAR-10 and CIFAR-100 (Krizhevsky, 2009) in the forms that people keep them."""

import gzip
import io
import pickle
import tarfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from volterra_reports.errors import UserError

PIXELS = 3 * 32 * 32
WAY_OUT = "Fetch it again, or leave out --data to have it downloaded."


class Split(NamedTuple):
    images: NDArray[np.uint8]  # [count, 3, 32, 32]
    labels: NDArray[np.int64]

    def part(self, which: slice) -> "Split":
        return Split(self.images[which], self.labels[which])


@dataclass(frozen=True)
class Cifar:
    name: str
    title: str
    classes: int
    files: dict[str, int]  # Images in each file of the pickled layout. The last file is the test set.
    label_bytes: int  # In a binary record. The last of them is the class.
    label_key: str
    folders: tuple[str, str]
    archives: tuple[str, str]  # The binary layout first.
    sha256: str  # Of the binary archive.


CIFAR10 = Cifar(
    name="cifar10",
    title="CIFAR-10",
    classes=10,
    files={f"data_batch_{number}": 10_000 for number in range(1, 6)} | {"test_batch": 10_000},
    label_bytes=1,
    label_key="labels",
    folders=("cifar-10-batches-bin", "cifar-10-batches-py"),
    archives=("cifar-10-binary.tar.gz", "cifar-10-python.tar.gz"),
    sha256="c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
)
CIFAR100 = Cifar(
    name="cifar100",
    title="CIFAR-100",
    classes=100,
    files={"train": 50_000, "test": 10_000},
    label_bytes=2,
    label_key="fine_labels",
    folders=("cifar-100-binary", "cifar-100-python"),
    archives=("cifar-100-binary.tar.gz", "cifar-100-python.tar.gz"),
    sha256="58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec",
)
CIFARS = {cifar.name: cifar for cifar in (CIFAR10, CIFAR100)}


def read_cifar(cifar: Cifar, path: Path) -> tuple[Split, Split]:
    """The training and test sets from an archive, its unpacked folder, or a folder that holds either."""
    if not path.exists():
        raise UserError(f"{path} does not exist. --data takes a CIFAR archive, a folder, or 'synthetic'.")
    source = _locate(cifar, path)
    try:
        contents = _read_folder(cifar, source) if source.is_dir() else _read_archive(cifar, source)
    except OSError as error:
        raise UserError(f"Cannot read {source}: {error}.") from error
    if not contents:
        raise UserError(
            f"{path} holds no {cifar.title}: expected {' or '.join(cifar.folders)}, or its .tar.gz archive. "
            f"--dataset chooses among {' and '.join(CIFARS)}."
        )
    is_binary = any(name.endswith(".bin") for name in contents)
    suffix, decode = (".bin", _decode_binary) if is_binary else ("", _decode_pickle)
    splits = []
    for stem, count in cifar.files.items():
        name = stem + suffix
        if name not in contents:
            raise UserError(f"{source} lacks {name}. {WAY_OUT}")
        try:
            splits.append(decode(cifar, contents.pop(name), count))
        except ValueError as error:
            raise UserError(f"{source / name} is not a {cifar.title} file: {error}. {WAY_OUT}") from error
    *parts, test = splits
    train = Split(np.concatenate([p.images for p in parts]), np.concatenate([p.labels for p in parts]))
    for split in train, test:
        balanced = np.arange(cifar.classes).repeat(len(split.labels) // cifar.classes)
        if not np.array_equal(np.sort(split.labels), balanced):
            raise UserError(
                f"{source} is damaged or is not {cifar.title}: its labels do not form "
                f"{cifar.classes} classes of equal size. {WAY_OUT}"
            )
    return train, test


def _file_names(cifar: Cifar) -> list[str]:
    return [stem + suffix for stem in cifar.files for suffix in (".bin", "")]


def _locate(cifar: Cifar, path: Path) -> Path:
    """Descends more than once, since unpacking tools often wrap the folder in another of its name."""
    candidates = (path / name for name in (*cifar.folders, *cifar.archives))
    return next((_locate(cifar, candidate) for candidate in candidates if candidate.exists()), path)


def _read_folder(cifar: Cifar, folder: Path) -> dict[str, bytes]:
    return {name: (folder / name).read_bytes() for name in _file_names(cifar) if (folder / name).is_file()}


def _read_archive(cifar: Cifar, path: Path) -> dict[str, bytes]:
    """Nothing is unpacked to disk, so the archive's own paths are never followed."""
    contents = {}
    try:
        with tarfile.open(path) as archive:
            for member in archive:
                name = PurePosixPath(member.name).name
                if name in _file_names(cifar) and member.isfile() and (file := archive.extractfile(member)):
                    contents[name] = file.read()
            while archive.fileobj.read(tarfile.RECORDSIZE):
                pass  # gzip checks its CRC only on reaching the end.
    except (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise UserError(
            f"{path} is truncated, damaged or not a tar archive. Give --data the {cifar.title} archive or "
            "the folder of its files, or leave --data out to have it downloaded."
        ) from error
    return contents


def _decode_binary(cifar: Cifar, content: bytes, count: int) -> Split:
    expected = count * (cifar.label_bytes + PIXELS)
    if len(content) != expected:
        cause = "truncated" if len(content) < expected else "too long"
        raise ValueError(f"it is {cause}, {len(content):,} bytes where {expected:,} are expected")
    records = np.frombuffer(content, np.uint8).reshape(count, -1)
    images = records[:, cifar.label_bytes :].reshape(count, 3, 32, 32)
    return Split(images, records[:, cifar.label_bytes - 1].astype(np.int64))


class _Inert:
    """Stands in for NumPy's classes while unpickling, and only keeps what the file stored."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.state = state


class _DataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Callable[..., object]:
        if module.split(".")[0] == "numpy" and name in ("_reconstruct", "ndarray", "dtype"):
            return _Inert
        raise pickle.UnpicklingError(f"it asks to run {module}.{name}, which is refused")


def _decode_pickle(cifar: Cifar, content: bytes, count: int) -> Split:
    try:
        stored = _DataUnpickler(io.BytesIO(content), encoding="bytes").load()
        batch = {key.decode() if isinstance(key, bytes) else key: value for key, value in stored.items()}
        _version, _shape, _dtype, column_major, pixels = batch["data"].state
        images = np.frombuffer(pixels, np.uint8).reshape((count, PIXELS), order="F" if column_major else "C")
        labels = np.array(batch[cifar.label_key], np.int64).reshape(count)
    except (pickle.UnpicklingError, EOFError) as error:
        raise ValueError(f"it is truncated or not a plain pickle of data ({error})") from error
    except Exception as error:  # A foreign pickle can fail in any way.
        raise ValueError(f"it does not hold {count:,} images and their {cifar.label_key}") from error
    return Split(images.reshape(count, 3, 32, 32), labels)
