"""Results beside their targets, as Markdown tables and as JSON records."""

from math import isnan, nan

from bench.runner import Result

Cell = str | float
Record = dict[str, Cell]

# Peaks vary a little from run to run, so "no higher than before" allows this much.
MEMORY_NOISE = 1.05


class Report:
    def __init__(self) -> None:
        self._speeds: list[Record] = []
        self._limits: list[Record] = []

    def speed(self, work: str, ours: Result, peer: Result, *, at_least: float | None) -> None:
        """How many times faster shardmill is than `peer`."""
        ratio = peer.seconds / ours.seconds
        self._speeds.append(
            {
                "Work": work,
                "Seconds": ours.seconds,
                "Peak MiB": ours.peak_mib,
                "Peer": peer.tool,
                "Peer seconds": peer.seconds,
                "Peer peak MiB": peer.peak_mib,
                "Times faster": ratio,
                "Target": nan if at_least is None else at_least,
                "Result": "" if at_least is None else _verdict(ratio - at_least),
            }
        )

    def limit(self, work: str, measure: str, value: float, *, at_most: float | None) -> None:
        self._limits.append(
            {
                "Work": work,
                "Measure": measure,
                "Value": value,
                "At most": nan if at_most is None else at_most,
                "Result": "" if at_most is None else _verdict(at_most - value),
            }
        )

    def memory(self, work: str, result: Result, *, at_most: float | None) -> None:
        """Peak memory and, for a trial in Python, how much of it came after the imports."""
        self.limit(work, "peak MiB", result.peak_mib, at_most=at_most)
        if not isnan(result.growth_mib):
            self.limit(work, "MiB over idle", result.growth_mib, at_most=None)

    def flat_memory(self, work: str, once: Result, tenfold: Result) -> None:
        measure = f"peak MiB at 10 times the data ({MEMORY_NOISE - 1:.0%} allowed for noise)"
        self.limit(work, measure, tenfold.peak_mib, at_most=once.peak_mib * MEMORY_NOISE)

    def markdown(self) -> str:
        return "\n".join(_table(rows) for rows in (self._speeds, self._limits) if rows)

    def records(self) -> list[dict[str, Cell | None]]:
        return [
            {name: None if _missing(cell) else cell for name, cell in row.items()}
            for row in self._speeds + self._limits
        ]


def _verdict(margin: float) -> str:
    if isnan(margin):
        return "not measured"
    return "met" if margin >= 0 else "**missed**"


def _missing(cell: Cell) -> bool:
    return not isinstance(cell, str) and isnan(cell)


def _format(cell: Cell) -> str:
    if isinstance(cell, str):
        return cell
    if isnan(cell):
        return ""
    return f"{cell:,.0f}" if abs(cell) >= 100 else f"{cell:.3g}"


def _table(rows: list[Record]) -> str:
    lines = [list(rows[0]), *([_format(cell) for cell in row.values()] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "".join(f"| {' | '.join(map(str.ljust, line, widths))} |\n" for line in lines)
