"""How the checks on a GPU judge what they see. tests/models/test_gpu_bundle.py rehearses the whole of them."""

import sys
import time
from itertools import pairwise
from pathlib import Path

import pytest

from bench.gpu.jobs import Job, run_jobs
from bench.gpu.race import Result
from bench.gpu.stages import sanitizer_jobs

LEVEL = {
    "ferrule": [4, 4, 4],
    "ferrule+cudnn": [2, 2, 2],
    "eager": [3, 3, 3],
    "compile": [3, 3, 3],
    "compile-graphs": [2, 2, 2],
}


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, [True, True]),
        ({"eager": [2.9, 2.9, 9]}, [False, True]),
        ({"compile": [1.9, 1.9, 1.9]}, [True, False]),
        ({"ferrule+cudnn": [5, 5, 5], "ferrule": [1, 1, 9]}, [True, True]),
        ({"ferrule+cudnn": None}, [False, False]),
        ({"ferrule+cudnn": None, "ferrule": None}, [False, False]),
        ({"compile-graphs": None}, [True, False]),
    ],
)
def test_a_target_holds_only_against_all_of_its_rivals(changes, expected):
    result = Result({engine: seconds for engine, seconds in (LEVEL | changes).items() if seconds})
    assert [check.passed for check in result.verdicts("model") if "against" in check.name] == expected


def python(name, code, must_print=""):
    return Job(name, [sys.executable, "-S", "-c", code], must_print)


def test_a_job_that_fails_leaves_the_others_to_run():
    jobs = [
        python("crash", "import os; os.kill(os.getpid(), 9)"),
        python("refusal", "raise SystemExit('wrong')"),
        python("silence", "print('nothing')", must_print="clean"),
        python("success", "print('first'); print('clean')", must_print="clean"),
    ]
    checks = {check.name: (check.passed, check.summary) for check in run_jobs(jobs, 2, time.monotonic() + 600)}
    assert checks == {
        "crash": (False, "it died: Killed"),
        "refusal": (False, "wrong"),
        "silence": (False, "nothing"),
        "success": (True, "clean"),
    }


def test_jobs_that_the_deadline_cuts_short_fail():
    jobs = [python(name, "import signal; signal.pause()") for name in ("hung", "waiting")]
    checks = list(run_jobs(jobs, 1, time.monotonic() + 0.3))
    assert [(check.name, check.passed) for check in checks] == [("hung", False), ("waiting", False)]


def test_sanitizers_that_run_at_once_share_no_port():
    commands = [job.command for job in sanitizer_jobs("compute-sanitizer", [Path("one"), Path("two")])]
    ports = sorted(int(command[command.index("--port") + 1]) for command in commands)
    assert min(later - earlier for earlier, later in pairwise(ports)) >= 10
