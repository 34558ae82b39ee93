"""The `trihedron` command."""

import gc
import sys
from typing import Annotated

import typer

from .. import __version__
from ..runtime.kernel import before_compiling
from .compare import compare
from .compile import compile_ahead, on_first_use
from .convert import convert
from .demo import demo
from .doctor import doctor
from .eval import evaluate
from .fuse import fuse
from .info import info
from .iou import iou
from .merge import merge
from .nms import nms
from .output import printable
from .register import register
from .render import render
from .ros import PASS_ARGUMENTS_ON, ros

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(demo)
app.command()(iou)
app.command()(nms)
app.command()(info)
app.command("eval")(evaluate)
app.command()(merge)
app.command()(render)
app.command()(fuse)
app.command(context_settings=PASS_ARGUMENTS_ON)(ros)
app.command()(register)
app.command()(compare)
app.command()(convert)
app.command("compile")(compile_ahead)
app.command()(doctor)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"trihedron {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version)
    ] = False,
) -> None:
    """The geometry under 3D perception, on the CPU and CUDA."""


def main() -> None:
    """Run the command line, and report bad input in one line."""
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    gc.set_threshold(1_000_000)  # a long table is millions of lists, and none is garbage
    before_compiling.append(on_first_use)
    try:
        app()
    except (ValueError, OSError, ImportError, MemoryError) as error:
        sys.exit(f"error: {printable(str(error))}")
