"""Rows of results, for the terminal and as CSV."""

import csv
import io
from collections.abc import Iterable, Sequence
from dataclasses import asdict, astuple
from typing import Any

from rich.console import Console
from rich.table import Column, Table


def print_table(
    text_headers: Sequence[str], numeric_headers: Sequence[str], rows: Iterable[Sequence[str]], width: int | None = None
) -> None:
    """Print the columns of `text_headers`, followed by those of `numeric_headers`, which are right-aligned.

    Cells are wrapped or truncated to fit `width` characters, which defaults to the terminal's.
    """
    table = Table(*text_headers, *(Column(name, justify="right") for name in numeric_headers), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    Console(markup=False, highlight=False, emoji=False, width=width).print(table, "")


def encode_csv_rows(rows: Iterable[Iterable[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_escape_formula, row) for row in rows)
    return text.getvalue().encode(errors="replace")  # a file's name need not be Unicode


def encode_csv_table(rows: Sequence[Any]) -> bytes:
    """Encode dataclass instances as CSV, with their field names as the header."""
    return encode_csv_rows([asdict(rows[0]), *map(astuple, rows)])


def _escape_formula(cell: Any) -> Any:
    """Prefix a quote to text that a spreadsheet would evaluate as a formula."""
    if not isinstance(cell, str):
        return cell
    cell = cell.replace("\r\n", "\n").replace("\r", "\n")
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
