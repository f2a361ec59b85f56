"""Models of a single operator, checked against ONNX Runtime at several sizes."""

import os

import numpy as np
from onnx import helper, numpy_helper

import ferrule

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime

random = np.random.default_rng(0)


def normal(*shape):
    return random.standard_normal(shape).astype(np.float32)


def floats(values):
    return np.array(values, np.float32)


class Fed:
    """An input of the model. A name in its shape is a dynamic size; `make(shape, sizes)` gives its elements."""

    def __init__(self, *shape, dtype=np.float32, make=None):
        self.shape = shape
        self.dtype = np.dtype(dtype)
        self.make = make or (lambda shape, sizes: normal(*shape))

    def sample(self, sizes):
        shape = [sizes.get(size, size) for size in self.shape]
        return np.asarray(self.make(shape, sizes), self.dtype).reshape(shape)


def one_node(op, inputs, opset=22, outputs=("y",), **attributes):
    """An input is a Fed, an array for a constant, or None. The operator may be written as "domain:name"."""
    domain, _, op = op.rpartition(":")
    names = ["" if item is None else f"x{i}" for i, item in enumerate(inputs)]
    named = list(zip(names, inputs, strict=True))
    graph = helper.make_graph(
        [helper.make_node(op, names, outputs, domain=domain, **attributes)],
        op,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(item.dtype), item.shape)
            for name, item in named
            if isinstance(item, Fed)
        ],
        [helper.make_empty_tensor_value_info(name) for name in outputs if name],
        [numpy_helper.from_array(item, name) for name, item in named if isinstance(item, np.ndarray)],
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()


def onnx_runtime(model, optimise=True):
    options = onnxruntime.SessionOptions()
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, options)
    return lambda feed: session.run(None, feed)


def check(op, inputs, runs=({},), reference=onnx_runtime, **options):
    """One compiled model must agree with the reference on each of `runs`, which give the dynamic sizes."""
    source = one_node(op, inputs, **options)
    expect = reference(source)
    model = ferrule.load(source)
    for sizes in runs:
        feed = {f"x{i}": item.sample(sizes) for i, item in enumerate(inputs) if isinstance(item, Fed)}
        for (name, actual), expected in zip(model.run(feed).items(), expect(feed), strict=True):
            np.testing.assert_allclose(actual, expected, 1e-4, 2e-5, err_msg=f"{name} at {sizes}", strict=True)
    assert model.report()["compiles"] <= 1
