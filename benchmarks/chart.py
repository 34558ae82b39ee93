"""Draw docs/speed.svg from the CPU table in docs/performance.md. It needs Matplotlib."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parents[1] / "docs"


def main():
    rows = []
    table = (DOCS / "performance.md").read_text().partition("## Two cores")[2].partition("\n## ")[0]
    for work, peers in re.findall(r"^\| (.*?) \| [\d.,e+]+ \| (.+) \|$", table, re.M):
        if found := re.findall(r"(\w+) [\d.e+]+ \(([\d.,]+)\)", peers):
            ratio, peer = min((float(ratio.replace(",", "")), peer) for peer, ratio in found)
            rows.append((work, ratio, peer))
    works, ratios, peers = zip(*rows[::-1], strict=True)
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "trihedron", "font.size": 9})
    figure, axes = plt.subplots(figsize=(9, 0.19 * len(rows) + 0.8), layout="constrained")
    colors = [
        "#3b78c3" if ratio >= 2 else "#d9a13b" if ratio >= 1 else "#c8473f" for ratio in ratios
    ]
    axes.barh(works, [ratio - 1 for ratio in ratios], left=1, color=colors, log=True)
    for k, (ratio, peer) in enumerate(zip(ratios, peers, strict=True)):
        axes.text(1.1 * max(ratio, 1), k, f"{ratio:,g} x {peer}", va="center", size=8)
    axes.set(
        xlim=(0.2, 3e5), ylim=(-1, len(rows)), xlabel="Times as fast as the best peer, on two cores"
    )
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "speed.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
