"""Time each command in a new process with a warm cache, on small, large and ten-times-large files.

python benchmarks/commands.py [cpu|cuda]
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from trihedron import Camera, Mesh, io, pose, rays

import sweep

SIZES = (1_000, 100_000, 1_000_000)
COMMANDS = {
    "iou, n boxes": "iou a.csv a.csv",
    "nms, n boxes": "nms scored.csv",
    "render, n triangles": "render mesh.ply -o view.png",
    "fuse, n / 1,000 frames": "fuse frames -o m.ply --intrinsics 525,525,319.5,239.5 --voxel 0.02",
    "register, n points": "register a.ply b.ply",
    "convert --voxel, n points": "convert a.ply out.pcd --voxel 0.05",
    "demo": "demo",
}


def write_inputs(folder, n):
    boxes, scores = sweep.street(n)
    for name, rows, more in (("a", boxes, ""), ("scored", np.c_[boxes, scores], ",score")):
        header = "x,y,z,dx,dy,dz,yaw" + more
        np.savetxt(folder / f"{name}.csv", rows, "%.3f", ",", header=header, comments="")
    io.write_mesh(folder / "mesh.ply", Mesh(*sweep.terrain(n)))
    io.write_cloud(folder / "a.ply", sweep.scan(n))
    io.write_cloud(folder / "b.ply", sweep.scan(n, 1) + 0.05)
    (folder / "frames").mkdir()
    scene, camera = (
        rays.Scene(Mesh(*sweep.terrain(20_000))),
        Camera(640, 480, 525, 525, 319.5, 239.5),
    )
    for k in range(n // 1000):
        depth = scene.depth(camera, pose([0.005 * k - 3, 0, 3], wxyz=[0, 1, 0, 0]))
        image = Image.fromarray(np.rint(1000 * depth).astype(np.uint16))
        image.save(folder / f"frames/{k}.png", compress_level=1)


def seconds(command, device, folder):
    started = time.perf_counter()
    words = [sys.executable, "-m", "trihedron", *command.split(), "--device", device]
    subprocess.run(words, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def main(device="cpu"):
    times = {name: [] for name in COMMANDS}
    for n in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            write_inputs(Path(folder), n)
            for name, command in COMMANDS.items():
                if "n" in name.split() or n == SIZES[0]:
                    runs = 1 if n == SIZES[-1] else 2
                    times[name].append(min(seconds(command, device, folder) for _ in range(runs)))
    print(f"| Seconds for n = {' / '.join(f'{n:,}' for n in SIZES)} | {device} |\n|---|---|")
    for name, found in times.items():
        print(f"| {name} | {' / '.join(f'{x:.1f}' for x in found)} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
