"""The ratios to the best peer, as a picture."""

from pathlib import Path

import matplotlib.pyplot as plt

from benchmarks.options import FAMILIES
from benchmarks.report import at_size, speedups
from benchmarks.run import Results
from benchmarks.workloads import SIZES


def draw(results: Results, path: Path) -> None:
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "plait", "font.size": 9}
    figure, axes = plt.subplots(figsize=(7, 5.5), layout="constrained")
    programs = [*FAMILIES["dense"], *FAMILIES["irregular"]]
    for (size, n), marker in zip(SIZES.items(), "^so", strict=True):
        ratios = speedups(at_size(results.warm, size))
        axes.plot(
            ratios.values(), [programs.index(name) for name in ratios], marker, label=f"{n:,} elements", alpha=0.8
        )
    axes.axvline(1, color="black", linewidth=1)
    axes.axhline(len(FAMILIES["dense"]) - 0.5, color="gray", linestyle=":")
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_xlabel("the best peer's time over plait's (dense programs above the dotted line)")
    axes.set_yticks(range(len(programs)), programs)
    axes.invert_yaxis()
    axes.grid(alpha=0.25)
    figure.legend(loc="outside upper center", ncols=len(SIZES), frameon=False)
    figure.savefig(path, metadata={"Date": None})
