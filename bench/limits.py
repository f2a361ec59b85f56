"""`python -m bench.limits`: how quickly a model past a limit is refused, and how compiling scales below them.

It needs GNU time (Debian: apt install time).
"""

import argparse
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import ferrule

TOO_MANY = 2_000_001
COMMAND = Path(ferrule.__file__).with_name("ferrule")


def graph_of(nodes: list[onnx.NodeProto], sizes: list[int | str], **constants: np.ndarray) -> onnx.GraphProto:
    """Its input is v0, and its output that of the last node."""
    inputs = [helper.make_tensor_value_info("v0", TensorProto.FLOAT, sizes)] if sizes else []
    outputs = [helper.make_empty_tensor_value_info(nodes[-1].output[0])]
    return helper.make_graph(nodes, "g", inputs, outputs, [numpy_helper.from_array(x, n) for n, x in constants.items()])


def file_of(graph: onnx.GraphProto) -> bytes:
    contents: bytes = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]).SerializeToString()
    return contents


def field(number: int, contents: bytes) -> bytes:
    """Protobuf, written by hand since its library refuses deep nesting and is slow over millions of nodes."""
    length = bytes(len(contents) >> shift & 0x7F | (0x80 if shift < 28 else 0) for shift in range(0, 35, 7))
    return bytes([number << 3 | 2]) + length + contents


def deep_subgraphs() -> bytes:
    graph = b""
    for _ in range(1000):
        graph = field(1, field(4, b"If") + field(5, field(1, b"then_branch") + field(6, graph)))
    return field(7, graph)


NEGATE = helper.make_node("Neg", ["v0"], ["v1"])
FILL = helper.make_node("ConstantOfShape", ["shape"], ["v1"])
# The file's name, its contents, and words of the refusal.
PAST_THE_LIMITS: dict[str, tuple[str, Callable[[], bytes], str]] = {
    "rank": ("m.onnx", lambda: file_of(graph_of([NEGATE], [1] * 33)), "32"),
    "rank of a result": ("m.onnx", lambda: file_of(graph_of([FILL], [], shape=np.ones(10_000, np.int64))), "32"),
    "nodes": ("m.onnx", lambda: field(7, field(1, NEGATE.SerializeToString()) * TOO_MANY), "2000000 nodes"),
    "nodes of .pdmodel": ("m.pdmodel", lambda: field(1, field(4, field(3, b"relu")) * TOO_MANY), "2000000 nodes"),
    "nodes of .json": ("m.json", lambda: b'{"ops": [' + b'{"O": []},' * TOO_MANY + b"{}]}", "2000000 nodes"),
    "nodes of text": ("m.py", lambda: b"def main(x: f32[1]):\n" + b" x = neg(x)\n" * TOO_MANY, "2000000 nodes"),
    "nesting": ("m.onnx", deep_subgraphs, "64 deep"),
    "tensor bytes": ("m.onnx", lambda: file_of(graph_of([FILL], [], shape=np.array([2**20, 2**20]))), "limit"),
}


def chain(count: int, *ops: tuple[str, ...]) -> list[onnx.NodeProto]:
    """Each of `ops` is an operator and its further inputs. They take turns."""
    turns = (ops[i % len(ops)] for i in range(count))
    return [helper.make_node(op, [f"v{i}", *more], [f"v{i + 1}"]) for i, (op, *more) in enumerate(turns)]


def large_graphs(count: int) -> Iterator[tuple[str, onnx.GraphProto]]:
    random = np.random.default_rng(0)
    yield "elementwise chain", graph_of(chain(count, ("Add", "v0"), ("Tanh",)), ["n", 8])

    weights = {f"w{i}": random.standard_normal((8, 8), np.float32) for i in range(count // 2)}
    layers = chain(count, *(op for name in weights for op in (("MatMul", name), ("Softmax",))))
    yield "chain of layers", graph_of(layers, ["n", 8], **weights)

    factors = {f"c{i}": np.array(i, np.float32) for i in range(count)}
    branches = [helper.make_node("Mul", ["v0", name], [f"b{name}"]) for name in factors]
    for op, axis in (("Sum", None), ("Concat", 1)):
        join = helper.make_node(op, [node.output[0] for node in branches], ["y"], axis=axis)
        yield f"branches into one {op}", graph_of([*branches, join], ["n", 8], **factors)


def measure(path: Path, contents: bytes) -> str:
    path.write_bytes(contents)
    started = time.perf_counter()
    # The kernel would count this process's own peak for a child that it started itself.
    command = ["time", "--format=%U %S %M", "--quiet", os.fspath(COMMAND), "run", "--cache=false", os.fspath(path)]
    result = subprocess.run(command, capture_output=True, text=True)
    seconds = time.perf_counter() - started
    user, system, kilobytes = map(float, result.stderr.split()[-3:])
    outcome = "refused" if result.returncode else "ran"
    return f"{seconds:7.2f} s {user + system:7.2f} s of CPU {kilobytes / 1000:6.0f} MB  {outcome}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="*", default=[12_500, 50_000])
    counts = parser.parse_args().nodes
    with tempfile.TemporaryDirectory() as folder:
        for case, (name, make, _) in PAST_THE_LIMITS.items():
            print(f"{'past the limit on ' + case:44}", measure(Path(folder, name), make()), flush=True)
        for count in counts:
            for case, graph in large_graphs(count):
                print(f"{f'{case}, {count} nodes':44}", measure(Path(folder, "m.onnx"), file_of(graph)), flush=True)


if __name__ == "__main__":
    main()
