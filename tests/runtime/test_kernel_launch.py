"""Launch shapes and arguments, arithmetic in kernels, and lanes."""

import math
from typing import NamedTuple

import numpy as np
import pytest

from trihedron.runtime.arrays import NUMPY, locate
from trihedron.runtime.cpu.target import processor
from trihedron.runtime.kernel import kernel
from trihedron.runtime.lang import (
    LANES,
    UNUSED,
    Ints,
    Ints32,
    Reals,
    append_if,
    atomic_add,
    count_lanes,
    lane,
    pack_if,
    real,
    store_if,
)


@kernel()
def visit1(i: int, visits: Ints32):
    atomic_add(visits, i, 1)


@kernel(rank=2)
def visit2(i: int, j: int, visits: Ints32, m: int):
    atomic_add(visits, i * m + j, 1)


@kernel(rank=3)
def visit3(i: int, j: int, k: int, visits: Ints32, m: int, n: int):
    atomic_add(visits, (i * m + j) * n + k, 1)


@kernel(rank=2)
def sample(i: int, j: int, totals: Ints, m: int):
    flat = i * m + j
    if (flat & 0xFFFFF == 0xFFFFF) | (flat < 3):
        atomic_add(totals, 0, 1)
        atomic_add(totals, 1, flat)


def launch(device, function, shape, *arguments, precision="float32"):
    arguments = [device.put(x) if isinstance(x, np.ndarray) else x for x in arguments]
    function.on(locate("first", arguments[0])[0], precision, shape)(*arguments)
    return device.get(arguments[0])


@pytest.mark.parametrize(
    "shape",
    [
        (1,),
        (127,),
        (1_000_003,),
        (1, 65537),
        (65537, 1),
        (257, 263),
        (3, 65537, 2),
        (70001, 1, 3),
        (5, 0, 3),
    ],
)
def test_each_index_runs_once(device, shape):
    function, count = (visit1, visit2, visit3)[len(shape) - 1], math.prod(shape)
    visits = launch(device, function, shape, np.zeros(count + 300, np.int32), *shape[1:])
    assert (visits[:count] == 1).all()
    assert not visits[count:].any()


@pytest.mark.parametrize("shape", [(1, 2**30), (2**30, 1), (46349, 46351), (3, 2**31 + 11)])
def test_huge_shapes(device, shape):
    sampled = [0, 1, 2, *range(0xFFFFF, math.prod(shape), 0x100000)]
    totals = launch(device, sample, shape, np.zeros(2, np.int64), shape[1])
    assert totals.tolist() == [len(sampled), sum(sampled)]


def test_more_indices_than_a_grid_has_threads(gpu):
    count = 2**38 + 2**20
    assert launch(gpu, sample, (1, count), np.zeros(2, np.int64), count)[0] == 3 + count // 2**20


@pytest.mark.parametrize(
    ("shape", "error", "message"),
    [
        ((4, -1), ValueError, "dimension 1 .* negative"),
        ((-4, -1), ValueError, "dimension 0 .* negative"),
        ((2.0, 3), TypeError, "dimension 0 .* integer"),
        ((2**30, 2**30), ValueError, r"dimension 1 .* limit of 2\^48"),
        ((4,), TypeError, "takes 2 dimensions"),
    ],
)
def test_impossible_shapes(shape, error, message):
    with pytest.raises(error, match=message):
        visit2.on(NUMPY, "float32", shape)(np.zeros(1, np.int32), 1)


@kernel()
def arithmetic(i: int, out: Reals, x: float):
    square = x * x
    out[0] = x * x - square
    out[1] = square - square
    out[2] = x * (1 / 3) + 0.1


def test_only_written_sums_are_fused_and_literals_follow_the_precision(device, dtype):
    real = np.dtype(dtype).type
    step = 2.0 ** -(np.finfo(dtype).nmant - 2)
    out = launch(device, arithmetic, (1,), np.zeros(3, dtype), 1 + step, precision=dtype)
    assert out[:2].tolist() == [step**2, 0]
    assert out[2] == pytest.approx(
        real(1 + step) * real(1 / 3) + real(0.1), rel=float(np.finfo(dtype).eps)
    )


@kernel(team=True)
def count_odd(team: int, out: Ints, count: int):
    index = team * LANES + lane()
    store_if(index < count, out, index, count_lanes(index & 1 == 1) * 1000 + index)


def test_lanes_work_together(device):
    lanes = {"cpu": 16, "cuda": 32}[device.name]
    out = launch(device, count_odd, (4,), np.zeros(200, np.int64), 50)
    assert out.tolist() == [lanes * 500 + k for k in range(50)] + [0] * 150


@kernel(team=True)
def pack_chosen(team: int, given: Reals, exact: Reals, loose: Ints, out: Reals):
    k = team * LANES + lane()
    is_chosen = given[k] > 0.0
    pack_if(is_chosen, exact, team * LANES, given[k])
    append_if(is_chosen, loose, team * LANES, k)
    store_if(is_chosen & (lane() != team & 63), out, k, real(lane() + 2**24 + 1))


def test_packing_lanes(device, dtype):
    lanes, rng = {"cpu": 16, "cuda": 32}[device.name], np.random.default_rng(0)
    given = (rng.normal(size=(2000, lanes)) + rng.normal(0, 2, (2000, 1))).astype(dtype)
    arrays = [device.put(np.full(given.shape, 7, kind)) for kind in (dtype, "int64", dtype)]
    place, moved = locate("given", device.put(given))
    pack_chosen.on(place, dtype, (len(given),))(moved, *arrays)
    for team, (row, exact, loose, out) in enumerate(
        zip(given, *map(device.get, arrays), strict=True)
    ):
        chosen, own = np.flatnonzero(row > 0), np.arange(lanes)
        assert exact.tolist() == [*row[chosen], *[7] * (lanes - len(chosen))]
        assert loose[: len(chosen)].tolist() == (team * lanes + chosen).tolist()
        wanted = np.where((row > 0) & (own != team % 64), own + 2**24 + 1, 7).astype(dtype)
        assert out.tolist() == wanted.tolist()


def test_a_processor_with_neither_avx2_nor_avx512(python):
    """Its masks take the form that AVX-512 and Arm use, which this machine may never compile."""
    if "+fma" not in processor()[2]:
        pytest.skip("this is such a processor already")
    python(
        "-c",
        "import sys, pytest; from trihedron.runtime.cpu import target as cpu\n"
        "other = cpu.processor()[0], 'x86-64', '+avx,+fma'\n"
        "cpu.compile_for(cpu.Processor(*other))\n"
        "sys.exit(pytest.main([sys.argv[1], '-k', 'lanes and cpu']))",
        __file__,
    )


class Span(NamedTuple):
    values: Reals
    step: int


class Other(NamedTuple):
    values: Reals
    step: int


@kernel()
def scale(i: int, span: Span, counts: Ints):
    span.values[i] *= span.step


def test_a_launch_takes_whole_records_and_checks_them(device):
    values, counts = device.put(np.ones(8, "float32")), device.put(np.zeros(8, "int64"))
    run = scale.on(locate("values", values)[0], "float32", (4,))
    for span, second, error, message in [
        (Other(values, 3), counts, TypeError, "scale: span must be a Span, got a Other"),
        ((values, 3), counts, TypeError, "span must be a Span, got a tuple"),
        (Span(counts, 3), counts, TypeError, "span.values must hold float32, got int64"),
        (Span(values, 3), values, TypeError, "counts must hold int64, got float32"),
        (Span(values[::2], 3), counts, ValueError, r"contiguous, got strides \(2,\)"),
        (Span([1.0], 3), counts, TypeError, "span.values must be an array on .*, got a list"),
        (Span(values, 1.5), counts, TypeError, "span.step must fit int64, got 1.5"),
    ]:
        with pytest.raises(error, match=message):
            run(span, second)
    with pytest.raises(TypeError, match="counts"):
        run(Span(values, 3))
    run(Span(values, 3), UNUSED)
    assert device.get(values).tolist() == [3] * 4 + [1] * 4


def test_a_buffer_on_another_device_is_refused(gpu):
    values = gpu.put(np.ones(8, "float32"))
    with pytest.raises(TypeError, match="counts must be an array on cuda"):
        scale.on(locate("values", values)[0], "float32", (4,))(Span(values, 3), np.zeros(8, int))
