"""A document as GitHub-flavoured Markdown."""

import html
import re
from collections.abc import Sequence

from volterra_reports.document.blocks import Block, Cell, Code, Figure, Heading, Section, Table, Text

# Markup anywhere in a line; what GitHub turns into a link or an emoji; what opens a list or a rule.
_MARKUP = re.compile(r"[\\`*_\[\]<>|&~$#@]|:(?=\S)|(?<=www)\.")
_BLOCK_OPENER = re.compile(r"^(\d*)([-+=.)])(?=[-+= ]|$)")


def to_markdown(title: str, sections: Sequence[Section]) -> str:
    parts = [f"# {_escape(title)}"]
    for section in sections:
        parts += [f"## {_escape(section.title)}", *map(_block, section.blocks)]
    return "\n\n".join(parts) + "\n"


def _escape(text: str) -> str:
    return _BLOCK_OPENER.sub(r"\1\\\2", _MARKUP.sub(r"\\\g<0>", _one_line(text)))


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _block(block: Block) -> str:
    match block:
        case Heading(text):
            return f"### {_escape(text)}"
        case Text(text, lead):
            return f"**{_escape(text)}**" if lead else _escape(text)
        case Code(text):
            fence = "`" * max(3, text.count("`") + 1)
            return f"{fence}\n{text}\n{fence}"
        case Figure(name, caption):
            return f"![{name}](figures/{name}.png)\n\n{_escape(caption)}"
        case Table():
            return _table(block)


def _table(table: Table) -> str:
    notes = table.notes

    def content(cell: Cell) -> str:
        text = f"**{_escape(cell.text)}**" if cell.strong else _escape(cell.text)
        return f"{text}<sup>{notes[cell.note]}</sup>" if cell.note else text

    rows = [
        [_escape(column) for column in table.columns],
        ["--:" if numeric else ":--" for numeric in table.numeric],
        *([content(cell) for cell in row] for row in table.cells),
    ]
    link = f"[CSV](tables/{table.name}.csv)"
    parts = [
        link if table.folded else f"{_escape(table.caption)} ({link})",
        "\n".join(f"| {' | '.join(row)} |" for row in rows),
    ]
    if notes:
        parts.append("\n".join(f"- <sup>{mark}</sup> {_escape(note)}" for note, mark in notes.items()))
    if table.folded:
        parts = [f"<details><summary>{html.escape(_one_line(table.caption))}</summary>", *parts, "</details>"]
    return "\n\n".join(parts)
