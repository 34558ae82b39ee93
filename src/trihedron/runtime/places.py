"""What the runtime needs of each array library on each device: memory, streams and sorting."""

import ctypes
import math
import sys
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache, partial
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, get_args

import numpy as np

from .cpu.radix_sort import sort_keys, sort_with_rows, stable_order
from .cuda.driver import driver_of
from .install import import_cupy
from .lang import UNUSED, Strided, Target
from .resources import check_memory

if TYPE_CHECKING:
    Array: TypeAlias = Any
else:  # a class, so that help() shows this name and not "Any"

    class Array:
        """A NumPy, PyTorch, CuPy or JAX array. As an argument, nested lists count as NumPy's."""

        __module__ = "trihedron"


Element: TypeAlias = Literal["float32", "float64", "int32", "int64", "uint8", "bool"]

HOST = -1
"""The `gpu` of arrays in main memory."""
_UNCHECKED_ELEMENTS = 2**20
_ELEMENTS: dict[Any, Element] = {np.dtype(name): name for name in get_args(Element)}
_numpy_address, _NUMPY_DATA = ctypes.c_size_t.from_address, object.__basicsize__
"""In NumPy's C interface an array's first field is its data. Reading it is 10 times as fast as
asking for it, which is most of a small launch's time."""


class Place:
    """An array library and a device. This base class is NumPy.

    Work is done on the arrays that `view`, `contiguous` and `empty` return: NumPy's in main memory,
    and PyTorch's or CuPy's on a GPU. `export` turns one back into the caller's kind.
    """

    library = "NumPy"

    def __init__(self, gpu: int) -> None:
        self.gpu = gpu
        self.target: Target = "cpu" if gpu == HOST else "cuda"
        self.device = "cpu" if gpu == HOST else f"cuda:{gpu}"

    def __str__(self) -> str:
        return f"a {self.library} array on {self.device}"

    def selected(self) -> Any:
        """Return a context in which the library's operators work on this device."""
        return nullcontext()

    def asarray(self, array: Array) -> Array:
        """Return a NumPy array, or one of the caller's kind, as one of the caller's kind."""
        return array

    def to_numpy(self, array: Array) -> Array:
        """Return an array of the caller's kind in main memory."""
        return np.asarray(array)

    def view(self, array: Array) -> Array:
        """Return an array to work on, with the same values."""
        return np.asarray(array, np.float32 if array.dtype.kind == "V" else None)  # bfloat16

    def contiguous(self, array: Array, element: Element) -> Array:
        """Return an array that kernels can read, copying only when type or layout need it."""
        array = np.asarray(array, element, order="C")
        return array if array.flags.aligned else array.copy()

    def upload(self, array: Array) -> Array:
        """Return a NumPy array as a working array."""
        return self.view(self.asarray(array))

    def share(self, array: Array) -> Array:
        """Return another library's array on this GPU as a working array, without a copy."""
        raise NotImplementedError

    def export(self, array: Array) -> Array:
        """Return a working array as the caller's kind."""
        return array

    def empty(self, shape: tuple[int, ...], element: Element) -> Array:
        """Return an array that kernels can write."""
        _check_fits_memory(shape, element)
        return np.empty(shape, element)

    def lined_up(self, count: int, element: Element = "float32", zeroed: bool = False) -> Array:
        """Return memory that starts on a cache line, so that no vector load spans two."""
        make = self.zeros if zeroed else self.empty
        if self.gpu != HOST:
            return make((count,), element)
        spare = make((count + 16,), element)
        start = -self.address(spare) % 64 // spare.itemsize
        return spare[start : start + count]

    def zeros(self, shape: tuple[int, ...], element: Element) -> Array:
        _check_fits_memory(shape, element)
        return np.zeros(shape, element)

    def full(self, shape: tuple[int, ...], element: Element, value: float) -> Array:
        array = self.empty(shape, element)
        array[...] = value
        return array

    def clear(self, array: Array) -> Array:
        """Fill a contiguous working array with zeros, and return it."""
        array.fill(0)
        return array

    def first(self, array: Array, count: int) -> list[Any]:
        """Return the first numbers of a flat working array. This waits for the device."""
        return array[:count].tolist()  # type: ignore[no-any-return]

    def first_soon(self, counters: Array, count: int) -> Callable[[], list[int]]:
        """Like `first` for a few int64 counters, but it need not wait for later launches."""
        return partial(self.first, counters, count)

    def cumsum(self, counts: Array) -> Array:
        """Return the running sums of int64 counts along the last axis."""
        return counts.cumsum(-1)

    def arange(self, count: int) -> Array:
        return np.arange(count, dtype=np.int64)

    def address(self, array: Array) -> int:
        """Return where a working array starts."""
        return _numpy_address(id(array) + _NUMPY_DATA).value

    def address_reader(self, element: str) -> Callable[[Array, str], int]:
        """Return a function of a kernel's buffer and its name, which checks it for its address."""
        dtypes = [*map(np.dtype, _accepted(element))]

        def read(array: Array, name: str) -> int:
            if type(array) is np.ndarray and array.dtype in dtypes and array.flags.carray:
                return _numpy_address(id(array) + _NUMPY_DATA).value
            return self._checked_address(array, name, element)

        return read

    def _checked_address(self, array: Array, name: str, element: str) -> int:
        """Check a buffer in full. It may be another library's, on the same device."""
        if type(array) is Strided:
            return array.address
        owner = place_of(array)
        if owner is None or owner.gpu != self.gpu:
            found = owner or f"a {type(array).__name__}"
            raise TypeError(f"{name} must be an array on {self.device}, got {found}")
        array = owner.view(array)
        if (held := owner.layout(array)[0]) not in _accepted(element):
            raise TypeError(f"{name} must hold {element}, got {held}")
        if not owner.is_contiguous(array):
            raise ValueError(f"{name} must be contiguous, got strides {owner.layout(array)[1]}")
        return owner.address(array)

    def is_contiguous(self, array: Array) -> bool:
        return bool(array.flags.c_contiguous)

    def layout(self, array: Array) -> tuple[str, tuple[int, ...], bool]:
        """Return a working array's type name, its strides in elements, and if it is writable."""
        if not (array.dtype.isnative and getattr(array.flags, "aligned", True)):
            return "unaligned", (), False
        strides = tuple(step // array.itemsize for step in array.strides)
        return (
            array.dtype.name,
            strides,
            getattr(array.flags, "writeable", True) and self.library != "JAX",
        )

    def stream(self) -> int:
        """Return the caller's current CUDA stream."""
        raise NotImplementedError

    def argsort(self, keys: Array) -> Array:
        """Return the order of rising int64 keys, with ties by index."""
        return stable_order(self, keys)

    def sort(self, keys: Array, low_bits: int) -> Array:
        """Sort int64 keys, whose `low_bits` already rise, along the last axis. This spoils them."""
        sort_keys(self, keys, low_bits)
        return keys

    def sort_with(self, keys: Array, low_bits: int, points: Array) -> tuple[Array, Array | None]:
        """Like `sort`, with `(N, 3)` points in the new order too where gathering is slow."""
        if self.gpu != HOST:
            return self.sort(keys, low_bits), None
        return keys, sort_with_rows(self, keys, low_bits, points)

    def ranking(self, scores: Array) -> Array:
        """Return the order of falling scores, with ties by index and NaN at either end."""
        if scores.dtype.kind == "u":
            return self.argsort(scores.astype(np.int64) ^ 2**63 - 1)
        if scores.dtype.kind == "i":
            return self.argsort(~scores.astype(np.int64))
        # The bits of a float rise with it, once a negative one's are flipped. `0 -` removes -0.
        width = 4 if scores.itemsize <= 4 else 8
        bits = (0 - scores.astype(f"f{width}")).view(f"i{width}")
        keys = (bits ^ (bits >> 8 * width - 1 & np.iinfo(bits.dtype).max)).astype(np.int64)
        return self.argsort(keys + 2**31 if width == 4 else keys)

    def gather(self, array: Array, index: Array) -> Array:
        """Return `array[index]`."""
        return array.take(index, axis=0)

    def compact(self, values: Array, flags: Array) -> Array:
        """Return the values whose flag is not 0. This waits for the device."""
        return values[flags != 0]

    def nonzero(self, flags: Array) -> Array:
        """Return the positions of the true flags. This waits for the device."""
        return flags.nonzero()[0]


class TorchHost(Place):
    library = "PyTorch"

    def asarray(self, array: Array) -> Array:
        if isinstance(array, np.ndarray):
            return self.export(_native(array))
        return array

    def to_numpy(self, array: Array) -> Array:
        return self.view(array)

    def view(self, array: Array) -> Array:
        if isinstance(array, np.ndarray):
            return array
        return (array.float() if array.dtype is sys.modules["torch"].bfloat16 else array).numpy(
            force=True
        )

    def contiguous(self, array: Array, element: Element) -> Array:
        return super().contiguous(self.view(array), element)

    def export(self, array: Array) -> Array:
        return sys.modules["torch"].from_numpy(array)


class CudaPlace(Place):
    """What the libraries on a GPU share. Copies go straight to the driver, which is faster."""

    def stored_type(self, array: Array) -> Any:
        """Return the NumPy type of a working array whose memory has its values in order."""
        raise NotImplementedError

    def upload(self, array: Array) -> Array:
        if not (
            type(array) is np.ndarray and array.dtype in _ELEMENTS and array.flags.c_contiguous
        ):
            return self.upload_any(array)
        out = self.empty(array.shape, _ELEMENTS[array.dtype])
        if size := array.nbytes:
            driver_of(self.gpu).write(
                self.address(out), super().address(array), size, self.stream()
            )
        return out

    def upload_any(self, array: Array) -> Array:
        return super().upload(array)

    def clear(self, array: Array) -> Array:
        if size := array.nbytes:
            driver_of(self.gpu).clear(self.address(array), size, self.stream())
        return array

    def zeros(self, shape: tuple[int, ...], element: Element) -> Array:
        return self.clear(self.empty(shape, element))

    def first(self, array: Array, count: int) -> list[Any]:
        return self.download(array, (min(count, array.shape[0]),)).tolist()  # type: ignore[no-any-return]

    def first_soon(self, counters: Array, count: int) -> Callable[[], list[int]]:
        wait = driver_of(self.gpu).read_soon(self.address(counters), 8 * count, self.stream())
        return lambda: memoryview(wait()).cast("q").tolist()

    def download(self, array: Array, shape: tuple[int, ...]) -> Array:
        """Return the start of an array that has a `stored_type`."""
        out = np.empty(shape, self.stored_type(array))
        if size := out.nbytes:
            driver_of(self.gpu).read(super().address(out), self.address(array), size, self.stream())
        return out


class TorchCuda(CudaPlace):
    library = "PyTorch"

    def __init__(self, gpu: int) -> None:
        super().__init__(gpu)
        self._torch = torch = sys.modules["torch"]
        if torch.version.hip:  # which calls its tensors "cuda" too
            raise ValueError("this tensor is on an AMD GPU (ROCm): move it to the CPU, or use CUDA")
        self._device = torch.device("cuda", gpu)
        self._types = {name: getattr(torch, name) for name in get_args(Element)}
        self._numpy_types = {dtype: np.dtype(name) for name, dtype in self._types.items()}
        self._makers: dict[str, Callable[[tuple[int, ...]], Array]] = {}

    def asarray(self, array: Array) -> Array:
        return self._torch.as_tensor(
            _native(array) if isinstance(array, np.ndarray) else array, device=self._device
        )

    def share(self, array: Array) -> Array:
        return self._torch.from_dlpack(array)

    def to_numpy(self, array: Array) -> Array:
        if self.stored_type(array) is not None:
            return self.download(array, array.shape)
        return (array.float() if array.dtype is self._torch.bfloat16 else array).numpy(force=True)

    def stored_type(self, array: Array) -> Any:
        is_plain = type(array) is self._torch.Tensor and array.get_device() == self.gpu
        is_plain = is_plain and self._torch._C._has_storage(array) and array.is_contiguous()
        return self._numpy_types.get(array.dtype) if is_plain and not array.is_neg() else None

    def view(self, array: Array) -> Array:
        return array.detach()

    def contiguous(self, array: Array, element: Element) -> Array:
        if array.dtype is self._types[element] and array.is_contiguous() and not array.is_neg():
            return array
        return array.detach().to(self._types[element]).resolve_neg().contiguous()

    def empty(self, shape: tuple[int, ...], element: Element) -> Array:
        if not (make := self._makers.get(element)):  # which is faster than naming type and device
            like = self._torch.empty(0, dtype=self._types[element], device=self._device)
            make = self._makers[element] = like.new_empty
        return make(shape)

    def full(self, shape: tuple[int, ...], element: Element, value: float) -> Array:
        return self._torch.full(shape, value, dtype=self._types[element], device=self._device)

    def arange(self, count: int) -> Array:
        return self._torch.arange(count, device=self._device)

    def address(self, array: Array) -> int:
        return array.data_ptr()  # type: ignore[no-any-return]

    def address_reader(self, element: str) -> Callable[[Array, str], int]:
        tensor, gpu = self._torch.Tensor, self.gpu
        dtypes = [getattr(self._torch, name, None) for name in _accepted(element)]

        def read(array: Array, name: str) -> int:
            is_usual = type(array) is tensor and array.dtype in dtypes and array.get_device() == gpu
            if is_usual and array.is_contiguous():
                return array.data_ptr()  # type: ignore[no-any-return]
            return 0 if array is UNUSED else self._checked_address(array, name, element)

        return read

    def is_contiguous(self, array: Array) -> bool:
        return bool(array.is_contiguous())

    def layout(self, array: Array) -> tuple[str, tuple[int, ...], bool]:
        held = "negated" if array.is_neg() else str(array.dtype).removeprefix("torch.")
        return held, array.stride(), True

    def stream(self) -> int:
        # `torch.cuda.current_stream` builds an object, which takes longer than the launch.
        return self._torch._C._cuda_getCurrentRawStream(self.gpu)  # type: ignore[no-any-return]

    def argsort(self, keys: Array) -> Array:
        return keys.argsort(stable=True)

    def sort(self, keys: Array, low_bits: int) -> Array:
        return keys.sort()[0]

    def ranking(self, scores: Array) -> Array:
        return scores.argsort(descending=True, stable=True)

    def gather(self, array: Array, index: Array) -> Array:
        return array.index_select(0, index)

    def compact(self, values: Array, flags: Array) -> Array:
        return values.index_select(0, self.nonzero(flags))

    def nonzero(self, flags: Array) -> Array:
        return flags.nonzero().view(-1)


class CuPy(CudaPlace):
    library = "CuPy"

    def __init__(self, gpu: int) -> None:
        super().__init__(gpu)
        cupy = import_cupy()
        if getattr(getattr(cupy.cuda, "runtime", None), "is_hip", False):
            raise ValueError("this array is on an AMD GPU (ROCm): move it to the CPU, or use CUDA")
        self._cupy = cupy

    def selected(self) -> Any:
        return self._cupy.cuda.Device(self.gpu)

    def asarray(self, array: Array) -> Array:
        with self.selected():
            return self._cupy.asarray(array)

    def share(self, array: Array) -> Array:
        with self.selected():
            return self._cupy.from_dlpack(array)

    def to_numpy(self, array: Array) -> Array:
        return array.get() if self.stored_type(array) is None else self.download(array, array.shape)

    def stored_type(self, array: Array) -> Any:
        return array.dtype if array.flags.c_contiguous and array.device.id == self.gpu else None

    def view(self, array: Array) -> Array:
        return array

    def contiguous(self, array: Array, element: Element) -> Array:
        array = self.view(array)
        if array.dtype == element and array.flags.c_contiguous:
            return array
        with self.selected():
            return array.astype(element, order="C")

    def empty(self, shape: tuple[int, ...], element: Element) -> Array:
        with self.selected():
            return self._cupy.empty(shape, element)

    def full(self, shape: tuple[int, ...], element: Element, value: float) -> Array:
        with self.selected():
            return self._cupy.full(shape, value, element)

    def cumsum(self, counts: Array) -> Array:
        with self.selected():
            return super().cumsum(counts)

    def arange(self, count: int) -> Array:
        with self.selected():
            return self._cupy.arange(count, dtype=np.int64)

    def address(self, array: Array) -> int:
        return array.data.ptr  # type: ignore[no-any-return]

    def address_reader(self, element: str) -> Callable[[Array, str], int]:
        ndarray, dtypes, gpu = self._cupy.ndarray, [*map(np.dtype, _accepted(element))], self.gpu

        def read(array: Array, name: str) -> int:
            is_usual = type(array) is ndarray and array.dtype in dtypes and array.device.id == gpu
            if is_usual and array.flags.c_contiguous:
                return array.data.ptr  # type: ignore[no-any-return]
            return self._checked_address(array, name, element)

        return read

    def stream(self) -> int:
        return self._cupy.cuda.get_current_stream(self.gpu).ptr  # type: ignore[no-any-return]

    def argsort(self, keys: Array) -> Array:
        with self.selected():
            return keys.argsort()

    def sort(self, keys: Array, low_bits: int) -> Array:
        with self.selected():
            keys.sort()
            return keys

    def ranking(self, scores: Array) -> Array:
        with self.selected():  # CuPy's sort is stable
            return (0 - scores if scores.dtype.kind == "f" else ~scores).argsort()

    def gather(self, array: Array, index: Array) -> Array:
        with self.selected():
            return super().gather(array, index)

    def compact(self, values: Array, flags: Array) -> Array:
        with self.selected():
            return super().compact(values, flags)

    def nonzero(self, flags: Array) -> Array:
        with self.selected():
            return super().nonzero(flags)


class JaxHost(Place):
    library = "JAX"

    def asarray(self, array: Array) -> Array:
        return self.export(array) if isinstance(array, np.ndarray) else array

    def upload(self, array: Array) -> Array:
        return self.view(array)

    def export(self, array: Array) -> Array:
        jax = sys.modules["jax"]
        return jax.device_put(array, jax.devices("cpu")[0])


class JaxCuda(CuPy):
    """JAX has no current stream and no writable arrays, so the work is done in CuPy's."""

    library = "JAX"

    def asarray(self, array: Array) -> Array:
        return self.export(super().asarray(array)) if isinstance(array, np.ndarray) else array

    def upload_any(self, array: Array) -> Array:
        return super().asarray(array)  # through JAX, 64-bit numbers might be cut to 32

    def to_numpy(self, array: Array) -> Array:
        return super().to_numpy(self.view(array))

    def view(self, array: Array) -> Array:
        if isinstance(array, self._cupy.ndarray):
            return array
        with self.selected():
            return self._cupy.from_dlpack(
                array.astype("float32") if array.dtype.kind == "V" else array
            )

    def export(self, array: Array) -> Array:
        with self.selected():
            # JAX may reuse the inputs' memory as soon as the call returns.
            self._cupy.cuda.get_current_stream().synchronize()
            return sys.modules["jax"].dlpack.from_dlpack(array)


@cache
def the_place(kind: type[Place], gpu: int) -> Place:
    """Return the one place of a kind on a device, so that places can be compared by identity."""
    return kind(gpu)


def place_of(array: object) -> Place | None:
    """Return where a NumPy, PyTorch or CuPy array lives, or None for any other value."""
    given: Any = array
    if type(array) is np.ndarray:
        return the_place(Place, HOST)
    if (torch := sys.modules.get("torch")) and isinstance(array, torch.Tensor):
        if given.is_cuda or given.is_cpu:
            return the_place(TorchCuda if given.is_cuda else TorchHost, given.get_device())
    elif (cupy := sys.modules.get("cupy")) and isinstance(array, cupy.ndarray):
        return the_place(CuPy, given.device.id)
    return None


def _accepted(element: str) -> list[str]:
    return [element, "bool"] if element == "uint8" else [element]


def _native(array: Array) -> Array:
    """Return a copy that PyTorch can take and compute on."""
    wide_unsigned = array.dtype.kind == "u" and array.itemsize > 1
    return array.astype(np.int64 if wide_unsigned else array.dtype.newbyteorder("="), order="C")


def _check_fits_memory(shape: tuple[int, ...], element: Element) -> None:
    if (count := math.prod(shape)) > _UNCHECKED_ELEMENTS:
        check_memory(f"a {element} result of shape {shape}", count * np.dtype(element).itemsize)
