#!/usr/bin/env python3
"""The GPU bundle's command, `run`. It unpacks the wheels that suit this Python, and starts bench.gpu."""

import os
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path

BUNDLE = Path(__file__).resolve().parent
WHEELS = BUNDLE / "wheels"


def check_python() -> None:
    versions = (WHEELS / "pythons.txt").read_text().split()
    this = f"{sys.version_info.major}.{sys.version_info.minor}"
    numpy = next((each.version for each in metadata.distributions(name="numpy")), "0")
    if this not in versions:
        fault = f"is Python {this}, and the bundle needs one of {', '.join(versions)}"
    elif int(numpy.partition(".")[0]) < 2:
        fault = "lacks NumPy 2"
    else:
        return
    sys.exit(f"error: {sys.executable} {fault}\n help: name the Python that has PyTorch, as in: PYTHON {sys.argv[0]}")


def unpack_wheels(folder: Path) -> None:
    (pip,) = WHEELS.glob("pip-*.whl")  # it runs from inside its wheel
    names = {wheel.name.partition("-")[0] for wheel in WHEELS.glob("*.whl")} - {"pip"}
    options = ["--quiet", "--no-index", "--no-deps", "--no-compile", "--no-cache-dir", "--root-user-action=ignore"]
    with tempfile.TemporaryDirectory(dir=BUNDLE) as scratch:
        draft = Path(scratch) / folder.name
        install = ["--isolated", "install", *options, f"--find-links={WHEELS}", f"--target={draft}", *names]
        if subprocess.run([sys.executable, str(pip / "pip"), *install], check=False).returncode != 0:
            sys.exit(f"error: the wheels in {WHEELS} cannot be installed for {sys.executable}")
        draft.rename(folder)


if __name__ == "__main__":
    check_python()
    packages = BUNDLE / f"packages-{sys.implementation.cache_tag}"
    if not packages.exists():
        unpack_wheels(packages)
    places = [BUNDLE, BUNDLE / "build" / "python", packages, os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(map(str, filter(None, places)))
    # With -P, a checkout in the current folder does not stand in for the bundle's files.
    os.execv(sys.executable, [sys.executable, "-P", "-m", "bench.gpu", *sys.argv[1:]])
