"""Reads the user's shapes from a CSV file."""

import csv
import re
from pathlib import Path

from volterra_reports.errors import UserError
from volterra_reports.records import Layout, Shape
from volterra_reports.records.problems import half_padding

SIZE_COLUMNS = ("in_channels", "out_channels", "height", "width")
KERNEL_COLUMNS = ("kernel_h", "kernel_w", "stride", "dilation", "groups")
BATCH_COLUMNS = {"cpu": "batch_cpu", "cuda": "batch_gpu"}
LAYOUTS: dict[str, Layout] = {"nchw": "nchw", "nhwc": "nhwc"}


def read_shape_file(path: Path, device_type: str) -> list[tuple[Shape, Layout]]:
    """Ignores lines above the header, empty rows and other columns. Pads by half the dilated kernel."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text: save it as CSV UTF-8") from error

    header_index = next((index for index, line in enumerate(lines) if "in_channels" in _key(line)), None)
    if header_index is None:
        raise UserError(f"{path} has no header line with the column in_channels")
    rows = csv.reader(
        lines[header_index:], delimiter=max(",;\t|", key=lines[header_index].count), skipinitialspace=True
    )
    try:
        header = [_key(cell) for cell in next(rows)]
        batch = BATCH_COLUMNS[device_type] if BATCH_COLUMNS[device_type] in header else "batch"
        columns = (batch, *SIZE_COLUMNS, *KERNEL_COLUMNS, "layout")
        if unclear := [column for column in columns if header.count(column) != 1]:
            raise ValueError(f"the header needs exactly one column of each name: {', '.join(unclear)}")
        filled = (row for row in rows if "".join(row).strip())
        shapes = [_read_row(dict(zip(header, row, strict=False)), batch) for row in filled]
    except (ValueError, csv.Error) as error:
        raise UserError(f"{path}, line {header_index + rows.line_num}: {error}") from error
    if not shapes:
        raise UserError(f"{path} has no shapes under its header")
    return shapes


def _key(heading: str) -> str:
    return re.sub(r"[ _-]+", "_", heading.strip().lower())


def _read_row(cells: dict[str, str], batch_column: str) -> tuple[Shape, Layout]:
    batch, in_channels, out_channels, height, width = (
        _integer(cells, c) for c in (batch_column, *SIZE_COLUMNS)
    )
    kernel_h, kernel_w, stride, dilation, groups = (_integer(cells, column) for column in KERNEL_COLUMNS)
    layout = cells.get("layout", "").strip()
    if layout.lower() not in LAYOUTS:
        raise ValueError(f"layout must be nchw or nhwc, but is {layout!r}")
    kernel, spacing = (kernel_h, kernel_w), (dilation, dilation)
    geometry = kernel, (stride, stride), half_padding(kernel, spacing), spacing, groups
    return Shape(batch, in_channels, out_channels, height, width, *geometry), LAYOUTS[layout.lower()]


def _integer(cells: dict[str, str], column: str) -> int:
    """Takes a spreadsheet's 32.0, but not 1.000, which is a thousand in much of the world."""
    text = cells.get(column, "").strip()
    if not (match := re.fullmatch(r"\+?([0-9]{1,9})(?:[.,]00?)?", text)):
        raise ValueError(f"{column} must be a whole number in plain digits, but is {text!r}")
    return int(match[1])
