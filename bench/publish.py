"""Put a suite's results into the manual, and draw the chart from all the manual's tables."""

import re
from collections.abc import Iterator
from math import nan
from pathlib import Path

from bench import chart

PAGE = Path(__file__).resolve().parent.parent / "docs" / "performance.md"
_TABLE = re.compile(r"(?:^\|.*\n)+", re.MULTILINE)


def publish(suite: str, markdown: str) -> None:
    start, end = f"<!-- bench {suite} -->\n", "<!-- end -->"
    before, rest = PAGE.read_text().split(start)
    page = f"{before}{start}\n{markdown}\n{rest[rest.index(end) :]}"
    PAGE.write_text(page)
    chart.draw(list(_bars(page)), PAGE.with_suffix(".svg"))


def _bars(page: str) -> Iterator[chart.Bar]:
    for table in _TABLE.findall(page):
        header, _, *rows = (map(str.strip, line.split("|")) for line in table.splitlines())
        names = list(header)
        for row in rows:
            cells = dict(zip(names, row, strict=True))
            if peers := cells.get("Times as fast as"):
                ratios = (peer.rpartition(" ") for peer in peers.split(", "))
                ratio, peer = min((_number(ratio), peer) for peer, _, ratio in ratios)
                room = _number(cells["Seconds"]) / _number(cells.get("Limit", ""))
                yield chart.Bar(cells["Work"], peer, ratio, ratio * room)


def _number(cell: str) -> float:
    return float(cell.replace(",", "")) if cell else nan
