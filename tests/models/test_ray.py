"""Pickled models on other machines: a Ray cluster on loopback, and a worker whose CPU is too old for the code."""

import os
import pickle
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose

import ferrule

EXAMPLES = Path(__file__).parents[2] / "examples"
DIGITS = EXAMPLES / "digits" / "digits.onnx"
FEED = {"image": np.random.default_rng(0).random((3, 1, 16, 16), np.float32)}


def output_of(*command, **options):
    result = subprocess.run(command, capture_output=True, timeout=600, **options)
    assert result.returncode == 0, result.stderr.decode()
    return result.stdout


def test_the_example():
    output = output_of(sys.executable, EXAMPLES / "ray" / "batch_inference.py", "--rows", "200").decode()
    assert "Read 200 digits" in output


def test_no_row_is_lost_when_a_worker_is_killed(tmp_path):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(EXAMPLES / "ray"), *map(os.path.abspath, sys.path)])}
    output_of(sys.executable, Path(__file__).with_name("ray_with_a_death.py"), tmp_path, env=environment)
    rows = pickle.loads((tmp_path / "rows").read_bytes())
    dead_worker = int((tmp_path / "killed").read_text())

    assert sorted(row["id"] for row in rows) == list(range(2000))
    assert np.mean([row["read"] == row["drawn"] for row in rows]) > 0.95
    assert 0 < sum(row["worker"] == dead_worker for row in rows) < 2000
    assert len({row["node"] for row in rows}) == 2
    assert not any(row["has_compiler"] for row in rows)


OLD_WORKER = """
import pickle, sys, ferrule
def outcome(message, feed):
    try:
        model = pickle.loads(message)
    except ferrule.UnsupportedError as error:
        return str(error)
    return model.run(feed), model.report()["compiles"]
messages, feed = pickle.load(sys.stdin.buffer)
pickle.dump({case: outcome(message, feed) for case, message in messages.items()}, sys.stdout.buffer)
"""


@pytest.fixture(scope="module")
def on_an_old_cpu(tmp_path_factory):
    """What became of each case on a Nehalem, which has no AVX."""
    folder = tmp_path_factory.mktemp("models")
    for name in ("reachable", "deleted", "changed"):
        shutil.copy(DIGITS, folder / name)
    external = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}
    onnx.save(onnx.load(DIGITS), folder / "other weights", **external)
    ferrule.load(DIGITS).save(folder / "digits.frl")
    sources = {name: folder / name for name in ("reachable", "deleted", "changed", "other weights", "digits.frl")}
    messages = {case: pickle.dumps(ferrule.load(source)) for case, source in sources.items()}
    messages["bytes"] = pickle.dumps(ferrule.load(DIGITS.read_bytes()))
    messages["two targets"] = pickle.dumps(ferrule.load(folder / "deleted", target="x86-64-v2,x86-64-v3"))

    (folder / "deleted").unlink()
    changed = onnx.load(DIGITS)
    changed.graph.initializer[0].raw_data = bytes(len(changed.graph.initializer[0].raw_data))
    onnx.save(changed, folder / "changed")
    (folder / "weights").write_bytes(bytes(4) + (folder / "weights").read_bytes()[4:])
    # Emulated on an AMD Zen 5, NumPy's OpenBLAS picks kernels that a Nehalem lacks.
    command = ["qemu-x86_64", "-cpu", "Nehalem", "-E", "OPENBLAS_CORETYPE=Nehalem", sys.executable, "-c", OLD_WORKER]
    return pickle.loads(output_of(*command, input=pickle.dumps((messages, FEED))))


only_on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="it runs this Python on an older x86 CPU")


@only_on_x86
@pytest.mark.parametrize(("case", "compiles"), [("reachable", 1), ("two targets", 0)])
def test_an_old_cpu_compiles_only_if_it_must(on_an_old_cpu, case, compiles):
    outputs, count = on_an_old_cpu[case]
    assert_allclose(outputs["probabilities"], ferrule.load(DIGITS).run(FEED)["probabilities"], atol=1e-5)
    assert count == compiles


@only_on_x86
@pytest.mark.parametrize(
    ("case", "reason"),
    [
        ("deleted", "cannot be loaded here"),
        ("changed", "holds a different model"),
        ("other weights", "holds a different model"),
        ("bytes", "has no source path"),
        ("digits.frl", "loaded from a .frl"),
    ],
)
def test_an_old_cpu_says_why_it_cannot_compile(on_an_old_cpu, case, reason):
    assert "avx2" in on_an_old_cpu[case]
    assert reason in on_an_old_cpu[case]
