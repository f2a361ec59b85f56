"""Checks the backend "cudnn" against the plain pipeline, with the stand-ins of libraries/ unless there is a GPU."""

import ctypes
import gc
import warnings
from pathlib import Path

import numpy as np
import pytest
from emulation import FOLDER, ON_HARDWARE
from kernel_check import assert_close, bits_of, random, sample

import ferrule

PLUGIN = Path(ferrule.__file__).parent / "backends" / "cudnn.so"
TOLERANCES = {"float32": 2e-5, "tf32": 5e-3, "float16": 5e-3, "bf16": 4e-2}

needs_plugin = pytest.mark.skipif(not PLUGIN.exists(), reason="CUDA's headers are missing: `make cudnn` installs them")

if PLUGIN.exists() and not ON_HARDWARE:
    for library in (FOLDER.parent / "cuda-libraries").glob("lib*.so.*"):
        ctypes.CDLL(str(library))


@pytest.fixture
def libraries(emulator, monkeypatch, tmp_path):
    """The hooks of the stand-ins."""

    class Libraries:
        def behave(self, quirk):
            """The quirks: loses-nan, no-fusion, no-engines and real-plans."""
            monkeypatch.setenv("FERRULE_EMULATED_QUIRKS", quirk)

        def kernels_in_a_run(self, model, feed):
            model.run(feed)
            log = tmp_path / "kernels"
            log.write_text("")
            monkeypatch.setenv("FERRULE_EMULATED_LOG", str(log))
            model.run(feed)
            return log.read_text().splitlines()

    # Models share calls, which would carry a quirk from one test to another.
    gc.collect()
    yield Libraries()
    gc.collect()


def weights(*shape):
    return (random.standard_normal(shape) / np.sqrt(np.prod(shape) / shape[0])).astype(np.float32)


def load(source, **options):
    """A warning is a fallback, and so a failure."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        return ferrule.load(source, **{"target": "cuda", "backends": ["cudnn"], "cache": False, **options})


def feed_for(model, make=sample, **sizes):
    return {port.name: make([sizes.get(size, size) for size in port.shape], port.dtype) for port in model.inputs}


def offloaded(model):
    return [node["op"] for node in model.report()["nodes"] if node["backend"] == "cudnn"]


def reasons(model):
    return " ".join(node["reason"] for node in model.report()["nodes"])


def assert_agrees(model, source, feed, precision="float32", runs=2):
    expected = ferrule.load(source, passes=[], threads=1, cache=False).run(feed)
    first, *later = [model.run(feed) for _ in range(runs)]
    for name in expected:
        assert_close(first[name], expected[name], name, TOLERANCES[precision])
        assert all(bits_of(outputs[name]) == bits_of(first[name]) for outputs in later), f"{name} differs between runs"


def check(source, operators, *, precision="float32", make=sample, **sizes):
    """The backend must run the nodes of these `operators`. Each of `sizes` lists a symbol's value in each run."""
    model = load(source, precision=precision)
    for values in zip(*sizes.values(), strict=True) if sizes else [()]:
        assert_agrees(model, source, feed_for(model, make, **dict(zip(sizes, values, strict=True))), precision)
    assert offloaded(model) == operators.split(), reasons(model)
    assert "declined" not in reasons(model)
    return model
