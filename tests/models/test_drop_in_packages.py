"""Unmodified packages give the same answers after `ferrule.onnxruntime.install()` as without it."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from real_inputs import REPOSITORY, speech

import ferrule
from bench import catalog
from bench.agreement import TOLERANCE
from bench.samples import LINES, page
from bench.sources import pytorch_environment


def use_package(engine, package, files):
    python = pytorch_environment(catalog.RAPIDOCR, catalog.SILERO_VAD, catalog.MAGIKA, "ml_dtypes")
    command = [python, Path(__file__).with_name("use_package.py"), engine, package, *files]
    settings = {"PYTHONPATH": str(Path(ferrule.__file__).parents[1]), "ORT_DISABLE_TELEMETRY": "1"}
    return json.loads(subprocess.run(command, env=os.environ | settings, stdout=subprocess.PIPE, check=True).stdout)


@pytest.fixture
def answers(tmp_path, monkeypatch):
    """Gives a package's answer on Ferrule, which must have run all of its models, and its usual answer."""
    monkeypatch.setenv("FERRULE_CACHE_DIR", str(tmp_path / "cache"))

    def get(package, files, models):
        ours, usual = use_package("ferrule", package, files), use_package("onnxruntime", package, files)
        assert (ours["sessions_run"], ours["onnxruntime_in_memory"]) == (["ferrule"] * models, False)
        assert (usual["sessions_run"], usual["onnxruntime_in_memory"]) == (["onnxruntime"] * models, True)
        return ours["answer"], usual["answer"]

    return get


def test_rapidocr(answers, tmp_path):
    files = [tmp_path / "page.png", tmp_path / "upside-down.png"]
    page(LINES, 900, 400).save(files[0])
    page(LINES[1:2], 640, 300).rotate(180).save(files[1])
    ours, usual = answers("rapidocr", files, models=3)
    assert [line["text"].replace(" ", "") for line in ours] == [line.replace(" ", "") for line in (*LINES, LINES[1])]
    assert ours == [line | {"score": pytest.approx(line["score"], abs=TOLERANCE)} for line in usual]


def test_silero_vad(answers, tmp_path):
    file = tmp_path / "speech.npy"
    np.save(file, np.concatenate([speech("The weather is very nice today."), speech("Please come in.")]))
    ours, usual = answers("silero-vad", [file], models=1)
    assert len(ours[0]) == 2
    assert ours == usual


def test_magika(answers):
    files = [REPOSITORY / name for name in ("bench/race.py", "CMakeLists.txt", "pyproject.toml")]
    ours, usual = answers("magika", files, models=1)
    assert [file["label"] for file in ours] == ["python", "cmake", "toml"]
    assert ours == [file | {"score": pytest.approx(file["score"], abs=TOLERANCE)} for file in usual]
