"""Fixtures that run one suite on every device."""

import os
import signal
import subprocess
import sys
import threading
from dataclasses import is_dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from trihedron import Camera, Mesh, rays
from trihedron.pipelines import catalog
from trihedron.runtime.arrays import locate
from trihedron.runtime.install import gpus

# JAX would take three quarters of a GPU's memory in each process. It reads this when it first runs.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

ROOT = Path(__file__).parent.parent
HAS_TORCH = find_spec("torch") is not None


class Device:
    """Moves test data to a device and back: NumPy's arrays, or on CUDA PyTorch's or else CuPy's."""

    def __init__(self, name):
        self.name = name

    def put(self, array):
        array = np.asarray(array)
        if self.name == "cpu":
            return array
        return self.tensor(array) if HAS_TORCH else pytest.importorskip("cupy").asarray(array)

    def tensor(self, array, **options):
        torch = pytest.importorskip("torch")
        return torch.tensor(np.ascontiguousarray(array), device=self.name, **options)

    def get(self, array):
        place, array = locate("result", array)
        assert place.target == self.name
        return place.to_numpy(array)

    def call(self, function, *arrays, **options):
        return self.get(function(*map(self.put, arrays), **options))


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not gpus():
        pytest.skip("no CUDA GPU")
    return Device(request.param)


@pytest.fixture
def gpu():
    if not gpus():
        pytest.skip("no CUDA GPU")
    return Device("cuda")


@pytest.fixture(params=["float32", "float64"])
def dtype(request):
    return request.param


@pytest.fixture
def data():
    """The folder of real data, which is not part of the repository."""
    if not os.environ.get("TRIHEDRON_DATA"):
        pytest.skip("TRIHEDRON_DATA is not set")
    return Path(os.environ["TRIHEDRON_DATA"])


@pytest.fixture
def python():
    """Run a new interpreter in the repository's root."""

    def run(*arguments, check=True, **environment):
        done = subprocess.run(
            [sys.executable, *map(str, arguments)],
            env=os.environ | {name: str(value) for name, value in environment.items()},
            cwd=ROOT,
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert done.returncode == 0 or not check, done.stderr
        return done

    return run


@pytest.fixture
def cli(python):
    return lambda *arguments, **options: python("-m", "trihedron", *arguments, **options)


@pytest.fixture
def scene_of(device):
    """Make a scene on the device, whose queries take and return NumPy arrays."""
    return lambda *arguments, **options: HostScene(device, *arguments, **options)


class HostScene:
    def __init__(self, device, meshes, *arguments, **options):
        def moved(mesh):
            return Mesh(device.put(mesh.vertices), device.put(mesh.triangles))

        meshes = moved(meshes) if isinstance(meshes, Mesh) else list(map(moved, meshes))
        self.device, self.scene = device, rays.Scene(meshes, *arguments, **options)

    def _in(self, value):
        if is_dataclass(value) and not isinstance(value, Camera):
            return type(value)(*map(self.device.put, vars(value).values()))
        return self.device.put(value) if isinstance(value, np.ndarray) else value

    def __getattr__(self, name):
        def query(*arguments, **options):
            options = {key: self._in(value) for key, value in options.items()}
            result = getattr(self.scene, name)(*map(self._in, arguments), **options)
            if is_dataclass(result):
                return type(result)(*map(self.device.get, vars(result).values()))
            return None if result is None else self.device.get(result)

        return query


@pytest.fixture(autouse=True, scope="session")
def ctrl_c_is_heard():
    """A shell starts a background job with Ctrl-C ignored, and so would each of its children be."""
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True, scope="session")
def launches_are_in_the_catalog():
    """`trihedron compile` must leave nothing to compile that any test has launched."""
    yield
    listed = {target: set(catalog.items_on(target)) for target in ("cpu", "cuda")}
    # Only a GPU registers through this one. Its own test calls it on the CPU too, for CI's sake.
    listed["cpu"] |= {item for item in listed["cuda"] if "write_curve_voxel" in item.name}
    assert not [
        (name, precision, gpu)
        for name, kernel in catalog.kernels().items()
        for gpu, precision in kernel._programs
        if (name, precision) not in listed["cpu" if gpu < 0 else "cuda"]
    ]
