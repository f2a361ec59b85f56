"""examples/deploy/run_model.c, built as a user would: elsewhere, and against the runtime alone."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np

import ferrule

BUILD = Path(ferrule.__file__).parents[2]
EXAMPLES = Path(__file__).parents[2] / "examples"
SHARED = BUILD / "libferrule_runtime.so.1"
STATIC = BUILD / "libferrule_runtime.a"


def build_example(folder, library):
    shutil.copytree(Path(ferrule.get_include()), folder / "include")
    for file in EXAMPLES / "deploy" / "run_model.c", library:
        shutil.copy(file, folder)
    linking = ["-lstdc++", "-lm"] if library == STATIC else ["-Wl,-rpath,$ORIGIN"]
    command = ["cc", "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-Iinclude", "run_model.c", library.name]
    subprocess.run([*command, *linking, "-o", "run_model"], cwd=folder, check=True)
    return folder / "run_model"


def run_example(program, model, inputs):
    """Takes and returns arrays in the model's order."""
    folder, arguments = program.parent, []
    for i, array in enumerate(inputs):
        array.tofile(folder / f"input{i}.raw")
        arguments += ["x".join(map(str, array.shape)), f"input{i}.raw"]
    result = subprocess.run([program, model, *arguments], cwd=folder, env={}, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    dtypes = re.findall(r"^output .*: (\w+)\[", result.stdout, re.MULTILINE)
    written = re.findall(r"^wrote (.*): (.*)", result.stdout, re.MULTILINE)
    return [
        np.fromfile(folder / file, dtype).reshape([int(size) for size in shape.split("x") if size])
        for dtype, (file, shape) in zip(dtypes, written, strict=True)
    ]
