"""Measure shardmill beside its peers, on two cores."""

import argparse
import importlib
import os
import pkgutil
import sys

from bench import publish, suites
from bench.report import Report
from bench.runner import CORES, TOOLS, Runner
from bench.workloads import NAMES


def parse_arguments() -> argparse.Namespace:
    known = [module.name for module in pkgutil.iter_modules(suites.__path__)]
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help=f"{', '.join(known)} (default: all)")
    add("--workload", nargs="+", choices=NAMES, default=NAMES)
    add("--scale", type=float, default=1.0, help="size of the data; the manual's figures are for 1")
    add("--repeat", type=int, help="runs per figure (default: 3, or 1 of a slow run)")
    add("--only", nargs="+", choices=TOOLS, default=TOOLS, help="the tools to run")
    add("--reuse-peers", action="store_true", help="take the peers' last results from the cache")
    add("--publish", action="store_true", help="put the figures into docs/performance.md")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.suites if name not in known]:
        parser.error(f"no suite named {unknown[0]}; choose from {', '.join(known)}")
    if arguments.scale <= 0 or (arguments.repeat is not None and arguments.repeat < 1):
        parser.error("--scale and --repeat must be positive")
    in_full = arguments.scale == 1 and (arguments.workload, arguments.only) == (NAMES, TOOLS)
    if arguments.publish and not in_full:
        parser.error("--publish needs whole suites: leave --scale, --workload and --only out")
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
    for name in arguments.suites:
        report, earlier_failures = Report(), len(runner.failures)
        importlib.import_module(f"bench.suites.{name}").run(runner, report)
        print(f"## {name} (scale {arguments.scale:g})\n\n{report.markdown()}", flush=True)
        if arguments.publish and len(runner.failures) == earlier_failures:
            publish.publish(name, report.markdown())
    for failure in runner.failures:
        print(f"failed: {failure}", file=sys.stderr)
    return 1 if runner.failures else 0


if __name__ == "__main__":
    sys.exit(main())
