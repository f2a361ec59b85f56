"""A model pickles as its artifact. tests/models/test_ray.py has the workers whose CPUs cannot run it."""

import copy
import pickle
import shutil
import subprocess
import sys
from pathlib import Path
from types import MappingProxyType

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ferrule

DIGITS = Path(__file__).parents[3] / "examples" / "digits" / "digits.onnx"
FEED = {"image": np.random.default_rng(0).random((3, 1, 16, 16), np.float32)}

WORKER = """
import pickle, sys
model, feed = pickle.load(sys.stdin.buffer)
pickle.dump((model.run(feed), model.report()["compiles"], open("/proc/self/maps").read()), sys.stdout.buffer)
"""


def test_another_process_needs_neither_the_source_nor_the_compiler(tmp_path):
    path = Path(shutil.copy(DIGITS, tmp_path))
    model = ferrule.load(path)
    message = pickle.dumps((model, FEED))
    path.unlink()
    outputs, compiles, maps = pickle.loads(subprocess.check_output([sys.executable, "-c", WORKER], input=message))
    assert_array_equal(outputs["probabilities"], model.run(FEED)["probabilities"])
    assert compiles == 0
    assert "libferrule_codegen" not in maps


@pytest.mark.parametrize("given_as", ["path", "bytes", "frl"])
def test_a_copy_of_a_copy_is_the_same_model(given_as, tmp_path):
    model = ferrule.load(DIGITS.read_bytes() if given_as == "bytes" else DIGITS)
    if given_as == "frl":
        model.save(tmp_path / "digits.frl")
        model = ferrule.load(tmp_path / "digits.frl")
    twin = copy.deepcopy(pickle.loads(pickle.dumps(model)))
    assert (twin.inputs, twin.outputs, twin.metadata) == (model.inputs, model.outputs, model.metadata)
    assert_array_equal(twin.run(FEED)["probabilities"], model.run(FEED)["probabilities"])


def test_the_run_time_options_travel_too():
    twin = pickle.loads(pickle.dumps(ferrule.load(DIGITS, memory_limit=1 << 20)))
    twin.run(FEED)
    with pytest.raises(ferrule.ResourceError, match="memory_limit"):
        twin.run({"image": np.zeros((10_000, 1, 16, 16), np.float32)})


def test_a_source_that_was_overwritten_is_not_needed(tmp_path):
    path = Path(shutil.copy(DIGITS, tmp_path))
    model = ferrule.load(path)
    expected = model.run(FEED)["probabilities"]
    path.write_bytes(b"another model")
    assert_array_equal(pickle.loads(pickle.dumps(model)).run(FEED)["probabilities"], expected)


def test_options_are_copied_from_any_mapping():
    plugins = []
    model = ferrule.load(DIGITS, shapes=MappingProxyType({"image": (3, 1, 16, 16)}), plugins=plugins)
    plugins.append("absent")
    assert pickle.loads(pickle.dumps(model)).inputs[0].shape == (3, 1, 16, 16)
