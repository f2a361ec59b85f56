"""Runs fuzzers one after another, and stops at the first fault. What they find stays in FOLDER for the next time."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import seeds

NAMES = ["onnx", "paddle", "pt2", "script", "text", "npy", "artifact"]
LONGEST_SEED = 16_384
# A request for too much memory must come back as an error, as it does without the sanitizer.
ENVIRONMENT = {"ASAN_OPTIONS": "allocator_may_return_null=1:max_allocation_size_mb=1024"}


def fuzz(folder, name, seconds):
    corpus = folder / "corpus" / name
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(getattr(seeds, name)()):
        if len(seed) <= LONGEST_SEED:
            (corpus / f"seed-{number}").write_bytes(seed)
    limits = {"max_total_time": seconds, "timeout": 30, "malloc_limit_mb": 1 << 30}
    flags = [f"-{flag}={value}" for flag, value in limits.items()]
    command = [folder / f"fuzz_{name}", corpus, f"-artifact_prefix={folder}/{name}-", *flags]
    return subprocess.run(command, env=os.environ | ENVIRONMENT | {"TMPDIR": str(folder)}).returncode == 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the fuzzers were built")
    parser.add_argument("--only", choices=NAMES)
    parser.add_argument("--seconds", type=int, default=600, help="for each")
    options = parser.parse_args()
    chosen = [options.only] if options.only else NAMES
    sys.exit(not all(fuzz(options.folder, name, options.seconds) for name in chosen))
