"""Time the cloud functions on ten million points, beside one million.

    python benchmarks/scaling.py [DEVICE] [PATTERN]

The two sizes take turns, so that a busy machine slows both alike.
"""

import re
import statistics
import sys

import cloud_cases
from run import array_tools, median_ms

TURNS = 3


def main(device="cpu", pattern=""):
    tools = array_tools("torch", device, "float32")
    cases = {case.name: case for case in cloud_cases.cases(device, 100)}
    print("| Work | 1M, ms | 10M, ms | Ratio |\n|---|---|---|---|")
    for name in cases:
        work, size = name.rpartition(", ")[::2]
        if size != "1M points" or not re.search(pattern, work):
            continue
        pair = cases[name], cases[f"{work}, 10M points"]
        calls = [case.ours(*map(tools.put, case.inputs())) for case in pair]
        times = [[median_ms(call, tools.wait, 0.3) for call in calls] for _ in range(TURNS)]
        small, large = map(statistics.median, zip(*times))  # noqa: B905
        print(f"| {work} | {small:.3g} | {large:.4g} | {large / small:.1f} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
