"""Reads the code blocks of a page of docs/, and runs them as a reader would."""

import os
import re
import subprocess
import sys
from pathlib import Path

import ferrule

ROOT = Path(__file__).parents[2]
CODE_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


def code_blocks(page):
    """The language and the text of each, in order."""
    return CODE_BLOCK.findall((ROOT / "docs" / page).read_text())


def run_block(language, code, folder, python=(sys.executable,)):
    """Returns what the block prints."""
    package = Path(ferrule.__file__).parent  # The command lies in it.
    environment = os.environ | {"PATH": f"{package}:{os.environ['PATH']}", "FERRULE_CACHE_DIR": str(folder / "cache")}
    command = [*{"python": python, "sh": ("sh", "-e")}[language], "-c", code]
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, code + result.stdout + result.stderr
    return result.stdout
