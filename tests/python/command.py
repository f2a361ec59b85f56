"""Runs the `ferrule` command through the package, where Python plugins work."""

import json
import subprocess
import sys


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
