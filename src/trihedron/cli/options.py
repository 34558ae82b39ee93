"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Device = Annotated[str, typer.Option(help="cpu, cuda or cuda:N.")]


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
