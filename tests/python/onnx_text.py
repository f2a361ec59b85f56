"""Small models written in ONNX's text syntax."""

import numpy as np
from onnx import numpy_helper, parser


def parse(text, opset=21, **constants):
    """`text` is a graph, then any functions of the domain "local". Each further argument becomes an initializer."""
    model = parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]> {text}')
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items())
    return model
