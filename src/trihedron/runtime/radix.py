"""A stable sort of 64-bit keys on all cores, for arrays in main memory."""

from typing import TYPE_CHECKING, Any

import numpy as np

from .kernel import kernel
from .lang import Ints, thread_ints

if TYPE_CHECKING:
    from .places import Place

_BITS = 11
_DIGITS = 1 << _BITS
_CHUNK = 2**15
_MOST_CHUNKS = 32
_LEAST_KEYS = 3000
"""Below this, NumPy's own sort is as fast."""


def stable_order(place: "Place", keys: Any) -> Any:
    """Return the permutation that sorts int64 keys, with ties in their first order."""
    if len(keys) < _LEAST_KEYS:
        return np.argsort(keys, kind="stable")
    return _sort(place, keys.copy(), np.arange(len(keys), dtype=np.int64), 0)[1]


def sort_rows(place: "Place", keys: Any, low_bits: int) -> Any:
    """Sort int64 keys, whose `low_bits` already rise, along the last axis."""
    if keys.shape[-1] < _LEAST_KEYS:
        keys.sort()
    elif keys.ndim == 1:
        return _sort(place, keys, None, low_bits)[0]
    else:
        for row in keys:
            row[:] = _sort(place, row, None, low_bits)[0]
    return keys


def _sort(place: "Place", keys: Any, order: Any, low_bits: int) -> tuple[Any, Any]:
    count = len(keys)
    chunks = min(-(-count // _CHUNK), _MOST_CHUNKS)
    length, counts = -(-count // chunks), np.empty((chunks, _DIGITS), np.int64)
    bits = np.empty((2, chunks), np.int64)
    join_bits.launch(place, "float32", (chunks,), keys, count, length, *bits, cost_ns=length / 4)
    varying = int(np.bitwise_or.reduce(bits[0]) ^ np.bitwise_and.reduce(bits[1])) % 2**64
    varying &= -1 << low_bits
    new_keys = np.empty_like(keys)
    order, new_order = (0, 0) if order is None else (order, np.empty_like(order))
    while varying:
        shift = (varying & -varying).bit_length() - 1
        arguments = (keys, count, length, shift, counts)
        count_digits.launch(place, "float32", (chunks,), *arguments, cost_ns=length)
        find_places.launch(place, "float32", (1,), counts, chunks)
        moved = (type(order) is not int, order, new_keys, new_order)
        move_keys.launch(place, "float32", (chunks,), *arguments, *moved, cost_ns=3.0 * length)
        keys, order, new_keys, new_order = new_keys, new_order, keys, order
        varying &= -1 << shift + _BITS
    return keys, order


def _digit(key: int, shift: int) -> int:
    mask = _DIGITS - 1 if shift + _BITS <= 64 else (1 << 64 - shift) - 1
    return (key ^ -1 << 63) >> shift & mask


@kernel()
def join_bits(chunk: int, keys: Ints, count: int, length: int, some: Ints, every: Ints) -> None:
    in_some, in_every = 0, -1
    for k in range(chunk * length, min((chunk + 1) * length, count)):
        in_some, in_every = in_some | keys[k], in_every & keys[k]
    some[chunk], every[chunk] = in_some, in_every


@kernel()
def count_digits(chunk: int, keys: Ints, count: int, length: int, shift: int, counts: Ints) -> None:
    for digit in range(_DIGITS):
        counts[chunk * _DIGITS + digit] = 0
    for k in range(chunk * length, min((chunk + 1) * length, count)):
        counts[chunk * _DIGITS + _digit(keys[k], shift)] += 1


@kernel()
def find_places(index: int, counts: Ints, chunks: int) -> None:
    """Turn each chunk's count of each digit into where those keys go."""
    totals, total = thread_ints(_DIGITS), 0
    for digit in range(_DIGITS):
        totals[digit] = 0
    for k in range(chunks * _DIGITS):
        totals[k & _DIGITS - 1] += counts[k]
    for digit in range(_DIGITS):
        totals[digit], total = total, total + totals[digit]
    for k in range(chunks * _DIGITS):
        own = counts[k]
        counts[k] = totals[k & _DIGITS - 1]
        totals[k & _DIGITS - 1] += own


@kernel()
def move_keys(
    chunk: int,
    keys: Ints,
    count: int,
    length: int,
    shift: int,
    places: Ints,
    has_order: int,
    order: Ints,
    new_keys: Ints,
    new_order: Ints,
) -> None:
    for k in range(chunk * length, min((chunk + 1) * length, count)):
        key = keys[k]
        digit = chunk * _DIGITS + _digit(key, shift)
        place = places[digit]
        new_keys[place], places[digit] = key, place + 1
        if has_order:
            new_order[place] = order[k]
