"""The `ferrule` command."""

import json
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

import ferrule

COMMAND = Path(ferrule.__file__).with_name("ferrule")
DENSE = """
<ir_version: 10, opset_import: ["": 21]>
dense (float[batch, 3] x, int64[batch] ids) => (float[batch, 2] y)
    <float[3, 2] w = {1, 0, 0, 1, 1, 1}, float[2, 2] table = {0, 0, 10, 10}> {
    [project] product = MatMul(x, w)
    [embed] rows = Gather(table, ids)
    [combine] y = Add(product, rows)
}"""
X = np.arange(6, dtype=np.float32).reshape(2, 3)
IDS = np.array([1, 0])
Y = np.array([[12, 13], [8, 9]], np.float32)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(onnx.parser.parse_model(DENSE), "dense.onnx")
    np.savez("in.npz", x=X, ids=IDS)


def cli(*arguments, status=0):
    result = subprocess.run([COMMAND, *arguments], capture_output=True, text=True, timeout=120)
    assert result.returncode == status, result.stderr
    return result


def saved_outputs(*arguments):
    cli("run", *arguments, "-o", "out.npz")
    with np.load("out.npz") as outputs:
        return dict(outputs)


def test_run_shows_its_outputs():
    result = cli("run", "dense.onnx", "-i", "in.npz")
    assert (result.stdout, result.stderr) == ("y: float32[2, 2] = [12.0, 13.0, 8.0, 9.0]\n", "")


@pytest.mark.parametrize("x", [X, np.asfortranarray(X), X.astype(">f4"), X.astype(np.int16)])
def test_run_reads_arrays_as_numpy_saves_them(x):
    np.save("x é.npy", x)
    np.savez_compressed("lr=1.npz", ids=IDS)
    assert_array_equal(saved_outputs("-i", "x=x é.npy", "-i", "lr=1.npz", "dense.onnx")["y"], Y, strict=True)


@pytest.mark.parametrize(
    ("type_text", "x", "saved_as"),
    [
        ("f64[()]", np.array(0.1), np.float64),
        ("bool[n]", np.array([], bool), bool),
        ("bf16[n]", np.array([1.5, -2]), np.float32),
        ("str[2, 2]", np.array([["", "naïve"], ["€", "🙂"]]), str),
    ],
)
def test_run_saves_what_numpy_loads(type_text, x, saved_as):
    Path("same.py").write_text(f"def main(x: {type_text}):\n    return {{'a/é': x}}\n")
    np.save("x.npy", x)
    assert_array_equal(saved_outputs("same.py", "-i", "x=x.npy")["a/é"], x.astype(saved_as), strict=True)


def test_run_says_that_it_uses_seeded_samples():
    arguments = ("run", "dense.onnx", "--shapes", "x=50x3,ids=1:50:99")
    first, again, other = cli(*arguments), cli(*arguments), cli(*arguments, "--seed", "1")
    assert "sample inputs (seed 0): x: float32[50, 3], ids: int64[50]" in first.stderr
    assert first.stdout == again.stdout != other.stdout


def test_run_fetches_with_the_plain_pipeline():
    outputs = saved_outputs("dense.onnx", "-i", "in.npz", "--fetch", "rows", "--fetch", "y", "--passes", "")
    assert list(outputs) == ["rows", "y"]
    assert_array_equal(outputs["y"], Y)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.onnx"], "No such file"),
        (["dense.onnx", "-i", "x=x.npy"], 'input "ids": it is missing'),
        (["dense.onnx", "-i", "empty.npz"], 'input "x": it is missing'),
        (["dense.onnx", "-i", "."], "has no test_data_set_0"),
        (["dense.onnx", "-i", "X=x.npy"], 'did you mean "x"'),
        (["dense.onnx", "-i", "x.npy"], "-i NAME=x.npy"),
        (["dense.onnx", "-i", "x=cut.npy"], "cut.npy: it is cut short"),
        (["dense.onnx", "-i", "x=pickled.npy"], "is not supported"),
        (["dense.onnx", "-i", "x=dense.onnx"], "not a .npy file"),
        (["dense.onnx", "-i", "dense.onnx"], "not a .npz file"),
        (["dense.onnx", "-o", "absent/out.npz"], "cannot write"),
        (["dense.onnx", "--disable-passes", "fuse,decompse"], "decompose"),
    ],
)
def test_a_bad_model_or_input_exits_with_1(arguments, message):
    np.save("x.npy", X)
    np.savez("empty.npz")
    np.save("pickled.npy", X.astype(object))
    Path("cut.npy").write_bytes(Path("x.npy").read_bytes()[:-1])
    assert message in cli("run", *arguments, status=1).stderr


@pytest.mark.parametrize("command", ["run -o", "compile -o", "inspect --html", "profile --runs 1 --trace"])
def test_no_output_takes_the_place_of_a_file_that_is_read(command):
    model = onnx.load("dense.onnx")
    for tensor in model.graph.initializer:
        tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor), tensor.name))
    onnx.save(model, "split.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    np.save("x.npy", X)
    np.savez("ids.npz", ids=IDS)
    Path("link").symlink_to("ids.npz")
    roles = {"split.onnx": "model itself", "weights": "part of the model", "./x.npy": "--input", "link": "--input"}
    for output, role in roles.items():
        before = Path(output).read_bytes()
        assert role in cli(*command.split(), output, "split.onnx", "-i", "x=x.npy", "-i", "ids.npz", status=1).stderr
        assert Path(output).read_bytes() == before


def test_a_page_may_go_to_a_pipe():
    assert "</html>" in cli("inspect", "dense.onnx", "--html", "/dev/stdout").stdout


@pytest.mark.parametrize(
    "line",
    [
        "",
        "fly",
        "run",
        "run dense.onnx --fast",
        "run dense.onnx --threads 0",
        "run dense.onnx --shapes x=1xq",
        "list cats",
    ],
)
def test_bad_usage_exits_with_2(line):
    result = cli(*line.split(), status=2)
    assert result.stderr
    assert not result.stdout


def test_an_unknown_command_is_named_beside_the_known_ones():
    message = cli("rnu", "dense.onnx", status=2).stderr
    assert '"rnu" is not a command' in message
    assert "bench" in message


def test_results_that_cannot_be_written_are_a_failure():
    with Path("/dev/full").open("w") as full:
        result = subprocess.run(
            [COMMAND, "list", "passes"], stdout=full, stderr=subprocess.PIPE, text=True, timeout=120
        )
    assert result.returncode == 1
    assert "No space left" in result.stderr


def test_bench_reports_its_runs():
    figures = json.loads(cli("bench", "dense.onnx", "--runs", "7", "--threads", "3", "--json").stdout)
    assert (figures["runs"], figures["threads"]) == (7, 3)
    assert 0 < figures["min_ms"] <= figures["median_ms"] <= figures["p90_ms"]
    assert "median" in cli("bench", "dense.onnx", "--runs", "1").stdout


def test_profile_counts_work_at_the_sizes_that_ran():
    kernels = json.loads(cli("profile", "dense.onnx", "-i", "in.npz", "--runs", "3", "--json").stdout)["kernels"]
    assert {node["name"] for kernel in kernels for node in kernel["nodes"]} == {"project", "embed", "combine"}
    [matmul] = [kernel for kernel in kernels if kernel["kind"] == "matmul"]
    assert (matmul["calls"], matmul["flops"]) == (1, 2 * 2 * 3 * 2)
    assert "GFLOP/s" in cli("profile", "dense.onnx", "--runs", "1").stdout


def test_profile_relates_each_kernel_to_the_limits():
    profile = json.loads(cli("profile", "dense.onnx", "--runs", "1", "--threads", "2", "--json").stdout)
    assert profile["threads"] == 2
    for kernel in profile["kernels"]:
        for share, speed in (("arithmetic", "gflops_per_second"), ("memory", "gigabytes_per_second")):
            assert kernel[f"share_of_{share}_limit"] == pytest.approx(kernel[speed] / profile["limits"][speed])


def test_profile_counts_only_the_rows_that_a_gather_reads():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
        look_up (float[1000, 8] table, int64[1] ids) => (float[1, 8] y) { y = Gather(table, ids) }""")
    onnx.save(model, "look_up.onnx")
    kernels = json.loads(cli("profile", "look_up.onnx", "--runs", "1", "--json").stdout)["kernels"]
    assert max(kernel["bytes"] for kernel in kernels) == 32 + 8 + 32


def test_profile_writes_a_trace_and_keeps_names_as_text():
    name = 'a "b"\n\x1b[2J{}</script>'
    model = onnx.load("dense.onnx")
    model.graph.node[0].name = name
    onnx.save(model, "named.onnx")
    table = cli("profile", "named.onnx", "--runs", "2", "--disable-passes", "fuse", "--trace", "trace.json").stdout
    assert r'"a \"b\"\n\x1b[2J{}</script>"' in table
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    assert {(event["name"], event["ph"]) for event in events} == {(name, "X"), ("embed", "X"), ("combine", "X")}
    assert all(first["ts"] + first["dur"] <= second["ts"] + 1e-3 for first, second in pairwise(events))
    assert "cannot write" in cli("profile", "dense.onnx", "--runs", "1", "--trace", "no/trace.json", status=1).stderr


def test_opt_prints_text_that_runs():
    Path("dense.py").write_text(cli("opt", "dense.onnx", "--verify").stdout)
    assert_array_equal(saved_outputs("dense.py", "-i", "in.npz")["y"], Y)


def test_opt_times_and_dumps_the_passes_asked_for():
    result = cli(
        "opt", "dense.onnx", "--passes", "decompose", "--fetch", "product", "--time-passes", "--dump", "stages"
    )
    assert "gather" not in result.stdout
    assert "ms  decompose" in result.stderr
    assert sorted(path.name for path in Path("stages").iterdir()) == ["00-imported.py", "01-decompose.py"]


@pytest.mark.parametrize(
    ("subject", "entry"),
    [("ops", "MatMul"), ("passes", "decompose"), ("functions", "importer.onnx"), ("targets", "host")],
)
def test_list(subject, entry):
    assert entry in cli("list", subject).stdout.split()


def test_the_package_starts_the_command():
    output = subprocess.check_output([sys.executable, "-m", "ferrule", "--version"], cwd=COMMAND.parents[1], text=True)
    assert output.strip() == ferrule.__version__
