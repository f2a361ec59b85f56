"""Runs models on emulated CPUs, through a .frl file and the C runtime.

    (outputs,) = run_emulated(source, [feed], target="cortex-a76")

qemu-user provides the CPUs, except for those with AVX-512, which only Bochs has.
"""

import functools
import platform
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from emulation import bochs, wire

ROOT = Path(__file__).parents[3]

ARM_CPUS = {"armv8-a": "cortex-a53", "cortex-a53": "cortex-a53", "cortex-a76": "cortex-a76", "neoverse-v1": "max"}
X86_CPUS = {"x86-64-v2": "Nehalem", "x86-64-v3": "Haswell", "x86-64-v4": "bochs", "cascadelake": "bochs"}
# For each target, the least capable CPU at hand that runs it. The x86 ones run the host's own build of the runtime.
CPUS = ARM_CPUS | (X86_CPUS if platform.machine() == "x86_64" else {})


@dataclass
class Job:
    frl: bytes
    feeds: list[dict]
    threads: int = 1


def call(*command):
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@functools.cache
def runner_for(architecture):
    """Builds the runtime, for AArch64 as docs/targets.md says, and links runner.cpp to it."""
    folder, compiler = ROOT / "build", "g++"
    if architecture != platform.machine():
        folder, compiler = ROOT / "build-aarch64", "aarch64-linux-gnu-g++"
        toolchain = ROOT / "cmake" / "aarch64-linux-gnu.cmake"
        call("cmake", "-S", ROOT, "-B", folder, "-G", "Ninja", "--toolchain", toolchain, "-DFERRULE_COMPILER=OFF")
    call("cmake", "--build", folder, "--target", "ferrule_runtime_static")
    source, library = Path(__file__).with_name("runner.cpp"), folder / "libferrule_runtime.a"
    call(compiler, "-std=c++20", f"-I{ROOT / 'include'}", source, library, "-o", folder / "emulation-runner")
    return folder / "emulation-runner"


def flags_for(options):
    """The command's spelling of the options of `load`."""

    def axis(size):
        return "?" if size is None else ":".join(map(str, np.atleast_1d(size)))

    flags = []
    for name, value in options.items():
        if name == "shapes":
            values = [f"{port}={'x'.join(map(axis, shape))}" for port, shape in (value or {}).items()]
        elif isinstance(value, list | tuple):
            values = value if name in ("fetch", "kernels") else [",".join(value)]
        else:
            values = [] if value is None else [value]
        for text in values:
            flags += [f"--{name.replace('_', '-')}", str(text)]
    return flags


def compile_for(target, source, samples=(), **options):
    """The .frl file for a path or bytes. `samples` are feeds that need variants of their own."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if isinstance(source, bytes):
            (folder / "model").write_bytes(source)
            source = folder / "model"
        flags = flags_for({"target": target, "output": folder / "model.frl", **options})
        for place, feed in enumerate(samples):
            np.savez(folder / f"{place}.npz", **feed)
            flags += ["-i", folder / f"{place}.npz"]
        call(ROOT / "build" / "ferrule", "compile", source, *flags)
        return (folder / "model.frl").read_bytes()


def run_jobs(cpu, jobs):
    """For each job and each of its feeds, the outputs or the error. Bochs takes 15 s to start, so give it many."""
    requests = [wire.request(job.frl, job.feeds, job.threads) for job in jobs]
    if cpu == "bochs":
        endings = bochs.run_each(runner_for("x86_64"), requests)
    else:
        endings = [run_under_qemu(cpu, request) for request in requests]
    return [
        [RuntimeError(f"the runner ended with {status}")] * len(job.feeds)
        if status != 0
        else wire.Reply(reply).results(len(job.feeds))
        for job, (status, reply) in zip(jobs, endings, strict=True)
    ]


def run_under_qemu(cpu, request):
    architecture = "aarch64" if cpu in ARM_CPUS.values() else "x86_64"
    libraries = [] if architecture == platform.machine() else ["-L", "/usr/aarch64-linux-gnu"]
    command = [f"qemu-{architecture}", "-cpu", cpu, *libraries, runner_for(architecture)]
    result = subprocess.run(command, input=request, capture_output=True, timeout=600)
    if result.returncode != 0:
        sys.stderr.write(result.stderr.decode())
    return result.returncode, result.stdout


def run_emulated(source, feeds, target, *, cpu=None, threads=1, samples=(), **options):
    """The outputs for each feed, from code for `target`. `options` are those of `load`."""
    frl = compile_for(target, source, samples, **options)
    (results,) = run_jobs(cpu or CPUS[target], [Job(frl, feeds, threads)])
    for result in results:
        if isinstance(result, Exception):
            raise result
    return results
