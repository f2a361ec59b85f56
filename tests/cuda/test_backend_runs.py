"""How the backend "cudnn" is chosen, built, replayed and given up."""

import gc
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from backend_check import assert_agrees, feed_for, libraries, load, needs_plugin, offloaded, reasons, weights
from backend_models import BOTTLENECKS, attention_node, bottlenecks, conv_and_relu, dense, graph, self_attention
from emulation import FOLDER

import ferrule

__all__ = ["libraries"]
pytestmark = needs_plugin


def test_engines_are_replayed_in_graphs(emulator):
    source = bottlenecks()
    model = load(source)
    launches = emulator["cuGraphLaunch"]
    for _ in range(3):
        assert_agrees(model, source, feed_for(model, n=1, h=7), runs=3)
    assert emulator["cuGraphLaunch"] > launches
    assert model.report()["engine_builds"] == 1
    feed = feed_for(model, n=1, h=7)
    assert emulator.change_in(["cuMemAlloc_v2", "cuLaunchHostFunc"], lambda: model.run(feed)) == {
        "cuMemAlloc_v2": 0,
        "cuLaunchHostFunc": 0,
    }


def test_many_shapes_in_turn_and_from_several_threads():
    source = dense()
    model = load(source)

    def work(first):
        for rows in [*range(first, first + 10), first]:
            assert_agrees(model, source, feed_for(model, n=rows), runs=5)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, [1, 2, 30]))


def test_engines_for_other_shapes_share_the_weights_and_all_is_freed(emulator):
    gc.collect()
    before = emulator["live_bytes"]
    model = load(dense(inner=256, columns=256))
    model.run(feed_for(model, n=1))
    feed = feed_for(model, n=2)
    assert emulator.change_in(["bytes_to_device"], lambda: model.run(feed))["bytes_to_device"] < 256 * 256
    model = None
    gc.collect()
    assert emulator["live_bytes"] <= before


def test_a_failed_build_falls_back_between_generated_kernels(libraries):
    libraries.behave("no-engines")
    source = bottlenecks()
    model = load(source)
    with pytest.warns(match="the build failed: cuBLASLt has no kernel"):
        assert_agrees(model, source, feed_for(model, n=2, h=7), runs=6)
    assert_agrees(model, source, feed_for(model, n=1, h=9), runs=6)
    assert offloaded(model) == []


def test_a_build_that_fails_at_once_falls_back_or_is_an_error_under_strict(libraries):
    libraries.behave("no-engines")
    source = conv_and_relu()
    with pytest.warns(match="cuDNN has no engine"):
        model = ferrule.load(source, target="cuda", backends=["cudnn"])
    assert_agrees(model, source, feed_for(model))
    with pytest.raises(ferrule.UnsupportedError, match="cuDNN has no engine"):
        load(source, strict=True)


def test_sizes_that_the_libraries_lack_are_declined_and_others_still_offloaded():
    source = self_attention()
    model = load(source, precision="float16")
    with pytest.warns(match="more than one key"):
        assert_agrees(model, source, feed_for(model, n=2, length=1), "float16")
    assert_agrees(model, source, feed_for(model, n=2, length=4), "float16")
    assert "Softmax" in offloaded(model)
    assert model.run(feed_for(model, n=0, length=4))["y"].size == 0


def test_a_sum_of_no_terms():
    model = load(graph("float[2, k] a, float[k, 3] b", "y = MatMul(a, b)"))
    with pytest.warns(match="declined"):
        np.testing.assert_array_equal(model.run(feed_for(model, k=0))["y"], np.zeros((2, 3)))


def test_sizes_that_do_not_fit_are_the_users_error():
    model = load(graph("float[2, k] a, float[j, 3] b", "y = MatMul(a, b)"))
    with pytest.raises(ferrule.InputError, match="MatMul"):
        model.run(feed_for(model, k=4, j=5))


def test_the_options_of_offloading():
    assert offloaded(load(conv_and_relu(), strict=True, precision="bf16")) == ["Conv", "Relu"]
    assert offloaded(load(conv_and_relu(), keep_native=["Relu"])) == ["Conv"]
    assert offloaded(load(conv_and_relu(), keep_native=["Conv"])) == []
    source = conv_and_relu()
    model = load(source, min_subgraph_size=5)
    assert "its group is too small: it has 4" in reasons(model)
    assert_agrees(model, source, feed_for(model))
    with pytest.warns(match='cudnn has no option "speed"'):
        ferrule.load(source, target="cuda", backends=["cudnn"], backend_options={"cudnn": {"speed": "high"}})


@pytest.mark.parametrize("target", ["cuda", "host"])
def test_auto(target):
    source = dense(inner=64)
    model = load(source, backends=["auto"], target=target, shapes={"x": ((1, 4, 8), 64)})
    assert_agrees(model, source, feed_for(model, n=3))
    was_timed = offloaded(model) != [] or "cudnn: native code is faster" in reasons(model)
    assert was_timed == (target == "cuda")


def test_a_backend_on_the_host_works_beside_it():
    class Network:
        def __init__(self, group):
            pass

        def build(self):
            return lambda inputs, outputs, sizes: np.copyto(outputs[0], np.sin(inputs[0]))

    ferrule.Backend("sine", "1", Network).converter("sin")(lambda network, node: None)
    try:
        source = graph("float[3, 8] x", "p = MatMul(x, w)  s = Sin(p)  y = MatMul(s, w)", w=weights(8, 8))
        model = load(source, backends=["cudnn", "sine"], min_subgraph_size=1)
        for _ in range(3):
            assert_agrees(model, source, feed_for(model), runs=3)
        assert [node["backend"] for node in model.report()["nodes"]] == ["cudnn", "sine", "cudnn"]
    finally:
        ferrule.remove_func("backend.sine")


def test_a_cpu_target_is_an_error():
    with pytest.raises(ferrule.InputError, match='"cudnn" works on a GPU, and the target "host" has none'):
        load(dense(), target="host")


def ferrule_command(*arguments, folders=(), quirk=""):
    """In a process that has only these folders' stand-ins."""
    others = [folder for folder in os.environ["LD_LIBRARY_PATH"].split(":") if folder != str(FOLDER)]
    changes = {"LD_LIBRARY_PATH": ":".join([*map(str, folders), *others]), "FERRULE_EMULATED_QUIRKS": quirk}
    command = [sys.executable, "-m", "ferrule", *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | changes, capture_output=True, text=True, check=False)
    return done.returncode, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("quirk", "reason"),
    [("version-9.5", "at most 128"), ("version-9.10.1", "9.10.1 is installed"), ("version-10", "10.0.0 is installed")],
)
def test_the_version_chooses_the_converter(emulator, tmp_path, quirk, reason):
    source = attention_node(size=192)
    assert offloaded(load(source, precision="float16")) == ["Attention"]
    (tmp_path / "model.onnx").write_bytes(source.SerializeToString())
    options = ["--target", "cuda", "--backends", "cudnn", "--precision", "float16", "--strict"]
    folders = [FOLDER, FOLDER.parent / "cuda-libraries"]
    status, text = ferrule_command("run", tmp_path / "model.onnx", *options, folders=folders, quirk=quirk)
    assert status == 1
    assert reason in text


def test_the_real_libraries_load_without_a_driver(emulator, tmp_path):
    status, text = ferrule_command("list", "backends")
    assert status == 0
    assert next(line for line in text.splitlines() if line.startswith("cudnn")).split()[1].startswith("9.")
    (tmp_path / "model.onnx").write_bytes(conv_and_relu().SerializeToString())
    status, text = ferrule_command("run", tmp_path / "model.onnx", "--target", "sm_90", "--backends", "cudnn")
    assert status == 0 or (status == 1 and "driver" in text), text


@pytest.mark.parametrize("precision", ["float32", "tf32", "float16", "bf16"])
def test_the_real_cudnn_has_convolutions_for_an_h100(libraries, precision, capfd):
    libraries.behave("real-plans")
    model = load(bottlenecks(), precision=precision)
    kernels = libraries.kernels_in_a_run(model, feed_for(model, n=1, h=7))
    assert offloaded(model) == BOTTLENECKS.split()
    assert len(kernels) == 6, kernels
    assert "the real cuDNN says" not in capfd.readouterr().err


@pytest.mark.skipif(not Path("/usr/local/cuda/lib64/stubs").exists(), reason="it needs the toolkit's stub driver")
def test_the_real_cudnn_compiles_the_attention_for_an_h100(libraries):
    libraries.behave("real-plans")
    model = load(self_attention(size=32), precision="float16")
    assert "attention" in libraries.kernels_in_a_run(model, feed_for(model, n=1, length=13))
