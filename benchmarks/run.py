"""Time Trihedron beside whichever peers are installed.

    python benchmarks/run.py [--device cuda] [--library numpy] [--dtype float64] [PATTERN]

A peer that needs its own Python is timed there, in the same run, with `--peer-python PATH`. That
is why this folder keeps to Python 3.9.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
import time
from types import SimpleNamespace

import box_cases
import cloud_cases
import fusion_cases
import mesh_cases
import ray_cases
import registration_cases

SUITES = [box_cases, ray_cases, mesh_cases, fusion_cases, cloud_cases, registration_cases]

HEADLINES = [
    r"iou, (\S+) x \1 (rectangles|(rounded )?cuboids, spread 1$)",
    r"nms, (500|2,000|100,000) detections",
    r"iou forward and backward, 1,000 aligned rectangles",
    r"Scene, sponza|cast|closest, sponza|Scene.contains|update|simplify",
    r"integrate|Tracker|Volume.mesh|distance_field|Odometry",
    r"build and 16 nearest, in 32|(Index|nearest, k = 16|normals|downsample, 50.*|cluster), 1M",
    r"nearest, k = 16, a KITTI|farthest, 4096 of 100|register.*0.25|features|align",
]
"""The starts of the names of the cases that the manual lists."""


def array_tools(library, device, dtype):
    """Return how to put a NumPy array on the device, and how to wait for the device."""

    def typed(array):
        return array.astype(dtype) if array.dtype.kind == "f" else array

    if library == "numpy":
        return SimpleNamespace(put=typed, wait=lambda: None)
    if library == "cupy":
        import cupy

        return SimpleNamespace(
            put=lambda x: cupy.asarray(typed(x)), wait=cupy.cuda.Device().synchronize
        )
    import torch

    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    return SimpleNamespace(put=lambda x: torch.from_numpy(typed(x)).to(device), wait=wait)


def median_ms(call, wait, seconds, calls=0):
    """Return the median wall time of a call and a wait, after one call to warm up."""
    times, deadline = [], None
    while len(times) <= max(calls, 1) or (not calls and time.perf_counter() < deadline):
        start = time.perf_counter()
        call()
        wait()
        times.append(time.perf_counter() - start)
        deadline = deadline or time.perf_counter() + seconds
    return 1e3 * statistics.median(times[1:])


def time_peers(case, inputs, options):
    found = {}
    for name, prepare in case.peers.items():
        try:
            tools = array_tools("torch", options.device, "float32")
            call = prepare(*map(tools.put, inputs))
            found[name] = median_ms(call, tools.wait, options.seconds, case.calls)
        except ImportError:
            continue
        except (RuntimeError, TypeError, ValueError) as error:
            print(f"{name} failed on {case.name}: {str(error)[:80]}", file=sys.stderr)
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pattern", nargs="?", default="", help="run the cases that match")
    parser.add_argument("--headlines", action="store_true", help="run the cases in the manual")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--library", choices=["numpy", "torch", "cupy"], default="torch")
    parser.add_argument("--dtype", choices=["float32", "float64"], default="float32")
    parser.add_argument("--seed", type=int, default=100)
    parser.add_argument("--seconds", type=float, default=0.5, help="time to spend on each figure")
    parser.add_argument("--peer-python", action="append", default=[], metavar="PATH")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--peers-as-json", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    cases = [case for suite in SUITES for case in suite.cases(options.device, options.seed)]
    cases = [case for case in cases if re.search(options.pattern, case.name)]
    if options.headlines:
        cases = [case for case in cases if re.match("|".join(HEADLINES), case.name)]
    if options.peers_as_json:
        print(json.dumps({c.name: time_peers(c, c.inputs(), options) for c in cases if c.peers}))
        return

    elsewhere = [
        json.loads(subprocess.check_output([python, *sys.argv, "--peers-as-json"]))
        for python in options.peer_python
    ]
    tools = array_tools(options.library, options.device, options.dtype)
    print("| Work | Trihedron, ms | Peers, ms (times slower) |\n|---|---|---|")
    for case in cases:
        if case.needs_torch and options.library != "torch":
            continue
        inputs = case.inputs()
        ours = median_ms(
            case.ours(*map(tools.put, inputs)), tools.wait, options.seconds, case.calls
        )
        peers = {} if options.no_peers else time_peers(case, inputs, options)
        for report in elsewhere:
            peers.update(report.get(case.name, {}))
        listed = ", ".join(f"{name} {ms:.4g} ({ms / ours:,.1f})" for name, ms in peers.items())
        print(f"| {case.name} | {ours:.3g} | {listed} |", flush=True)


if __name__ == "__main__":
    main()
