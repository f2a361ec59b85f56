"""Results do not depend on the floating-point mode of the calling thread, which is left as it was."""

import platform
import subprocess

import numpy as np
import onnx
import pytest
from child_process import run_in_child
from onnx_text import parse

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="it sets x86's MXCSR")

MXCSR = """
unsigned get_mode(void) { return __builtin_ia32_stmxcsr() & ~0x3f; }
void set_mode(unsigned mode) { __builtin_ia32_ldmxcsr(mode); }
"""
TINY = """g (float[n] x, float s) => (float[n] y, float[1] folded, float t) {
    y = Mul(x, a)
    folded = Mul(a, b)
    t = Neg(s)
}"""
A, B = 1.1e-20, 3.3e-21
# The workers start under the other mode, and the product of the two constants is folded under it.
CHECK = f"""
import ctypes
cpu, mode = ctypes.CDLL(sys.argv[1]), int(sys.argv[2])
x, a, b = np.random.default_rng(0).uniform(1e-21, 1e-19, 1 << 20).astype("f"), np.float32({A}), np.float32({B})
expected = [(x * a).tobytes(), (a * b).tobytes(), np.float32(-1e-40).tobytes()]
cpu.set_mode(mode)
for threads in 3, 1:
    outputs = ferrule.load(sys.argv[3], threads=threads, cache=False).run({{"x": x, "s": 1e-40}})
    assert [output.tobytes() for output in outputs.values()] == expected
    assert cpu.get_mode() == mode
"""


@pytest.mark.parametrize("bits", [0x8040, 0x6000], ids=["flush to zero", "round towards zero"])
def test_runs_workers_and_folding_use_the_default_mode(tmp_path, bits):
    library, model = tmp_path / "mode.so", tmp_path / "model.onnx"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=MXCSR, text=True, check=True)
    onnx.save(parse(TINY, a=np.float32([A]), b=np.float32([B])), model)
    run_in_child(CHECK, library, str(0x1F80 | bits), model)
