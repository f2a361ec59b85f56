"""libferrule_runtime and libferrule as files. tests/cpp has the tests of their functions."""

import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from c_runtime import BUILD, EXAMPLES, SHARED, STATIC, build_example, run_example
from numpy.testing import assert_array_equal
from onnx_text import parse

import ferrule

COMMAND = Path(ferrule.__file__).with_name("ferrule")
NUMBERS = Path(__file__).parents[2] / "data" / "version1" / "numbers.frl"
WITH_A_PLUGIN = r"""
#include <ferrule/runtime.h>
#include <stdio.h>

int main(void) {
  FerruleModel* model;
  FerruleValue error;
  if (ferrule_model_load("model.frl", NULL, &model, &error) == FERRULE_OK) return 1;
  puts(ferrule_message(error));
  if (ferrule_load_plugin("running_max.so", NULL) || ferrule_model_load("model.frl", NULL, &model, NULL)) return 2;
  float x[] = {3, 1, 4};
  const FerruleTensor input = {"float32", 1, (int64_t[]){3}, x};
  FerruleBuffer output = {x, sizeof x};
  if (ferrule_model_run(model, &input, 1, &output, 1, NULL, NULL)) return 3;
  printf("%g %g %g\n", x[0], x[1], x[2]);
}"""

WITH_MAPS = r"""
#include <ferrule/runtime.h>
#include <stdio.h>

static FerruleValue item(FerruleValue list, size_t index) {
  const FerruleValue* items;
  size_t count;
  return ferrule_view_list(list, &items, &count) && index < count ? items[index] : (FerruleValue){0};
}

int main(void) {
  FerruleModel* model;
  if (ferrule_model_load("model.frl", NULL, &model, NULL)) return 1;
  const FerrulePort *x = ferrule_model_input(model, 0), *y = ferrule_model_output(model, 0);
  printf("%s %s %d, %s %s %d\n", x->key_dtype, x->dtype, x->is_sequence, y->key_dtype, y->dtype, y->is_sequence);

  FerruleValue parts[2], map, result;
  FerruleTensor keys = {"int64", 1, (int64_t[]){2}, (int64_t[]){7, 5}};
  FerruleTensor values = {"float32", 1, (int64_t[]){2}, (float[]){1.5, 2.5}};
  if (ferrule_make_tensor(&keys, NULL, NULL, &parts[0])) return 2;
  if (ferrule_make_tensor(&values, NULL, NULL, &parts[1])) return 2;
  if (ferrule_model_run_values(model, parts, 1, NULL, &result) != FERRULE_INPUT_ERROR) return 3;
  puts(ferrule_message(result));
  if (ferrule_make_list(parts, 2, &map) || ferrule_model_run_values(model, &map, 1, NULL, &result)) return 4;
  ferrule_model_free(model);
  map = item(item(result, 0), 0);
  if (!ferrule_view_tensor(item(map, 0), &keys) || !ferrule_view_tensor(item(map, 1), &values)) return 5;
  for (int i = 0; i < keys.shape[0]; ++i) printf("%d: %g\n", (int)((int64_t*)keys.data)[i], ((float*)values.data)[i]);
}"""


def output_of(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def declared_functions(*headers):
    text = "".join((Path(ferrule.get_include()) / "ferrule" / header).read_text() for header in headers)
    return set(re.findall(r"^FERRULE_API .*?(ferrule_\w+)\(", text, re.MULTILINE))


@pytest.mark.parametrize(("name", "headers"), [("libferrule_runtime.so.1", []), ("libferrule.so.1", ["compiler.h"])])
def test_a_library_has_a_versioned_name_and_exports_just_what_its_headers_declare(name, headers):
    assert re.search(rf"SONAME +{name}\n", output_of("objdump", "-p", BUILD / name))
    exported = output_of("nm", "-D", "--defined-only", "--format=just-symbols", BUILD / name).split()
    assert set(exported) == declared_functions("c_api.h", "cuda.h", "runtime.h", *headers)


@pytest.mark.without_sanitizers("a sanitizer adds code and a library")
def test_the_runtime_is_small_and_needs_only_the_standard_libraries(tmp_path):
    needed = set(re.findall(r"NEEDED +(\S+)\.so", output_of("objdump", "-p", SHARED)))
    assert {name for name in needed if not name.startswith("ld-linux")} <= {"libc", "libm", "libstdc++", "libgcc_s"}
    output_of("strip", SHARED, "-o", tmp_path / "stripped")
    assert (tmp_path / "stripped").stat().st_size < 1_000_000


@pytest.mark.parametrize("library", [SHARED, STATIC], ids=["shared", "static"])
@pytest.mark.without_sanitizers("plain cc cannot link an instrumented library")
def test_the_example_runs_a_model(tmp_path, library):
    inputs = [np.ones((2, 3), np.float32), np.ones((2, 2), np.float32), np.int64([1]), np.int64(0)]
    y, total, *_ = run_example(build_example(tmp_path, library), NUMBERS, inputs)
    assert_array_equal(y, np.float32([[20, 33], [20, 33]]), strict=True)
    assert_array_equal(total, [53, 53])


def test_the_plugin_that_compiled_a_model_also_serves_the_runtime(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = """<ir_version: 10, opset_import: ["": 21, "com.example": 1]>
        g (float[n] x) => (float[n] y) { y = com.example.RunningMax(x) }"""
    onnx.save(onnx.parser.parse_model(text), "model.onnx")
    Path("main.c").write_text(WITH_A_PLUGIN)
    cc = ["cc", "-I", ferrule.get_include()]
    output_of(*cc, "-shared", "-fPIC", EXAMPLES / "plugins" / "running_max.c", "-o", "running_max.so")
    output_of(*cc, "main.c", SHARED, f"-Wl,-rpath,{BUILD}", "-o", "main")
    report = output_of(COMMAND, "compile", "model.onnx", "-o", "model.frl", "--plugins", "running_max.so")
    (function,) = re.findall(r"needs the packed function (.*)", report)
    refusal, _help, result = output_of("./main").splitlines()
    assert f'no function is named "{function}"' in refusal
    assert result == "3 3 4"


@pytest.mark.without_sanitizers("plain cc cannot link an instrumented library")
def test_maps_go_in_and_out_as_lists_of_keys_and_values(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = """g (map(int64, float) x) => (seq(map(int64, float)) y) {
        row = ai.onnx.ml.DictVectorizer<int64_vocabulary = [5, 6, 7]>(x)
        y = ai.onnx.ml.ZipMap<classlabels_int64s = [50, 60, 70]>(row)
    }"""
    ferrule.load(parse(text)).save("model.frl")
    Path("main.c").write_text(WITH_MAPS)
    output_of("cc", "-I", ferrule.get_include(), "main.c", SHARED, f"-Wl,-rpath,{BUILD}", "-o", "main")
    ports, refusal, *entries = output_of("./main").splitlines()
    assert ports == "int64 float32 0, int64 float32 1"
    assert refusal == 'input "x": expected a list of keys and values for a map, got tensor'
    assert entries == ["50: 2.5", "60: 0", "70: 1.5"]
