"""Runs code that may crash, hang or change its process for good."""

import subprocess
import sys
import textwrap

PRELUDE = """
import os, sys, threading
import numpy as np
import ferrule

def program(body):
    return f"def main(x: f32[n]):\\n    y = {body}\\n    return y\\n".encode()

def result(model):
    return model.run({"x": np.float32([1, -2])})["y"].tolist()
"""


def run_in_child(code, *arguments, status=0):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code), *arguments]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout
