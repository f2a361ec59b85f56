"""A transformer encoder of any depth, for seeing how compile time grows. It is narrow, so its weights cost little."""

from pathlib import Path

import numpy as np
import onnx

WIDTH = 128
HEADS = 4

_LAYER = """
    q@ = MatMul(x@, query@)  q_split@ = Reshape(q@, split)  queries@ = Transpose<perm = [0, 2, 1, 3]>(q_split@)
    k@ = MatMul(x@, key@)    k_split@ = Reshape(k@, split)  keys@ = Transpose<perm = [0, 2, 3, 1]>(k_split@)
    v@ = MatMul(x@, value@)  v_split@ = Reshape(v@, split)  values@ = Transpose<perm = [0, 2, 1, 3]>(v_split@)
    scores@ = MatMul(queries@, keys@)  scaled@ = Mul(scores@, scale)  shares@ = Softmax(scaled@)
    heads@ = MatMul(shares@, values@)  apart@ = Transpose<perm = [0, 2, 1, 3]>(heads@)  joined@ = Reshape(apart@, join)
    attended@ = MatMul(joined@, output@)  sum@ = Add(x@, attended@)  middle@ = LayerNormalization(sum@, gain@)
    wide@ = MatMul(middle@, up@)  biased@ = Add(wide@, bias@)  active@ = Gelu(biased@)  narrow@ = MatMul(active@, down@)
    total@ = Add(middle@, narrow@)  RESULT = LayerNormalization(total@, last_gain@)
"""
_MATRICES = dict.fromkeys(("query", "key", "value", "output"), (WIDTH, WIDTH)) | {
    "up": (WIDTH, 4 * WIDTH),
    "down": (4 * WIDTH, WIDTH),
}
_VECTORS = {"gain": WIDTH, "last_gain": WIDTH, "bias": 4 * WIDTH}


def write_transformer(layers: int, path: Path) -> None:
    body = "".join(_LAYER.replace("@", str(layer)).replace("RESULT", f"x{layer + 1}") for layer in range(layers))
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 20]>
        transformer (float[batch, sequence, {WIDTH}] x0) => (float[batch, sequence, {WIDTH}] x{layers})
            <int64[4] split = {{0, 0, {HEADS}, {WIDTH // HEADS}}}, int64[3] join = {{0, 0, {WIDTH}}},
             float scale = {{{(WIDTH / HEADS) ** -0.5}}}> {{ {body} }}""")
    random = np.random.default_rng(0)
    for layer in range(layers):
        weights = {name: random.normal(0, 0.02, shape) for name, shape in _MATRICES.items()}
        weights |= {name: random.normal(1, 0.02, size) for name, size in _VECTORS.items()}
        model.graph.initializer.extend(
            onnx.numpy_helper.from_array(values.astype(np.float32), f"{name}{layer}")
            for name, values in weights.items()
        )
    onnx.save(model, path)
