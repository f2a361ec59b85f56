"""`Model.save`, `ferrule compile`, and using the files that they write."""

import json
import os
import platform
import resource
import signal
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx_text import parse

import ferrule

COMMAND = Path(ferrule.__file__).with_name("ferrule")
HERE, ELSEWHERE = ("x86-64-v2", "armv8-a")[:: 1 if platform.machine() == "x86_64" else -1]
W = np.random.default_rng(0).standard_normal((256, 512), np.float32)
X = np.random.default_rng(1).standard_normal((3, 256), np.float32)
DENSE = "g (float[n,256] x) => (float[n,512] y) { [project] y = MatMul(x, w) }"
SUMMED = "g (float[n,256] x, int64[1] axes) => (float y) { p = MatMul(x, w) \n y = ReduceSum<keepdims=0>(p, axes) }"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(parse(DENSE, w=W), "dense.onnx")
    onnx.save(parse(SUMMED, w=W), "summed.onnx")


def cli(*arguments, status=0, **options):
    result = subprocess.run([COMMAND, *arguments], capture_output=True, text=True, timeout=120, **options)
    assert result.returncode == status, result.stderr
    return result.stderr if status else result.stdout


def saved(model, **options):
    model.save("model.frl")
    return ferrule.load("model.frl", **options)


def check_dense(model, weights=W):
    assert_allclose(model.run({"x": X})["y"], X @ weights, atol=1e-4)


def test_a_saved_model_is_the_same_model_and_compiles_nothing():
    source = parse(DENSE, w=W)
    onnx.helper.set_model_props(source, {"labels": "a\0b", "": ""})
    model = ferrule.load(source)
    for loaded in saved(model), ferrule.load(Path("model.frl").read_bytes()), saved(ferrule.load("model.frl")):
        assert (loaded.inputs, loaded.outputs, loaded.metadata) == (model.inputs, model.outputs, model.metadata)
        assert loaded.report() == model.report() | {"compiles": 0}
        for rows in 0, 1, 3:
            assert_array_equal(loaded.run({"x": X[:rows]})["y"], model.run({"x": X[:rows]})["y"], strict=True)


def test_another_process_maps_the_weights_and_never_loads_llvm():
    ferrule.load("dense.onnx").save("model")  # What it is called does not matter.
    script = "import ferrule; m = ferrule.load('model', map_weights=True); m.run({'x': [[0] * 256]})"
    script += "; print(*open('/proc/self/maps'))"
    maps = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout
    assert [line.split()[1] for line in maps.splitlines() if line.endswith("/model")] == ["r--p"]
    assert "ferrule_codegen" not in maps


def test_a_file_holds_each_variant_and_one_copy_of_their_weights():
    model = ferrule.load("summed.onnx")
    with pytest.raises(ferrule.InputError, match=r'nothing has been compiled yet.*"axes"'):
        model.save("model.frl")
    expected = [model.run({"x": X, "axes": [axis]})["y"] for axis in (0, 1)]
    loaded = saved(model)
    for axis in 0, 1:
        assert_array_equal(loaded.run({"x": X, "axes": [axis]})["y"], expected[axis])
    assert Path("model.frl").stat().st_size < 1.2 * W.nbytes
    with pytest.raises(ferrule.InputError, match=r'"axes": .*compiled for another value.*\n help: .*compile` with -i'):
        loaded.run({"x": X, "axes": [-1]})


def test_a_file_holds_the_variants_that_were_unloaded_and_warns_of_any_forgotten():
    source = parse("g (float[1,1,1,1,1,2] x, int64[2] axes) => (float y) { y = Unsqueeze(x, axes) }")
    x = np.ones((1, 1, 1, 1, 1, 2), np.float32)
    cases = [(a, b) for a in range(-8, 8) for b in range(-8, 8) if a % 8 != b % 8]

    def check(model, cases):
        for axes in cases:
            assert model.run({"x": x, "axes": axes})["y"].shape == np.expand_dims(x, axes).shape

    model = ferrule.load(source, passes=[], cache=False)
    check(model, cases[:136] + cases[:2])
    with warnings.catch_warnings(action="error"):
        check(saved(model), cases[:136])
    check(model, cases[136:137])
    with pytest.warns(RuntimeWarning, match="only the 136 variants last used.*forget 1 more"):
        check(saved(model), cases[:2] + cases[3:137])
    assert model.report()["compiles"] == 137


def test_a_file_holds_script_kernels():
    kernels = "@T.elementwise('local::Cube')\ndef cube(x):\n    return x * x * x\n"
    model = ferrule.load(parse("g (float[n] x) => (float[n] y) { y = local.Cube(x) }"), kernels=[kernels])
    assert_array_equal(saved(model).run({"x": [1, 2, 3]})["y"], [1, 8, 27])


def test_a_file_holds_the_seed():
    model = ferrule.load(parse("g (float[n] x) => (float[n] y) { y = RandomNormalLike(x) }"), seed=7)
    loaded = saved(model)
    for _ in range(2):
        assert_array_equal(loaded.run({"x": X[0]})["y"], model.run({"x": X[0]})["y"])


def test_errors_still_name_their_node():
    model = saved(ferrule.load(parse("g (int64[n] i) => (float[n,512] y) { [embed] y = Gather(w, i) }", w=W)))
    with pytest.raises(ferrule.InputError, match='Gather "embed"'):
        model.run({"i": [256]})


@pytest.mark.parametrize(
    "option",
    [
        {"shapes": {"x": (1, 256)}},
        {"fetch": ["y"]},
        {"target": HERE},
        {"passes": []},
        {"seed": 0},
        {"precision": "bf16"},
        {"backends": ["onednn"]},
        {"cache": "folder"},
    ],
)
@pytest.mark.filterwarnings("error")
def test_only_the_options_for_running_apply_to_a_file(option):
    ferrule.load("dense.onnx").save("model.frl")
    check_dense(ferrule.load("model.frl", threads=1, memory_limit=1 << 24, recompile=False, plugins=[]))
    with pytest.raises(ferrule.InputError, match=f"the option {next(iter(option))} does not apply"):
        ferrule.load("model.frl", **option)


@pytest.mark.parametrize("map_weights", [False, True])
def test_a_loaded_model_carries_on_when_its_file_is_saved_over_or_deleted(map_weights):
    old = saved(ferrule.load("dense.onnx"), map_weights=map_weights)
    check_dense(saved(ferrule.load(parse(DENSE, w=-W))), -W)
    check_dense(old)
    Path("model.frl").unlink()
    check_dense(saved(old))


@pytest.mark.parametrize("size", [0, None])
def test_a_mapped_file_that_is_overwritten_in_place_is_an_error_and_no_crash(size):
    model = saved(ferrule.load("dense.onnx"), map_weights=True)
    os.utime("model.frl")
    check_dense(model)
    ferrule.load(parse(DENSE, w=-W)).save("other.frl")
    Path("model.frl").write_bytes(Path("other.frl").read_bytes()[:size])
    for use in check_dense, saved:
        with pytest.raises(ferrule.ModelError, match="overwritten since the model was loaded"):
            use(model)


def test_a_write_that_fails_leaves_the_old_file_and_nothing_else():
    def fill_the_disk_soon():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (W.nbytes // 2,) * 2)

    Path("model.frl").write_text("old")
    before = sorted(Path().iterdir())
    error = cli("compile", "dense.onnx", "-o", "model.frl", status=1, preexec_fn=fill_the_disk_soon)
    assert 'cannot write "' in error
    assert (Path("model.frl").read_text(), sorted(Path().iterdir())) == ("old", before)


def test_what_a_killed_write_leaves_is_as_private_as_the_old_file():
    Path("model.frl").touch(0o600)

    def die_on_a_large_write():
        resource.setrlimit(resource.RLIMIT_FSIZE, (W.nbytes // 2,) * 2)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    cli("compile", "dense.onnx", "-o", "model.frl", status=-signal.SIGXFSZ, preexec_fn=die_on_a_large_write, umask=0)
    assert [path.stat().st_mode & 0o777 for path in Path().glob(".ferrule-*.tmp")] == [0o600]


def test_saving_follows_a_link_keeps_permissions_and_refuses_what_is_no_file():
    model = ferrule.load("dense.onnx")
    Path("real.frl").touch(0o600)
    Path("model.frl").symlink_to("real.frl")
    check_dense(saved(model))
    assert Path("model.frl").is_symlink()
    assert Path("real.frl").stat().st_mode & 0o777 == 0o600
    os.mkfifo("pipe")
    for path in "pipe", ".", "absent/model.frl", "":
        with pytest.raises(ferrule.InputError, match="cannot write"):
            model.save(path)


def test_compile_adds_a_variant_for_each_sample_and_prints_its_guards():
    assert "with -i" in cli("compile", "summed.onnx", "-o", "model.frl", status=1)
    axes = [0, 1, -1, -2]
    np.savez("first.npz", x=X, axes=[0])
    samples = ["-i", "first.npz"]
    for axis in axes:
        np.save(f"{axis}.npy", [axis])
        samples += ["-i", f"axes={axis}.npy"]
    guards = [f'variant {i + 1} has these guards:\n  "axes" is [{axis}]\n' for i, axis in enumerate(axes)]
    assert cli("compile", "summed.onnx", "-o", "model.frl", *samples).endswith("".join(guards))
    model = ferrule.load("model.frl")
    for axis in axes:
        assert_allclose(model.run({"x": X, "axes": [axis]})["y"], (X @ W).sum(axis), atol=1e-2)


def test_compile_takes_any_targets_and_the_loader_picks_one():
    printed = cli("compile", "dense.onnx", "-o", "model.frl", "--target", f"{ELSEWHERE},{HERE}")
    assert all(text in printed for text in ("neon", "sse4.2", "variant 1 has no guards"))
    check_dense(saved(ferrule.load("model.frl")))
    assert ELSEWHERE.encode() in Path("model.frl").read_bytes()

    cli("compile", "dense.onnx", "-o", "model.frl", "--target", ELSEWHERE)
    with pytest.raises(ferrule.UnsupportedError, match=ELSEWHERE):
        ferrule.load("model.frl")


def test_targets_that_lay_weights_out_alike_share_them():
    onnx.save(parse("g (int64[n] i) => (float[n,512] y) { y = Gather(w, i) }", w=W), "table.onnx")
    cli("compile", "table.onnx", "-o", "model.frl", "--target", "x86-64-v2,x86-64-v4,armv8-a")
    assert Path("model.frl").stat().st_size < 1.2 * W.nbytes


@pytest.mark.parametrize("columns", [512, 77])
def test_targets_with_other_panels_share_a_product_s_weights(columns):
    if platform.machine() != "x86_64":
        pytest.skip("the widths of these targets' panels differ")
    onnx.save(parse("g (float[n,256] x) => (y) { y = MatMul(x, w) }", w=W[:, :columns]), "part.onnx")
    sizes = []
    for targets in "x86-64-v4", "x86-64-v2", "x86-64-v4,x86-64-v2":
        cli("compile", "part.onnx", "-o", f"{len(sizes)}.frl", "--target", targets)
        sizes.append(Path(f"{len(sizes)}.frl").stat().st_size)
    assert sizes[2] < sizes[0] + sizes[1] - 0.9 * W[:, :columns].nbytes

    for options in {}, {"map_weights": True}:
        model = ferrule.load("2.frl", **options)
        assert_allclose(model.run({"x": X})["y"], X @ W[:, :columns], atol=1e-3)
        model.save("again.frl")
        assert Path("again.frl").stat().st_size < sizes[2] + 0.1 * W[:, :columns].nbytes + 4096
        assert_array_equal(ferrule.load("again.frl").run({"x": X})["y"], model.run({"x": X})["y"])


def test_targets_share_the_weights_of_convolutions():
    rng = np.random.default_rng(2)
    weights = {"a": (40, 32, 3, 3), "b": (48, 20, 1, 1), "c": (35, 48, 3, 3)}
    layers = "p = Conv(x, a) q = Conv<group=2>(p, b) y = Conv<strides=[2, 2]>(q, c)"
    constants = {name: rng.standard_normal(shape, np.float32) / 16 for name, shape in weights.items()}
    onnx.save(parse(f"g (float[1,32,30,30] x) => (y) {{ {layers} }}", **constants), "layers.onnx")
    cli("compile", "layers.onnx", "-o", "model.frl", "--target", f"{ELSEWHERE},x86-64-v4,{HERE}")
    feed = {"x": rng.standard_normal((1, 32, 30, 30), np.float32)}
    expected = ferrule.load("layers.onnx", passes=[]).run(feed)["y"]
    assert_allclose(ferrule.load("model.frl").run(feed)["y"], expected, atol=1e-4)


def test_compile_refuses_to_do_nothing_or_harm():
    assert "-o" in cli("compile", "dense.onnx", status=2)
    assert "the model itself" in cli("compile", "dense.onnx", "-o", "./dense.onnx", status=1)
    cli("compile", "dense.onnx", "-o", "model.frl")
    assert "already compiled" in cli("compile", "model.frl", "-o", "again.frl", status=1)


def test_the_other_commands_take_a_file():
    cli("compile", "dense.onnx", "-o", "model.frl")
    np.save("x.npy", X)
    assert cli("run", "model.frl", "-i", "x=x.npy") == cli("run", "dense.onnx", "-i", "x=x.npy")
    assert json.loads(cli("bench", "model.frl", "--runs", "2", "--threads", "1", "--json"))["runs"] == 2
    profile = json.loads(cli("profile", "model.frl", "-i", "x=x.npy", "--runs", "2", "--json"))
    assert [node["name"] for kernel in profile["kernels"] for node in kernel["nodes"]] == ["project"]
