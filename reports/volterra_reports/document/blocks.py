"""The parts of a document."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from string import ascii_lowercase
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import matplotlib.figure


@dataclass(frozen=True)
class Heading:
    """A heading within a section."""

    text: str


@dataclass(frozen=True)
class Text:
    """A paragraph. A `lead` paragraph states a finding and is set off from the rest."""

    text: str
    lead: bool = False


@dataclass(frozen=True)
class Code:
    """Lines for the reader to copy."""

    text: str


@dataclass(frozen=True)
class Cell:
    """Readers see `text`; CSV gets `value` where there is one.

    A `note` (why a cell is missing, or why to doubt it) becomes a footnote of the table.
    """

    text: str
    value: float | None = None
    strong: bool = False
    note: str = ""


@dataclass(frozen=True)
class Table:
    """Also saved as `tables/NAME.csv`, and as `tables/NAME.tex` if `latex` is set.

    A column's unit belongs in its heading. Columns that hold a `Cell.value` align to the right.
    A `folded` table is detail: the page shows it on a click.
    """

    name: str
    caption: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell | str]]
    latex: bool = False
    folded: bool = False

    @property
    def cells(self) -> list[list[Cell]]:
        return [[Cell(cell) if isinstance(cell, str) else cell for cell in row] for row in self.rows]

    @property
    def numeric(self) -> list[bool]:
        """For each column, whether it holds numbers."""
        cells = self.cells
        return [any(row[index].value is not None for row in cells) for index in range(len(self.columns))]

    @property
    def notes(self) -> dict[str, str]:
        """Each distinct note, with its mark: a letter, since a raised digit reads as a power."""
        distinct = dict.fromkeys(cell.note for row in self.cells for cell in row if cell.note)
        return {note: ascii_lowercase[index % 26] * (1 + index // 26) for index, note in enumerate(distinct)}


@dataclass(frozen=True)
class Figure:
    """Saved as `figures/NAME.png`. `draw` fills an empty matplotlib figure of `size` inches.

    It runs under the report's matplotlib settings: constrained layout, no maths in text, and plain
    numbers on logarithmic axes.
    """

    name: str
    caption: str
    draw: Callable[["matplotlib.figure.Figure"], None]
    size: tuple[float, float] = (9.0, 3.6)


Block = Heading | Text | Code | Table | Figure


@dataclass(frozen=True)
class Section:
    """A section with no blocks is left out of the document."""

    title: str
    blocks: Sequence[Block]
