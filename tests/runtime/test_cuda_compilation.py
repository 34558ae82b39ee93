"""Every kernel compiles for CUDA, with or without a GPU, and float32 kernels stay in float32."""

import re

import numpy as np
import pytest
import rays.test_programs as test_programs

from trihedron import rays
from trihedron.pipelines import catalog
from trihedron.runtime.kernel import Kernel, kernel
from trihedron.runtime.lang import Reals, Variant

import solids

pytest.importorskip("numba_cuda_mlir")


def ptx_of(function, precision, capability=(9, 0)):
    from trihedron.runtime.cuda.compiler import compile_kernel

    compiled = compile_kernel(function, Variant("cuda", precision), capability)
    assert compiled.cubin.startswith(b"\x7fELF")
    return compiled.ptx


def is_tested(name, dtype):
    """Leave out the float64 forms that are never launched, or differ only in a list's length."""
    return dtype == "float32" or not re.search(r"kernel-(8|32)$|boundary_edges|sheets", name)


def stray_float64(ptx):
    """List float64 instructions, but for the three with which sin and cos reduce a huge angle."""
    reduction = r"cvt\.rn\.f64\.s64.*\n\s*mul\.f64.*0d3BF921FB54442D19;\n\s*cvt\.rn\.f32\.f64"
    return re.findall(r"^\s*([a-z][\w.]*\.f64[\w.]*)", re.sub(reduction, "", ptx), re.M)


@pytest.mark.parametrize(("name", "dtype"), [x for x in catalog.items_on("cuda") if is_tested(*x)])
def test_kernel_compiles(name, dtype):
    ptx = ptx_of(catalog.kernels()[name], dtype)
    # These keep areas, poses, sums or predicates in float64.
    exact = "write_area|draw_sample|icp|hull|place_instance|write_voxel_keys|sum_run|sum_powers"
    if dtype == "float32" and not re.search(f"{exact}|average$|finish_both", name):
        assert stray_float64(ptx) == []


@pytest.mark.parametrize("capability", [(7, 5), (8, 6), (12, 0)])
def test_other_generations_of_gpu(capability):
    ptx = ptx_of(
        catalog.kernels()["boxes.pair_kernels.pairwise_kernel-rectangles"], "float32", capability
    )
    assert f".target sm_{capability[0]}{capability[1]}" in ptx


def test_stray_float64_would_be_noticed():
    @kernel()
    def widens(i: int, out: Reals):
        out[i] = (out[i] + i) / out[0]

    assert stray_float64(ptx_of(widens, "float32"))


@pytest.mark.parametrize("capability", [(9, 0), (12, 0)])
def test_waiting_loops_read_memory_afresh(capability):
    ptx = ptx_of(
        catalog.kernels()["boxes.suppression_kernels.suppression_kernel-rectangles"],
        "float32",
        capability,
    )
    assert ptx.count("ld.volatile") >= 4
    assert "st.volatile" in ptx


@pytest.fixture
def compiled_for_cuda(monkeypatch):
    """Make a program's launch compile it for CUDA, in place of running it."""
    launcher = Kernel.on

    def compile_instead(self, place, precision, *arguments, **options):
        if self.name != "program":
            return launcher(self, place, precision, *arguments, **options)
        return lambda *values: found.append(ptx_of(self, precision))

    found = []
    monkeypatch.setattr(Kernel, "on", compile_instead)
    return found


def test_programs_compile(compiled_for_cuda):
    rows = np.ones((2, 3), "float32")
    rays.launch(test_programs.look, 2, rays.Scene(solids.knot()), rows, rows, np.ones((2, 4)))
    rays.launch(test_programs.mixture, (1, 1, 1), rows[0], np.ones((1, 1, 1)))
    rays.launch(test_programs.copy_row, 1, np.array([0]), rows, rows)
    assert len(compiled_for_cuda) == 3


@pytest.mark.parametrize("element", test_programs.ELEMENTS)
def test_adding_in_a_program_is_atomic(compiled_for_cuda, element):
    rays.launch(test_programs.tally, 1, np.zeros(3, element))
    # Each of the program's two lines has one for its element, and those that report faults.
    kind = {"float32": r"add\.f32", "float64": r"add\.f64", "32": r"add\.u32", "64": r"add\.u64"}
    wanted = kind.get(element) or kind.get(element[-2:], r"cas\.b32")
    assert len(re.findall(rf"(atom|red)\.[\w.]*{wanted}", compiled_for_cuda[0])) >= 2


def test_other_augmented_assignments_compile(compiled_for_cuda):
    arrays = np.zeros(2, bool), np.zeros((2, 2), "float32"), np.zeros(2), np.zeros(4, int)
    rays.launch(test_programs.combine, 1, *arrays)
    assert compiled_for_cuda[0].count("atom.cas.b64") >= 6


@pytest.mark.parametrize(("program", "cause", "line"), test_programs.MISTAKES)
def test_mistakes_in_programs_are_explained(compiled_for_cuda, program, cause, line):
    with pytest.raises(
        (TypeError, NameError),
        match=rf"test_programs.py, line \d+: .*{cause}.*\n.*{re.escape(line)}",
    ):
        rays.launch(program, 1, np.zeros(1))
