"""`trihedron compile`, and the compiling that other commands do on their first run."""

import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer

from .output import printable

if TYPE_CHECKING:
    from ..pipelines.catalog import Item
    from ..runtime.kernel import Kernel
    from ..runtime.lang import Target, Variant

_SECONDS_PER_LINE = 5.0
_jobs: "dict[Target, str]" = {}


def compile_ahead(
    domains: Annotated[
        list[str] | None,
        typer.Argument(help="Any of boxes, rays, fusion, clouds and meshes. By default, all."),
    ] = None,
    gpu: Annotated[
        list[str] | None,
        typer.Option(help="A GPU, such as 8.6, sm_90 or Orin, which need not be present."),
    ] = None,
    cpu: Annotated[
        list[str] | None,
        typer.Option(help="A CPU under Linux, such as x86-64-v3, znver4 or cortex-a78, or native."),
    ] = None,
    float64: Annotated[
        bool, typer.Option(help="Also compile for arrays of float64 and of integers.")
    ] = True,
) -> None:
    """Fill the cache of kernels, so that later runs start at once, even if they cannot write it.

    With neither --gpu nor --cpu, it is filled for this machine.
    """
    from ..pipelines import catalog
    from ..runtime import cache, install
    from ..runtime.cpu.levels import level_named
    from ..runtime.cpu.target import processor
    from ..runtime.cuda.cards import capability_named

    cpus = [processor() if name == "native" else level_named(name) for name in cpu or []]
    gpus = [*map(capability_named, gpu or [])]
    if not (cpus or gpus):
        cpus, gpus = (
            [processor()],
            install.capabilities() if install.best_device() == "cuda" else [],
        )
    chips: list[tuple[Target, Any]] = [*(("cpu", x) for x in cpus), *(("cuda", x) for x in gpus)]
    lists = [catalog.of_domains(domains or [*catalog.DOMAINS], target) for target, _ in chips]
    folder = printable(str(cache.directory()))
    cache.directory().mkdir(parents=True, exist_ok=True)  # for an image's other users to read too
    for (target, chip), items in zip(chips, lists, strict=True):
        wanted = [
            x
            for x in items
            if float64 or x.precision == "float32" or (x.name, "float32") not in items
        ]
        _fill(wanted, target, chip, _say)
        if left := _lacking(wanted, target, chip):
            raise OSError(f"{len(left)} kernels could not be written to {folder}")
        _say(f"{len(wanted)} kernels for {_label(target, chip)} are in {folder}")


def expect(job: str, device: str) -> None:
    """Name the job, one of the catalog's `JOBS`, that a command is about to run on a device."""
    _jobs["cuda" if device.lower().startswith("cuda") else "cpu"] = job


def on_first_use(kernel: "Kernel[...]", variant: "Variant", chip: Any) -> None:
    """Compile all of the job's kernels at once when the first is missing, and tell a terminal."""
    from ..runtime import cache

    if (job := _jobs.get(variant.target)) and cache.is_writable():
        from ..pipelines import catalog

        items = catalog.of_job(job, variant.target)
        if any(catalog.kernels()[name] is kernel and own == variant.real for name, own in items):
            _fill(items, variant.target, chip, _say if job == "demo" else _tell_terminal)
            return
    _tell_terminal(f"Compiling {kernel.name} for {_label(variant.target, chip)}, once.")


def _lacking(items: "list[Item]", target: "Target", chip: Any) -> "list[Item]":
    from ..pipelines.compiling import missing

    return missing(items, target, chip)


def _fill(items: "list[Item]", target: "Target", chip: Any, say: Callable[[str], None]) -> None:
    from ..pipelines.compiling import compile_all, processes_for

    if not (items := _lacking(items, target, chip)):
        return
    label, cores = _label(target, chip), processes_for(len(items))
    say(f"Compiling {len(items)} kernels for {label} on {cores} cores, once.")
    times = [time.monotonic()]

    def report(done: int) -> None:
        if time.monotonic() > times[-1] + _SECONDS_PER_LINE:
            times.append(time.monotonic())
            say(f"  {done} of {len(items)} after {times[-1] - times[0]:.0f} s")

    compile_all(items, target, chip, report)


def _label(target: "Target", chip: Any) -> str:
    if target == "cuda":
        return f"sm_{chip[0]}{chip[1]}"
    from ..runtime.cpu.levels import LEVELS

    return next((name for name, level in LEVELS.items() if level == chip), "this CPU")


def _say(line: str) -> None:
    print(line, flush=True)


def _tell_terminal(line: str) -> None:
    if sys.stderr.isatty():
        print(line, file=sys.stderr, flush=True)
