"""A model whose every name tries to be more than text."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

MARKUP = "</script><img src=x onerror=document.title='run'><!--<script>"
HOSTILE = f"../../up{MARKUP}\"'\\ {{}} {{0}} %n%s $(touch run)\n\r\x1b[2J\x07\x9b\u2028\0 BAD"


def hostile_model(op="Sigmoid"):
    """As bytes, since protobuf would refuse the names that are not UTF-8."""
    x, w, a, b, y = (HOSTILE + letter for letter in "xwaby")
    nodes = [
        helper.make_node("MatMul", [x, w], [a], HOSTILE + "1"),
        helper.make_node(op, [a], [b], HOSTILE + "2"),
        helper.make_node("Sqrt", [b], [y], HOSTILE + "3"),
    ]
    ports = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [HOSTILE, 4])] for name in (x, y)]
    graph = helper.make_graph(nodes, HOSTILE, *ports, [numpy_helper.from_array(-np.ones((4, 4), np.float32), w)])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    helper.set_model_props(model, {HOSTILE: HOSTILE})
    return model.SerializeToString().replace(b"BAD", b"\xff\xc3(")
