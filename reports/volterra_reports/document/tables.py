"""Tables as CSV and as LaTeX."""

import csv
import io
from collections.abc import Iterable, Sequence

from volterra_reports.document.blocks import Cell, Table

_LATEX_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",
        "±": r"$\pm$",
        "×": r"$\times$",
        "→": r"$\to$",
        "−": "$-$",
        "\n": " ",
    }
)


def to_csv(columns: Sequence[str], rows: Iterable[Sequence[str | float | None]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows([_as_data(value) for value in row] for row in [columns, *rows])
    return text.getvalue()


def _as_data(value: str | float | None) -> str | float | None:
    # A spreadsheet runs text that starts like a formula, unless an apostrophe comes first.
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return "'" + value
    return value


def table_to_csv(table: Table) -> str:
    def content(cell: Cell) -> str | float:
        if cell.value is not None:
            return cell.value
        return f"{cell.text}: {cell.note}" if cell.note else cell.text

    return to_csv(table.columns, ([content(cell) for cell in row] for row in table.cells))


def table_to_latex(table: Table) -> str:
    """A `table` float for the booktabs package."""

    def escape(text: str) -> str:
        return text.translate(_LATEX_ESCAPES)

    notes = table.notes

    def content(cell: Cell) -> str:
        text = rf"\textbf{{{escape(cell.text)}}}" if cell.strong else escape(cell.text)
        return rf"{text}\textsuperscript{{{notes[cell.note]}}}" if cell.note else text

    lines = [
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{escape(table.caption)}}}",
        rf"\begin{{tabular}}{{{''.join('r' if numeric else 'l' for numeric in table.numeric)}}}",
        r"\toprule",
        " & ".join(map(escape, table.columns)) + r" \\",
        r"\midrule",
        *(" & ".join(map(content, row)) + r" \\" for row in table.cells),
        r"\bottomrule",
        r"\end{tabular}",
        *(rf"\par\textsuperscript{{{mark}}}{escape(note)}" for note, mark in notes.items()),
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"
