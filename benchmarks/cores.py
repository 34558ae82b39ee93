"""Time the CPU on two threads and on all of them.

python benchmarks/cores.py [PATTERN]
"""

import os
import subprocess
import sys
from pathlib import Path

from trihedron.runtime.resources import thread_count

ROWS = (
    "nms, 100,000 det|register, the LiDAR pair at|(Index|downsample, 50.*), 1M|Scene, sponza"
    "|Tracker.step, 640|Volume.mesh|cast, sponza.*random"
)


def times_on(threads, pattern):
    command = [sys.executable, Path(__file__).with_name("run.py"), "--no-peers", "--library=numpy"]
    settings = os.environ | {"TRIHEDRON_THREADS": str(threads)}
    table = subprocess.check_output([*command, f"^({pattern})"], env=settings, text=True)
    rows = [line.split("|") for line in table.splitlines()[2:]]
    return {row[1].strip(): float(row[2]) for row in rows}


def main(pattern=ROWS):
    few, many = (times_on(threads, pattern) for threads in (2, thread_count()))
    print(f"| Work | 2 threads, ms | {thread_count()} threads, ms | Gain |\n|---|---|---|---|")
    for name, ms in few.items():
        print(f"| {name} | {ms:.3g} | {many[name]:.3g} | {ms / many[name]:.1f} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
