"""Results beside their limits and targets, as Markdown tables. A miss is in bold."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import isnan, nan

from bench.runner import Result, fastest

TIMES_THE_LIMIT = 1.25
SPEED_UP_ON_TWO = 1.7
SERIAL_PERCENT = 3
# Runs vary, so "linear" and "flat" allow this much.
TENFOLD_TIME = 12
TENFOLD_MEMORY = 1.05

Row = dict[str, str]
# A peer, and how many times faster than it shardmill should be.
Rival = tuple[Result, float | None]


@dataclass(frozen=True)
class Bar:
    """One line of the chart. The figures are speeds, as multiples of the fastest peer's."""

    work: str
    peer: str
    ours: float
    limit: float


@dataclass
class Report:
    bars: list[Bar] = field(default_factory=list)
    _tables: dict[str, list[Row]] = field(default_factory=dict)

    def speed(
        self,
        work: str,
        ours: Result,
        rivals: Sequence[Rival],
        *,
        limit: float = nan,
        peak_at_most: float | None = None,
    ) -> None:
        """`limit` is the seconds of the parts of the work that no tool can leave out."""
        ratios = [
            f"{peer.tool} {_at_least(peer.seconds / ours.seconds, target)}"
            for peer, target in rivals
            if not isnan(peer.seconds)
        ]
        self._tables.setdefault("speed", []).append(
            {
                "Work": work,
                "Seconds": _number(ours.seconds),
                "Limit": _number(limit),
                "Times the limit": _at_most(ours.seconds / limit, TIMES_THE_LIMIT, shown=False),
                "Times as fast as (target)": ", ".join(ratios),
                "Peak MiB (target)": _at_most(ours.peak_mib, peak_at_most),
            }
        )
        if ratios and not isnan(ours.seconds) and not isnan(limit):
            peer = fastest(*(peer for peer, _ in rivals))
            self.bars.append(
                Bar(work, peer.tool, peer.seconds / ours.seconds, peer.seconds / limit)
            )

    def scaling(self, work: str, one_core: Result, two_cores: Result, tenfold: Result) -> None:
        serial = 100 * tenfold.figure("serial_seconds") / tenfold.figure("cpu_seconds")
        flat = two_cores.peak_mib * TENFOLD_MEMORY
        self._tables.setdefault("scaling", []).append(
            {
                "Work": work,
                f"Two threads over one ({SPEED_UP_ON_TWO})": _at_least(
                    one_core.seconds / two_cores.seconds, SPEED_UP_ON_TWO, shown=False
                ),
                "Cores busy, tenfold": _number(tenfold.figure("cpu_seconds") / tenfold.seconds),
                f"Serial % of CPU ({SERIAL_PERCENT})": _at_most(
                    serial, SERIAL_PERCENT, shown=False
                ),
                "Times as long, tenfold": _at_most(
                    tenfold.seconds / two_cores.seconds, TENFOLD_TIME, shown=False
                ),
                "Peak MiB": _number(two_cores.peak_mib),
                "Peak MiB, tenfold": _at_most(tenfold.peak_mib, flat, shown=False),
            }
        )

    def bound(self, work: str, measure: str, value: float, *, at_most: float | None = None) -> None:
        self.row({"Work": work, "Measure": measure, "Value (at most)": _at_most(value, at_most)})

    def bounds(self, work: str, values: dict[str, float], *, at_most: float) -> None:
        """Several figures in one row, all under the same bound."""
        cells = {name: _at_most(value, at_most, shown=False) for name, value in values.items()}
        self.row({"Work": work, **cells})

    def row(self, cells: Row) -> None:
        """Rows with the same columns share a table."""
        self._tables.setdefault(",".join(cells), []).append(cells)

    def markdown(self) -> str:
        speed_first = sorted(self._tables, key=lambda name: name != "speed")
        return "\n".join(_table(self._tables[name]) for name in speed_first)


def _at_least(value: float, target: float | None, *, shown: bool = True) -> str:
    return _judged(value, target is not None and value < target, target if shown else None)


def _at_most(value: float, target: float | None, *, shown: bool = True) -> str:
    return _judged(value, target is not None and value > target, target if shown else None)


def _judged(value: float, missed: bool, target: float | None) -> str:
    text = f"**{_number(value)}**" if missed else _number(value)
    return text if target is None or not text else f"{text} ({_number(target)})"


def _number(value: float) -> str:
    if isnan(value):
        return ""
    return f"{value:,.0f}" if abs(value) >= 99.5 else f"{value:.{2 if value < 1 else 3}g}"


def _table(rows: list[Row]) -> str:
    header = list(rows[0])
    lines = [header, ["---"] * len(header), *(list(row.values()) for row in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)
