"""Arrays in and out: NumPy, PyTorch, CuPy and JAX, none of which is imported here first."""

import math
import os
import sys
from functools import cache, wraps
from typing import Any, Literal, TypeAlias, cast

import numpy as np

from .install import gpus, missing_cuda
from .lang import Function, Precision, Target

Array: TypeAlias = Any
"""A NumPy, PyTorch, CuPy or JAX array. Lists count as NumPy."""
Element: TypeAlias = Literal["float32", "float64", "int32", "int64"]

HOST = -1
"""The `gpu` of arrays in main memory."""
_PRECISIONS: dict[str, Precision] = {
    **dict.fromkeys(("float16", "bfloat16", "float32"), "float32"),
    **dict.fromkeys(("float64", "longdouble", "float128"), "float64"),
    **{f"{sign}int{bits}": "float64" for sign in ("", "u") for bits in (8, 16, 32, 64)},
}
_UNCHECKED_ELEMENTS = 2**24


class Place:
    """An array library and a device. This base class is NumPy."""

    library = "NumPy"

    def __init__(self, gpu: int) -> None:
        self.gpu = gpu
        self.target: Target = "cpu" if gpu == HOST else "cuda"

    def __str__(self) -> str:
        return f"a {self.library} array on {'cpu' if self.gpu == HOST else f'cuda:{self.gpu}'}"

    def adopt(self, array: Array) -> Array:
        """Return a NumPy array, or one of this library's, as one of this library's."""
        return array

    def take(self, array: Array, element: Element) -> Array:
        """Return an array that kernels can read, copying only when type or layout need it."""
        array = np.asarray(array, element, order="C")
        return array if array.flags.aligned else array.copy()

    def empty(self, shape: tuple[int, ...], element: Element) -> Array:
        """Return an array that kernels can write."""
        _check_fits_memory(shape, element)
        return np.empty(shape, element)

    def give(self, array: Array) -> Array:
        """Return an array from `empty` as the caller's own kind."""
        return array

    def address(self, array: Array) -> int:
        """Return where an array from `take` or `empty` starts."""
        return array.__array_interface__["data"][0]  # type: ignore[no-any-return]

    def stream(self) -> int:
        """Return the caller's current CUDA stream."""
        raise NotImplementedError

    def to_numpy(self, array: Array) -> Array:
        """Return one of this library's arrays in main memory."""
        return np.asarray(array)


class _Torch(Place):
    library = "PyTorch"

    def __init__(self, gpu: int) -> None:
        super().__init__(gpu)
        self._torch = torch = sys.modules["torch"]
        self._device = torch.device("cpu") if gpu == HOST else torch.device("cuda", gpu)
        self._types = {name: getattr(torch, name) for name in Element.__args__}  # type: ignore[attr-defined]

    def adopt(self, array: Array) -> Array:
        if isinstance(array, np.ndarray):
            native = array.astype(array.dtype.newbyteorder("="), order="C")
            return self._torch.from_numpy(native).to(self._device)
        return array

    def take(self, array: Array, element: Element) -> Array:
        if array.dtype is not self._types[element]:
            array = array.to(self._types[element])
        return array.resolve_neg().contiguous()

    def empty(self, shape: tuple[int, ...], element: Element) -> Array:
        if self.gpu == HOST:
            _check_fits_memory(shape, element)
        return self._torch.empty(shape, dtype=self._types[element], device=self._device)

    def address(self, array: Array) -> int:
        return array.data_ptr()  # type: ignore[no-any-return]

    def stream(self) -> int:
        # `torch.cuda.current_stream` builds an object, which takes longer than the launch.
        return self._torch._C._cuda_getCurrentRawStream(self.gpu)  # type: ignore[no-any-return]

    def to_numpy(self, array: Array) -> Array:
        return array.numpy(force=True)


class _CuPy(Place):
    library = "CuPy"

    def __init__(self, gpu: int) -> None:
        super().__init__(gpu)
        try:
            import cupy
        except ImportError as error:
            raise missing_cuda("CuPy") from error
        self._cupy = cupy

    def adopt(self, array: Array) -> Array:
        with self._cupy.cuda.Device(self.gpu):
            return self._cupy.asarray(array)

    def take(self, array: Array, element: Element) -> Array:
        if array.dtype == element and array.flags.c_contiguous:
            return array
        with self._cupy.cuda.Device(self.gpu):
            return array.astype(element, order="C")

    def empty(self, shape: tuple[int, ...], element: Element) -> Array:
        with self._cupy.cuda.Device(self.gpu):
            return self._cupy.empty(shape, element)

    def address(self, array: Array) -> int:
        return array.data.ptr  # type: ignore[no-any-return]

    def stream(self) -> int:
        return self._cupy.cuda.get_current_stream(self.gpu).ptr  # type: ignore[no-any-return]

    def to_numpy(self, array: Array) -> Array:
        return array.get()


class _JaxHost(Place):
    library = "JAX"

    def adopt(self, array: Array) -> Array:
        return self.give(array) if isinstance(array, np.ndarray) else array

    def give(self, array: Array) -> Array:
        jax = sys.modules["jax"]
        return jax.device_put(array, jax.devices("cpu")[0])


class _JaxCuda(_CuPy):
    """JAX has no current stream and no writable arrays, so the work is done in CuPy's."""

    library = "JAX"

    def adopt(self, array: Array) -> Array:
        return array

    def take(self, array: Array, element: Element) -> Array:
        array = array.astype("float32") if array.dtype.name == "bfloat16" else array
        with self._cupy.cuda.Device(self.gpu):
            return super().take(self._cupy.from_dlpack(array), element)

    def give(self, array: Array) -> Array:
        with self._cupy.cuda.Device(self.gpu):
            # JAX may reuse the inputs' memory as soon as the call returns.
            self._cupy.cuda.get_current_stream().synchronize()
            return sys.modules["jax"].dlpack.from_dlpack(array)

    def to_numpy(self, array: Array) -> Array:
        return np.asarray(array)


@cache
def _place(kind: type[Place], gpu: int) -> Place:
    return kind(gpu)


NUMPY = _place(Place, HOST)


def place_named(device: str) -> Place:
    """Return the place for `"cpu"`, `"cuda"` or `"cuda:N"`, for callers who bring no arrays."""
    kind, _, number = device.lower().partition(":")
    if kind == "cpu" and not number:
        return NUMPY
    if kind != "cuda" or not (number or "0").isdecimal():
        raise ValueError(f"device must be 'cpu', 'cuda' or 'cuda:N', got {device!r}")
    if int(number or 0) >= len(gpus()):
        raise ValueError(
            f"device is {device!r}, but this machine has {len(gpus()) or 'no'} CUDA GPUs"
        )
    return _place(_CuPy, int(number or 0))


def locate(name: str, value: object) -> tuple[Place, Array]:
    """Return where an argument lives, and the argument as an array."""
    if type(value) is np.ndarray:
        return NUMPY, value
    array: Any = value
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        if not (array.is_cuda or array.is_cpu):
            raise ValueError(
                f"{name} must be on the CPU or on CUDA, got a tensor on {array.device}"
            )
        return _place(_Torch, array.get_device()), array
    if (cupy := sys.modules.get("cupy")) and isinstance(value, cupy.ndarray):
        return _place(_CuPy, array.device.id), array
    if (jax := sys.modules.get("jax")) and isinstance(value, jax.Array | jax.core.Tracer):
        return _locate_jax(name, array), array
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
        return _place(_JaxHost, HOST)
    return _place(_JaxCuda, device.local_hardware_id)


def locate_both(
    names: tuple[str, str], first: object, second: object
) -> tuple[Place, Array, Array]:
    """Return the place that two arguments share. NumPy arrays join others in main memory."""
    place, first = locate(names[0], first)
    other, second = locate(names[1], second)
    if place is other:
        return place, first, second
    if place.gpu != other.gpu or NUMPY not in (place, other):
        raise ValueError(
            f"{names[0]} and {names[1]} must share a device and an array library, "
            f"got {place} and {other}"
        )
    place = other if place is NUMPY else place
    return place, place.adopt(first), place.adopt(second)


def precision_of(name: str, dtype: Any) -> Precision:
    """Return the precision to compute in: float32 for half precision, float64 for integers."""
    spelled = getattr(dtype, "name", None) or str(dtype).removeprefix("torch.")
    if spelled not in _PRECISIONS:
        raise TypeError(f"{name} must hold floats or integers, got {dtype}")
    return _PRECISIONS[spelled]


def as_reals(name: str, value: object) -> tuple[Any, Array]:
    """Return an argument's array API namespace, and the argument in its computing precision."""
    array = locate(name, value)[1]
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
    return "torch" in sys.modules and sys.modules["torch"].compiler.is_compiling()


def namespace(array: Array) -> Any:
    """Return the array API namespace of an array's library."""
    from array_api_compat import array_namespace

    return array_namespace(array)


def _check_fits_memory(shape: tuple[int, ...], element: Element) -> None:
    """Refuse what the system would grant now, and kill the process for when it is filled."""
    if math.prod(shape) > _UNCHECKED_ELEMENTS and hasattr(os, "sysconf"):
        needed = math.prod(shape) * np.dtype(element).itemsize
        installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        if needed > installed:
            raise MemoryError(
                f"a {element} result of shape {shape} needs {needed / 2**30:,.1f} GiB, "
                f"and this machine has {installed / 2**30:,.1f} GiB"
            )
