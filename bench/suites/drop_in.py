"""`StreamingDataLoader` without workers, beside the original's with two and neprr-streaming's."""

from functools import partial

from bench.report import Report
from bench.runner import Runner
from bench.suites.loader import as_mds, epoch_check
from bench.trials import drop_in, loader

TIMES_MOSAICML = 10
TIMES_MOSAICML_OVERRIDDEN = 3
TIMES_NEPRR = 1


def run(runner: Runner, report: Report) -> None:
    for workload in runner.workloads("tokens", "text"):
        check = epoch_check(workload)
        with as_mds(workload) as folder:
            for overrides in (False, True):
                work = f"{workload.name}, StreamingDataLoader"
                work += ", `__getitem__` overridden" if overrides else ""
                ours, original = (
                    runner.measure(
                        tool,
                        work,
                        partial(getattr(drop_in, tool), source=str(folder), overrides=overrides),
                        check,
                    )
                    for tool in ("shardmill", "mosaicml")
                )
                rivals = [(original, TIMES_MOSAICML_OVERRIDDEN if overrides else TIMES_MOSAICML)]
                if not overrides:
                    trial = partial(loader.neprr, source=str(folder))
                    rivals.append((runner.measure("neprr", work, trial, check), TIMES_NEPRR))
                report.speed(work, ours, rivals)
