"""What the loader makes of old, new and damaged .frl files."""

from pathlib import Path

import numpy as np
import pytest
from command import cli
from frl_editing import HEADER, decode, encode, put_together, take_apart, with_builds
from numpy.testing import assert_allclose, assert_array_equal
from onnx_text import parse

import ferrule

VERSION1 = Path(__file__).parents[2] / "data" / "version1"
FILE = (VERSION1 / "numbers.frl").read_bytes()
X = np.arange(15, dtype=np.float32).reshape(5, 3)
SHIFT = np.linspace(-40, 40, 10, dtype=np.float32).reshape(5, 2)
SCALING = parse("scale (float[n, 3] x) => (float[n, 3] y) { y = Mul(x, factors) }", factors=X[1])


def check_numbers(model, axis=0, **bias):
    outputs = model.run({"x": X, "shift": SHIFT, "axes": [axis], "trips": 2, **bias})
    y = X @ np.float32([[1, 2], [3, 4], [5, 6]]) + SHIFT + bias.get("bias", [10, 20])
    assert_allclose(outputs["y"], y, rtol=1e-6)
    assert_allclose(outputs["total"], y.sum(axis), rtol=1e-6)
    assert_array_equal(outputs["best"], y.argmax(1, keepdims=True))
    assert_allclose(outputs["turned"], np.arctan(np.arctan(SHIFT)), rtol=1e-6)


def with_field(number, value):
    return with_builds(FILE, lambda builds: [build + encode((number, value)) for build in builds])


def test_version_1_runs_numbers():
    model = ferrule.load(VERSION1 / "numbers.frl")
    assert [(port.name, port.shape) for port in model.inputs[:2]] == [("x", ("n", 3)), ("shift", ("n", 2))]
    assert model.metadata == {"labels": "cat,dog", "format": "1"}
    check_numbers(model, 0)
    check_numbers(model, 1)
    check_numbers(model, 1, bias=np.float32([100, 0]))


def test_version_1_runs_strings_sequences_and_optionals():
    model = ferrule.load(VERSION1 / "values.frl")
    for maybe in None, np.float32([1, 2]):
        outputs = model.run({"names": ["Zoë", ""], "items": [np.float32([1, 2])], "maybe": maybe})
        assert outputs["greetings"].tolist() == ["hello, Zoë", "hello, "]
        assert [item.tolist() for item in outputs["more"]] == [[1, 2], [7]]
        assert outputs["has"] == (maybe is not None)


def test_a_file_is_written_as_the_format_says(tmp_path):
    ferrule.load(FILE).save(tmp_path / "again.frl")
    for file in FILE, (tmp_path / "again.frl").read_bytes():
        assert put_together(*take_apart(file)) == file


def test_a_truncated_file_is_refused():
    for size in 8, 20, 64, 100, len(FILE) // 2, len(FILE) - 1:
        with pytest.raises(ferrule.ModelError, match=f"truncated: it has {size} bytes"):
            ferrule.load(FILE[:size])


def test_damage_to_any_byte_before_the_weights_is_refused(tmp_path):
    end = len(FILE) - len(take_apart(FILE)[1])
    for place in [*range(HEADER.size), *range(HEADER.size, end, 499), end - 1]:
        (tmp_path / "damaged.frl").write_bytes(FILE[:place] + bytes([FILE[place] ^ 4]) + FILE[place + 1 :])
        with pytest.raises(ferrule.Error, match="newer" if 8 <= place < 16 else r"damaged\.frl: .*damaged"):
            ferrule.load(tmp_path / "damaged.frl")


def test_every_library_function_that_a_version_1_file_may_call_is_still_there():
    names = (VERSION1 / "library.txt").read_text().split()
    assert names
    assert set(names) <= set(ferrule.list_funcs())


def test_the_tree_walk_that_only_version_1_calls():
    # One split: feature 1 <= the first value, which is true for NaN, leads to leaf 0 and otherwise to leaf 1.
    split = np.int64([1, 0, 0, 1, 1, ~0, ~1])
    x = np.float64([[9, 0.5], [9, 0.6], [9, np.nan]])
    leaves = ferrule.get_func("library.find_leaves")(x, np.int64([0]), split, np.float64([0.5]))
    assert np.asarray(leaves).tolist() == [[0], [1], [0]]


@pytest.mark.parametrize(
    "file",
    [
        FILE[:8] + b"\x02" + FILE[9:],
        with_field(63, b"something essential"),
        with_field(3, 1000),
        with_field(9, encode((2, 200))),
        with_field(12, b"library.yet_to_be_written"),
    ],
    ids=["version", "field", "services", "element type", "library function"],
)
def test_what_only_a_later_release_understands_is_refused(file):
    with pytest.raises(ferrule.UnsupportedError, match=r"newer Ferrule.*\n help: upgrade"):
        ferrule.load(file)


def test_optional_fields_and_builds_for_new_devices_are_passed_over():
    check_numbers(ferrule.load(with_field(64, b"a note")))
    gpu = encode((20, b"PTX"))
    check_numbers(ferrule.load(with_builds(FILE, lambda builds: [gpu, *builds, gpu])))


def built_for(target, path):
    """The file, and the fields of each of its builds."""
    path.with_suffix(".onnx").write_bytes(SCALING.SerializeToString())
    cli("compile", path.with_suffix(".onnx"), "--target", target, "-o", path)
    found = []
    with_builds(path.read_bytes(), lambda builds: found.extend(dict(decode(build)) for build in builds) or builds)
    return path.read_bytes(), found


def test_a_runtime_from_before_gpus_reads_a_build_for_a_cpu_and_passes_over_one_for_a_gpu(tmp_path):
    services_before, fields_before = 15, 13
    _, (for_gpu, for_cpu) = built_for("cuda,host", tmp_path / "model.frl")
    assert 0 < for_cpu[3] <= services_before
    assert max(number for number in for_cpu if number < 64) == fields_before  # It ignores the others.
    assert for_gpu[3] > services_before
    assert b".entry" in for_gpu[15]


def test_a_build_claims_the_later_services_that_its_code_calls(tmp_path):
    expect_output = 25
    ferrule.load(b"def main(x: f32[n]):\n    y = neg(x)\n    z = abs(x)\n    return y, z\n").save(
        tmp_path / "model.frl"
    )
    ferrule.load(tmp_path / "model.frl").save(tmp_path / "again.frl")
    found = []
    with_builds((tmp_path / "again.frl").read_bytes(), lambda builds: found.extend(map(decode, builds)) or builds)
    assert [dict(build)[3] for build in found] == [expect_output + 1]


def test_a_damaged_description_of_the_gpus_part_is_refused(tmp_path):
    file, _ = built_for("cuda", tmp_path / "model.frl")
    for field in (14, 99), (15, encode((1, b"name"))), (15, encode((1, b"na\0me"), (2, b"PTX"))):
        with pytest.raises(ferrule.ModelError, match="GPU makes no sense"):
            ferrule.load(with_builds(file, lambda builds, field=field: [builds[0] + encode(field)]))
    for field in (14, 0), (15, encode((1, b"name"), (2, b"PTX"))):
        with pytest.raises(ferrule.ModelError, match="GPU makes no sense"):
            ferrule.load(with_field(*field))


def test_a_cpu_feature_that_this_machine_lacks_is_named():
    def needing_more(builds):
        triples = b"x86_64-unknown-linux-gnu", b"aarch64-unknown-linux-gnu"
        return [builds[0] + encode((1, encode((1, b"future"), (2, triple), (3, b"+avx9000")))) for triple in triples]

    with pytest.raises(ferrule.UnsupportedError, match="avx9000"):
        ferrule.load(with_builds(FILE, needing_more))


@pytest.mark.parametrize(
    ("number", "value"),
    [
        (5, encode((1, 64), (2, 2**64 - 1))),
        (5, encode((1, 2**40))),
        (5, encode((3, encode((1, 25), (2, 2**32), (2, 2**32))))),
        (6, b""),
        (7, encode((1, encode((1, 99))))),
        (7, encode((2, encode((2, 7))))),
        (7, encode((3, encode((2, encode((1, 6), (2, 3), (3, bytes(16)))))))),
        (8, 99),
        (9, b""),
        (11, encode((2, 10**6))),
        (67, encode((1, 99), (2, 1), (3, 1), (4, 1), (5, 1), (6, 1), (7, 2))),
        (67, encode((1, 0), (2, 2**63), (3, 2), (4, 1), (5, 4), (6, 1), (7, 2))),
        (67, encode((1, 0), (2, 1), (3, 1), (4, 1), (5, 1), (6, 0), (7, 2))),
        (2, 5),
        (11, b"\x0a\x7f"),
    ],
)
def test_a_description_that_makes_no_sense_is_refused_whatever_its_checksum(number, value):
    with pytest.raises(ferrule.ModelError, match="damaged"):
        ferrule.load(with_field(number, value))
