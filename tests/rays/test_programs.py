"""Ray-generation programs."""

import linecache
import math
from types import SimpleNamespace

import numpy as np
import pytest

from trihedron import rays

import solids


def run(device, program, shape, *arguments):
    arguments = [device.put(x) if isinstance(x, np.ndarray) else x for x in arguments]
    rays.launch(program, shape, *arguments)
    return device.get(arguments[-1])


def shifted(point, by=(0.0, 0.0, 0.0), *, lift=0.0):
    x, y, z = point
    return x + by[0], y + by[1], z + by[2] + lift


def look(i, scene, origins, directions, out):
    hit = rays.trace(scene, origins[i], directions[i, :])
    again = rays.trace(scene, shifted(origins[i]), directions[i], t_min=hit.t * 1.001)
    out[i, 0], out[i, 1], out[i, 2] = hit.t, hit.triangle, again.t
    out[i, 3] = hit.normal[2] + hit.uv[0]


def test_trace_agrees_with_cast(device, scene_of):
    scene, rng = scene_of(solids.knot()), np.random.default_rng(0)
    origins, directions = rng.normal(size=(2, 300, 3)).astype("float32")
    out = run(device, look, 300, scene.scene, origins, directions, np.zeros((300, 4)))
    hits = scene.cast(origins, directions)
    again = scene.cast(origins, directions, t_min=hits.t * 1.001)
    assert (again.t < np.inf).any()
    np.testing.assert_allclose(
        out.T,
        [hits.t, hits.triangle, again.t, scene.normals(hits)[:, 2] + hits.uv[:, 0]],
        atol=1e-6,
    )


def mixture(i, j, k, weights, out):
    total: float = 0
    for n in range(len(weights)):
        total += weights[-1 - n] * math.sin(i + n) ** 2
    pair = (j // 2, math.sqrt(k) + np.cos(j % 3))
    out[i][j, k] = max(total, 0.1) + pair[1] + pair[0] + (1, 2, 3)[k % 3] + rays.random(i, j - 5)
    out[i, j, k] *= 2


def test_a_program_computes_what_python_does(device):
    weights, expected = np.float32([1, 2, -0.5]), np.zeros((3, 5, 7))
    for index in np.ndindex(expected.shape):
        mixture(*index, weights.astype(float), expected)
    np.testing.assert_allclose(
        run(device, mixture, expected.shape, weights, expected * 0), expected, rtol=1e-12
    )


def test_random_is_even_and_uncorrelated():
    values = np.array([[rays.random(seed, index) for index in range(200)] for seed in range(200)])
    assert np.abs(np.histogram(values, 10, (0, 1))[0] - 4000).max() < 250
    for a, b in ((values[1:], values[:-1]), (values[:, 1:], values[:, :-1]), (values, values.T)):
        assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < 0.03


def test_captured_values_are_read_at_each_launch(device):
    settings, table, gain = SimpleNamespace(offset=(0, 1.5)), device.put(np.float32([1, 2])), 1

    def lookup(i):
        return gain * table[i] + settings.offset[1]

    def program(i, out):
        out[i] = lookup(i)

    assert run(device, program, 2, np.zeros(2)).tolist() == [2.5, 3.5]
    gain, table[0], settings.offset = 10, 3, (0, 0.0)
    assert run(device, program, 2, np.zeros(2)).tolist() == [30, 20]

    def lookup(i):  # noqa: F811
        return -i

    assert run(device, program, 2, np.zeros(2)).tolist() == [0, -1]


def copy_row(i, rows, source, out):
    out[rows[i]] = shifted(source[i], lift=1.0)


def test_an_index_out_of_range_raises_and_writes_nothing(device):
    memory, source = device.put(np.zeros((8, 6), "float32")), device.put(np.ones((2, 3), "float32"))
    out = memory[2:5, ::2]
    for rows, message in (([1, 3], "index 3 .* size 3"), ([-4, -2], "index -4"), ([1], "size 1")):
        with pytest.raises(
            IndexError, match=rf"test_programs.py, line \d+: .*{message}.*\n    out\[rows\[i\]\]"
        ):
            rays.launch(copy_row, 2, device.put(np.array(rows)), source, out)
    assert device.get(memory)[3].tolist() == [1, 0, 1, 0, 2, 0]
    assert device.get(memory)[[0, 1, 5, 6, 7]].sum() == 0


def test_a_read_only_array_is_not_written():
    out = np.broadcast_to(np.float32(0), (2, 3))
    with pytest.raises(ValueError, match="read-only"):
        rays.launch(copy_row, 1, np.array([0]), np.ones((1, 3)), out)
    assert not out.any()


ELEMENTS = ["float32", "float64", *(f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64))]


def tally(i, out):
    out[i % 3] += 3
    out[i % 3] -= 2


@pytest.mark.parametrize("element", ELEMENTS)
def test_adding_to_an_element_loses_no_update(device, element):
    count = 200_003
    out = run(device, tally, 3 * count, np.zeros(5, element))
    np.testing.assert_array_equal(out, np.array([count] * 3 + [0, 0]).astype(element))


def convert(i, given, table, whole, reals):
    whole[0], reals[0] = given[0], given[0]
    whole[1], reals[1] = int(given[0]), given[0] < reals[2]
    whole[2] = table[given[1]]


@pytest.mark.parametrize("element", ["int8", "int32", "uint8", "uint16"])
def test_narrow_integers_keep_their_sign(device, element):
    value, index = (np.iinfo(element).max, 2) if element[0] == "u" else (-100, -1)
    whole, given = device.put(np.zeros(3, "int64")), np.array([value, index], element)
    reals = run(device, convert, 1, given, np.arange(3), whole, np.zeros(3, "float32"))
    assert device.get(whole).tolist() == [value, value, 2]
    assert reals.tolist() == [value, value < 0, 0]


def combine(i, flags, rows, reals, out):
    flags[0] += True
    flags[1] |= i == 77
    rows[i % 2] += (1, 0.5)
    reals[0] *= -1.0
    reals[1] /= 2  # NaN, which never equals itself
    out[0] ^= i * i
    out[1] |= 1 << i % 40
    out[2] *= 3
    out[3] += -0.5


def test_every_augmented_assignment_is_atomic(device):
    count = 2**18
    flags, rows = device.put(np.zeros(3, bool)), device.put(np.zeros((2, 2), "float32"))
    reals = device.put(np.array([5.0, np.nan]))
    out = run(device, combine, count, flags, rows, reals, np.array([0, 0, 1, count + 7]))
    assert device.get(flags).view("uint8").tolist() == [1, 1, 0]
    assert device.get(rows).tolist() == [[count / 2, count / 4]] * 2
    np.testing.assert_array_equal(device.get(reals), [5, np.nan])
    squares = np.bitwise_xor.reduce(np.arange(count) ** 2)
    assert out.view("uint64").tolist() == [squares, 2**40 - 1, pow(3, count, 2**64), 7]


def test_an_augmented_assignment_is_checked(device):
    with pytest.raises(IndexError, match="index 2 is out of range for size 2"):
        run(device, tally, 3, np.zeros(2))


def undefined(i, out):
    out[i] = nowhere  # noqa: F821


def wrong_field(i, out):
    out[i] = (1.0, 2.0).distance


def float_index(i, out):
    out[i / 2] = 1


def makes_a_list(i, out):
    out[i] = [1, 2][0]


def prints(i, out):
    print(i)


def recurses(i, out):
    recurses(i, out)


def bad_helper(x):
    return math.sqrt(x, x)


def calls_bad_helper(i, out):
    out[i] = bad_helper(i)


MISTAKES = [
    (undefined, "nowhere is not defined", "nowhere"),
    (wrong_field, "distance", ".distance"),
    (float_index, "index must be an integer", "out[i / 2]"),
    (makes_a_list, "List", "[1, 2]"),
    (prints, "cannot call print", "print(i)"),
    (recurses, "recursive", "recurses(i, out)"),
    (calls_bad_helper, "sqrt", "math.sqrt(x, x)"),
]


@pytest.mark.parametrize(("program", "cause", "line"), MISTAKES)
def test_a_mistake_gets_a_short_error_at_its_line(device, program, cause, line):
    with pytest.raises((TypeError, NameError), match=cause) as caught:
        run(device, program, 1, np.zeros(1))
    first, second = str(caught.value).split("\n")
    assert "test_programs.py, line" in first
    assert line in second


def mark(i, j, out):
    out[j] = True


def test_impossible_shapes_leave_the_device_usable(device):
    for shape, error in (
        ((2, -1), ValueError),
        ((2, 1.5), TypeError),
        ((2**30, 2**19), ValueError),
    ):
        with pytest.raises(error, match=r"dimension 1 .*2\^48"):
            run(device, mark, shape, np.zeros(1, bool))
    with pytest.raises(TypeError, match="called with 1 indices and 1 arguments"):
        run(device, mark, 3, np.zeros(1, bool))
    assert run(device, mark, (8, 2**20), np.zeros(2**20, bool)).all()


def test_a_notebook_cell_that_is_edited_and_run_again(device):
    for value in (1, 2):
        source, name = f"def cell(i, out):\n    out[i] = {value}\n", "<ipython-input-1>"
        linecache.cache[name] = (len(source), None, source.splitlines(True), name)
        exec(compile(source, name, "exec"), scope := {})
        assert run(device, scope["cell"], 1, np.zeros(1)).tolist() == [value]


def test_the_ambient_occlusion_example(python, tmp_path, device):
    from PIL import Image

    for _ in range(2):  # the second run loads the program from the cache
        python("examples/ambient_occlusion.py", tmp_path / "out.png", device.name)
        image = np.asarray(Image.open(tmp_path / "out.png"))
        assert image.min() < 60
        assert 0.2 < (image < 240).mean() < 0.8
