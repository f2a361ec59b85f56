"""The GPU bundle, unpacked outside the checkout and run by a Python that has only PyTorch and NumPy."""

import json
import re
import shutil
import subprocess
import sys
import tarfile

import pytest

from bench.sources import EXPORT_REQUIREMENTS, ROOT, bare_pytorch_environment, pytorch_environment

# It runs the program that follows its five options, and reports as compute-sanitizer does, with one planted hazard.
SANITIZER = """#!/bin/sh
tool=$2
shift 10
"$@" || exit
case "$tool $*" in
  racecheck*cudnn*) echo "========= RACECHECK SUMMARY: 1 hazard displayed (0 errors, 1 warning)" ;;
  racecheck*) echo "========= RACECHECK SUMMARY: 0 hazards displayed (0 errors, 0 warnings)" ;;
  *) echo "========= ERROR SUMMARY: 0 errors" ;;
esac
"""

SAME_NETWORKS = """
import torch, torchvision, transformers
from bench.gpu import networks

def compare(definition, original, call, *inputs):
    theirs = original.state_dict().values()
    for source, destination in zip(definition.network.state_dict().values(), theirs, strict=True):
        assert source.shape == destination.shape
        destination.copy_(source)
    original.eval()
    torch.testing.assert_close(definition.network.eval()(*inputs), call(*inputs), rtol=1e-4, atol=1e-4)

torch.set_grad_enabled(False)
for name in ("resnet50", "mobilenet_v2"):
    original = torchvision.models.get_model(name)
    compare(getattr(networks, name)(small=False), original, original, torch.randn(1, 3, 224, 224))

sizes = dict(hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536)
bert = transformers.BertModel(transformers.BertConfig(**sizes), add_pooling_layer=False)
ids, mask = torch.randint(1000, 2000, (2, 5)), torch.tensor([[1, 1, 1, 1, 1], [1, 1, 0, 0, 0]])
compare(networks.DEFINITIONS["minilm"](False), bert, lambda *inputs: bert(*inputs)[0], ids, mask, ids % 2)
"""


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a folder")
    targets = ["ferrule_python_portable", "ferrule_cudnn", "cuda_emulator", "cuda_libraries"]
    subprocess.run(["cmake", "--build", ROOT / "build", "--target", *targets], check=True)
    subprocess.run([sys.executable, ROOT / "scripts" / "build_gpu_bundle.py", folder], check=True)
    (packed,) = folder.iterdir()
    assert packed.stat().st_size < 60e6
    with tarfile.open(packed) as archive:
        archive.extractall(folder)
    return folder / "ferrule-gpu"


@pytest.fixture
def run(bundle, tmp_path):
    """With nothing on PATH but the test's own folder."""

    def run(*arguments, status, python=None, **variables):
        command = [python or bare_pytorch_environment(), bundle / "run", *arguments]
        environment = {"PATH": str(tmp_path), "HOME": str(tmp_path)} | variables
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=900)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run


def outcomes(folder, stage):
    checks = json.loads((folder / "gpu-results.json").read_text())["checks"]
    return {check["name"]: check["passed"] for check in checks if check["stage"] == stage}


def test_its_binaries_need_no_llvm_and_no_newer_glibc_than_a_wheel(bundle):
    binaries = list((bundle / "build").rglob("*.so*"))
    needs = subprocess.run(["objdump", "-p", *binaries], check=True, capture_output=True, text=True).stdout
    libraries = set(re.findall(r"NEEDED +(?:lib)?([\w+]+)", needs))
    assert {"cudnn", "cublasLt"} <= libraries <= {"c", "m", "z", "ld", "stdc++", "gcc_s", "cudnn", "cublasLt", "cuda"}
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", needs))) <= 35 and "GLIBC_ABI_DT_RELR" not in needs


def test_the_tests_and_the_agreement_pass_in_a_rehearsal(run, tmp_path):
    # The bundle needs no ptxas of its own, because a CUDA build of PyTorch has one.
    (tmp_path / "ptxas").symlink_to(shutil.which("ptxas"))
    output = run("--rehearse", "--stages", "tests", "agreement", "--seconds", "850", status=0)
    assert outcomes(tmp_path, "tests").keys() == {file.name for file in (ROOT / "tests/cuda").glob("test_*.py")}
    assert len(outcomes(tmp_path, "agreement")) == 6
    assert "rehearsal" in output


def test_the_race_is_rehearsed_without_timings(run, tmp_path):
    output = run("--rehearse", "--stages", "race", "--models", "minilm", status=0)
    assert output.count("right answers from ferrule, ferrule+cudnn, eager, compile, compile-graphs") == 2
    assert not re.search(r"\d ms|as fast|turn_seconds", output + (tmp_path / "gpu-results.json").read_text())


def test_one_finding_of_the_sanitizer_fails_the_run(run, tmp_path):
    (tmp_path / "compute-sanitizer").write_text(SANITIZER)
    (tmp_path / "compute-sanitizer").chmod(0o755)
    run("--rehearse", "--stages", "sanitizer", "--models", "minilm", status=1)
    checks = outcomes(tmp_path, "sanitizer")
    assert len(checks) == 8
    assert [name for name, passed in checks.items() if not passed] == ["minilm ferrule+cudnn racecheck"]


def test_with_no_gpu_it_says_so(run):
    output = run(status=1, CUDA_VISIBLE_DEVICES="")
    assert re.search("no NVIDIA driver|no usable GPU", output) and "--rehearse" in output
    assert "Traceback" not in output


def test_with_no_pytorch_it_says_so_and_carries_on(run):
    output = run("--rehearse", "--stages", "agreement", status=1, python=sys.executable)
    assert "has no PyTorch" in output and "0 passed, 2 failed" in output


def test_the_networks_are_those_of_torchvision_and_transformers():
    subprocess.run([pytorch_environment(*EXPORT_REQUIREMENTS), "-E", "-c", SAME_NETWORKS], cwd=ROOT, check=True)
