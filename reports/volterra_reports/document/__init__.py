"""A document as data: sections of text, tables and figures, written out once in every format.

Every string is plain text. Each writer escapes it for its own format, so callers never do.
"""

from volterra_reports.document.blocks import Block, Cell, Code, Figure, Heading, Section, Table, Text

__all__ = ["Block", "Cell", "Code", "Figure", "Heading", "Section", "Table", "Text"]
