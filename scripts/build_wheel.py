"""Builds the wheel into the folder given, tagged with the oldest glibc that its binaries run on."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[1]
# Only their backends' plugins need these, and a plugin is loaded only when its backend is asked for.
VENDOR_LIBRARIES = ("libdnnl", "libcudnn", "libcublasLt")


def run_module(*arguments: str | Path) -> None:
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"  # For auditwheel's patchelf.
    subprocess.run([sys.executable, "-m", *arguments], check=True, stdout=sys.stderr, env={**os.environ, "PATH": path})


def build_wheel(destination: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        # The build's requirements are those of `make build`, whose objects ccache then supplies.
        run_module("pip", "wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", folder, SOURCE)
        (wheel,) = Path(folder).glob("*.whl")
        exclusions = (f"--exclude={library}.so*" for library in VENDOR_LIBRARIES)
        run_module("auditwheel", "repair", *exclusions, "--wheel-dir", destination, wheel)


if __name__ == "__main__":
    build_wheel(Path(sys.argv[1]))
