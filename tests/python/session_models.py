"""Small models for the tests of other engines' interfaces."""

import numpy as np
import onnx
from onnx_text import parse

MODEL = onnx.parser.parse_model("""
<ir_version: 10, opset_import: ["": 21], metadata_props: ["character": "abc"]>
scale (float[batch, ?, 2] x, int64 factor, double["?"] unused, float bias)
    => (float[batch, ?, 2] scaled, bool[batch, ?, 2] is_large) <float bias = {0}> {
    real_factor = Cast<to = 1>(factor)
    product = Mul(x, real_factor)
    scaled = Add(product, bias)
    is_large = Greater(scaled, real_factor)
}""")
BYTES = MODEL.SerializeToString()
FEED = {"x": np.array([[[0.5, 2]]], np.float32), "factor": np.array(3), "unused": np.zeros(1)}


def model_bytes(text, **constants):
    return parse(text, **constants).SerializeToString()


NEGATE = model_bytes("main (float[n] x) => (float[n] y) { y = Neg(x) }")
