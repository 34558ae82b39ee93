"""Track simulated cameras through two scenes, with default settings, and print the errors.

TRIHEDRON_DATA=... python benchmarks/tracking.py
"""

import collections
import os
from pathlib import Path

import numpy as np

from trihedron import Camera, Mesh, fusion, io, pose, rays
from trihedron.geometry.trajectories import trajectory_errors


def stereo(depth, rng):
    """A 5 cm baseline, with errors that are shared by patches of pixels."""
    patches = rng.normal(0, 0.08, (depth.shape[0] // 4, depth.shape[1] // 4))
    disparity = 21.3 / depth + np.kron(patches, np.ones((4, 4)))
    return 21.3 * 32 / np.rint(32 * disparity)


def time_of_flight(depth, rng):
    noisy = depth + rng.normal(0, 0.002 + 0.002 * depth)
    noisy[rng.random(depth.shape) < 0.02] = 0
    return noisy


SENSORS = {
    "stereo, 848 x 480, 90 degrees": (Camera(848, 480, 426, 426, 421, 238), stereo),
    "time of flight, 640 x 576, 65 degrees": (Camera(640, 576, 504, 504, 322, 330), time_of_flight),
    "phone, 256 x 192, 62 degrees": (Camera(256, 192, 212, 212, 128, 96), time_of_flight),
}


def looking(eye, target):
    forward = (target - eye) / np.linalg.norm(target - eye)
    right = np.cross(forward, [0, 1, 0]) / np.hypot(forward[0], forward[2])
    view = pose(eye)
    view[:3, :3] = np.column_stack([right, np.cross(forward, right), forward])
    return view


def fitted(mesh, length):
    """Return a mesh of a given length that stands on y = 0, about the origin."""
    low, high = mesh.vertices.min(0), mesh.vertices.max(0)
    base = (low + high) / 2 * [1, 0, 1] + low * [0, 1, 0]
    return Mesh((mesh.vertices - base) * (length / (high - low).max()), mesh.triangles)


def scenes(data):
    t = np.linspace(0, 1, 150)[:, None]
    shake = 0.01 * np.sin(t * [60, 47, 71])
    eyes = [-3, 1.5, -0.3] + t * [5, 0, 0.5] + shake
    ahead = np.hstack([np.cos(2.2 * np.sin(3 * t)), t * 0 - 0.3, np.sin(2.2 * np.sin(3 * t))])
    hall = fitted(io.read_mesh(data / "meshes/sponza.ply"), 24)
    yield "a 5 m walk in Sponza, 2 cm", [hall], 0.02, list(map(looking, eyes, eyes + ahead))

    floor = Mesh(
        [[-1.5, 0, -1.5], [-1.5, 0, 1.5], [1.5, 0, 1.5], [1.5, 0, -1.5]], [[0, 1, 2], [0, 2, 3]]
    )
    bunny, cow = (fitted(io.read_mesh(data / f"meshes/{n}.ply"), 0.3) for n in ("bunny", "spot"))
    eyes = np.hstack([0.8 * np.cos(4 * t), t * 0 + 0.55, 0.8 * np.sin(4 * t)]) + shake
    things = [floor, bunny.transformed(pose([0.15, 0, 0])), cow.transformed(pose([-0.2, 0, 0.1]))]
    yield "round a table top, 4 mm", things, 0.004, [looking(e, np.r_[0, 0.1, 0]) for e in eyes]


def main():
    print("| Scene and voxel | Camera | Frames | Trajectory, mm | Degrees | Mesh, mm |")
    print("|---|---|---|---|---|---|")
    for title, meshes, voxel, truth in scenes(Path(os.environ["TRIHEDRON_DATA"])):
        scene = rays.Scene(meshes)
        for name, (camera, noise) in SENSORS.items():
            tracker, rng = fusion.Tracker(fusion.Volume(voxel), camera), np.random.default_rng(0)
            steps = []
            for view in truth:
                depth = scene.depth(camera, view)
                depth = np.where(depth > 0, noise(np.maximum(depth, 1e-3), rng), 0)
                steps.append(tracker.step(depth, hint=None if steps else view))
            kept = [k for k, step in enumerate(steps) if step.status != "lost"]
            found = np.array([steps[k].world_from_camera for k in kept])
            distance, angle = trajectory_errors(found, np.array(truth)[kept])
            off = np.median(scene.closest(tracker.volume.mesh().vertices).distance)
            counts = collections.Counter(step.status.value for step in steps)
            statuses = ", ".join(f"{count} {status}" for status, count in counts.items())
            errors = f"{1e3 * distance:.1f} | {np.degrees(angle):.2f} | {1e3 * off:.1f}"
            print(f"| {title} | {name} | {statuses} | {errors} |", flush=True)


if __name__ == "__main__":
    main()
