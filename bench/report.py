"""Results beside the peers' and the limits, as Markdown tables."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import isnan, nan

from bench.runner import Result

Row = dict[str, str]


@dataclass
class Report:
    _tables: dict[str, list[Row]] = field(default_factory=dict)

    def speed(self, work: str, ours: Result, peers: Sequence[Result], limit: float = nan) -> None:
        """`limit` is the seconds of the parts of the work that no tool can leave out."""
        ratios = [
            f"{peer.tool} {_number(peer.seconds / ours.seconds)}"
            for peer in peers
            if not isnan(peer.seconds)
        ]
        self._tables.setdefault("speed", []).append(
            {
                "Work": work,
                "Seconds": _number(ours.seconds),
                "Limit": _number(limit),
                "Times as fast as": ", ".join(ratios),
                "Peak MiB": _number(ours.peak_mib),
            }
        )

    def figure(self, work: str, measure: str, value: float) -> None:
        self._add({"Work": work, "Measure": measure, "Value": _number(value)})

    def figures(self, work: str, values: dict[str, float]) -> None:
        """One row, with a column for each figure."""
        self._add({"Work": work, **{name: _number(value) for name, value in values.items()}})

    def markdown(self) -> str:
        speed_first = sorted(self._tables, key=lambda name: name != "speed")
        return "\n".join(_table(self._tables[name]) for name in speed_first)

    def _add(self, cells: Row) -> None:
        """Rows with the same columns share a table."""
        self._tables.setdefault(",".join(cells), []).append(cells)


def _number(value: float) -> str:
    if isnan(value):
        return ""
    return f"{value:,.0f}" if abs(value) >= 99.5 else f"{value:.{2 if value < 1 else 3}g}"


def _table(rows: list[Row]) -> str:
    header = [name for name in rows[0] if any(row[name] for row in rows)]
    lines = [header, ["---"] * len(header), *([row[name] for name in header] for row in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)
