"""Builds C++ programs as ONNX Runtime's users do: against its headers, and linked to its library."""

import subprocess
from importlib.metadata import distribution
from pathlib import Path

from bench.sources import onnxruntime_headers


def build_for_onnxruntime(source: Path, folder: Path, *flags: str) -> Path:
    """Returns the program, which is put in `folder` with a link to the library of the installed wheel."""
    (library,) = Path(str(distribution("onnxruntime").locate_file("onnxruntime/capi"))).glob("libonnxruntime.so.*")
    link, program = folder / "libonnxruntime.so.1", folder / source.stem
    link.symlink_to(library)
    command = ["c++", "-std=c++17", "-pthread", f"-I{onnxruntime_headers()}", *flags, "-Wl,-rpath,$ORIGIN"]
    subprocess.run([*command, source, link, "-o", program], check=True)
    return program
