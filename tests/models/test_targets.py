"""Code for other CPUs, run on emulators of them and compared with this machine's results.

The cases are those of the kernel and operator tests in tests/python, which are run once here and recorded.
"""

import os
import pickle
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from emulation import CPUS, ROOT, Job, compile_for, run_emulated, run_jobs

import ferrule

DIGITS = ROOT / "examples" / "digits" / "digits.onnx"
IMAGE = {"image": np.random.default_rng(0).random((3, 1, 16, 16), np.float32)}

LOW_PRECISION_SUITES = ["integer_kernels", "packed_weights", "quantised_graphs"]
SUITES = [
    *LOW_PRECISION_SUITES,
    "attention_kernel",
    "control_flow",
    "fusion",
    "library_operators",
    "normalisation",
    "product_kernels",
    "recurrent",
    "resampling",
    "vector_kernels",
    "windows",
]
# The last two differ from the first only in their dot products.
REPLAYS = {
    "cortex-a53": SUITES,
    "x86-64-v2": SUITES,
    "cascadelake": SUITES,
    "cortex-a76": LOW_PRECISION_SUITES,
    "neoverse-v1": LOW_PRECISION_SUITES,
}
NOT_REPLAYED = [
    "registered_function",  # The runner has no Python to call.
    "level_4_loses_little",  # Each target decides whether to round the input.
    "with_no_seed",
]
only_on_x86 = pytest.mark.skipif("x86-64-v2" not in CPUS, reason="it needs the runtime built for x86-64")


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    path = tmp_path_factory.mktemp("recordings") / "pickle"
    suites = [next(ROOT.glob(f"tests/python/*/test_{name}.py")) for name in SUITES]
    search_path = os.pathsep.join([str(Path(__file__).parent), *map(os.path.abspath, sys.path)])
    command = [sys.executable, "-m", "pytest", "-q", "-p", "emulation.recording", f"--record-to={path}", *suites]
    command += ["-k", f"not ({' or '.join(NOT_REPLAYED)})"]
    subprocess.run(command, cwd=ROOT, env=os.environ | {"PYTHONPATH": search_path}, check=True)
    return pickle.loads(path.read_bytes())


def assert_agrees(actual, expected):
    if isinstance(expected, ferrule.Error):
        assert type(actual) is type(expected), actual
    elif isinstance(actual, Exception):
        raise AssertionError(actual)
    elif isinstance(expected, dict):
        assert list(actual) == list(expected)
        assert_agrees(list(actual.values()), list(expected.values()))
    elif isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_agrees(*pair)
    elif expected is None:
        assert actual is None
    elif "float" in expected.dtype.name:
        # Sums in another order differ by a few roundings of their terms, which the largest result stands for.
        assert actual.dtype == expected.dtype
        tolerance = {8: 1e-12, 4: 1e-4}.get(expected.itemsize, 1e-2)
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        largest = np.abs(expected[np.isfinite(expected)]).max(initial=1)
        np.testing.assert_allclose(actual, expected, 0, tolerance * largest, strict=True)
    else:
        assert (actual.shape, actual.tolist()) == (expected.shape, expected.tolist())


def is_beyond_bochs(recording, target, folder):
    """Bochs 2.7 takes a gather or scatter whose indices are in a register above 15 for an illegal instruction."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FERRULE_DUMP", str(folder))
        compile_for(target, recording.source, recording.samples, **recording.options)
    gather = re.compile(r"(gather\w+\s+|scatter\w+\s+\S+ )\S*,%[xyz]mm(1[6-9]|[23]\d)\b")
    return any(gather.search(path.read_text()) for path in folder.glob("*.s"))


@pytest.mark.parametrize("target", [target for target in REPLAYS if target in CPUS])
def test_recorded_runs_agree(recordings, target, tmp_path_factory):
    recordings = [r for r in recordings if any(f"test_{suite}.py" in r.test for suite in REPLAYS[target])]
    assert recordings
    jobs = [Job(compile_for(target, r.source, r.samples, **r.options), r.feeds, threads=2) for r in recordings]
    failures = []
    for recording, results in zip(recordings, run_jobs(CPUS[target], jobs), strict=True):
        is_illegal = CPUS[target] == "bochs" and str(results[0]) == f"the runner ended with {signal.SIGILL.value}"
        if is_illegal and is_beyond_bochs(recording, target, tmp_path_factory.mktemp("dump")):
            continue
        try:
            assert_agrees(results, recording.results)
        except AssertionError as failure:
            failures.append(f"{recording.test}: {failure}")
    assert not failures, "\n\n".join(failures)


@pytest.mark.parametrize("target", [target for target in CPUS if target not in REPLAYS])
def test_a_whole_model(target):
    assert_agrees(run_emulated(DIGITS, [IMAGE], target), [ferrule.load(DIGITS).run(IMAGE)])


@pytest.mark.parametrize("name", ["numbers", "values"])
def test_the_arm_code_of_version_1_files(name):
    numbers = {"x": np.float32([[1, 2, 3], [-4, 5, 0]]), "shift": np.float32([[1, -2], [3, 0]]), "trips": np.array(2)}
    values = {"names": np.array(["Zoë", ""], object), "items": [np.float32([1, 2])]}
    feeds = {
        "numbers": [
            numbers | {"axes": np.int64([0])},
            numbers | {"axes": np.int64([1])},
            numbers | {"axes": np.int64([1]), "bias": np.float32([100, 0])},
        ],
        "values": [values | {"maybe": None}, values | {"maybe": np.float32([1, 2])}],
    }[name]
    path = ROOT / "tests" / "data" / "version1" / f"{name}.frl"
    (results,) = run_jobs("cortex-a53", [Job(path.read_bytes(), feeds)])
    assert_agrees(results, [ferrule.load(path).run(feed) for feed in feeds])


@pytest.mark.parametrize(
    ("target", "cpu", "words"),
    [
        ("cortex-a76", "cortex-a53", "lacks: dotprod\n"),
        ("neoverse-v1", "cortex-a76", "lacks: bf16\n"),
        ("x86-64-v2", "cortex-a53", "needs an x86_64 CPU"),
        pytest.param("x86-64-v2", "core2duo", "lacks: sse4.1, sse4.2, popcnt\n", marks=only_on_x86),
        pytest.param(
            "x86-64-v3", "SandyBridge", "lacks: avx2, fma, f16c, bmi, bmi2, lzcnt, movbe\n", marks=only_on_x86
        ),
        pytest.param("x86-64-v3", "Haswell,-xsave", "lacks: avx, avx2, fma, f16c, xsave\n", marks=only_on_x86),
        pytest.param("alderlake", "Haswell", "lacks: avxvnni\n", marks=only_on_x86),
        pytest.param("znver4", "bochs", "lacks: avx512bf16\n", marks=only_on_x86),
    ],
)
def test_missing_features_are_named(target, cpu, words):
    with pytest.raises(ferrule.UnsupportedError, match=words):
        run_emulated(DIGITS, [IMAGE], target, cpu=cpu)


@only_on_x86
def test_each_cpu_picks_its_own_code_from_one_file():
    """Tiles decide the order of sums, and x86-64-v2 has no fused multiply-add, so the bits tell the code apart."""
    targets = ["x86-64-v2", "x86-64-v3", "x86-64-v4", "armv8-a"]
    files = [compile_for(",".join(targets), DIGITS), *(compile_for(target, DIGITS) for target in targets)]
    bits = {}
    for place, target in enumerate(targets, 1):
        (picked,), (own,) = run_jobs(CPUS[target], [Job(files[0], [IMAGE]), Job(files[place], [IMAGE])])
        bits[target] = own["probabilities"].tobytes()
        assert picked["probabilities"].tobytes() == bits[target]
    assert bits["x86-64-v2"] != bits["x86-64-v3"]
