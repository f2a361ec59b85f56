"""Starts the `ferrule` command, a native program that is installed inside the package."""

import os
import sys
from pathlib import Path


def main() -> None:
    os.execv(Path(__file__).with_name("ferrule"), ["ferrule", *sys.argv[1:]])


if __name__ == "__main__":
    main()
