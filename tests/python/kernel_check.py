"""Checks the fast code for a short program against the plain pipeline."""

import ctypes
import mmap

import numpy as np

import ferrule

random = np.random.default_rng(0)
libc = ctypes.CDLL(None)


def can_run(target):
    try:
        ferrule.load(b"def main(x: f32[1]):\n    return x", target=target).run({"x": np.zeros(1, np.float32)})
    except ferrule.UnsupportedError:
        return False
    return True


# Each has its own number of lanes and registers, and so its own tiles. The most capable is the host's.
OTHER_TARGETS = [target for target in ("x86-64-v2", "x86-64-v3", "x86-64-v4") if can_run(target)][:-1]


def fenced(array, side):
    """A copy whose "start" or "end" touches a page that cannot be read, so that a stray load stops the test."""
    page = mmap.PAGESIZE
    room = -(-array.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for fence in (0, page + room):
        assert libc.mprotect(ctypes.c_void_p(memory.ctypes.data + fence), ctypes.c_size_t(page), 0) == 0
    first = page if side == "start" else page + room - array.nbytes
    copy = memory[first : first + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def sample(shape, dtype):
    if dtype.kind in "iub":
        return np.asarray(random.integers(*((0, 2) if dtype.kind == "b" else (-5, 6)), shape)).astype(dtype)
    return np.asarray(random.standard_normal(shape)).astype(dtype)


def with_specials(shape, dtype):
    """Few enough that most results stay finite."""
    values = sample(shape, dtype)
    if values.size > 0:
        values.flat[random.integers(0, values.size, 3)] = [np.nan, np.inf, -np.inf]
    return values


def constant(*shape, dtype="f32"):
    """Random weights, as program text."""
    values = sample(shape, np.dtype(f"{dtype[0]}{int(dtype[1:]) // 8}"))
    return f'{dtype}{list(shape)}(hex="{values.tobytes().hex()}")'


def program(parameters, body, symbols=""):
    """The last line of `body` is the result, or a `return`. `symbols` are declarations."""
    *lines, result = [line.strip() for line in body.strip().splitlines()]
    lines.append(result if result.startswith("return") else f'return {{"y": {result}}}')
    return "\n    ".join([f"{symbols}def main({parameters}):", *lines]).encode()


def kinds_of(model):
    return [kernel["kind"] for kernel in model.report()["kernels"]]


def bits_of(array):
    return array.tolist() if array.dtype.hasobject else array.tobytes()


def assert_close(actual, expected, context, tolerance=None):
    """Sums in another order differ by a few roundings of their terms, which the largest result stands for."""
    if expected.dtype.kind in "iubOT":
        return np.testing.assert_array_equal(actual, expected, context, strict=True)
    assert actual.dtype == expected.dtype, context
    tolerance = tolerance or {8: 1e-13, 4: 1e-5, 2: 1e-2}[expected.itemsize]
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    np.testing.assert_allclose(actual, expected, 0, tolerance * largest, err_msg=context, strict=True)


def check(parameters, body, kinds, *, make=sample, tolerance=None, shapes=None, symbols="", **sizes):
    """The program must become kernels of these kinds. Each of `sizes` lists a symbol's values, one for each run."""
    source = program(parameters, body, symbols)
    plain = ferrule.load(source, passes=[], threads=1)
    on_host = [ferrule.load(source, shapes=shapes, threads=threads) for threads in (1, 2, 7)]
    elsewhere = {target: ferrule.load(source, shapes=shapes, target=target, threads=2) for target in OTHER_TARGETS}
    assert kinds_of(on_host[0]) == kinds.split()

    for values in zip(*sizes.values(), strict=True) if sizes else [()]:
        run = dict(zip(sizes, values, strict=True))
        feed = {port.name: make([run.get(size, size) for size in port.shape], port.dtype) for port in plain.inputs}
        at_end, at_start = ({name: fenced(x, side) for name, x in feed.items()} for side in ("end", "start"))
        alone, *shared = on_host[0].run(at_end), on_host[1].run(at_start), on_host[2].run(feed)
        others = {target: model.run(at_end) for target, model in elsewhere.items()}
        for name, expected in plain.run(feed).items():
            for target, results in {"host": alone, **others}.items():
                assert_close(results[name], expected, f"{name} on {target} at {run}", tolerance)
            for results in shared:
                assert bits_of(results[name]) == bits_of(alone[name]), f"{name} depends on the threads at {run}"
    assert on_host[0].report()["compiles"] <= 1
