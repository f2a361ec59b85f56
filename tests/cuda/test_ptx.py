"""The emulator runs a kernel's loops and not its PTX, so these look at the PTX."""

import re

import pytest
from assembling import assemble
from kernel_check import constant, program

EVERY_FAMILY = program(
    "x: f32[n, h, w, 16], i: i64[n], half: f16[n, 700], whole: i64[n, 700]",
    f"""c = gelu(convolve(x, {constant(40, 16, 3, 3)}, [1, 1], [1, 1], [1, 1], [1, 1], 1))
        d = convolve(c, {constant(40, 1, 3, 3)}, [2, 2], [1, 1], [1, 1], [1, 1], 40)
        p = reduce_window(d, max, [1, 2, 2, 1], [1, 1, 1, 1], [1, 1, 1, 1], [0, 1, 1, 0], [0, 0, 0, 0])
        m = matmul(reduce(p, add, [1, 2]), {constant(40, 30)}, "nabk,kc->nabc")
        g = gather(scan(softmax(m, 3), add, 3), check_indices(i, 30), 3)
        return {{"g": g, "half": cast(softmax(half, 1), bf16), "whole": reduce(floor_div(whole, whole), min, [1])}}""",
)


@pytest.fixture
def kernels_of(tmp_path):
    def compile_text(text, target="sm_90", gpu=None):
        (tmp_path / "model.py").write_bytes(text)
        return assemble(tmp_path / "model.py", target, tmp_path, gpu)

    return compile_text


@pytest.mark.parametrize(
    ("target", "gpu"), [("sm_75", None), ("sm_75", "sm_120"), ("sm_80", None), ("sm_90", None), ("sm_90", "sm_120")]
)
def test_every_family_assembles_without_spills(kernels_of, target, gpu):
    assert len(kernels_of(EVERY_FAMILY, target, gpu)) >= 10


@pytest.mark.parametrize(("channels", "taps"), [(3, [3, 3]), (3, [3, 3, 3]), (1, [1, 1, 33])], ids=str)
def test_a_convolution_with_few_features_does_not_spill(kernels_of, channels, taps):
    twos, ones = [2] * len(taps), [1] * len(taps)
    x = f"x: f32[n, {', '.join('dhw'[: len(taps)])}, {channels}]"
    kernels_of(program(x, f"convolve(x, {constant(16, channels, *taps)}, {twos}, {twos}, {ones}, {ones}, 1)"))


def test_arithmetic_is_rounded_as_on_a_cpu(kernels_of):
    # Without ".rn", ptxas may fuse a multiplication and an addition, or approximate.
    loose = re.compile(r"\.(approx|ftz|full)\b|\b(add|sub|mul)\.f(32|64)")
    assert [found[0] for kernel in kernels_of(EVERY_FAMILY) if (found := loose.search(kernel.ptx))] == []


def accesses_in_product(kernels_of, size, equation, target):
    source = program(f"x: f32[{size}, {size}], w: f32[{size}, {size}]", f'matmul(x, w, "{equation}")')
    (kernel,) = kernels_of(source, target)
    return set(re.findall(r"\b(?:ld\.(?:global|shared)|st\.global)\S+", kernel.ptx.replace(".b32", ".f32")))


@pytest.mark.parametrize("equation", ["ab,bc->ac", "ab,cb->ac", "ba,bc->ac"])
@pytest.mark.parametrize(("size", "target"), [(128, "sm_89"), (2048, "sm_89"), (128, "sm_90"), (2048, "sm_90")])
def test_a_tile_moves_its_factors_and_results_in_whole_vectors(kernels_of, size, target, equation):
    accesses = accesses_in_product(kernels_of, size, equation, target)
    if (size, target) == (128, "sm_90"):  # on tensor cores, a thread of a small tile has only two lines to read
        accesses.discard("ld.shared.v2.f32")
    assert accesses == {"ld.global.v4.f32", "ld.shared.v4.f32", "st.global.v4.f32"}


def test_every_kernel_waits_for_the_one_before_it_ahead_of_its_first_access(kernels_of):
    for kernel in kernels_of(EVERY_FAMILY):
        assert re.search(r"griddepcontrol\.wait|\b(ld|st)\.global", kernel.ptx)[0] == "griddepcontrol.wait"
