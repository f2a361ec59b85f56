"""The C library against ONNX Runtime's own headers and library."""

import os
import subprocess
from pathlib import Path

import onnx
import pytest
from command import NATIVE

from bench.drop_in.native import build_for_onnxruntime
from bench.sources import onnxruntime_headers

HERE = Path(__file__).parent
MODELS = {
    "tensors": """main (float[rows, 2] x, float[2] w) => (float[rows, 2] sum, float[rows, 2] negated)
        <float[2] w = {10, 20}> {
        sum = Add(x, w)
        negated = Neg(x)
    }""",
    "strings": """main (string[n] x) => (string[n] y) <string end = {"!"}> { y = StringConcat(x, end) }""",
    "sequences": """main (seq(float[?]) x) => (seq(float[?]) y) <float[1] last = {9}> {
        y = SequenceInsert(x, last)
    }""",
    "maps": """main (map(string, float[]) x) => (seq(map(int64, float[])) y) {
        row = ai.onnx.ml.DictVectorizer<string_vocabulary = ["a", "b", "c"]>(x)
        y = ai.onnx.ml.ZipMap<classlabels_int64s = [3, 4, 5]>(row)
    }""",
    "loop": """main (int64 x) => (float y) <float one = {1}> {
        y = Loop(x, "", one) <body = trip (int64 i, bool go, float a) => (bool on, float b) {
            on = Identity(go)
            b = Neg(a)
        }>
    }""",
}
HEADER = """<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3], producer_name: "maker", model_version: 7,
    metadata_props: ["alphabet": "abc"]>"""


def test_the_table_is_as_the_real_header_has_it():
    includes = [f"-I{onnxruntime_headers()}", f"-I{HERE.parents[1] / 'src'}"]
    subprocess.run(["c++", "-std=c++20", "-fsyntax-only", *includes, HERE / "onnxruntime_slots.cpp"], check=True)


@pytest.mark.parametrize("flags", [[], ["-fsanitize=address,undefined", "-g"]], ids=["plain", "sanitized"])
def test_a_program_linked_to_the_real_library_sees_the_same(tmp_path, flags):
    for name, text in MODELS.items():
        onnx.save(onnx.parser.parse_model(HEADER + text), tmp_path / f"{name}.onnx")
    program = build_for_onnxruntime(HERE / "onnxruntime_client.cpp", tmp_path, *flags)

    # The real library's own leaks are not under test.
    theirs = subprocess.run(
        [program, tmp_path], capture_output=True, text=True, env=os.environ | {"ASAN_OPTIONS": "detect_leaks=0"}
    )
    ours = subprocess.run(
        [*NATIVE, "exec", "--verbose", "--cache", "false", "--", program, tmp_path], capture_output=True, text=True
    )
    assert (theirs.returncode, ours.returncode) == (0, 0), theirs.stderr + ours.stderr
    assert ours.stdout == theirs.stdout
    events = [line.split()[:2] for line in ours.stderr.splitlines()]
    assert events == [["ferrule:", "loaded"], ["ferrule:", "ran"]] * (len(MODELS) + 1)
