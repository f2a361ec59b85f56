"""The disk cache."""

import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import paddle_files
import pytest
from numpy.testing import assert_array_equal
from onnx_text import parse

import ferrule

COMMAND = Path(ferrule.__file__).with_name("ferrule")
X = {"x": np.ones((1, 32), np.float32)}
UNSQUEEZE = "main (float[2] x, int64[1] axes) => (float y) { y = Unsqueeze(x, axes) }"
SAME_LENGTH = "main (float[n] a, float[n] b) => (float y) { y = Concat<axis = 0>(a, b) }"
CUSTOM = "main (float[1, 32] x) => (float y) { y = local.Scale(x) }"
SCALE = '@T.elementwise("local::Scale")\ndef scale(x):\n    return x * {}\n'
LOAD = """
import sys, numpy, ferrule
model = ferrule.load(sys.argv[1], plugins=sys.argv[2:])
y = model.run({"x": numpy.ones((1, 32), "float32")})["y"]
print(y.flat[0], model.report()["compiles"], "libferrule_codegen" in open("/proc/self/maps").read())
"""

pytestmark = pytest.mark.usefixtures("clean_registry")


def dense(weight=1, columns=32):
    proto = parse("main (float[n, 32] x) => (float y) { p = MatMul(x, w) y = Relu(p) }")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.full((32, columns), weight, np.float32), "w"))
    onnx.helper.set_model_props(proto, {"author": "someone"})
    return proto


def outcome(source, **options):
    """The first number of the result, and how many compiles it took."""
    model = ferrule.load(source, **options)
    return model.run(X)["y"].flat[0], model.report()["compiles"]


def entries(folder):
    return sorted(folder.rglob("*.frl"))


def start(path, *plugins, **options):
    return subprocess.Popen([sys.executable, "-c", LOAD, path, *plugins], stdout=subprocess.PIPE, text=True, **options)


def printed(process):
    return process.communicate(timeout=120)[0].strip()


@pytest.fixture
def path(tmp_path):
    onnx.save(dense(), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def test_a_hit_is_the_same_model_under_any_name(path):
    miss = ferrule.load(path)
    for source in (path, path.read_bytes(), shutil.copy(path, path.with_name("other.onnx"))):
        hit = ferrule.load(source, threads=1, memory_limit=1 << 30, recompile=False)
        assert (hit.inputs, hit.outputs, hit.metadata) == (miss.inputs, miss.outputs, {"author": "someone"})
        assert hit.report() == miss.report() | {"compiles": 0}
        assert_array_equal(hit.run(X)["y"], 32)


def test_a_hit_on_the_commands_entry_loads_no_llvm(path):
    subprocess.run([COMMAND, "run", path], check=True, capture_output=True)
    assert printed(start(path)) == "32.0 0 False"


def test_a_changed_file_misses_though_its_size_and_time_are_the_same(path):
    assert outcome(path) == (32, 1)
    times = path.stat()
    onnx.save(dense(2), path)
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert outcome(path) == (64, 1)


def test_external_weights_are_in_the_key(tmp_path):
    paths = [tmp_path / name / "model.onnx" for name in "ab"]
    for weight, path in enumerate(paths, 1):
        path.parent.mkdir()
        onnx.save(dense(weight), path, save_as_external_data=True, location="weights")
    assert paths[0].read_bytes() == paths[1].read_bytes()
    assert [outcome(path) for path in paths * 2] == [(32, 1), (64, 1), (32, 0), (64, 0)]
    with pytest.raises(ferrule.InputError, match="has no folder"):
        ferrule.load(paths[0].read_bytes())
    paths[0].with_name("weights").unlink()
    with pytest.raises(ferrule.ModelError, match="weights"):
        ferrule.load(paths[0])


def test_paddle_weights_are_in_the_key(tmp_path):
    def save(name, bias):
        weights = {"w": np.full((32,), bias, np.float32)}
        return paddle_files.save(tmp_path / name, {"x": [1, 32]}, weights, [("add", {"X": "x", "Y": "w"}, "y", {})])

    def run(path):
        model = ferrule.load(path)
        return next(iter(model.run(X).values())).flat[0], model.report()["compiles"]

    a, b = save("a.json", 1), save("b.json", 2)
    assert [run(a), run(b), run(a), run(save("a.json", 3))] == [(2, 1), (3, 1), (2, 0), (4, 1)]


def test_each_option_that_changes_the_code_is_in_the_key():
    changes = [
        {},
        {"shapes": {"x": (1, 32)}},
        {"shapes": {"x": ((1, 8), 32)}},
        {"shapes": {"x": ((1, 2, 8), 32)}},
        {"fetch": ["p", "y"]},
        {"passes": []},
        {"disable_passes": ["fuse"]},
        {"seed": 0},
        {"padding": "skip"},
        {"precision": "bf16"},
    ]
    for compiles in (1, 0):
        assert [outcome(dense(), **options) for options in changes] == [(32, compiles)] * len(changes)


def test_kernels_are_in_the_key():
    results = [outcome(parse(CUSTOM), kernels=[SCALE.format(factor)]) for factor in (2, 3, 2)]
    assert results == [(2, 1), (3, 1), (2, 0)]
    for factor, compiles in ((4, 1), (5, 1), (4, 0)):
        ferrule.register_kernels(SCALE.format(factor), override=True)
        assert outcome(parse(CUSTOM)) == (factor, compiles)


def test_a_python_operator_is_cached_by_its_version(cache_folder):
    def load_with(factor, version):
        def convert(builder, inputs, attributes, output_count):
            return builder.add("mul", inputs[0], factor)

        ferrule.register_op("local::Scale", convert, override=True, version=version)
        return outcome(parse(CUSTOM))

    assert [load_with(2, None), load_with(3, None)] == [(2, 1), (3, 1)] and not entries(cache_folder)
    assert [load_with(2, "1"), load_with(3, 2), load_with(2, "1"), load_with(4, None)] == [
        (2, 1),
        (3, 1),
        (2, 0),
        (4, 1),
    ]


def test_a_python_pass_is_cached_by_its_version_and_its_place():
    def load_with(**options):
        ferrule.register_pass("idle", lambda program, fetch, target: program, override=True, **options)
        return outcome(dense())[1]

    assert outcome(dense()) == (32, 1)
    assert [load_with(after="decompose"), load_with(after="decompose")] == [1, 1]
    assert [load_with(version=1, **{place: "decompose"}) for place in ("before", "after", "before")] == [1, 1, 0]
    ferrule.register_func("pass.idle", lambda program, fetch, target: program, override=True)
    assert outcome(dense()) == (32, 1)
    ferrule.remove_func("pass.idle")
    assert outcome(dense()) == (32, 0)


def test_a_c_plugin_is_cached_by_its_file(path, tmp_path):
    example = Path(__file__).parents[3] / "examples/plugins/running_max.c"
    for level, compiles in (("-O0", "1"), ("-O0", "0"), ("-O1", "1")):
        flags = [level, "-shared", "-fPIC", "-I", ferrule.get_include()]
        subprocess.run(["cc", *flags, example, "-o", tmp_path / "plugin.so"], check=True)
        assert printed(start(path, tmp_path / "plugin.so")).split()[:2] == ["32.0", compiles]


def test_later_variants_are_cached_and_found_only_when_needed():
    def compiles(*axes):
        model = ferrule.load(parse(UNSQUEEZE))
        for axis in axes:
            assert model.run({"x": [1, 2], "axes": [axis]})["y"].shape == [(1, 2), (2, 1)][axis]
        return model.report()["compiles"]

    assert [compiles(0), compiles(1), compiles(1, 0)] == [1, 1, 0]
    unequal = {"a": [1], "b": [2, 3]}
    for expected in (2, 0):
        model = ferrule.load(parse(SAME_LENGTH))
        assert_array_equal(model.run(unequal)["y"], [1, 2, 3])
        assert model.report()["compiles"] == expected
    with pytest.raises(ferrule.InputError, match="recompile"):
        ferrule.load(parse(SAME_LENGTH), recompile=False).run(unequal)


def test_a_variant_compiled_under_a_later_plugin_is_not_kept(cache_folder):
    model = ferrule.load(parse(UNSQUEEZE))
    ferrule.register_pass("idle", lambda program, fetch, target: program, before="decompose", version=1)
    model.run({"x": [1, 2], "axes": [0]})
    assert not entries(cache_folder)


@pytest.mark.parametrize("columns", [32, 20_000], ids=["small", "large"])
def test_a_damaged_entry_is_rebuilt(cache_folder, columns):
    outcome(dense(2, columns))
    (other,) = entries(cache_folder)
    outcome(dense(1, columns))
    (entry,) = set(entries(cache_folder)) - {other}
    good = entry.read_bytes()
    flipped = [good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :] for at in (9, 500, len(good) - 200)]
    for damaged in (b"", good[: len(good) // 2], *flipped, other.read_bytes()):
        entry.write_bytes(damaged)
        assert [outcome(dense(1, columns)) for _ in range(2)] == [(32, 1), (32, 0)]


def test_the_entry_unused_the_longest_makes_room(cache_folder, monkeypatch):
    outcome(dense(1))
    limit = int(2.5 * entries(cache_folder)[0].stat().st_size)
    monkeypatch.setenv("FERRULE_CACHE_SIZE", str(limit))
    assert [outcome(dense(weight))[1] for weight in (2, 1, 3, 1, 2)] == [1, 0, 1, 0, 1]
    kept = entries(cache_folder)
    assert outcome(dense(columns=1000)) == (32, 1), "too large to keep"
    assert len(kept) == 2 and entries(cache_folder) == kept
    monkeypatch.setenv("FERRULE_CACHE_SIZE", "plenty")
    with pytest.raises(ferrule.InputError, match="FERRULE_CACHE_SIZE"):
        outcome(dense())


def test_it_is_private_and_is_not_trusted_otherwise(tmp_path):
    outcome(dense(), cache=tmp_path / "cache")
    assert all(stat.S_IMODE(path.stat().st_mode) & 0o077 == 0 for path in tmp_path.rglob("*"))
    entries(tmp_path)[0].parent.chmod(0o777)
    assert outcome(dense(), cache=tmp_path / "cache") == (32, 1)


def test_where_it_is(tmp_path, monkeypatch):
    places = {"FERRULE_CACHE_DIR": "", "XDG_CACHE_HOME": "ferrule", "HOME": ".cache/ferrule"}
    for name in places:
        monkeypatch.setenv(name, str(tmp_path / name))
    assert outcome(dense(), cache=False) == (32, 1) and not entries(tmp_path)
    for name, place in places.items():
        assert outcome(dense()) == (32, 1) and entries(tmp_path / name / place)
        monkeypatch.delenv(name)
    assert outcome(dense()) == (32, 1) and len(entries(tmp_path)) == 3


def test_a_folder_that_cannot_be_used_only_costs_a_compile(path, cache_folder):
    assert [outcome(path, cache=folder) for folder in (path, path / "below", "/proc/nowhere")] == [(32, 1)] * 3
    onnx.save(dense(columns=20_000), path)
    subprocess.run(["prlimit", "--fsize=1000000", COMMAND, "run", path], check=True, capture_output=True)
    assert not [file for file in cache_folder.rglob("*") if file.is_file()]


def test_processes_race_and_leftovers_are_swept(path, cache_folder):
    outcome(dense(2))
    leftover = entries(cache_folder)[0].with_name(".ferrule-0.tmp")
    leftover.touch()
    os.utime(leftover, (0, 0))
    assert [printed(process).split()[0] for process in [start(path) for _ in range(3)]] == ["32.0"] * 3
    assert outcome(path) == (32, 0) and len(list(leftover.parent.iterdir())) == 2


def test_a_dump_is_never_skipped(tmp_path, monkeypatch):
    outcome(dense())
    monkeypatch.setenv("FERRULE_DUMP", str(tmp_path))
    assert outcome(dense()) == (32, 1) and list(tmp_path.glob("*.s"))


def test_info_and_clear(cache_folder):
    def command(*words):
        return subprocess.check_output([COMMAND, "cache", *words], text=True)

    assert "entries: 0" in command("info") and not list(cache_folder.iterdir())
    model = ferrule.load(dense(columns=20_000)) and ferrule.load(dense(columns=20_000))
    (cache_folder / "notes.txt").touch()
    size = entries(cache_folder)[0].stat().st_size
    assert all(part in command("info") for part in (str(cache_folder), "entries: 1", f"{size} bytes"))
    assert "entries: 0" in command("info", "--cache", cache_folder / "elsewhere")
    assert "removed: 1" in command("clear")
    assert not entries(cache_folder) and (cache_folder / "notes.txt").exists()
    assert_array_equal(model.run(X)["y"], 32)
