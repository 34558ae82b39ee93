"""Other people's machines: older processors, cards and shells, through stand-ins."""

import sys

import pytest

from trihedron.runtime import arrays, install
from trihedron.runtime.cpu.target import processor
from trihedron.runtime.places import TorchCuda


def test_a_processor_without_fma(python):
    if "+avx," not in processor()[2]:
        pytest.skip("this processor cannot run Sandy Bridge's code")
    files = ["tests/runtime/test_kernel_launch.py", "tests/boxes/test_overlap_accuracy.py"]
    chosen = "cpu and (fused or (hard_families and (rectangle-rectangle or free-free)))"
    python(
        "-c",
        "import sys, pytest; from trihedron.runtime.cpu import target as cpu\n"
        "other = cpu.processor()[0], 'sandybridge', '+avx,-fma'\n"
        "cpu.compile_for(cpu.Processor(*other))\n"
        "from trihedron.runtime.cpu.fma import HAS_FMA; assert not HAS_FMA\n"
        f"sys.exit(pytest.main([*{files!r}, '-k', {chosen!r}]))",
    )


@pytest.mark.parametrize(
    ("torch", "card", "extra"),
    [(None, (7, 0), "cu12"), (12, (6, 1), "cu12"), (None, (7, 5), "cu13"), (12, (9, 0), "cu12")],
)
def test_the_extra_suits_the_card(torch, card, extra):
    assert install.choose_extra((13, 0), torch, card) == extra


def test_a_card_too_old_for_pytorch_s_toolkit():
    with pytest.raises(RuntimeError, match=r"capability 7\.0; install a CUDA 12 build"):
        install.choose_extra((13, 0), 13, (7, 0))


@pytest.mark.parametrize(
    ("executable", "spelled"),
    [
        (r"C:\Users\me\.venv\Scripts\python.exe", r"C:\Users\me\.venv\Scripts\python.exe"),
        (r"C:\Program Files\Python\python.exe", r'C:\"Program Files"\Python\python.exe'),
    ],
)
def test_the_install_command_on_windows(monkeypatch, executable, spelled):
    monkeypatch.setattr(sys, "executable", executable)
    monkeypatch.setattr(install, "installed", lambda package: None)
    assert install.install_command("cu13") == f'{spelled} -m pip install "trihedron[cu13]"'


def test_cuda_means_the_current_device(monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(arrays, "gpus", lambda: ["GPU"] * 4)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 3)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    like = arrays.locate("tensor", torch.zeros(1))[0]
    assert [arrays.place_on(name, like).device for name in ("cuda", "cuda:1")] == [
        "cuda:3",
        "cuda:1",
    ]


def test_rocm_is_refused(monkeypatch):
    monkeypatch.setattr(pytest.importorskip("torch").version, "hip", "6.2")
    with pytest.raises(ValueError, match=r"AMD GPU \(ROCm\): move it to the CPU"):
        TorchCuda(0)


def test_cupy_finds_its_compiler_before_any_kernel_of_ours_is_compiled(python):
    pytest.importorskip("cupy")
    script = "from trihedron.runtime.install import import_cupy\n"
    script += "print(import_cupy().cuda.nvrtc.getVersion()[0])"
    assert int(python("-c", script).stdout) >= 12
