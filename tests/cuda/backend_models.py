"""Small models with the layers that the backend "cudnn" takes."""

import numpy as np
from backend_check import weights
from onnx_text import parse


def graph(inputs, body, outputs="y", opset=21, **constants):
    results = ", ".join(f"float[] {name}" for name in outputs.split())
    return parse(f"g ({inputs}) => ({results}) {{ {body} }}", opset, **constants)


def dense(rows="n", inner=24, columns=16):
    body = "p = MatMul(x, w)  s = Add(b, p)  t = Add(s, r)  y = Relu(t)"
    inputs = f"float[{rows}, {inner}] x, float[{rows}, {columns}] r"
    return graph(inputs, body, w=weights(inner, columns), b=weights(columns))


def conv_and_relu(channels=8, size=6):
    body = "c = Conv<pads = [1, 1, 1, 1]>(x, w, b)  y = Relu(c)"
    constants = {"w": weights(channels, channels, 3, 3), "b": weights(channels)}
    return graph(f"float[1, {channels}, {size}, {size}] x", body, **constants)


BOTTLENECKS = "Conv Relu Conv BatchNormalization Relu Conv Conv Add Relu Conv Relu Conv Add Relu"


def bottlenecks(outputs="y"):
    """Two blocks as ResNet has them, between nodes that stay native."""
    body = """
        m = MaxPool<kernel_shape = [2, 2]>(x)
        a = Conv(m, w1, b8)  a1 = Relu(a)
        b = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(a1, w2)
        b1 = BatchNormalization(b, b8, b8, b8, variance)  b2 = Relu(b1)
        c = Conv(b2, w3, b16)  shortcut = Conv<strides = [2, 2]>(m, w4, b16)  c1 = Add(c, shortcut)  c2 = Relu(c1)
        d = Conv(c2, w5, b8)  d1 = Relu(d)
        e = Conv<pads = [1, 1, 1, 1]>(d1, w6, b16)  e1 = Add(c2, e)  e2 = Relu(e1)
        y = GlobalAveragePool(e2)
    """
    shapes = [(8, 8, 1, 1), (8, 8, 3, 3), (16, 8, 1, 1), (16, 8, 1, 1), (8, 16, 1, 1), (16, 8, 3, 3)]
    constants = {f"w{i + 1}": weights(*shape) for i, shape in enumerate(shapes)}
    constants |= {"b8": weights(8) / 2, "b16": weights(16) / 2, "variance": 1 + weights(8) ** 2}
    return graph("float[n, 8, h, 7] x", body, outputs, **constants)


SCORES = {
    "divided": "kt = Transpose<perm = [0, 2, 3, 1]>(k4)  s0 = MatMul(q, kt)  s = Div(s0, root)",
    "scaled first": """
        k = Transpose<perm = [0, 2, 1, 3]>(k4)  count = Shape<start = 2, end = 3>(k)  size = Shape<start = 3>(k)
        flat = Concat<axis = 0>(rest, count, size)  k3 = Reshape(k, flat)  k3t = Transpose<perm = [0, 2, 1]>(k3)
        leading = Shape<end = 2>(k)  full = Concat<axis = 0>(leading, size, count)  kt = Reshape(k3t, full)
        qs = Mul(q, factor)  ks = Mul(kt, factor)  s = MatMul(qs, ks)
    """,
}


def self_attention(scores="divided", guarded=False, heads=2, size=16):
    """As exporters write it out. The mask is added to the scores."""
    width = heads * size
    projections = "".join(f"{x}0 = MatMul(x, w{x})  {x}1 = Add({x}0, b)  {x}4 = Reshape({x}1, split)  " for x in "qkv")
    body = f"""
        {projections}
        q = Transpose<perm = [0, 2, 1, 3]>(q4)  v = Transpose<perm = [0, 2, 1, 3]>(v4)
        {SCORES[scores]}
        masked = Add(s, mask)  p = Softmax<axis = -1>(masked)
        {"bad = IsNaN(p)  g = Where(bad, zero, p)" if guarded else ""}
        o = MatMul({"g" if guarded else "p"}, v)  ot = Transpose<perm = [0, 2, 1, 3]>(o)  merged = Reshape(ot, join)
        z = MatMul(merged, wo)  y = Add(z, x)
    """
    constants = {f"w{x}": weights(width, width) for x in "qkvo"} | {"b": weights(width) / 4, "zero": np.float32(0)}
    constants |= {"split": [0, 0, heads, size], "join": [0, 0, width], "rest": [-1]}
    constants |= {"root": np.float32(size**0.5), "factor": np.float32(size**-0.25)}
    return graph(f"float[n, length, {width}] x, float[n, 1, 1, length] mask", body, **constants)


def attention_node(size=16, key_heads=2, attributes=""):
    inputs = f"float[2, 4, 5, {size}] q, float[2, {key_heads}, 7, {size}] k, float[2, {key_heads}, 7, {size}] v"
    return graph(inputs, f"y = Attention{attributes}(q, k, v)", opset=23)
