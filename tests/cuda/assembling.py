"""Compiles a model for a GPU that need not be there, and has NVIDIA's assembler judge each kernel."""

import os
import re
import subprocess
import sys
from dataclasses import dataclass


@dataclass
class Assembled:
    ptx: str
    report: str

    def bytes_of(self, what):
        return int(re.search(rf"(\d+) bytes {what}", self.report)[1])


def assemble(model, target, folder, gpu=None):
    """No kernel may draw a warning, spill a register or use the stack."""
    command = [sys.executable, "-m", "ferrule", "compile", model, "--target", target, "-o", folder / "model.frl"]
    subprocess.run(command, env=os.environ | {"FERRULE_DUMP": str(folder)}, check=True, capture_output=True)
    kernels = []
    for path in sorted(folder.glob("*.ptx")):
        command = ["ptxas", f"-arch={gpu or target}", "--verbose", "--warning-as-error", path, "-o", os.devnull]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        kernel = Assembled(path.read_text(), done.stdout + done.stderr)
        assert [kernel.bytes_of(what) for what in ("spill stores", "spill loads", "stack frame")] == [0, 0, 0], path
        kernels.append(kernel)
    assert kernels
    return kernels
