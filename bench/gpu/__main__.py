"""Runs the checks that need a GPU. It exits with 1 unless every one of them passes."""

import argparse
import json
import os
import platform
import signal
import sys
import tempfile
import textwrap
import time
from collections.abc import Iterator
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any

from bench.gpu.cases import LARGE_MODELS, MODELS
from bench.gpu.jobs import Check
from bench.gpu.machine import MissingError, describe_gpu, prepare_environment
from bench.gpu.stages import STAGES, Settings

LINES_OF_A_FAILURE = 25


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu", description=__doc__)
    add = parser.add_argument
    add("--stages", nargs="+", choices=STAGES, help="default: all; export runs whenever a later stage does")
    add("--models", nargs="+", choices=MODELS + LARGE_MODELS, default=MODELS, help="default: the first three")
    add("--results", type=Path, default="gpu-results.json", help="default: %(default)s")
    add("--seconds", type=float, default=560, help="the time allowed for everything; default: %(default)s")
    add("--processes", type=int, default=min(len(os.sched_getaffinity(0)), 16), help="at once; default: %(default)s")
    add("--rehearse", action="store_true", help="with no GPU: small models on an emulated driver, and no timings")
    arguments = parser.parse_args()
    if arguments.processes < 1 or not 0 < arguments.seconds < 1e9:
        parser.error("--processes and --seconds must be positive numbers")
    return arguments


def chosen_stages(arguments: argparse.Namespace) -> list[str]:
    # The sanitizer cannot attach to an emulated driver.
    chosen = set(arguments.stages or STAGES.keys() - ({"sanitizer"} if arguments.rehearse else set()))
    if chosen != {"tests"}:
        chosen.add("export")
    return [name for name in STAGES if name in chosen]


def run_stages(stages: list[str], settings: Settings, end: float) -> Iterator[tuple[str, Check]]:
    for place, name in enumerate(stages):
        now = time.monotonic()
        allowed = max(end - now, 0) * STAGES[name].share / sum(STAGES[later].share for later in stages[place:])
        print(f"\n{name} (up to {allowed:.0f} s)", flush=True)
        try:
            for check in STAGES[name].run(settings, now + allowed):
                yield name, check
        except (MissingError, OSError) as error:
            yield name, Check(name, False, str(error))


def show(check: Check) -> None:
    print(f"  {'ok' if check.passed else 'FAILED':<8}{check.name}: {check.summary}", flush=True)
    if not check.passed and check.output != check.summary and check.output:
        print(textwrap.indent("\n".join(check.output.splitlines()[-LINES_OF_A_FAILURE:]), 10 * " " + "| "), flush=True)


def main() -> int:
    arguments = parse_arguments()
    end = time.monotonic() + arguments.seconds
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the processes of the checks end too
    try:
        gpu = describe_gpu(arguments.rehearse)
    except MissingError as error:
        sys.exit(f"error: {error}\n help: run this on a machine with an NVIDIA GPU, or try it out with --rehearse")
    prepare_environment(arguments.rehearse)
    pytorch = next((each.version for each in metadata.distributions(name="torch")), "not found")
    machine = f"{gpu}; Python {platform.python_version()}; PyTorch {pytorch}"
    print(machine)

    stages = chosen_stages(arguments)
    checks: list[dict[str, Any]] = []

    def save(passed: bool) -> None:
        results = {"machine": machine, "rehearsal": arguments.rehearse, "stages": stages, "passed": passed}
        arguments.results.write_text(json.dumps(results | {"checks": checks}, indent=2) + "\n")

    try:
        save(passed=False)
    except OSError as error:
        sys.exit(f"error: the results cannot be written: {error}\n help: name another file with --results")
    with tempfile.TemporaryDirectory() as folder:
        settings = Settings(arguments.models, Path(folder), arguments.processes, arguments.rehearse)
        for stage, check in run_stages(stages, settings, end):
            show(check)
            checks.append({"stage": stage, **asdict(check)})
            save(passed=False)  # in case the rest is cut short
    failed = [f"{check['stage']}: {check['name']}" for check in checks if not check["passed"]]
    save(passed=not failed)

    print(f"\n{len(checks) - len(failed)} passed, {len(failed)} failed", *failed, sep="\n  ")
    print(f"The details are in {arguments.results}.")
    if arguments.rehearse:
        print("This was a rehearsal. It says nothing about a real GPU.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
