"""`TRIHEDRON_DEBUG=1` checks offsets. It is read at import, so this file runs itself under it."""

from typing import NamedTuple

import numpy as np
import pytest

from trihedron import boxes
from trihedron.runtime import lang
from trihedron.runtime.arrays import NUMPY
from trihedron.runtime.cpu.target import DEBUG
from trihedron.runtime.kernel import kernel
from trihedron.runtime.lang import (
    Ints,
    append_if,
    atomic_add,
    atomic_min,
    atomic_replace,
    atomic_try_replace,
    lane,
    lane_min,
    load_fresh,
    load_triples,
    pack_if,
    prefetch,
    store_if,
    store_triples,
    thread_ints,
)

LENGTH = 50
# For each case of `_access`, the places that it touches from its offset on.
SPANS = [1, 1, 16, 16, 31, 31, 3, 5, 1, 1, 1, 1, 1, 16, 48, 48, 3, 16, 1]
checked = pytest.mark.skipif(not DEBUG, reason="the first test runs this one")


class Record(NamedTuple):
    values: Ints


def _access(case, b, k):
    scratch = thread_ints(LENGTH)
    if case == 0:
        return b[k]
    elif case == 1:
        b[k] = 1
    elif case == 2:
        return lane_min(b[k + lane()])
    elif case == 3:
        b[k + lane()] = 1
    elif case == 4:
        return lane_min(b[k + lane() * 2])
    elif case == 5:
        b[k + lane() * 2] = 1
    elif case == 6:
        store_if(lane() < 3, b, k + lane(), 1)
    elif case == 7:
        store_if(lane() < 3, b, k + lane() * 2, 1)
    elif case == 8:
        atomic_add(b, k, 1)
    elif case == 9:
        atomic_min(b, k, 1)
    elif case == 10:
        atomic_replace(b, k, 0, 1)
    elif case == 11:
        atomic_try_replace(b, k, 0, 1)
    elif case == 12:
        return load_fresh(b, k)
    elif case == 13:
        return lane_min(load_fresh(b, k + lane()))
    elif case == 14:
        return lane_min(load_triples(b, k)[0])
    elif case == 15:
        store_triples(b, k, lane(), lane(), lane())
    elif case == 16:
        pack_if(lane() > 12, b, k, lane())
    elif case == 17:
        append_if(lane() > 12, b, k, lane())
    else:
        scratch[k] = 1
    return 0


@kernel(team=True)
def touch(team: int, case: int, record: Record, offset: int, out: Ints):
    prefetch(record.values, 10**6)
    out[0] = _access(case, record.values, offset)


@pytest.mark.skipif(DEBUG, reason="this is the run that it starts")
def test_the_mode_has_its_own_machine_code(python):
    touch.on(NUMPY, "float32", (1,))(0, Record(np.zeros(1, int)), 0, np.zeros(1, int))
    done = python("-m", "pytest", "-q", __file__, check=False, TRIHEDRON_DEBUG=1)
    assert f"{len(SPANS) + 2} passed" in done.stdout, done.stdout


@checked
@pytest.mark.parametrize(("case", "span"), list(enumerate(SPANS)))
def test_each_access_is_checked_at_both_ends(case, span):
    run, room = touch.on(NUMPY, "float32", (1,)), np.full(LENGTH + 2, 7)
    record, out = Record(room[1:-1]), np.zeros(1, int)
    for offset in (0, LENGTH - span):
        run(case, record, offset, out)
    for offset, outside in ((-1, -1), (LENGTH - span + 1, LENGTH)):
        message = f"kernel touch, in _access: offset {outside} is outside a buffer of length 50"
        with pytest.raises(IndexError, match=message):
            run(case, record, offset, out)
    assert room[0] == room[-1] == 7


@checked
def test_an_unused_buffer_has_no_elements():
    with pytest.raises(IndexError, match="kernel touch: offset 0 is outside a buffer of length 0"):
        touch.on(NUMPY, "float32", (1,))(0, Record(np.zeros(1, int)), 0, lang.UNUSED)


@checked
def test_results_are_the_same():
    b = np.array([[0, 0, 4, 2, 0.0], [1, 0, 4, 2, 0.0]])
    np.testing.assert_allclose(boxes.iou(b, b), [[1, 0.6], [0.6, 1]])
