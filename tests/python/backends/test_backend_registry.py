"""Registering and finding backends and their converters, and the guide's examples."""

import os
import re
from pathlib import Path

import numpy as np
import pytest
from command import EXAMPLES, NATIVE, PYTHON, build, command
from numpy.testing import assert_array_equal
from offloading import (
    CHAIN,
    CHAIN_OPS,
    REPOSITORY,
    check_against_native,
    fail,
    graph,
    groups,
    load,
    placed,
    reasons,
    sample,
)
from toy_backend import Toy

import ferrule

pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.usefixtures("forget_backends")]


# The registry


def chosen_range(version, ranges):
    backend = Toy("toy", "", version=version).backend
    for versions in ranges:
        backend.converter("sin", versions=versions)(lambda network, node, versions=versions: f"chose [{versions}]")
    return reasons(load(graph("y = Sin(x)")))["y"]


@pytest.mark.parametrize(
    ("versions", "inside", "outside"),
    [
        (">=8.2,<10", ["8.2", "9.99.1.7"], ["8.1.9", "10"]),
        (" > 8.2 , <= 9 ", ["8.2.0.1", "9.0.0"], ["8.2", "9.0.0.1"]),
        ("8.x", ["8", "8.10.3"], ["7.9", "9", "80"]),
        ("8.6.x", ["8.6", "8.6.1.6"], ["8.5.9", "8.60"]),
        ("==3.1", ["3.1.0.0", "3.1rc1", "3.1.dev0", "3.1.0.a0"], ["3.1.1", "3.10"]),
        ("==2026.4.1-beta", ["2026.4.1-19140-abc-releases/2026/4", "2026.4.1+cpu"], ["2026.4"]),
        ("trt_version_ge=8.2", ["8.2", "10.1"], ["8.1"]),
        ("trt_version_le=7.1", ["7.1", "6"], ["7.1.3"]),
        (None, ["0", "99.9"], []),
    ],
)
def test_which_versions_a_range_holds(versions, inside, outside):
    for version in inside:
        assert chosen_range(version, [versions]) == f"toy: chose [{versions}]"
    for version in outside:
        assert f"version {version} is installed" in chosen_range(version, [versions])


@pytest.mark.parametrize(
    ("version", "winner"),
    [("7", "<8"), ("8.1", "8.x"), ("8.6.1", "8.6.x"), ("8.7", ">=8.6"), ("11", ">=8.6")],
)
def test_the_highest_lower_bound_wins_and_then_the_lowest_upper_bound(version, winner):
    ranges = ["", "<8", ">=8,<10", "8.x", ">=8.6", "8.6.x"]
    for order in (ranges, ranges[::-1]):
        assert chosen_range(version, order) == f"toy: chose [{winner}]"


def test_a_version_that_no_range_holds_is_reported_with_those_on_offer():
    assert chosen_range("7.2.1-rc", ["8.x", ">=10"]) == (
        'toy: version 7.2.1-rc is installed, and the converters of sin are for "8.x", ">=10"'
    )


@pytest.mark.parametrize(
    "versions",
    [
        *["8", "x", ">=", ">=a", ">=8.", ">=8..1", ">=8.x", "8.x.1", "1.2.3.4.x", ">=1.2.3.4.5", ">=8,", ">=8 <9"],
        *["=8", ">=8x", "==8.x.x", ">=-1", ">=9,<8", ">=8,<8", "<0", "trt_version_gt=8", ">=99999999999999999999"],
    ],
)
def test_a_malformed_or_empty_range_is_refused_when_it_is_registered(versions):
    with pytest.raises(ferrule.InputError, match=re.escape(f'the version range "{versions}"')):
        Toy("toy", "").backend.converter("sin", versions=versions)(fail)


@pytest.mark.parametrize(
    ("first", "second"),
    [("8.x", "8.x"), ("8.x", "<9.0,>=8"), (">=8.2", "trt_version_ge=8.2.0"), (None, ""), ("==3.1", ">=3.1,<=3.1")],
)
def test_an_identical_range_is_refused_however_it_is_spelt(first, second):
    backend = Toy("toy", "").backend
    backend.converter("sin", "cos", versions=first)(fail)
    backend.converter("tanh", versions=second)(fail)
    with pytest.raises(ferrule.InputError, match="already has a converter of cos"):
        backend.converter("cos", versions=second)(fail)


def test_a_converter_for_an_operator_of_the_file_is_told_what_arrives_instead():
    with pytest.raises(ferrule.InputError, match='a Relu, say, arrives as "max"'):
        Toy("toy", "Relu")


def test_mistakes_in_registering():
    backend = ferrule.Backend("toy", "1", fail)
    for mistake, message in [
        (lambda: ferrule.Backend("toy", "2", fail), "backend.toy"),
        (lambda: ferrule.Backend("native", "1", fail), "cannot be named"),
        (lambda: ferrule.Backend("../toy", "1", fail), "cannot be named"),
        (lambda: ferrule.Backend("other", "new", fail), "is not a version"),
        (lambda: ferrule.Backend("other", "1", None), "expected a function"),
        (lambda: backend.converter("Softmax")(fail), 'no operator named "Softmax"'),
        (lambda: backend.converter(fail), "needs the names of its operators"),
    ]:
        with pytest.raises(ferrule.InputError, match=message):
            mistake()


# Finding backends


def test_a_backend_is_loaded_from_its_file_only_when_asked_for(tmp_path, monkeypatch):
    (tmp_path / "lazy.py").write_text(f"import toy_backend\ntoy_backend.Toy('lazy', '{CHAIN_OPS}', version='4.5-x')")
    (tmp_path / "openvino.py").write_text("import no_such_library")
    monkeypatch.setenv("FERRULE_BACKEND_PATH", f"{tmp_path / 'absent'}{os.pathsep}{tmp_path}")
    load(graph(CHAIN), backends=[])
    assert ferrule.get_func("backend.lazy") is None
    assert placed(load(graph(CHAIN), backends=["lazy"]))["y"] == "lazy"
    with pytest.raises(ferrule.InputError, match=r'no backend named "lazzy".*lazy'):
        load(graph(CHAIN), backends=["lazzy"])

    listed = command(*PYTHON, "list", "backends", path=[Path(__file__).parents[1]])
    assert re.search(r"^lazy +4\.5-x$", listed, re.MULTILINE)
    assert re.search(r"^openvino +unavailable: .*no_such_library.*\n help: pip install openvino", listed, re.MULTILINE)


@pytest.mark.parametrize(("name", "help_text"), [("onednn", "libdnnl-dev"), ("openvino", "pip install openvino")])
def test_asking_for_a_missing_library_says_how_to_install_it(tmp_path, monkeypatch, name, help_text):
    (tmp_path / f"{name}.so").write_text("It cannot be loaded.")
    monkeypatch.setenv("FERRULE_BACKEND_PATH", str(tmp_path))
    error = command(*NATIVE, "run", REPOSITORY / "examples/digits/digits.onnx", "--backends", name, status=1)
    assert f'the backend "{name}" is not installed' in error and help_text in error


# The examples


def test_the_guide_quotes_its_examples():
    guide = (REPOSITORY / "docs/write-a-backend.md").read_text()
    for language, example in [("python", "numpy_backend.py"), ("cpp", "negate_backend.cpp")]:
        blocks = re.findall(rf"```{language}\n(.*?)```", guide, re.DOTALL)
        assert blocks and all(block in (EXAMPLES / example).read_text() for block in blocks)


def test_the_python_example():
    source = graph(
        "a = Gemm(x, w, c) b = Relu(a) t = Transpose(b) r = Reshape(t, minus) y = Tanh(r)",
        outputs="float[k] y",
        w=sample(3, 4),
        c=sample(4),
        minus=np.int64([-1]),
    )
    model = load(source, plugins=[EXAMPLES / "numpy_backend.py"], backends=["numpy"], strict=True)
    for rows in (2, 5, 2):
        check_against_native(model, source, x=sample(rows, 3))
    assert (groups(model), model.report()["engine_builds"]) == ([["a", "b", "t", "r", "y"]], 2)


def test_the_guides_command_says_what_ran_where(monkeypatch):
    monkeypatch.chdir(REPOSITORY)
    [line] = re.findall(r"^python -m ferrule (.*)$", Path("docs/write-a-backend.md").read_text(), re.MULTILINE)
    shown = command(*PYTHON, *line.split())
    assert "numpy: 4 of 9 nodes, 4.1% of the arithmetic" in shown
    assert "native (numpy: no converter for conv)" in shown
    assert re.search(r'^  Gemm ".*": numpy$', shown, re.MULTILINE)


def test_the_cpp_example(tmp_path):
    plugin = build(tmp_path, "negate.cpp", (EXAMPLES / "negate_backend.cpp").read_text())
    source = graph("a = Neg(x) b = Neg(a) y = Neg(b)", outputs="float[n, 3] y, float[n, 3] b")
    model = load(source, plugins=[plugin], backends=["negate"], strict=True, passes=[])
    outputs = model.run({"x": sample(2, 3)})
    assert_array_equal(outputs["y"], -sample(2, 3))
    assert_array_equal(outputs["b"], sample(2, 3))
    assert re.search(r"^negate +1\.0$", command(*NATIVE, "list", "backends", "--plugins", plugin), re.MULTILINE)
