"""Text for the terminal."""

import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from rich.cells import cell_len

if TYPE_CHECKING:
    from rich.progress import Progress

_WIDEST_COLUMN = 40


def printable(text: str) -> str:
    """Spell out control characters, so that text from a file cannot steer the terminal."""
    return (
        text
        if text.isprintable()
        else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
    )


def print_table(columns: Mapping[str, Sequence[object] | None]) -> None:
    """Print the columns that are not None, one line for each row however long the table is."""
    padded = []
    for title, values in columns.items():
        if values is not None:
            cells = [title, *(printable(str(value)) for value in values)]
            lengths = [len(cell) if cell.isascii() else cell_len(cell) for cell in cells]
            width = min(max(lengths), _WIDEST_COLUMN)
            padded.append(
                [cell + " " * (width - n) for cell, n in zip(cells, lengths, strict=True)]
            )
    print("\n".join("  ".join(row).rstrip() for row in zip(*padded, strict=True)))


def progress_bar(shown: bool) -> "Progress":
    """Return a progress display that a terminal gets, and then loses."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    is_hidden = not (shown and console.is_terminal)
    return Progress(
        console=console, transient=True, disable=is_hidden, redirect_stdout=sys.stdout.isatty()
    )
