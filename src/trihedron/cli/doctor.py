"""`trihedron doctor`."""

import math
import platform

import numpy as np
import typer

from .. import __version__, boxes
from ..runtime import cache, cpu, install
from ..runtime.arrays import place_named
from .output import printable

_PACKAGES = (
    *("numpy", "numba", "llvmlite", "numba-cuda-mlir", "cuda-bindings"),
    *("cupy-cuda12x", "cupy-cuda13x", "torch", "jax"),
)


def doctor() -> None:
    """Show versions, devices and the cache, and run a kernel on each device."""
    _show("trihedron", __version__)
    _show("python", f"{platform.python_version()} on {platform.platform()}")
    for package in _PACKAGES:
        if version := install.installed(package):
            _show(package, version)

    healthy = _try("cpu", f"{cpu.processor()[1]}, {cpu.thread_count()} threads")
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
    if not (healthy and all(working)):
        raise typer.Exit(1)


def _show(label: str, text: str) -> None:
    print(f"{label:<17}{printable(text)}", flush=True)


def _try(device: str, name: str) -> bool:
    """Overlap a square with itself turned by 45 degrees, which leaves a regular octagon."""
    try:
        place = place_named(device)
        squares = place.adopt(np.array([[0, 0, 1, 1, 0], [0, 0, 1, 1, math.pi / 4]], np.float32))
        found = float(place.to_numpy(boxes.iou(squares, squares))[0, 1])
        fault = None if abs(found - math.sqrt(0.5)) < 1e-5 else f"wrong result, {found}"
    except Exception as error:  # whatever went wrong is the diagnosis
        fault = str(error).split("\n")[0]
    _show(device, f"{name}: {'FAILED: ' + fault if fault is not None else 'kernel ran'}")
    return fault is None
