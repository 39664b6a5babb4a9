"""`StreamingDataLoader` without workers, beside the original's with two and neprr-streaming's."""

from functools import partial

from bench.checks import epoch_check
from bench.layouts import as_mds
from bench.report import Report
from bench.runner import Runner
from bench.trials import drop_in, loader


def run(runner: Runner, report: Report) -> None:
    for workload in runner.workloads("tokens", "text"):
        check = epoch_check(workload)
        with as_mds(workload) as folder:
            for overrides in (False, True):
                work = f"{workload.name}, StreamingDataLoader"
                work += ", `__getitem__` overridden" if overrides else ""
                ours, original = (
                    runner.measure_rounds(
                        tool,
                        work,
                        partial(getattr(drop_in, tool), source=str(folder), overrides=overrides),
                        check,
                    )
                    for tool in ("shardmill", "mosaicml")
                )
                peers = [original]
                if not overrides:
                    trial = partial(loader.neprr, source=str(folder))
                    peers.append(runner.measure_rounds("neprr", work, trial, check))
                report.speed(work, ours, peers)
