"""What this machine and this environment offer for CUDA, and the command that adds the rest."""

import ctypes
import json
import re
import shlex
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path, PureWindowsPath
from typing import Any
from urllib.parse import urlparse

_CUDA_MAJORS = (12, 13)
_OLDEST_FOR_CUDA_13 = (7, 5)
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76
"""The driver's numbers for two attributes of a device."""


def installed(package: str) -> str | None:
    """Return a package's version without importing it, or None."""
    from importlib.metadata import PackageNotFoundError, version

    try:
        return version(package)
    except PackageNotFoundError:
        return None


@cache
def driver_library() -> ctypes.CDLL | None:
    """Open the driver's own library, which answers before any CUDA package is installed."""
    try:
        return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None


def driver_cuda() -> tuple[int, int] | None:
    """Return the newest CUDA version that the driver supports, or None without a driver."""
    library, number = driver_library(), ctypes.c_int()
    if library is None or library.cuDriverGetVersion(ctypes.byref(number)):
        return None
    return number.value // 1000, number.value % 1000 // 10


@cache
def _cards() -> list[tuple[str, tuple[int, int]]]:
    """Return the name and the compute capability of each visible CUDA GPU."""
    library, count = driver_library(), ctypes.c_int()
    if library is None or library.cuInit(0) or library.cuDeviceGetCount(ctypes.byref(count)):
        return []
    cards = []
    for number in range(count.value):
        device, name = ctypes.c_int(), ctypes.create_string_buffer(256)
        major, minor = ctypes.c_int(), ctypes.c_int()
        library.cuDeviceGet(ctypes.byref(device), number)
        library.cuDeviceGetName(name, len(name), device)
        library.cuDeviceGetAttribute(ctypes.byref(major), _CAPABILITY_MAJOR, device)
        library.cuDeviceGetAttribute(ctypes.byref(minor), _CAPABILITY_MINOR, device)
        cards.append((name.value.decode(), (major.value, minor.value)))
    return cards


@cache
def gpus() -> list[str]:
    """Return the names of the visible CUDA GPUs."""
    return [name for name, _ in _cards()]


def capabilities() -> list[tuple[int, int]]:
    """Return the distinct compute capabilities of the visible GPUs, rising."""
    return sorted({capability for _, capability in _cards()})


def oldest_capability() -> tuple[int, int] | None:
    """Return the lowest compute capability of the visible GPUs, or None without one."""
    return min(capabilities(), default=None)


def torch_cuda() -> int | None:
    """Return the CUDA major version that the installed PyTorch was built for, if any."""
    from importlib.metadata import distribution

    if not installed("torch"):
        return None
    source = Path(str(distribution("torch").locate_file("torch/version.py")))
    found = source.exists() and re.search(r"^cuda\b.*= *['\"](\d+)", source.read_text(), re.M)
    return int(found[1]) if found else None


def import_cupy() -> Any:
    """Return CuPy, able to compile its own kernels on a machine with no CUDA toolkit."""
    try:
        import cupy
    except ImportError as error:
        raise missing_cuda("CuPy") from error
    # CuPy 13, the last for NumPy 1, does not look for NVRTC in its wheel, but uses one if loaded.
    if getattr(cupy, "__version__", "").startswith("13.") and installed("cuda-pathfinder"):
        from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib

        with suppress(DynamicLibNotFoundError):  # CuPy's own error then says what is missing
            load_nvidia_dynamic_lib("nvrtc")
    return cupy


def choose_extra(
    driver: tuple[int, int] | None, torch: int | None, card: tuple[int, int] | None = None
) -> str:
    """Return the extra that suits a driver, a PyTorch build and a card, or raise to say why not."""
    if driver is not None and driver[0] < _CUDA_MAJORS[0]:
        raise RuntimeError(
            f"the NVIDIA driver supports CUDA {driver[0]}; update it to 525 or newer"
        )
    if driver is not None and torch is not None and torch > driver[0]:
        raise RuntimeError(
            f"PyTorch was built for CUDA {torch}, but the NVIDIA driver supports CUDA {driver[0]}; "
            f"update the driver, or install a CUDA {driver[0]} build of PyTorch"
        )
    if card is not None and card < _OLDEST_FOR_CUDA_13:
        if torch is not None and torch >= 13:
            raise RuntimeError(
                f"PyTorch was built for CUDA {torch}, which cannot run on compute capability "
                f"{card[0]}.{card[1]}; install a CUDA 12 build of PyTorch, and the cu12 extra"
            )
        return "cu12"
    wanted = torch if torch in _CUDA_MAJORS else driver[0] if driver else _CUDA_MAJORS[-1]
    return f"cu{min(wanted, _CUDA_MAJORS[-1])}"


def install_command(extra: str) -> str:
    """Return the command that adds an extra, from wherever this copy was installed."""
    from importlib.metadata import distribution
    from urllib.request import url2pathname

    recorded = installed("trihedron") and distribution("trihedron").read_text("direct_url.json")
    origin = json.loads(recorded or "{}")
    url = urlparse(origin.get("url", ""))
    if url.scheme == "file":
        editable = ["-e"] if origin.get("dir_info", {}).get("editable") else []
        requirement = [*editable, f"{url2pathname(url.path)}[{extra}]"]
    else:
        requirement = [f"trihedron[{extra}]"]
    if not PureWindowsPath(sys.executable).drive:
        return shlex.join([sys.executable, "-m", "pip", "install", *requirement])
    # cmd knows no single quotes, and PowerShell does not run a command that starts with a quote.
    python = "\\".join(map(_quoted_for_windows, sys.executable.split("\\")))
    return " ".join([python, "-m", "pip", "install", *map(_quoted_for_windows, requirement)])


def _quoted_for_windows(word: str) -> str:
    return word if re.fullmatch(r"[\w.:-]*", word) else f'"{word}"'


def missing_for_cuda() -> bool:
    """Return whether a package that the CUDA extras bring is absent."""
    has_cupy = any(map(installed, ("cupy", "cupy-cuda12x", "cupy-cuda13x")))
    return not (has_cupy and installed("numba-cuda-mlir") and installed("cuda-bindings"))


def cuda_advice() -> str:
    """Return what to do to get CUDA working here."""
    try:
        extra = choose_extra(driver_cuda(), torch_cuda(), oldest_capability())
        return "run: " + install_command(extra)
    except RuntimeError as obstacle:
        return str(obstacle)


def missing_cuda(package: str) -> ImportError:
    """Return the error for a package that CUDA needs."""
    return ImportError(f"CUDA needs {package}, which is not installed; {cuda_advice()}")


def missing_extra(purpose: str, extra: str) -> ImportError:
    """Return the error for an optional part that is not installed."""
    return ImportError(f"{purpose} needs the {extra} extra; run: {install_command(extra)}")


def best_device() -> str:
    """Return `"cuda"` if there is a GPU and all that it needs, or else `"cpu"`."""
    return "cuda" if gpus() and not missing_for_cuda() else "cpu"
