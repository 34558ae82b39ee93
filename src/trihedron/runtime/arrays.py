"""Arrays in and out: NumPy, PyTorch, CuPy and JAX, none of which is imported here first."""

import importlib
import sys
from functools import lru_cache, wraps
from typing import Any, cast

import numpy as np

from .install import gpus
from .lang import Function, Precision
from .places import (
    HOST,
    Array,
    CuPy,
    JaxCuda,
    JaxHost,
    Place,
    TorchCuda,
    TorchHost,
    place_of,
    the_place,
)

__all__ = ["HOST", "NUMPY", "Array", "Place"]

_PRECISIONS: dict[str, Precision] = {
    **dict.fromkeys(("float16", "bfloat16", "float32"), "float32"),
    **dict.fromkeys(("float64", "longdouble", "float128"), "float64"),
    **{f"{sign}int{bits}": "float64" for sign in ("", "u") for bits in (8, 16, 32, 64)},
}


NUMPY = the_place(Place, HOST)


def place_named(device: str) -> Place:
    """Return the place for `"cpu"`, `"cuda"` or `"cuda:N"`, for callers who bring no arrays."""
    return place_on(device, NUMPY)


def _gpu_named(device: str, like: Place = NUMPY) -> int:
    kind, _, number = str(device).lower().partition(":")
    if kind == "cpu" and not number:
        return HOST
    if kind != "cuda" or not (number or "0").isdecimal():
        raise ValueError(f"device must be 'cpu', 'cuda' or 'cuda:N', got {device!r}")
    if int(number or 0) >= len(gpus()):
        raise ValueError(
            f"device is {device!r}, but this machine has {len(gpus()) or 'no'} CUDA GPUs"
        )
    return int(number) if number else _current_gpu(like)


def _current_gpu(like: Place) -> int:
    """Return the GPU that the caller has selected, in PyTorch or in CuPy."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and (isinstance(like, TorchCuda) or torch.cuda.is_initialized()):
        return int(torch.cuda.current_device())
    return int(cupy.cuda.runtime.getDevice()) if cupy else 0


def locate(name: str, value: object) -> tuple[Place, Array]:
    """Return where an argument lives, and the argument as an array."""
    if type(value) is np.ndarray:
        return NUMPY, value
    array: Any = value
    if place := place_of(value):
        return place, array
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        raise ValueError(f"{name} must be on the CPU or on CUDA, got a tensor on {array.device}")
    if (jax := sys.modules.get("jax")) and isinstance(value, jax.Array | jax.core.Tracer):
        return _locate_jax(name, array), array
    if (points := getattr(value, "_as_array", None)) is not None:  # a Cloud stands for its points
        return locate(name, points)
    try:
        if np.ma.is_masked(value):
            return NUMPY, array.astype(np.result_type(array, np.float32)).filled(np.nan)
        return NUMPY, np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from error


def _locate_jax(name: str, array: Array) -> Place:
    if isinstance(array, sys.modules["jax"].core.Tracer):
        raise TypeError(
            f"{name} is a JAX tracer: Trihedron does not run under jax.jit, jax.grad or jax.vmap. "
            "Call it outside them, or through jax.pure_callback"
        )
    device, *others = array.devices()
    if others or device.platform not in ("cpu", "gpu"):
        raise ValueError(f"{name} must be on one CPU or CUDA device, got {array.devices()}")
    if device.platform == "cpu":
        return the_place(JaxHost, HOST)
    return the_place(JaxCuda, device.local_hardware_id)


def locate_both(
    names: tuple[str, str], first: object, second: object, move_host: bool = False
) -> tuple[Place, Array, Array]:
    """Return the place that two arguments share.

    A NumPy array joins the other in main memory and, with `move_host`, on a GPU too.
    """
    if (own := place_of(first)) and own is place_of(second):
        return own, first, second
    place, first = locate(names[0], first)
    other, second = locate(names[1], second)
    if place is other:
        return place, first, second
    if NUMPY not in (place, other) or (place.gpu != other.gpu and not move_host):
        raise ValueError(
            f"{names[0]} and {names[1]} must share a device and an array library, "
            f"got {place} and {other}"
        )
    place = other if place is NUMPY else place
    return place, place.asarray(first), place.asarray(second)


def on_host(name: str, value: object) -> Array:
    """Return a small argument as a float64 NumPy array. This waits for its device."""
    place, array = locate(name, value)
    precision_of(name, array.dtype)
    return np.asarray(place.to_numpy(array), np.float64)


def moved(array: Array, source: Place, goal: Place) -> Array:
    """Return an array as a working array of another place, through main memory if it must."""
    if source.gpu == goal.gpu == HOST or source is goal:
        return source.view(array)
    if source.gpu == goal.gpu:
        return goal.share(source.view(array))
    return goal.upload(source.to_numpy(array))


def on_device(array: Array, device: str) -> Array:
    """Return an array on a named device, in its own library if that has arrays there."""
    source, array = locate("array", array)
    goal = place_on(device, source)
    if goal is not source and getattr(array, "requires_grad", False):
        return array.to(device)  # PyTorch's own copy keeps the gradient
    return array if goal is source else goal.export(moved(array, source, goal))


def place_on(device: str, like: Place) -> Place:
    """Return the place for a named device, in the same library as `like` if that has one there."""
    gpu = _gpu_named(device, like)
    if gpu == like.gpu:
        return like
    if like.library == "PyTorch":
        return the_place(TorchHost if gpu == HOST else TorchCuda, gpu)
    return NUMPY if gpu == HOST else the_place(CuPy, gpu)


def restore_place(kind: type[Place], gpu: int) -> Place:
    """Return a pickled place. Where its GPU is missing, this raises."""
    if gpu != HOST:
        _gpu_named(f"cuda:{gpu}")
    importlib.import_module({"PyTorch": "torch", "JAX": "jax"}.get(kind.library, "numpy"))
    return the_place(kind, gpu)  # type: ignore[arg-type]


def precision_of(name: str, dtype: Any) -> Precision:
    """Return the precision to compute in: float32 for half precision, float64 for integers."""
    if (spelled := type_name(dtype)) not in _PRECISIONS:
        raise TypeError(f"{name} must hold floats or integers, got {dtype}")
    return _PRECISIONS[spelled]


def type_name(dtype: Any) -> str:
    """Return a name such as `"uint16"` for any library's element type, in either byte order."""
    if hasattr(dtype, "kind"):  # PyTorch 2.1 cannot compile `isinstance` of its own dtype
        return _numpy_name(dtype)
    return str(dtype).removeprefix("torch.")


@lru_cache(maxsize=64)
def _numpy_name(dtype: "np.dtype[Any]") -> str:
    return dtype.name  # which NumPy takes microseconds to spell


def is_integer(dtype: Any) -> bool:
    """Return whether an element type is one of the integers."""
    return type_name(dtype).startswith(("int", "uint"))


def as_reals(name: str, value: object) -> tuple[Any, Array]:
    """Return an argument's array API namespace, and the argument in its computing precision."""
    array: Array = value if is_tracing() else locate(name, value)[1]
    precision, xp = precision_of(name, array.dtype), namespace(array)
    wanted = xp.result_type(getattr(xp, precision))  # JAX may have float64 turned off
    return xp, xp.astype(array, wanted, copy=False)


def quietly(function: Function) -> Function:
    """Stop NumPy from warning about the NaN that a function passes on for a bad element."""

    @wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        if is_tracing():
            return function(*arguments, **options)
        with np.errstate(all="ignore"):
            return function(*arguments, **options)

    return cast(Function, call)


def is_tracing() -> bool:
    """Return whether `torch.compile` or `torch.export` is recording this call."""
    if (torch := sys.modules.get("torch")) is None:
        return False
    if hasattr(torch, "compiler") and hasattr(torch.compiler, "is_compiling"):
        return bool(torch.compiler.is_compiling())
    # Before 2.3 only the compiler itself can tell, and it is loaded whenever it is at work.
    return "torch._dynamo" in sys.modules and torch._dynamo.external_utils.is_compiling()


def needs_operator(a: Any, b: Any, gradients: bool = True) -> bool:
    """Return whether PyTorch must see this call, to record it or to differentiate it."""
    torch = sys.modules.get("torch")
    if torch is None or not (isinstance(a, torch.Tensor) or isinstance(b, torch.Tensor)):
        return False
    if records_operators(a, b):
        return True
    wanted = getattr(a, "requires_grad", False) or getattr(b, "requires_grad", False)
    return gradients and (
        (wanted and torch.is_grad_enabled()) or torch.autograd.forward_ad._current_level >= 0
    )


def records_operators(a: Any, b: Any) -> bool:
    """Return whether PyTorch is tracing or transforming operators, or a tensor has no memory."""
    torch = sys.modules["torch"]
    if is_tracing() or (state := torch._C)._len_torch_dispatch_stack():
        return True
    if state._are_functorch_transforms_active() or state._is_tracing():
        return True
    is_plain = type(a) is type(b) is torch.Tensor
    return not is_plain and (_intercepts(torch, a) or _intercepts(torch, b))


def _intercepts(torch: Any, array: Any) -> bool:
    return (
        type(array) is not torch.Tensor
        and isinstance(array, torch.Tensor)
        and not isinstance(array, torch.nn.Parameter)
    )


def namespace(array: Array) -> Any:
    """Return the array API namespace of an array's library."""
    if is_tracing():  # the general lookup uses a cache, which the compiler warns about
        import array_api_compat.torch

        return array_api_compat.torch
    from array_api_compat import array_namespace

    return array_namespace(array)
