"""`trihedron doctor`."""

import math
import platform
from typing import Annotated

import numpy as np
import typer

from .. import __version__, boxes
from ..runtime import cache, install
from ..runtime.arrays import place_named
from ..runtime.cpu.target import processor
from ..runtime.launch_check import AWKWARD_SHAPES, LaunchCheck
from ..runtime.resources import thread_count
from .output import printable

_PACKAGES = (
    *("numpy", "numba", "llvmlite", "numba-cuda-mlir", "cuda-bindings"),
    *("cupy-cuda12x", "cupy-cuda13x", "torch", "jax"),
)


def doctor(
    launches: Annotated[
        bool,
        typer.Option(
            "--launches", help="Also try launches of every power-of-two shape, and awkward ones."
        ),
    ] = False,
    max_power: Annotated[
        int | None,
        typer.Option(
            min=0,
            max=34,
            help="Launch up to 2^N indices. By default 30 on a GPU and 20 on the CPU.",
        ),
    ] = None,
) -> None:
    """Show versions, devices and the cache, and run a kernel on each device."""
    _show("trihedron", __version__)
    _show("python", f"{platform.python_version()} on {platform.platform()}")
    for package in _PACKAGES:
        if version := install.installed(package):
            _show(package, version)

    healthy = _try("cpu", f"{processor().name}, {thread_count()} threads")
    driver = install.driver_cuda()
    _show(
        "driver", f"supports CUDA {driver[0]}.{driver[1]}" if driver else "no NVIDIA driver found"
    )
    working = [_try(f"cuda:{number}", name) for number, name in enumerate(install.gpus())]
    if driver and not working:
        _show("cuda", "no GPU is visible; check nvidia-smi and CUDA_VISIBLE_DEVICES")
    if not all(working) or install.missing_for_cuda():
        _show("for CUDA", install.cuda_advice())

    entries = cache.entries()
    megabytes = sum(entry.stat().st_size for entry in entries) / 1e6
    _show("cache", f"{cache.directory()}: {len(entries)} kernels, {megabytes:.1f} MB")
    if not cache.is_writable():
        _show("", "not writable, so each process compiles again; set TRIHEDRON_CACHE")
    if launches:
        devices = ["cpu"] * healthy + [f"cuda:{k}" for k, works in enumerate(working) if works]
        working += [_try_launches(device, max_power) for device in devices]
    if not (healthy and all(working)):
        raise typer.Exit(1)


def _show(label: str, text: str) -> None:
    print(f"{label:<17}{printable(text)}", flush=True)


def _try(device: str, name: str) -> bool:
    """Overlap a square with itself turned by 45 degrees, which leaves a regular octagon."""
    try:
        place = place_named(device)
        squares = place.asarray(np.array([[0, 0, 1, 1, 0], [0, 0, 1, 1, math.pi / 4]], np.float32))
        found = float(place.to_numpy(boxes.iou(squares, squares))[0, 1])
        fault = None if abs(found - math.sqrt(0.5)) < 1e-5 else f"wrong result, {found}"
    except Exception as error:  # whatever went wrong is the diagnosis
        fault = str(error).split("\n")[0]
    _show(device, f"{name}: {'FAILED: ' + fault if fault is not None else 'kernel ran'}")
    return fault is None


def _try_launches(device: str, power: int | None) -> bool:
    """Print a mark for each shape, and return whether all passed."""
    power = (20 if device == "cpu" else 30) if power is None else power
    check = LaunchCheck(place_named(device), max(2**power, *map(math.prod, AWKWARD_SHAPES)))
    results = []

    def marks(shapes: list[tuple[int, ...]]) -> str:
        passed = [check.passes(shape) for shape in shapes]
        results.extend(passed)
        return "".join("  ." if ok else "  X" for ok in passed)

    print(
        f"\nLaunches on {device}: a dot is a shape whose every index ran exactly once, "
        "an X a failure"
    )
    print(f"{'2^row x 2^column':<17}" + "".join(f"{column:>3}" for column in range(power + 1)))
    for row in range(power + 1):
        _show(str(row), marks([(2**row, 2**column) for column in range(power + 1 - row)]))
    _show("2^column", marks([(2**column,) for column in range(power + 1)]))
    for label, shape in (
        ("2^column x 2 x 2", lambda n: (n, 2, 2)),
        ("2 x 2^column x 2", lambda n: (2, n, 2)),
        ("2 x 2 x 2^column", lambda n: (2, 2, n)),
    ):
        _show(label, marks([shape(2**column) for column in range(power - 1)]))
    for awkward in AWKWARD_SHAPES:
        _show(" x ".join(map(str, awkward)), marks([awkward]))
    print(f"{sum(results)} of {len(results)} shapes passed")
    return all(results)
