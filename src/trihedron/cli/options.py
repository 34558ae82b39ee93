"""Options that several commands share."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer

Device = Annotated[str, typer.Option(help="cpu, cuda or cuda:N.")]
AnyDevice = Annotated[
    str | None, typer.Option(help="cpu, cuda or cuda:N. By default a GPU if there is one.")
]


def check_output(output: Path | None, suffixes: tuple[str, ...], *inputs: Path) -> None:
    """Refuse, before any work, an output of an unknown type or one that would replace an input."""
    if output is None:
        return
    if output.suffix.lower() not in suffixes:
        raise ValueError(f"{output}: the output must end in {', '.join(suffixes)}")
    if not output.resolve().parent.is_dir() or output.is_dir():
        raise ValueError(f"{output}: the output must be a file in a folder that exists")
    if output.exists() and any(map(output.samefile, inputs)):
        raise ValueError(f"{output}: the output would replace an input")


def numbers_in(
    option: str, text: str | None, count: int | None = None, kind: type = float
) -> list[Any] | None:
    """Return the numbers that an option lists, of which there may have to be `count`."""
    if text is None:
        return None
    try:
        values = [kind(word) for word in re.split(r"[,x\s]+", text.strip().lower())]
    except ValueError:
        values = []
    if not values or len(values) != (count or len(values)):
        wanted = f"{count or ''} {'integers' if kind is int else 'numbers'}".strip()
        raise ValueError(f"{option} takes {wanted} with commas between, got {text!r}")
    return values
