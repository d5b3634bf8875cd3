"""Text, code and tables on a terminal."""

import re
from collections.abc import Iterable

import rich.box
import rich.console
import rich.table
import rich.text

from volterra_reports.document.blocks import Block, Code, Heading, Table, Text

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def print_blocks(blocks: Iterable[Block], stderr: bool = False) -> None:
    """Figures are left out."""
    console = rich.console.Console(stderr=stderr)
    if not console.is_terminal:
        # A log or a pipe has no edge to fold a table at.
        console.width = 1000
    for block in blocks:
        match block:
            case Heading(text):
                console.print(_plain(text, bold=True), soft_wrap=True)
            case Text(text, lead):
                console.print(_plain(text, bold=lead), soft_wrap=True)
            case Code(text):
                lines = "".join(f"    {line}\n" for line in text.splitlines())
                console.print(_plain(f"\n{lines}"), soft_wrap=True)
            case Table():
                console.print(_grid(block))
                for note, mark in block.notes.items():
                    console.print(_plain(f"[{mark}] {note}"), soft_wrap=True)
                console.print()


def _plain(text: str, bold: bool = False) -> rich.text.Text:
    """Text that neither rich nor the terminal takes for a command."""
    return rich.text.Text(_CONTROL_CHARACTERS.sub("?", text), style="bold" if bold else "")


def _grid(table: Table) -> rich.table.Table:
    grid = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for column, numeric in zip(table.columns, table.numeric, strict=True):
        grid.add_column(_plain(column), justify="right" if numeric else "left", overflow="fold")
    notes = table.notes
    for row in table.cells:
        texts = (f"{cell.text} [{notes[cell.note]}]" if cell.note else cell.text for cell in row)
        grid.add_row(*(_plain(text, cell.strong) for text, cell in zip(texts, row, strict=True)))
    return grid
