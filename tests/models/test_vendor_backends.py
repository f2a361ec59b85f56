"""The backends "onednn" and "openvino", against the real libraries."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from vendor_cases import BOTH, IMAGE, ONEDNN, OPENVINO, PADDED, SAME, case, normal

import ferrule
from bench.agreement import check_agreement
from bench.catalog import MODELS
from bench.sources import environment

ROOT = Path(__file__).parents[2]
ONEDNN_3 = "onednn-devel-cpu-gomp==2023.2.0"  # holds oneDNN 3.2, the last that its makers built for the CPU alone
BLOCK = case(f"c = {PADDED}(x, w); r = Relu(c); y = {PADDED}(r, w)", x=IMAGE, w=SAME)


@pytest.fixture(params=BOTH)
def backend(request):
    return request.param


def load(source, backend, **options):
    return ferrule.load(source, backends=[backend], cache=False, **options)


def agree(model, source, feed):
    check_agreement(list(model.run(feed).values()), list(ferrule.load(source).run(feed).values()))


def backends_of(model):
    return [node["backend"] for node in model.report()["nodes"]]


def python(script, **variables):
    done = subprocess.run([sys.executable, *script], env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-5000:] + done.stderr[-5000:]
    return done.stdout


def operation_counts(path, feed):
    """For each node of the file: two for each term of a sum of products, and else one for each element it reads."""
    graph = onnx.load(path).graph
    names = [node.output[0] for node in graph.node]
    shapes = {name: x.shape for name, x in (feed | ferrule.load(path, fetch=names).run(feed)).items()}
    shapes |= {weight.name: tuple(weight.dims) for weight in graph.initializer}

    def count(node):
        results = np.prod(shapes[node.output[0]])
        if node.op_type == "Conv":
            return 2 * results * np.prod(shapes[node.input[1]][1:])
        if node.op_type in ("MatMul", "Gemm"):
            return 2 * results * shapes[node.input[0]][-1]
        if node.op_type in ("Constant", "Identity", "Shape", "Gather"):
            return 0
        return max(results, np.prod(shapes[node.input[0]]))

    return np.array([count(node) for node in graph.node])


@pytest.mark.parametrize("name", ["resnet50", "mobilenet-v2", "minilm-128"])
@pytest.mark.filterwarnings("error")
def test_a_real_model_is_offloaded_and_agrees(name, backend):
    path, feed = MODELS[name].path(), MODELS[name].feed()
    model = load(path, backend)
    agree(model, path, feed)
    counts = operation_counts(path, feed)
    assert counts[np.array(backends_of(model)) == backend].sum() >= 0.9 * counts.sum()


def test_shapes_a_b_a_build_twice_on_onednn_and_once_on_openvino(backend):
    model = load(BLOCK.model(), backend, strict=True)
    for rows in (9, 14, 9):
        agree(model, BLOCK.model(), BLOCK.feed(m=rows))
    assert model.report()["engine_builds"] == {ONEDNN: 2, OPENVINO: 1}[backend]


def test_a_profile_reaches_openvino():
    model = load(BLOCK.model(), OPENVINO, strict=True, shapes={"x": ((1, 2, 4), 6, (8, 9, 20), 11)})
    for n, m in [(1, 8), (4, 20), (2, 9)]:
        agree(model, BLOCK.model(), BLOCK.feed(n, m))
    assert model.report()["engine_builds"] == 1


def test_a_failed_build_on_openvino_falls_back():
    with pytest.warns(match="NO_SUCH_DEVICE") as warnings:
        model = load(BLOCK.model(), OPENVINO, backend_options={OPENVINO: {"device": "NO_SUCH_DEVICE"}})
        agree(model, BLOCK.model(), BLOCK.feed())
    assert len(warnings) == 1
    assert all(node["backend"] == "native" and "NO_SUCH_DEVICE" in node["reason"] for node in model.report()["nodes"])


def test_a_failed_build_on_onednn_falls_back():
    # Only the sizes of a run show that this window's taps could miss the input.
    pool = case("r = Relu(x); p = MaxPool<kernel_shape=[2], dilations=[3], pads=[2,1]>(r); y = Tanh(p)", x=(1, 2, "m"))
    model = load(pool.model(), ONEDNN, shapes={"x": (1, 2, (1, 9, 20))})
    agree(model, pool.model(), pool.feed(m=9))
    assert backends_of(model) == [ONEDNN] * 3
    with pytest.warns(match="step over") as warnings:
        for _ in range(2):
            agree(model, pool.model(), pool.feed(m=2))
    assert len(warnings) == 1
    assert backends_of(model) == ["native"] * 3


def test_a_diamond_is_not_merged_into_a_cycle(backend):
    # Neither library is given CumSum, so what feeds it and what it feeds cannot be one group.
    body = f"c = {PADDED}(x, w); r = Relu(c); s = CumSum(r, axis); t = Tanh(r); a = Add(s, t); y = {PADDED}(a, w)"
    diamond = case(body, x=IMAGE, w=SAME, axis=np.array(1))
    model = load(diamond.model(), backend, min_subgraph_size=1)
    agree(model, diamond.model(), diamond.feed())
    assert backends_of(model) == [backend, backend, "native", backend, backend, backend]
    assert model.report()["engine_builds"] == 2


def test_a_nan_sends_only_its_own_run_to_native_code(backend):
    model = load(BLOCK.model(), backend)
    feed = BLOCK.feed()
    feed["x"][0, 0, 0, 0] = np.nan
    with pytest.warns(match="NaN"):
        assert np.isnan(model.run(feed)["y"][0, :, :3, :3]).all()
    agree(model, BLOCK.model(), BLOCK.feed())
    assert backends_of(model) == [backend] * 3


def test_runs_may_overlap(backend):
    model = load(BLOCK.model(), backend, threads=2, strict=True)
    feeds = [BLOCK.feed(m=9 + run % 3) for run in range(60)]
    expected = [model.run(feed)["y"] for feed in feeds]
    with ThreadPoolExecutor(4) as pool:
        for result, alone in zip(pool.map(model.run, feeds), expected, strict=True):
            np.testing.assert_array_equal(result["y"], alone)


def test_one_thread_means_that_no_other_does_the_work(backend):
    large = case(BLOCK.body, x=(1, 64, 96, 96), w=normal(64, 64, 3, 3))
    model, feed = load(large.model(), backend, threads=1, strict=True), large.feed()
    model.run(feed)
    own, total = time.thread_time(), time.process_time()
    for _ in range(10):
        model.run(feed)
    assert time.thread_time() - own > 0.9 * (time.process_time() - total)


def test_onednn_leaves_no_thread_to_spin():
    large = case(BLOCK.body, x=("n", 16, 64, 64), w=normal(16, 16, 3, 3))
    model = load(large.model(), ONEDNN, threads=3, strict=True)
    before = set(Path("/proc/self/task").iterdir())
    model.run(large.feed())
    time.sleep(0.1)  # A thread that has been joined stays on this list for a moment.
    assert set(Path("/proc/self/task").iterdir()) <= before


def test_openvino_takes_a_device_and_keeps_to_float32():
    product = case("p = MatMul(x, w); q = MatMul(p, w); y = MatMul(q, w)", x=(64, 64), w=np.eye(64, dtype=np.float32))
    feed = product.feed()
    for device in ("CPU", "HETERO:CPU"):
        model = load(product.model(), OPENVINO, strict=True, backend_options={OPENVINO: {"device": device}})
        np.testing.assert_array_equal(model.run(feed)["y"], feed["x"])


def test_openvino_is_imported_only_when_asked_for_and_without_telemetry(tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(BLOCK.model())
    script = """
import sys, ferrule
ferrule.load(sys.argv[1])
assert "openvino" not in sys.modules
ferrule.load(sys.argv[1], backends=["openvino"], strict=True)
assert "openvino" in sys.modules and not any(name.startswith("openvino_telemetry") for name in sys.modules)
"""
    python(["-c", script, path])


def test_each_onednn_picks_its_own_converter_for_hard_swish():
    """The last test runs this again on version 3, where the converter for version 2 would give zeros."""
    model = load(case("y = HardSwish(x)", x=(4,)).model(), ONEDNN, min_subgraph_size=1, strict=True)
    np.testing.assert_allclose(model.run({"x": np.array([-4, -1.5, 1.5, 4], np.float32)})["y"], [0, -0.375, 1.125, 4])


def test_the_usual_onednn_is_version_2():
    assert "onednn 2." in " ".join(python(["-m", "ferrule", "list", "backends"]).split())


def test_the_plugin_builds_alone_against_onednn_3_and_passes_the_same_tests(tmp_path):
    prefixes = f"{Path(ferrule.get_include()).parent};{environment(ONEDNN_3).parents[1]}"
    configure = ["-S", ROOT / "backends/onednn", "-B", tmp_path, "-GNinja", f"-DCMAKE_PREFIX_PATH={prefixes}"]
    subprocess.run(["cmake", *configure], check=True)
    subprocess.run(["cmake", "--build", tmp_path], check=True)

    found = {"FERRULE_BACKEND_PATH": str(tmp_path / "backends")}
    assert "onednn 3.2" in " ".join(python(["-m", "ferrule", "list", "backends"], **found).split())
    files = [__file__, Path(__file__).with_name("test_vendor_converters.py")]
    python(["-m", "pytest", "-q", *files, "-k", "onednn and not version_2 and not onednn_3"], **found)
