"""A stable sort of 64-bit keys on all cores, for arrays in main memory."""

from typing import TYPE_CHECKING, Any

import numpy as np

from .kernel import kernel
from .lang import Ints, thread_ints

if TYPE_CHECKING:
    from .places import Place

_BITS = 11
_DIGITS = 1 << _BITS
_CHUNK = 2**16
_MOST_CHUNKS = 64
_LEAST_KEYS = 3000
"""Below this, NumPy's own sort is as fast."""


def stable_order(place: "Place", keys: Any) -> Any:
    """Return the permutation that sorts int64 keys, with ties in their first order."""
    count = len(keys)
    if count < _LEAST_KEYS:
        return np.argsort(keys, kind="stable")
    chunks = min(-(-count // _CHUNK), _MOST_CHUNKS)
    length, counts = -(-count // chunks), np.empty((chunks, _DIGITS), np.int64)
    varying = int(np.bitwise_or.reduce(keys) ^ np.bitwise_and.reduce(keys)) % 2**64
    order = np.arange(count, dtype=np.int64)
    keys, new_keys, new_order = keys.copy(), np.empty_like(order), np.empty_like(order)
    while varying:
        shift = (varying & -varying).bit_length() - 1
        arguments = (keys, count, length, shift, counts)
        count_digits.launch(place, "float32", (chunks,), *arguments, cost_ns=length)
        moved = (chunks, order, new_keys, new_order)
        move_keys.launch(place, "float32", (chunks,), *arguments, *moved, cost_ns=3.0 * length)
        keys, order, new_keys, new_order = new_keys, new_order, keys, order
        varying &= -1 << shift + _BITS
    return order


def _digit(key: int, shift: int) -> int:
    return ((key ^ -1 << 63) >> shift) & (
        _DIGITS - 1 if shift + _BITS <= 64 else (1 << 64 - shift) - 1
    )


@kernel()
def count_digits(chunk: int, keys: Ints, count: int, length: int, shift: int, counts: Ints) -> None:
    for digit in range(_DIGITS):
        counts[chunk * _DIGITS + digit] = 0
    for k in range(chunk * length, min((chunk + 1) * length, count)):
        counts[chunk * _DIGITS + _digit(keys[k], shift)] += 1


@kernel()
def move_keys(
    chunk: int,
    keys: Ints,
    count: int,
    length: int,
    shift: int,
    counts: Ints,
    chunks: int,
    order: Ints,
    new_keys: Ints,
    new_order: Ints,
) -> None:
    places, total = thread_ints(_DIGITS), 0
    for digit in range(_DIGITS):
        for other in range(chunks):
            if other == chunk:
                places[digit] = total
            total += counts[other * _DIGITS + digit]
    for k in range(chunk * length, min((chunk + 1) * length, count)):
        key = keys[k]
        digit = _digit(key, shift)
        place = places[digit]
        new_keys[place], new_order[place], places[digit] = key, order[k], place + 1
