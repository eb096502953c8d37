"""Names come from the user's files, so neither markup nor control codes in them may reach the terminal."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

Cell = str | int | float | None


def escaped(text: str) -> str:
    """With each character that cannot be printed spelt out, as in `\\x1b`."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def print_table(console: Console, headers: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
    """After a blank line. A row may be shorter than the headers."""
    rows = list(rows)
    named = {index for row in rows for index, cell in enumerate(row) if isinstance(cell, str)}
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, header in enumerate(headers):
        table.add_column(_cell(header), justify="left" if index in named else "right", overflow="fold")
    for row in rows:
        table.add_row(*map(_cell, row))
    console.print()
    console.print(table)


def _cell(value: Cell) -> Text:
    if isinstance(value, str):
        return Text(escaped(value))
    return Text("-" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:.1f}")
