"""A model's files may be damaged, overwritten or linked elsewhere, and Ferrule never writes over them."""

import os
import pickle
import signal
from pathlib import Path

import numpy as np
import onnx
import paddle_files
import pytest
from child_process import run_in_child
from numpy.testing import assert_array_equal
from onnx_text import parse

import ferrule

SCALED = "g (float[n] x, float[n] z) => (float y) { t = Add(x, z) y = Mul(t, w) }"
DENSE = "g (float[n, 512] x) => (float[n, 512] y) { y = MatMul(x, w) }"
ROW = {"x": np.ones((1, 512), np.float32)}


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def dense(weight):
    return parse(DENSE, w=np.full((512, 512), weight, np.float32))


def save_with_data(model, path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path, save_as_external_data=True, location="data", size_threshold=0)


@pytest.mark.parametrize("map_weights", [False, True])
def test_damage_anywhere_in_the_weights_is_refused(map_weights):
    ferrule.load(dense(1)).save("good.frl")
    good = Path("good.frl").read_bytes()
    assert_array_equal(ferrule.load("good.frl", map_weights=map_weights).run(ROW)["y"], 512)
    for place in range(len(good) - 1, len(good) - 512 * 512 * 4, -100_003):
        damaged = good[:place] + bytes([good[place] ^ 1]) + good[place + 1 :]
        Path("bad.frl").write_bytes(damaged)
        for source in "bad.frl", damaged:
            with pytest.raises(ferrule.ModelError, match="weights do not match their checksum"):
                ferrule.load(source, map_weights=map_weights)


@pytest.mark.parametrize("source", ["model.frl", "model.onnx"], ids=["file", "cache entry"])
def test_a_loaded_model_keeps_its_answers_whatever_is_written_to_its_file(source, cache_folder):
    onnx.save(dense(1), "model.onnx")
    ferrule.load("model.onnx").save("model.frl")
    model = ferrule.load(source)
    assert model.report()["compiles"] == 0
    for contents in b"", bytes(2 << 20):
        for path in Path("model.frl"), *cache_folder.rglob("*.frl"):
            path.write_bytes(contents)
        assert_array_equal(model.run(ROW)["y"], 512)


OVERWRITING_PASS = """
from pathlib import Path
victim = Path(sys.argv[1])
def overwrite(program, fetch, target):
    victim.write_bytes(bytes(int(victim.stat().st_size * float(sys.argv[2]))))
    return program
ferrule.register_pass("overwrite", overwrite, before="decompose", version=1)
try:
    ferrule.load("model.onnx")
except ferrule.ModelError as error:
    print(error)
"""


@pytest.mark.parametrize("share_left", ["0", "0.5", "1"])
@pytest.mark.parametrize("victim", ["model.onnx", "data"])
def test_a_source_that_is_overwritten_during_the_load_is_an_error(victim, share_left, cache_folder):
    (save_with_data if victim == "data" else onnx.save)(dense(1), "model.onnx")
    assert f'{victim}" has changed' in run_in_child(OVERWRITING_PASS, victim, share_left)
    assert not list(cache_folder.rglob("*.frl"))


def test_a_thread_that_blocks_signals_survives_an_overwritten_source():
    onnx.save(dense(1), "model.onnx")
    code = f"import signal\nsignal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGBUS])\n{OVERWRITING_PASS}"
    assert "has changed" in run_in_child(code, "model.onnx", "0")


@pytest.mark.parametrize("name", ["model.onnx", "moved.onnx"])
def test_a_copy_that_keeps_the_size_and_time_is_noticed_by_a_later_compile(name):
    onnx.save(parse(SCALED, w=np.float32([2])), "model.onnx")
    model, before = ferrule.load("model.onnx"), Path("model.onnx").stat()
    Path("model.onnx").rename(name)
    onnx.save(parse(SCALED, w=np.float32([3])), name)
    os.utime(name, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(ferrule.ModelError, match="has changed"):
        model.run({"x": [1, 2], "z": [0]})


OWN_BUS_ERROR = """
import mmap, resource
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
def fault(program=None, fetch=None, target=None):
    with open("own", "w+b") as file:
        file.truncate(4096)
        pages = mmap.mmap(file.fileno(), 0)
        file.truncate(0)
        pages[0]
if sys.argv[1] == "during":
    ferrule.register_pass("fault", fault, before="decompose")
ferrule.load("model.onnx")
fault()
"""


@pytest.mark.parametrize("when", ["during", "after"])
@pytest.mark.without_sanitizers("a sanitizer handles the signal itself")
def test_a_bus_error_of_the_programs_own_is_not_hidden(when):
    onnx.save(dense(1), "model.onnx")
    run_in_child(OWN_BUS_ERROR, when, status=-signal.SIGBUS)


@pytest.mark.parametrize("elsewhere", ["private", "model-2"])
def test_external_data_is_not_followed_out_of_the_folder(elsewhere):
    save_with_data(dense(1), "model/model.onnx")
    ferrule.load("model/model.onnx")
    Path(elsewhere).mkdir()
    Path("model/data").rename(f"{elsewhere}/data")
    Path("model/data").symlink_to(f"../{elsewhere}/data")
    with pytest.raises(ferrule.ModelError, match=f'link to ".*{elsewhere}/data", which is outside the model'):
        ferrule.load("model/model.onnx")


def test_external_data_is_not_followed_through_a_linked_folder():
    model = dense(1)
    save_with_data(model, "private/model.onnx")
    next(entry for entry in model.graph.initializer[0].external_data if entry.key == "location").value = "sub/data"
    Path("model").mkdir()
    Path("model/model.onnx").write_bytes(model.SerializeToString())
    Path("model/sub").symlink_to("../private")
    with pytest.raises(ferrule.ModelError, match="outside the model's folder"):
        ferrule.load("model/model.onnx")


def test_links_within_the_folder_and_to_the_whole_folder_are_followed():
    save_with_data(dense(1), "model/model.onnx")
    Path("model/store").mkdir()
    Path("model/data").rename("model/store/blob")
    Path("model/data").symlink_to("store/blob")
    Path("current").symlink_to("model")
    assert_array_equal(ferrule.load("current/model.onnx").run(ROW)["y"], 512)


def test_paddles_weights_are_not_followed_out_of_the_folder(tmp_path):
    (tmp_path / "model").mkdir()
    operations = [("matmul", {"X": "x", "Y": "w"}, "y", {})]
    path = paddle_files.save(tmp_path / "model/inference.json", {"x": [1, 2]}, {"w": np.eye(2, dtype="f")}, operations)
    path.with_suffix(".pdiparams").rename("private")
    path.with_suffix(".pdiparams").symlink_to("../private")
    with pytest.raises(ferrule.ModelError, match="outside the model's folder"):
        ferrule.load(path)


@pytest.mark.parametrize("path", ["model.onnx", "./data", "link.frl", "kernels.py"])
def test_save_never_replaces_a_source(path):
    save_with_data(dense(1), "model.onnx")
    Path("kernels.py").write_text("@T.elementwise('local::Twice')\ndef twice(x):\n    return x + x\n")
    Path("link.frl").symlink_to("model.onnx")
    before = Path(path).read_bytes()
    for _ in "a miss", "a hit":
        with pytest.raises(ferrule.InputError, match="the model"):
            ferrule.load("model.onnx", kernels=["kernels.py"]).save(path)
    assert Path(path).read_bytes() == before


@pytest.mark.parametrize("path", ["model.onnx", "data"])
def test_save_spares_the_sources_of_bytes_and_of_a_pickle(path):
    save_with_data(dense(1), "model.onnx")
    for model in ferrule.load(onnx.load("model.onnx")), pickle.loads(pickle.dumps(ferrule.load("model.onnx"))):
        with pytest.raises(ferrule.InputError, match=r"is no \.frl file"):
            model.save(path)


@pytest.mark.parametrize("name", ["model.frl", "model.bin"])
def test_save_replaces_an_empty_file_and_an_earlier_save(name):
    Path(name).touch()
    for weight in 1, 2:
        ferrule.load(dense(weight)).save(name)
    assert_array_equal(ferrule.load(name).run(ROW)["y"], 1024)


def test_a_dump_never_replaces_its_source(monkeypatch):
    Path("00-imported.py").write_text("def main(x: f32[n]):\n    y = neg(x)\n    return y\n")
    monkeypatch.setenv("FERRULE_DUMP", ".")
    with pytest.raises(ferrule.InputError, match="the model itself"):
        ferrule.load("00-imported.py")


def test_a_mapped_file_that_is_renamed_and_then_emptied_is_an_error():
    ferrule.load(dense(1)).save("model.frl")
    model = ferrule.load("model.frl", map_weights=True)
    Path("model.frl").rename("moved").write_bytes(b"")
    with pytest.raises(ferrule.ModelError, match="overwritten"):
        model.run(ROW)


def test_save_knows_a_source_that_has_been_renamed():
    onnx.save(dense(1), "model.onnx")
    model = ferrule.load("model.onnx")
    Path("model.onnx").rename("moved")
    with pytest.raises(ferrule.InputError, match="the model"):
        model.save("moved")


@pytest.mark.without_guard_pages("each weight has a guarded copy")
@pytest.mark.without_sanitizers("a sanitizer holds freed memory back")
def test_a_large_table_is_never_held_twice():
    table = np.arange(16 << 20, dtype=np.float32).reshape(-1, 1024)
    save_with_data(parse("g (int64[n] i) => (float[n, 1024] y) { y = Gather(w, i) }", w=table), "model.onnx")
    code = """
    def peak():
        return 1024 * int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
    ferrule.load(program("neg(x)"))
    before = peak()
    rows = ferrule.load("model.onnx", cache=False).run({"i": [0, 9000, 16383]})["y"]
    assert rows[:, -1].tolist() == [1023, 9001 * 1024 - 1, 2**24 - 1]
    print(peak() - before)
    """
    assert int(run_in_child(code)) < 1.4 * table.nbytes
