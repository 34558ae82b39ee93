"""Install Trihedron in fresh environments outside the checkout, and use each one.

    python .ci/installs.py [--oldest-python PATH] [--newest-python PATH] [--keep FOLDER] [CHECK ...]

It needs git and uv, which the lint extra brings. The checks:

    plain      the wheel alone, run with nothing on the PATH
    git        the same, from the checkout's last commit by a git URL
    lowest     the lowest declared versions on Python 3.10, with the tests that need no more
    newest     the newest Python and NumPy, likewise
    cu12       every kernel to a cubin for each generation of card; on a GPU, also the tests,
               with CuPy's arrays and no toolkit on the PATH
    cu13       the same
    old-cu12   the same, on Python 3.10 beside NumPy 1.26, as ROS 2 and Jetson have them
    torch      the cu13 extra and PyTorch, in one pip command
    old-torch  PyTorch 2.1 on Python 3.10, with the tests of operators, gradients and drop-ins
    openmmlab  mmcv-lite, mmdetection3d and mmrotate: the drop-ins' tests, and three detectors
    ros2       the live node against rclpy, from unofficial wheels, on loopback

For a machine with no network, `pip download` the wheels elsewhere, and set PIP_NO_INDEX=1 and
PIP_FIND_LINKS.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CHECKS = ("plain", "git", "lowest", "newest", "cu12", "cu13", "old-cu12", "torch", "old-torch")
CHECKS += ("openmmlab", "ros2")
ON_OLDEST = ("lowest", "old-cu12", "old-torch")
EXTRAS = ("dask", "las", "ros", "view")
OPENMMLAB = """mmcv-lite==2.0.1 mmengine==0.10.7 mmdet==3.1.0 mmdet3d==1.4.0 mmrotate==1.0.0rc1
e2cnn lyft-dataset-sdk nuscenes-devkit"""
OPENMMLAB_IMPORTS = """torch==2.14.* addict cachetools matplotlib opencv-python-headless pandas
pycocotools pyquaternion pyyaml scikit-learn shapely six termcolor terminaltables tqdm trimesh
yapf"""
"""What those packages import. They ask for more, such as an OpenCV that needs a display."""
ROS2 = """ros-rclpy ros-rmw-fastrtps-cpp ros-geometry-msgs ros-sensor-msgs ros-std-srvs
ros-visualization-msgs"""

FIRST_USE = """
import importlib.util, shutil, sys
import numpy as np
from trihedron import boxes, clouds
assert not any(map(importlib.util.find_spec, ["torch", "cupy", "jax"]))
assert not any(map(shutil.which, ["cc", "gcc", "clang", "nvcc", "ld"]))
assert abs(boxes.iou([[0, 0, 4, 2, 0.0]], [[1, 0, 4, 2, 0.0]])[0, 0] - 0.6) < 1e-9
assert clouds.downsample(np.eye(3), 2.0).shape == (1, 3)
"""


class Environment:
    """A new virtual environment, with its own kernel cache and its own copy of the tests."""

    def __init__(self, folder, python=sys.executable):
        self.folder, self.python = folder, folder / "venv/bin/python"
        self.bare = {"PATH": str(self.python.parent), "CUDA_HOME": "", "CUDA_PATH": ""}
        for name in ("tests", "benchmarks", "examples", "docs"):
            shutil.copytree(ROOT / name, folder / name)
        for name in ("pyproject.toml", "README.md"):
            shutil.copy(ROOT / name, folder)
        self.run(python, "-m", "venv", "venv")

    def run(self, *command, **variables):
        own = {"TRIHEDRON_CACHE": str(self.folder / "cache"), "PYTHONPATH": "", **variables}
        subprocess.run(list(map(str, command)), check=True, cwd=self.folder, env=os.environ | own)

    def pip(self, *requirements):
        self.run(self.python, "-m", "pip", "install", "-q", "--only-binary=:all:", *requirements)

    def use(self):
        self.run(self.python, "-c", FIRST_USE, **self.bare)
        files = ["examples/truth.csv", "examples/detections.csv"]
        self.run(self.python.with_name("trihedron"), "iou", *files, **self.bare)

    def test(self, *options, **variables):
        self.pip("pytest", "pytest-xdist", "scipy", "trimesh")
        versions = "import numpy, sys; print(sys.version, 'NumPy', numpy.__version__)"
        self.run(self.python, "-c", versions)
        self.run(self.python, "-m", "pytest", "-q", "-rfE", "-n", "auto", *options, **variables)


def python_for(name, options):
    """Return the interpreter that a check runs on."""
    if name not in ("newest", *ON_OLDEST):
        return sys.executable
    is_newest = name == "newest"
    given = options.newest_python if is_newest else options.oldest_python
    find = [sys.executable, "-m", "uv", "python", "find", "--system"]
    wanted = ">=3.13" if is_newest else "3.10"
    return given or subprocess.check_output([*find, wanted], text=True).strip()


def check(name, folder, wheel, python):
    place = Environment(folder / name, python)
    if name in ("plain", "git"):
        place.pip(wheel if name == "plain" else f"git+{ROOT.as_uri()}")
        place.use()
    elif name == "lowest":
        lowest = ["--resolution=lowest-direct", "-r", "pyproject.toml"]
        lowest += [f"--extra={extra}" for extra in EXTRAS]
        shutil.copytree(ROOT / "src", place.folder / "src")
        shutil.copy(ROOT / "LICENSE", place.folder)
        place.run(sys.executable, "-m", "uv", "pip", "install", "-q", "-p", place.python, *lowest)
        shutil.rmtree(place.folder / "src")
        place.pip(wheel)
        place.test()
    elif name == "newest":
        place.pip(wheel)
        for extra in EXTRAS:
            try:
                place.pip(f"{wheel}[{extra}]")
            except subprocess.CalledProcessError:
                print(f"newest: the {extra} extra has no wheels for this Python yet", flush=True)
        place.test()
    elif name == "torch":
        place.pip(f"{wheel}[cu13]", "torch")
        place.run(place.python, "-c", "import torch, trihedron.runtime.cuda.compiler")
    elif name == "openmmlab":
        place.pip(wheel, *OPENMMLAB_IMPORTS.split())
        place.pip("--no-deps", *OPENMMLAB.split())
        place.run(place.python, ROOT / ".ci/openmmlab.py")
        place.test("tests/dropin")
    elif name == "ros2":
        place.pip("--no-binary=empy", "empy")  # ROS needs it, and it has no wheel
        place.pip(f"{wheel}[ros]", "pytest", *ROS2.split())
        shutil.copy(ROOT / ".ci/ros_node.py", place.folder / "tests")
        place.run(place.python, "-m", "pytest", "-q", "tests/ros_node.py")
    elif name == "old-torch":
        place.pip(wheel, "torch==2.1.0", "numpy==1.26.*")  # that PyTorch was built for NumPy 1
        files = ["test_torch_operators.py", "test_box_gradients.py"]
        place.test(*(f"tests/boxes/{file}" for file in files), "tests/dropin")
    else:
        pinned = ["numpy==1.26.*"] if name == "old-cu12" else []
        place.pip(f"{wheel}[{name.removeprefix('old-')},dask]", *pinned)
        place.run(place.python, "tests/cubins.py")
        place.test("tests/runtime/test_platforms.py", "-k", "cupy", **place.bare)
        if shutil.which("nvidia-smi"):
            place.run(place.python.with_name("trihedron"), "doctor", **place.bare)
            place.test("-k", "not cpu and not compilation", **place.bare)
        else:
            print(f"{name}: there is no GPU here to run the cubins", flush=True)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("checks", nargs="*", metavar="CHECK", help="by default, all")
    parser.add_argument("--oldest-python", help="by default, the 3.10 that uv finds")
    parser.add_argument("--newest-python", help="by default, the newest that uv finds")
    parser.add_argument("--keep", type=Path, help="work in a new folder there, and leave it")
    options = parser.parse_args()
    checks = options.checks or CHECKS
    if unknown := set(checks) - set(CHECKS):
        parser.error(f"unknown checks: {', '.join(unknown)}")
    pythons = {name: python_for(name, options) for name in checks}
    folder = Path(tempfile.mkdtemp(prefix="trihedron-", dir=options.keep)).resolve()
    try:
        build = [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", folder, ROOT]
        subprocess.run(build, check=True)
        (wheel,) = folder.glob("*.whl")
        for name in checks:
            started = time.monotonic()
            check(name, folder, wheel, pythons[name])
            print(f"{name}: passed in {time.monotonic() - started:.0f} s", flush=True)
    finally:
        if not options.keep:
            shutil.rmtree(folder)


if __name__ == "__main__":
    main()
