"""`ferrule exec` and `install()` reach a program and all that it starts."""

import ast
import os
import shutil
import signal
import subprocess
import sys
import venv
from pathlib import Path

import numpy as np
import pytest
from command import NATIVE, PACKAGE, PYTHON
from onnx_text import parse
from session_models import NEGATE

from ferrule.onnxruntime import __version__ as served_release

RUN = """
import numpy, onnxruntime
def run(path="negate.onnx"):
    return onnxruntime.InferenceSession(path).run(None, {"x": numpy.ones(2, "f")})[0].tolist(), onnxruntime.__name__
"""
ANSWER = "([-1.0, -1.0], 'ferrule.onnxruntime')\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("negate.onnx").write_bytes(NEGATE)


def run(*words, status=0, **variables):
    environment = {**os.environ, "PYTHONPATH": str(PACKAGE.parent), **variables}
    result = subprocess.run(words, capture_output=True, text=True, timeout=300, env=environment)
    assert result.returncode == status, result.stderr
    return result


def run_python(script, *flags, python=sys.executable, **options):
    Path("script.py").write_text(script)
    return run(*NATIVE, "exec", *flags, "--", python, "script.py", **options)


@pytest.mark.parametrize("ferrule", [NATIVE, PYTHON], ids=["native", "python"])
def test_the_command_takes_the_place_of_exec(ferrule):
    assert (
        run(*ferrule, "exec", "--", "printf", "%s|", "a b", "--verbose", "--", "", "[1,2]").stdout
        == "a b|--verbose|--||[1,2]|"
    )
    assert run(*ferrule, "exec", "printf", "%s|", "--help", "run").stdout == "--help|run|"
    run(*ferrule, "exec", "--", "sh", "-c", "exit 7", status=7)
    run(*ferrule, "exec", "--", "sh", "-c", "kill -TERM $$", status=-signal.SIGTERM)
    assert "absent" in run(*ferrule, "exec", "--", "absent", status=127).stderr
    run(*ferrule, "exec", "--", "./negate.onnx", status=126)
    assert "--threads" in run(*ferrule, "exec", "--threads", "x", "--", "true", status=2).stderr
    ignored = ["grep", "SigIgn", "/proc/self/status"]
    assert run(*ferrule, "exec", "--", *ignored).stdout == run(*ignored).stdout


def test_verbose_says_which_models_ran():
    result = run_python(RUN + "print(run())", "--verbose")
    path = Path("negate.onnx").absolute()
    assert (result.stdout, result.stderr) == (ANSWER, f"ferrule: loaded {path}\nferrule: ran {path}\n")
    assert run_python(RUN + "print(run())").stderr == ""


def test_options_reach_a_program_that_changes_its_folder():
    Path("two.onnx").write_bytes(parse("g (float[2] x) => (float[2] y) { t = Neg(x) y = Abs(t) }").SerializeToString())
    script = RUN + "import os; os.mkdir('elsewhere'); os.chdir('elsewhere'); print(run('../two.onnx'))"
    assert run_python(script, "--fetch", "t", "--cache", "kept").stdout == ANSWER
    assert any(Path("kept").iterdir())


@pytest.mark.parametrize("method", ["spawn", "forkserver", "fork"])
@pytest.mark.parametrize("way", ["exec", "install"])
def test_workers_get_ferrule(way, method):
    Path("work.py").write_text(RUN)
    Path("script.py").write_text(f"""
import multiprocessing
if __name__ == "__main__":
    {"import ferrule.onnxruntime; ferrule.onnxruntime.install()" if way == "install" else ""}
    import work
    with multiprocessing.get_context({method!r}).Pool(1) as pool:
        print(pool.apply(work.run))
""")
    assert run(*([*NATIVE, "exec", "--"] if way == "exec" else []), sys.executable, "script.py").stdout == ANSWER


@pytest.mark.parametrize("before", ["", "import onnxruntime", "import sys; sys.modules['onnxruntime'] = None"])
def test_install_takes_over_the_import(before):
    script = f"""{before}
import importlib.util, ferrule.onnxruntime
ferrule.onnxruntime.install()
from onnxruntime import InferenceSession
assert InferenceSession is ferrule.onnxruntime.InferenceSession
from onnxruntime.capi.onnxruntime_pybind11_state import Fail
assert Fail is ferrule.onnxruntime.capi._pybind_state.Fail
assert importlib.util.find_spec("onnxruntime")
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)


def test_another_sitecustomize_still_runs_and_nothing_is_loaded_early(tmp_path):
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text("print('theirs')")
    script = "import sys, importlib.util; assert importlib.util.find_spec('onnxruntime'); print('numpy' in sys.modules)"
    assert run_python(script, PYTHONPATH=str(tmp_path / "site")).stdout == "theirs\nFalse\n"


@pytest.mark.parametrize("theirs_first", [False, True])
def test_a_sitecustomize_that_runs_the_one_it_hides_runs_once(tmp_path, theirs_first):
    for folder in ("agent", "last"):
        Path(folder).mkdir()
    Path("last/sitecustomize.py").write_text("print('last')")
    Path("agent/sitecustomize.py").write_text("""
import importlib.machinery, importlib.util, os, sys
others = [place for place in sys.path if place != os.path.dirname(__file__)]
spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
spec.loader.exec_module(importlib.util.module_from_spec(spec))
print("agent")
""")
    places = [tmp_path / "agent", tmp_path / "last"]
    places.insert(1 if theirs_first else 0, PACKAGE / "_startup")
    result = run(sys.executable, "-c", RUN + "print(run())", PYTHONPATH=os.pathsep.join(map(str, places)))
    assert (result.stdout, result.stderr) == ("last\nagent\n" + ANSWER, "")


@pytest.mark.parametrize("change", [["PYTHONPATH=lib"], ["-u", "PYTHONPATH"]], ids=["set", "unset"])
def test_a_python_that_is_given_another_path_is_reached(change):
    script = RUN + "import os; print(run(), os.environ['PYTHONPATH'].split(':')[1:])"
    result = run(*NATIVE, "exec", "--", "env", *change, sys.executable, "-c", script)
    assert (result.stdout, result.stderr) == (f"{ANSWER.strip()} {['lib'] if len(change) == 1 else []}\n", "")


def test_the_start_up_code_is_fit_for_an_older_python():
    files = (PACKAGE / "_startup").glob("*.py")
    for tree in (ast.parse(file.read_text(), feature_version=(3, 8)) for file in files):
        used = {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
        assert not used & {"removeprefix", "removesuffix"}


def test_threads_that_import_at_once_all_get_the_package():
    script = """
import sys, threading, time
def look():
    while "ferrule" not in sys.modules:
        time.sleep(0.001)
    import onnxruntime
    print(onnxruntime.InferenceSession.__name__, onnxruntime.__spec__.name)
threading.Thread(target=look).start()
import onnxruntime
"""
    assert run_python(script).stdout == "InferenceSession ferrule.onnxruntime\n"


def test_a_python_that_cannot_load_ferrule_still_lists_its_packages():
    venv.create("bare")
    script = """
import sys
from importlib import machinery, metadata
metadata.entry_points()
del machinery.PathFinder.find_distributions  # Importing the package importlib_metadata does this.
print([each.name for each in metadata.distributions()], "ferrule" in sys.modules)
"""
    assert run_python(script, python="bare/bin/python").stdout == "['onnxruntime'] False\n"


def test_an_environment_with_neither_package_is_served(tmp_path):
    venv.create("bare")
    Path("only").mkdir()
    for path in Path(np.__file__).parents[1].glob("numpy*"):
        (tmp_path / "only" / path.name).symlink_to(path)
    Path("only/torch.py").write_text("def __getattr__(name): return f'torch.{name}'")
    script = (
        RUN
        + """
from importlib import metadata
print(run(), metadata.version("onnxruntime"), metadata.packages_distributions()["onnxruntime"])
print([*metadata.distributions(name="onnxruntime-gpu")], [*metadata.distributions(name="onnxruntime", path=["."])])
from onnxruntime.transformers.io_binding_helper import TypeHelper
for name, type in [("float", numpy.float32), ("double", numpy.float64), ("int64", numpy.int64), ("bool", numpy.bool_)]:
    assert TypeHelper.ort_type_to_numpy_type(f"tensor({name})") is type
    assert TypeHelper.ort_type_to_torch_type(f"tensor({name})") == f"torch.{numpy.dtype(type)}"
"""
    )
    result = run_python(script, python="bare/bin/python", PYTHONPATH=str(tmp_path / "only"))
    assert result.stdout == f"{ANSWER.strip()} {served_release} ['onnxruntime']\n[] []\n"


@pytest.mark.without_sanitizers("the real extension module is not built with them")
def test_the_real_packages_tools_work():
    weights = np.random.default_rng(0).normal(size=(64, 8)).astype(np.float32)
    model = parse("main (float[1, 64] x) => (float[1, 8] y) { y = MatMul(x, w) }", w=weights)
    del model.opset_import[1]
    Path("m.onnx").write_bytes(model.SerializeToString())
    script = """
import numpy, onnxruntime
from onnxruntime import quantization
from onnxruntime.capi._pybind_state import quantize_matmul_4bits

feed = {"x": numpy.linspace(-1, 1, 64, dtype="f")[None]}
class Reader(quantization.CalibrationDataReader):
    feeds = iter([feed])
    def get_next(self):
        return next(self.feeds, None)

quantization.quant_pre_process("m.onnx", "ready.onnx", skip_symbolic_shape=True)
quantization.quantize_static("ready.onnx", "static.onnx", Reader())
quantization.quantize_dynamic("m.onnx", "dynamic.onnx")
sessions = [onnxruntime.InferenceSession(f"{name}.onnx") for name in ("m", "static", "dynamic")]
exact, *others = (session.run(None, feed)[0] for session in sessions)
print([bool(0 < abs(other - exact).max() < 0.3) for other in others], onnxruntime.quantization.__name__)
"""
    result = run_python(script, "--verbose")
    assert result.stdout == "[True, True] onnxruntime.quantization\n"
    assert ("augmented_model.onnx" in result.stderr, "ferrule: warning" in result.stderr) == (True, False)


@pytest.mark.without_sanitizers("the real extension module is not built with them")
def test_the_tools_work_where_the_real_package_was_imported_first():
    script = """
import onnxruntime, ferrule.onnxruntime
ferrule.onnxruntime.install()
from onnxruntime.capi._pybind_state import quantize_matmul_4bits
"""
    run(sys.executable, "-c", script)


@pytest.mark.without_sanitizers("the real extension module is not built with them")
def test_a_python_that_cannot_be_reached_says_so():
    assert "run on ONNX Runtime" in run(*NATIVE, "exec", "--", sys.executable, "-I", "-c", "import onnxruntime").stderr


def compile_c(source, *flags):
    subprocess.run(["cc", "-x", "c", "-", "-x", "none", *flags], input=source, text=True, check=True)


PRINT_VERSION = """
#include <dlfcn.h>
#include <stdio.h>
struct Base { void* api; const char* (*version)(void); };
struct Base* OrtGetApiBase(void);
int main(void) { puts(%s->version()); }
"""
OTHER_ENGINE = """
static const char* version(void) { return "other"; }
static struct { void* api; const char* (*version)(void); } base = {0, version};
void* OrtGetApiBase(void) { return &base; }
"""


@pytest.mark.without_sanitizers("these programs are not built with them")
@pytest.mark.parametrize(
    ("name", "release", "way"),
    [
        ("libonnxruntime.so.1", "1.24.2", "linked"),
        ("libonnxruntime.so.1", "2.3.0", "linked"),
        ("libonnxruntime.so", "1.28.2", "linked"),
        ("libonnxruntime.so.1.17.1", "1.17.1", "linked"),
        ("libonnxruntime.so", "1.24.2", "opened"),
        ("libonnxruntime-1a2b3c4d.so.1.20.0", "1.20.0", "opened"),
    ],
)
def test_a_native_program_gets_ferrule_in_place_of_its_own_library(name, release, way):
    Path("versions").write_text(f"VERS_{release} {{ global: OrtGetApiBase; local: *; }};")
    compile_c(OTHER_ENGINE, "-shared", "-fPIC", f"-Wl,-soname,{name},--version-script=versions", "-o", name)
    opened = f'((struct Base* (*)(void))dlsym(dlopen("{name}", RTLD_NOW), "OrtGetApiBase"))()'
    source, libraries = ("OrtGetApiBase()", [name]) if way == "linked" else (opened, [])
    compile_c(PRINT_VERSION % source, *libraries, "-Wl,-rpath,$ORIGIN,--disable-new-dtags", "-o", "program")
    assert run("./program").stdout == "other\n"
    result = run(*NATIVE, "exec", "--", "./program")
    assert (result.stdout, result.stderr) == ("1.32.0\n", "")


@pytest.mark.without_sanitizers("these programs are not built with them")
@pytest.mark.parametrize("name", ["libonnxruntime.so.1", "libonnxruntime.so.1.17.1"])
def test_a_program_for_a_gpu_build_is_told_that_there_is_no_gpu(name):
    append = "void* OrtSessionOptionsAppendExecutionProvider_CUDA(void* options, int device)"
    compile_c(OTHER_ENGINE + append + " { return 0; }", "-shared", "-fPIC", f"-Wl,-soname,{name}", "-o", name)
    source = f"""
#include <stdio.h>
struct Api {{ void* create_status; int (*code)(void*); const char* (*message)(void*); }};
struct Base {{ struct Api* (*api)(int); }} *OrtGetApiBase(void);
{append};
int main(void) {{
  struct Api* api = OrtGetApiBase()->api(17);
  void* status = OrtSessionOptionsAppendExecutionProvider_CUDA(0, 0);
  printf("%d %s", api->code(status), api->message(status));
}}
"""
    compile_c(source, name, "-Wl,-rpath,$ORIGIN", "-o", "program")
    assert run(*NATIVE, "exec", "--", "./program").stdout.startswith("1 the provider CUDA is not available")


@pytest.mark.without_sanitizers("these programs are not built with them")
def test_other_libraries_are_still_found_from_their_caller():
    Path("lib").mkdir()
    compile_c(OTHER_ENGINE, "-shared", "-fPIC", "-o", "lib/libonnxruntime-genai.so")
    opened = '((struct Base* (*)(void))dlsym(dlopen("libonnxruntime-genai.so", RTLD_NOW), "OrtGetApiBase"))()'
    compile_c(PRINT_VERSION % opened, "-Wl,-rpath,$ORIGIN/lib,--enable-new-dtags", "-o", "program")
    assert run(*NATIVE, "exec", "--", "./program").stdout == "other\n"


def test_ferrule_may_be_installed_under_a_name_with_a_space():
    home = Path("my tools")
    (home / "_startup").mkdir(parents=True)
    for name in ("ferrule", "libferrule_onnxruntime.so"):
        shutil.copy(PACKAGE / name, home)
    result = run(home / "ferrule", "exec", "--", "cat", "/proc/self/maps")
    assert ("my tools/libferrule_onnxruntime.so" in result.stdout, result.stderr) == (True, "")
