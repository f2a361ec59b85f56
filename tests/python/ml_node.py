"""Models of one operator of ai.onnx.ml, whose ports may be maps, and their comparison with ONNX Runtime."""

import numpy as np
from one_node import onnx_runtime
from onnx import helper

import ferrule


def element_type(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def map_type(keys, values):
    return helper.make_map_type_proto(element_type(keys), helper.make_tensor_type_proto(element_type(values), []))


def ml_node(op, inputs, outputs=1, version=3, **attributes):
    """An input is a type, or an array that stands for its element type and rank. `op` may be "domain:name"."""
    domain, _, op = op.rpartition(":")
    types = [
        helper.make_tensor_type_proto(element_type(x.dtype), [None] * x.ndim) if isinstance(x, np.ndarray) else x
        for x in inputs
    ]
    names, results = [f"x{i}" for i in range(len(inputs))], [f"y{i}" for i in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op, names, results, domain=domain or "ai.onnx.ml", **attributes)],
        op,
        list(map(helper.make_value_info, names, types)),
        list(map(helper.make_empty_tensor_value_info, results)),
    )
    opsets = [helper.make_opsetid(*pair) for pair in [("", 21), ("ai.onnx.ml", version), ("com.microsoft", 1)]]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()


def assert_agrees(actual, expected, rtol=1e-4, atol=2e-5):
    """Floats must be close, and all else equal, the order of a dict's keys included."""
    assert type(actual) is type(expected)
    if isinstance(expected, list):
        for item, expected_item in zip(actual, expected, strict=True):
            assert_agrees(item, expected_item, rtol, atol)
    elif isinstance(expected, dict):
        assert [(type(key), key) for key in actual] == [(type(key), key) for key in expected]
        assert_agrees(np.array(list(actual.values())), np.array(list(expected.values())), rtol, atol)
    elif expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, rtol, atol, strict=True)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


def check_runs(source, *feeds):
    model, expect = ferrule.load(source), onnx_runtime(source)
    for feed in feeds:
        assert_agrees(list(model.run(feed).values()), expect(feed))
    assert model.report()["compiles"] == 1


def check_ml(op, *inputs, **attributes):
    check_runs(ml_node(op, inputs, **attributes), {f"x{i}": x for i, x in enumerate(inputs)})


def texts(values):
    return np.array(values, object)
