"""Runs a model with the two custom operators of ops.py, and shows the kernels that it became."""

from pathlib import Path

import numpy as np
from onnx import numpy_helper, parser

import ferrule

MODEL = """
<ir_version: 10, opset_import: ["": 21, "com.example": 1]>
demo (float[batch, 8, 16, 16] image) => (float[batch] length) {
    [conv] features = Conv <pads = [1, 1, 1, 1]> (image, weights)
    [mish] active = com.example.Mish (features)
    [flatten] rows = Flatten (active)
    [norm] length = com.example.RowNorm <epsilon = 1e-6> (rows)
}
"""

if __name__ == "__main__":
    random = np.random.default_rng(0)
    proto = parser.parse_model(MODEL)
    proto.graph.initializer.append(numpy_helper.from_array(random.standard_normal((16, 8, 3, 3), "f"), "weights"))
    model = ferrule.load(proto, kernels=[Path(__file__).with_name("ops.py")])
    for kernel in model.report()["kernels"]:
        print(f"{kernel['kind']}: {', '.join(kernel['nodes'])}")
    print(model.run({"image": random.standard_normal((2, 8, 16, 16), "f")})["length"])
