"""Measure shardmill beside its peers, on two cores, and compare the results with its targets."""

import argparse
import importlib
import json
import os
import pkgutil
import sys
from pathlib import Path

from bench import suites, workloads
from bench.report import Report
from bench.runner import CORES, TOOLS, Runner


def parse_arguments() -> argparse.Namespace:
    known = [module.name for module in pkgutil.iter_modules(suites.__path__)]
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help=f"{', '.join(known)} (default: all)")
    add("--workload", nargs="+", choices=workloads.NAMES, default=workloads.NAMES)
    add("--scale", type=float, default=1.0, help="size of the data; the targets are set for 1")
    add("--repeat", type=int, help="runs per figure (default: 3, or 1 for a run over 5 s)")
    add("--only", nargs="+", choices=TOOLS, default=TOOLS, help="the tools to run")
    add("--reuse-peers", action="store_true", help="take the peers' last results from the cache")
    add("--json", type=Path, metavar="FILE", help="also write the tables to FILE")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.suites if name not in known]:
        parser.error(f"no suite named {unknown[0]}; choose from {', '.join(known)}")
    if arguments.scale <= 0 or (arguments.repeat is not None and arguments.repeat < 1):
        parser.error("--scale and --repeat must be positive")
    arguments.suites = arguments.suites or known
    return arguments


def main() -> int:
    arguments = parse_arguments()
    # Workers and servers inherit this, so every tool competes for the same cores.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    runner = Runner(
        scale=arguments.scale,
        workload_names=arguments.workload,
        tools=arguments.only,
        repeat=arguments.repeat,
        reuse_peers=arguments.reuse_peers,
    )
    tables = {}
    for name in arguments.suites:
        report = Report()
        importlib.import_module(f"bench.suites.{name}").run(runner, report)
        print(f"## {name} (scale {arguments.scale:g})\n\n{report.markdown()}", flush=True)
        tables[name] = report.records()
        if arguments.json:
            document = {"scale": arguments.scale, "suites": tables, "failures": runner.failures}
            arguments.json.write_text(json.dumps(document, indent=2) + "\n")
    for failure in runner.failures:
        print(f"failed: {failure}", file=sys.stderr)
    return 1 if runner.failures else 0


if __name__ == "__main__":
    sys.exit(main())
