"""The command's .npz files, against NumPy's."""

import resource
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

X = np.random.default_rng(0).random(100_000, np.float32)


def run(folder, **options):
    (folder / "model.txt").write_text('def main(x: f32[n]):\n    return {"größe/y:0": add(x, x), "z": x}\n')
    command = [sys.executable, "-m", "ferrule", "run", "model.txt", "-i", "in.npz", "-o", "out.npz"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, **options)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_names_and_values_survive(save, tmp_path):
    save(tmp_path / "in.npz", x=X)
    assert run(tmp_path).returncode == 0
    with np.load(tmp_path / "out.npz") as outputs:
        assert outputs.files == ["größe/y:0", "z"]
        assert_array_equal(outputs["größe/y:0"], X + X, strict=True)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda data: data[:-30], "cut short"),
        (lambda data: data[:999] + bytes([data[999] ^ 1]) + data[1000:], "damaged"),
    ],
)
def test_damage_is_noticed(damage, words, tmp_path):
    path = tmp_path / "in.npz"
    np.savez(path, x=X)
    path.write_bytes(damage(path.read_bytes()))
    result = run(tmp_path)
    assert result.returncode == 1
    assert words in result.stderr


def test_a_failed_write_leaves_the_old_file(tmp_path):
    np.savez(tmp_path / "in.npz", x=X)
    (tmp_path / "out.npz").write_text("earlier results")
    result = run(tmp_path, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (X.nbytes, X.nbytes)))
    assert "cannot write" in result.stderr
    assert (tmp_path / "out.npz").read_text() == "earlier results"
