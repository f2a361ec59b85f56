"""Runs the `ferrule` command, and builds plugins for it. `cli` goes through the package, where Python plugins work."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import ferrule

EXAMPLES = Path(__file__).parents[2] / "examples" / "plugins"
PACKAGE = Path(ferrule.__file__).parent
NATIVE = [PACKAGE / "ferrule"]
PYTHON = [sys.executable, "-m", "ferrule"]


def build(folder, name, source):
    """Sees a copy of the public headers and nothing else of Ferrule."""
    shutil.copytree(ferrule.get_include(), folder / "include")
    (folder / name).write_text(source)
    compiler = ["cc", "-std=c99"] if name.endswith(".c") else ["c++", "-std=c++17"]
    flags = ["-Wall", "-Wextra", "-Wpedantic", "-Werror", "-shared", "-fPIC", "-Iinclude"]
    subprocess.run([*compiler, *flags, name, "-o", "plugin.so"], cwd=folder, check=True)
    return folder / "plugin.so"


def command(*words, status=0, path=()):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, [PACKAGE.parent, *path]))}
    result = subprocess.run(words, capture_output=True, text=True, timeout=120, env=environment)
    assert result.returncode == status, result.stderr
    return result.stderr if status else result.stdout


def cli(*arguments, status=0):
    result = subprocess.run([sys.executable, "-m", "ferrule", *arguments], capture_output=True, text=True, timeout=600)
    assert result.returncode == status, result.stdout + result.stderr
    return result


def cli_json(*arguments, status=0):
    return json.loads(cli(*arguments, "--json", status=status).stdout)


def reproduce(findings):
    """Runs the command that `verify` gave, as a shell would, and returns what that finds."""
    command = findings["reproducer"]["command"] + " --json"
    result = subprocess.run(command, shell=True, capture_output=True, text=True, timeout=600)
    assert result.returncode == 1, result.stdout + result.stderr
    return json.loads(result.stdout)
