"""Keep each suite's latest results, and put them into the manual as tables and a chart."""

import json
import re
from dataclasses import asdict
from pathlib import Path

from bench import cache, chart
from bench.report import Bar, Report

PAGE = Path(__file__).resolve().parent.parent / "docs" / "performance.md"
_TABLES = re.compile(r"(<!-- bench (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def keep(suite: str, report: Report) -> None:
    file = _file(suite)
    file.parent.mkdir(parents=True, exist_ok=True)
    bars = [asdict(bar) for bar in report.bars]
    file.write_text(json.dumps({"markdown": report.markdown(), "bars": bars}))


def publish() -> None:
    page = PAGE.read_text()
    suites = [match[2] for match in _TABLES.finditer(page)]
    if missing := [suite for suite in suites if not _file(suite).exists()]:
        raise SystemExit(f"to publish, first run these suites in full: {' '.join(missing)}")
    kept = {suite: json.loads(_file(suite).read_text()) for suite in suites}
    PAGE.write_text(_TABLES.sub(lambda m: f"{m[1]}\n{kept[m[2]]['markdown']}\n{m[3]}", page))
    bars = [Bar(**bar) for suite in suites for bar in kept[suite]["bars"]]
    chart.draw(bars, PAGE.with_suffix(".svg"))


def _file(suite: str) -> Path:
    return cache.scale_folder(1) / "reports" / f"{suite}.json"
