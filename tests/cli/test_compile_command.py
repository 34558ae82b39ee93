"""`trihedron compile`, and the catalog of kernels behind it."""

import re
import struct
import sys

import pytest

from trihedron.pipelines import catalog
from trihedron.runtime.cpu import levels
from trihedron.runtime.cpu.target import Processor
from trihedron.runtime.cuda.cards import capability_named

SMALL = """
import sys
from trihedron.cli import main
from trihedron.pipelines import catalog
catalog._ALWAYS, catalog.DOMAINS["boxes"] = "play_role", "pairwise_kernel-rectangles"
main()
"""
"""The command, with so few kernels in a domain that it is quick."""
USE = """
import sys, numpy as np
from trihedron import boxes
a = np.float32([[0, 0, 4, 2, 0]] * 900)
print(boxes.iou(a, a + np.float32([1, 0, 0, 0, 0])).max().round(4))
print("compiled" if "numba" in sys.modules else "cached")
"""


@pytest.fixture
def compile_few(python, tmp_path):
    def run(*options, **others):
        arguments = ["compile", "boxes", "--no-float64", *options]
        return python("-c", SMALL, *arguments, TRIHEDRON_CACHE=tmp_path / "cache", **others)

    return run


def test_a_cache_for_a_level_of_cpu_serves_this_one(compile_few, python, tmp_path):
    if len(levels.runnable()) == 1:
        pytest.skip("no level suits this processor")
    name = next(name for name, level in levels.LEVELS.items() if level == levels.runnable()[-1])
    assert f"2 kernels for {name} are in" in compile_few("--cpu", name).stdout
    before = sorted((tmp_path / "cache").iterdir())
    assert python("-c", USE, TRIHEDRON_CACHE=tmp_path / "cache").stdout.split() == ["0.6", "cached"]
    assert "Compiling" not in compile_few("--cpu", name).stdout
    assert sorted((tmp_path / "cache").iterdir()) == before


def test_a_robot_that_is_not_here(compile_few, tmp_path):
    pytest.importorskip("numba_cuda_mlir")
    assert "for sm_87" in compile_few("--cpu", "cortex-a78ae", "--gpu", "Jetson AGX Orin").stdout
    machines = []
    for entry in (tmp_path / "cache").glob("pairwise-*"):
        code = entry.read_bytes()
        machines += struct.unpack_from("<H", code, code.index(b"\x7fELF") + 18)
    assert sorted(machines) == [183, 190]  # ELF's numbers for AArch64 and for CUDA


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["cubes"], "unknown domain 'cubes'"),
        (["--gpu", "Radeon"], "compute capability"),
        (["--cpu", "z80"], "x86-64-v3"),
    ],
)
def test_unknown_names_are_refused(cli, arguments, cause):
    done = cli("compile", *arguments, check=False)
    assert done.returncode == 1
    assert cause in done.stderr


def test_a_cache_that_cannot_be_written_is_an_error(compile_few, tmp_path):
    (tmp_path / "cache").write_text("a file")
    assert compile_few(check=False).stderr.startswith("error:")


@pytest.mark.parametrize(
    ("name", "capability"),
    [
        ("sm_90", (9, 0)),
        ("8.6", (8, 6)),
        ("120", (12, 0)),
        ("GeForce RTX 4070 Ti", (8, 9)),
        ("T4", (7, 5)),
    ],
)
def test_names_of_gpus(name, capability):
    assert capability_named(name) == capability


@pytest.mark.skipif(sys.platform != "linux", reason="the levels are for Linux")
def test_a_processor_takes_no_level_whose_features_are_hidden(monkeypatch):
    hidden = levels.LEVELS["x86-64-v4"].features.replace("+avx512vl", "-avx512vl")
    own = Processor("x86_64-pc-linux-gnu", "znver4", hidden)
    monkeypatch.setattr(levels, "processor", lambda: own)
    assert levels.runnable() == [own, levels.LEVELS["x86-64-v3"]]  # v2 would round differently


def test_no_factory_is_left_out():
    named = {
        x
        for _, x in catalog.module_contents()
        if callable(x) and getattr(x, "__name__", "").endswith("_kernel")
    }
    assert named == set(catalog.FACTORIES)


@pytest.mark.parametrize("domain", catalog.DOMAINS)
def test_a_domain_has_the_kernels_of_every_module_that_it_imports(python, domain):
    loaded = python("-c", f"import sys, trihedron.{domain}; print(*sys.modules)").stdout.split()
    reached = {
        x for x in catalog.items_on("cpu") if f"trihedron.{x.name.rpartition('.')[0]}" in loaded
    }
    assert reached - set(catalog.of_domains([domain], "cpu")) == set()


@pytest.mark.parametrize("job", catalog.JOBS)
def test_each_part_of_a_job_names_a_kernel(job):
    names = " ".join(catalog.kernels())
    assert [
        word for word in re.findall(r"[a-z]+_[a-z_]+", catalog.JOBS[job]) if word not in names
    ] == []
