"""The manual's chart: shardmill's speed beside the fastest peer's, and beside the limit."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import isnan
from pathlib import Path

WIN, LOSS = "#2b6cb0", "#c53030"


@dataclass(frozen=True)
class Bar:
    """One line of the chart. The figures are speeds, as multiples of the fastest peer's."""

    work: str
    peer: str
    ours: float
    limit: float


def _right_end(bar: Bar) -> float:
    return max(1, bar.ours, 0 if isnan(bar.limit) else bar.limit)


def draw(bars: Sequence[Bar], file: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    # Text stays text, and the same figures give the same file.
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "chart", "font.size": 9})
    figure = Figure(figsize=(9, 0.24 * len(bars) + 1), layout="constrained")
    axes = figure.subplots()
    rows = range(len(bars))
    colours = [WIN if bar.ours >= 1 else LOSS for bar in bars]
    axes.barh(rows, [bar.ours - 1 for bar in bars], left=1, color=colours, height=0.7)
    axes.scatter([bar.limit for bar in bars], rows, marker="|", color="black", label="the limit")
    for row, bar, colour in zip(rows, bars, colours, strict=True):
        place = (_right_end(bar) * 1.06, row)
        axes.annotate(f"{bar.ours:g} × {bar.peer}", place, va="center", color=colour)

    most = max(map(_right_end, bars))
    ticks = [tick for tick in (0.25, 0.5, 1, 2, 4, 8, 16, 32, 64) if tick <= 2 * most]
    axes.set_xscale("log")
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.set_xlim(min(0.5, 0.9 * min(bar.ours for bar in bars)), 3 * most)
    axes.set_xlabel("shardmill's speed over the fastest peer's, on two cores; under 1 is a loss")
    axes.set_yticks(rows, [bar.work for bar in bars])
    axes.set_ylim(len(bars) - 0.4, -0.6)
    axes.minorticks_off()
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="upper right", frameon=False)
    figure.savefig(file, metadata={"Date": None, "Creator": None})
