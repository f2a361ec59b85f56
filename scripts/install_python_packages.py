"""Installs one of pyproject.toml's sets of requirements beside the running Python, without building Ferrule.

The set is `build`, for what building and importing Ferrule need, or the name of an extra.
"""

import subprocess
import sys
import tomllib
from pathlib import Path


def requirements(name: str) -> list[str]:
    settings = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())
    build = settings["build-system"]["requires"] + settings["project"]["dependencies"]
    sets: dict[str, list[str]] = {"build": build, **settings["project"]["optional-dependencies"]}
    return sets[name]


if __name__ == "__main__":
    packages = requirements(sys.argv[1])
    print(f"Installing Python packages in {sys.prefix}: {' '.join(packages)}", file=sys.stderr)
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *packages]
    sys.exit(subprocess.run(install, check=False, stdout=sys.stderr).returncode)
