"""Small models that reach each converter of the vendor backends, with the settings that libraries get wrong."""

from dataclasses import dataclass

import numpy as np

from tests.python.onnx_text import parse

BOTH = ONEDNN, OPENVINO = "onednn", "openvino"
random = np.random.default_rng(0)


def normal(*shape):
    return random.standard_normal(shape).astype(np.float32)


def ints(*values):
    return np.array(values, np.int64)


@dataclass
class Case:
    """Statements in ONNX's text syntax. Their results are the values whose names start with y."""

    body: str
    inputs: dict  # the shape of each float32 input, where a name is a dynamic size
    constants: dict
    refused_by: tuple
    opset: int

    def model(self):
        inputs = ", ".join(f"float{list(shape) or ''} {name}".replace("'", "") for name, shape in self.inputs.items())
        model = parse(f"g({inputs}) => () {{ {self.body.replace(';', ' ')} }}", self.opset, **self.constants)
        for name in (name for node in model.graph.node for name in node.output if name.startswith("y")):
            model.graph.output.add(name=name)
        return model.SerializeToString()

    def feed(self, n=3, m=9):
        sizes = {"n": n, "m": m}
        return {name: normal(*(sizes.get(size, size) for size in shape)) for name, shape in self.inputs.items()}

    @property
    def is_dynamic(self):
        return any(isinstance(size, str) for shape in self.inputs.values() for size in shape)


def case(body, refused_by=(), opset=23, **operands):
    """A tuple is the shape of an input. Anything else is a constant."""
    inputs = {name: shape for name, shape in operands.items() if isinstance(shape, tuple)}
    constants = {
        name: np.float32(x) if isinstance(x, float) else x for name, x in operands.items() if name not in inputs
    }
    return Case(body, inputs, constants, (refused_by,) if isinstance(refused_by, str) else refused_by, opset)


IMAGE = ("n", 6, "m", 11)
W = normal(10, 6, 3, 3)
SAME = normal(6, 6, 3, 3) / 4
PADDED = "Conv<pads=[1,1,1,1]>"


def elementwise():
    for op in ["Neg", "Abs", "Round", "Exp", "Tanh", "Sigmoid", "Relu", "Mish", "Gelu", "HardSwish", "HardSigmoid"]:
        yield case(f"y = {op}(x)", x=("n", 37))
        yield case(f"y = {op}(x)", x=())
    for op in ["Floor", "Ceil", "Erf", "Sin", "Cos", "Tan", "Atan", "Sinh", "Cosh", "Asinh"]:
        yield case(f"y = {op}(x)", ONEDNN, x=("n", 37))
    for op in ["Asin", "Acos", "Acosh", "Atanh"]:
        yield case(f"y = {op}(x)", ONEDNN, x=(2, 37))
    yield case("y = Sqrt(x)", x=(37,))
    yield case("a = Abs(x); y = Log(a)", x=(37,))
    yield case('y = Gelu<approximate="tanh">(x)', x=(37,))
    yield case("y = HardSigmoid<alpha=-0.7, beta=0.2>(x)", x=(37,))
    yield case("y = Swish<alpha=1.7>(x)", opset=24, x=(37,))
    yield case("y = LeakyRelu(x)", ONEDNN, x=(37,))
    for low, high in [(0.0, 0.5), (-0.5, 0.5), (0.5, -0.5), (-np.inf, 0.5), (0.5, np.inf)]:
        yield case("y = Clip(x, low, high)", x=(37,), low=low, high=high)
    yield case("y = Max(low, x)", x=(37,), low=-np.inf)
    for exponent in [3.0, -1.0, 0.0, 1.5]:
        yield case("y = Pow(x, e)", x=(37,), e=exponent)
    yield case("a = Abs(x); y = Pow(a, e)", ONEDNN, x=(37,), e=(37,))
    for op in ["Add", "Sub", "Mul", "Div", "Max", "Min"]:
        for a, b in [((), ()), (("n", 1, 5), (4, 1)), ((5,), ("n", 4, 5)), (IMAGE, (6, 1, 1)), (("n", 5), ("n", 5))]:
            yield case(f"y = {op}(a, b)", a=a, b=b)
        yield case(f"y1 = {op}(x, c); y2 = {op}(c, x)", x=(37,), c=0.3)
        yield case(f"y = {op}(x, c)", x=(37,), c=normal(1, 1))
    yield case("y = Add(a, b)", a=("m", "n"), b=("m", 1))
    yield case("y = Add(a, b)", ONEDNN, a=(2, 1, 2, 1, 2, 1, 2), b=(2, 1))
    yield case("p = Less(a, b); q = Not(p); r = Equal(a, a); s = Xor(q, r); y = Where(s, a, b)", ONEDNN, a=(9,), b=(9,))
    yield case("p = GreaterOrEqual(a, b); y = Cast<to=1>(p)", ONEDNN, a=(9,), b=())
    yield case("i = Cast<to=7>(x); j = Mul(i, c); y = Add(j, i)", BOTH, x=(9,), c=ints(2**40 + 1))
    yield case("d = Cast<to=11>(x); y = Mul(d, d)", BOTH, x=(9,))


def movement():
    yield case("y = Transpose<perm=[2,0,3,1]>(x)", x=IMAGE)
    yield case("t = Transpose<perm=[1,2,0,3]>(x); r = Relu(t); y = Reshape(r, s)", x=IMAGE, s=ints(3, -1))
    yield case("t = Transpose<perm=[1,0,2,3]>(x); y = Mul(b, t)", x=(1, 3, 33, 2), b=(1, 1, 1, 2))
    yield case("y = Reshape(x, s)", x=(1, 1), s=ints())
    yield case("y1 = Relu(x); y2 = Flatten(y1); y3 = Flatten(x); y4 = Transpose(y1)", x=IMAGE)
    yield case("y = Concat<axis=1>(a, c, a)", a=("n", 2, 3), c=("n", "m", 3))
    yield case(f"a = {PADDED}(x, w); b = {PADDED}(x, v); y = Concat<axis=1>(a, x, b)", x=IMAGE, w=W, v=SAME)
    slices = "y = Slice(x, starts, ends, axes, steps)"
    yield case(slices, x=IMAGE, starts=ints(1, 2), ends=ints(4, -1), axes=ints(1, 2), steps=ints(1, 1))
    yield case(slices, ONEDNN, x=IMAGE, starts=ints(-1, 1), ends=ints(-99, 99), axes=ints(2, 3), steps=ints(-2, 3))
    yield case("y = Pad(x, p, c)", ONEDNN, x=("n", 5), p=ints(1, 0, 2, 3), c=1.5)
    yield case("y = Expand(x, s)", ONEDNN, x=("n", 1), s=ints(2, 1, 4))
    yield case("y = Gather<axis=1>(x, i)", ONEDNN, x=("n", 5, 2), i=np.array([[4, -1], [0, 2]]))


def products():
    for a, b in [(("n", 7), (7, 5)), ((7,), (7,)), ((7,), (2, 7, 5)), (("n", "m", 7), (7,)), ((2, 4, 7), (3, 1, 7, 5))]:
        yield case("y = MatMul(a, b)", a=a, b=b)
        yield case("y = MatMul(a, b)", a=a, b=normal(*b))
    yield case("y = MatMul(a, b)", a=("n", 2, "m", 7), b=("n", 2, 7, "m"))
    yield case("y = MatMul(a, b)", a=normal(4, 7), b=("n", 7, 5))
    for bias in [normal(5), normal(4, 1), normal(4, 5), (5,), (4, 5)]:
        yield case("y = Gemm<transA=1, transB=1, alpha=0.5, beta=2.0>(a, b, c)", a=(7, 4), b=normal(5, 7), c=bias)
    yield case("g = Gemm<transB=1>(a, b, c); s = Add(g, a); y = Gelu(s)", a=("n", 7), b=normal(7, 7), c=normal(7))
    yield case("p = MatMul(a, b); y = Add(p, c)", a=(4, 7), b=normal(7, 4), c=normal(4, 1))
    yield case('y = Einsum<equation="abc,cbd->da">(a, b)', a=("n", 3, 4), b=(4, 3, 5))
    yield case('y = Einsum<equation="ab,c->cab">(a, b)', a=("n", 3), b=(4,))
    yield case('y = Einsum<equation="abk,ckd->dacb">(a, b)', a=("n", 3, 4), b=(2, 4, 5))
    keys = {"k": ("n", 2, "m", 8), "v": ("n", 2, "m", 4)}
    yield case("y = Attention(q, k, v)", q=("n", 2, 5, 8), **keys)
    yield case("y = Attention<scale=0.3, softcap=1.5>(q, k, v)", OPENVINO, q=("n", 4, 5, 8), **keys)
    yield case("y = Attention<scale=0.3, softcap=1.5>(q, k, v)", q=("n", 2, 5, 8), **keys)


def convolutions():
    for settings in [
        "strides=[1,1]",
        "pads=[0,2,1,0]",
        "strides=[2,3], pads=[1,0,2,1]",
        "dilations=[2,3], pads=[3,1,0,4]",
    ]:
        yield case(f"y = Conv<{settings}>(x, w, b)", x=IMAGE, w=W, b=normal(10))
        yield case(f"y = Conv<{settings}, group=2>(x, w)", x=IMAGE, w=normal(10, 3, 3, 3))
        yield case(f"y = Conv<{settings}, group=6>(x, w, b)", x=IMAGE, w=normal(6, 1, 3, 3), b=normal(6))
        yield case(f"y = ConvTranspose<{settings}>(x, w, b)", x=IMAGE, w=normal(6, 5, 3, 3), b=normal(5))
    yield case('y = Conv<auto_pad="SAME_LOWER", strides=[2,2]>(x, w)', x=IMAGE, w=W)
    yield case("y = Conv<pads=[4,0,0,5], strides=[2,2]>(x, w, b)", ONEDNN, x=IMAGE, w=W, b=normal(10))
    yield case("y = Conv(x, w, b)", x=IMAGE, w=(10, 6, 3, 3), b=(10,))
    yield case("y = Conv<pads=[2,1], strides=[2]>(x, w)", x=("n", 6, "m"), w=normal(4, 6, 3))
    yield case("y = Conv<pads=[1,0,1,0,1,1]>(x, w)", x=("n", 2, 4, 5, 6), w=normal(4, 2, 2, 3, 2))
    yield case("y = Conv(x, w)", BOTH, x=(1, 2, 3, 3, 3, 3), w=normal(2, 2, 2, 2, 2, 2))
    yield case("y = ConvTranspose<strides=[2,2], group=2>(x, w, b)", x=IMAGE, w=normal(6, 2, 2, 2), b=normal(4))
    yield case("y = ConvTranspose<strides=[3,2], output_padding=[2,1]>(x, w)", ONEDNN, x=IMAGE, w=normal(6, 2, 3, 3))
    yield case("y = ConvTranspose<strides=[4], pads=[2,2]>(x, w)", x=("n", 6, "m"), w=normal(6, 2, 8))


def post_ops():
    image = {"x": IMAGE, "w": SAME}
    first = f"c = {PADDED}(x, w)"
    for op in ["Relu", "HardSwish", "HardSigmoid", "Sigmoid", "Tanh", "Gelu", "Exp"]:
        yield case(f"{first}; y = {op}(c)", **image)
    yield case(f"{first}; y = Clip(c, low, high)", **image, low=0.0, high=0.5)
    yield case(f"{first}; y = Clip(c, low, high)", **image, low=0.5, high=0.0)
    yield case(f"{first}; m = Mul(c, s); a = Add(t, m); y = Relu(a)", **image, s=normal(6, 1, 1), t=normal(1, 6, 1, 1))
    yield case(f"{first}; a = Add(c, t); y = Sub(s, a)", **image, s=normal(6, 1, 1), t=normal(11))
    yield case(f"{first}; m = Mul(c, p); a = Add(m, q); h = HardSigmoid(a); y = Min(h, p)", **image, p=0.6, q=0.3)
    # A residual is an input, the convolution's own source, still needed, no longer needed, and computed later.
    yield case(f"{first}; a = Add(c, x); y = Relu(a)", **image)
    yield case(f"{first}; r = Relu(c); d = {PADDED}(r, w); y = Add(d, r)", **image)
    chain = f"{first}; r = Relu(c); d = {PADDED}(r, w); e = {PADDED}(d, w); a = Add(r, e)"
    yield case(f"{chain}; y = Mul(a, r)", **image)
    yield case(f"{chain}; y = Relu(a)", **image)
    yield case(f"t = Transpose(x); y1 = Relu(t); r = Transpose(y1); {first}; y2 = Add(c, r)", **image)
    yield case(f"{first}; d = {PADDED}(x, v); a = Add(c, d); y = Relu(a)", **image, v=SAME[::-1].copy())
    yield case(f"{first}; r = Relu(c); y = Add(r, x)", **image)
    yield case(f"{first}; y = Add(c, c)", **image)
    yield case(f"y1 = {PADDED}(x, w); y2 = Relu(y1)", **image)
    yield case(f"{first}; g = GlobalAveragePool(c); s = Sigmoid(g); y = Mul(c, s)", x=(2, 6, 5, 4), w=SAME)
    yield case(f"{first}; d = Div(c, c); y = {PADDED}(d, w)", **image)


def pools():
    for op in ["MaxPool", "AveragePool"]:
        for settings in [
            "kernel_shape=[2,3]",
            "kernel_shape=[3,3], strides=[2,2], pads=[0,2,1,0]",
            "kernel_shape=[3,2], strides=[2,3], ceil_mode=1",
            "kernel_shape=[2,2], strides=[2,4], pads=[1,1,1,1], ceil_mode=1",
            'kernel_shape=[3,3], strides=[2,2], auto_pad="SAME_UPPER"',
        ]:
            yield case(f"y = {op}<{settings}>(x)", x=IMAGE)
            yield case(f"c = Conv(x, w); y = {op}<{settings}>(c)", x=IMAGE, w=normal(10, 6, 1, 1))
        yield case(f"y = {op}<kernel_shape=[2,3], dilations=[3,2], pads=[1,1,0,2]>(x)", OPENVINO, x=IMAGE)
        yield case(f"y = {op}<kernel_shape=[1,2], dilations=[3,1]>(x)", OPENVINO, x=(1, 3, 2, 5))
        yield case(f"y = {op}<kernel_shape=[3], strides=[2], pads=[1,0]>(x)", x=("n", 3, "m"))
        yield case(f"y = {op}<kernel_shape=[2,2,3], pads=[1,0,1,0,1,1]>(x)", x=("n", 3, 4, 5, 6))
        yield case(f"y = {op}<kernel_shape=[2,2], pads=[2,0,0,0]>(x)", BOTH, x=IMAGE)
    counted = "y = AveragePool<kernel_shape=[3,3], strides=[2,3], count_include_pad=1"
    yield case(f"{counted}, pads=[1,0,2,1]>(x)", x=IMAGE)
    yield case(f"{counted}, ceil_mode=1>(x)", x=IMAGE)
    yield case(f"{counted}, pads=[1,0,2,1], ceil_mode=1>(x)", BOTH, x=IMAGE)


def norms():
    for op in ["ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd"]:
        for axes in [ints(3), ints(1, 3), ints(0, 1, 2, 3)]:
            yield case(f"y = {op}<keepdims=0>(x, axes)", x=(2, 3, 4, 5), axes=axes)
    yield case("y = ReduceSum(x, axes)", x=("n", 1, "m"), axes=ints(0, 1))
    for op in ["Softmax", "LogSoftmax"]:
        for axis in [0, 1, 3]:
            yield case(f"y = {op}<axis={axis}>(x)", x=IMAGE)
    yield case("a = Add(x, mask); y = Softmax(a)", x=("n", 3), mask=np.array([0, -np.inf, 0], np.float32))
    vectors = {"s": normal(6), "b": normal(6)}
    yield case("y = BatchNormalization(x, s, b, s, v)", x=IMAGE, **vectors, v=np.abs(normal(6)))
    yield case("y = BatchNormalization(x, s, b, s, v)", x=("n", 6), **vectors, v=np.abs(normal(6)))
    yield case("a = Abs(v); y = BatchNormalization(x, s, b, s, a)", ONEDNN, x=IMAGE, **vectors, v=(6,))
    yield case("y = InstanceNormalization(x, s, b)", x=IMAGE, **vectors)
    yield case("y = GroupNormalization<num_groups=2, epsilon=0.1>(x, s, b)", x=IMAGE, **vectors)
    yield case("y = LayerNormalization(x, s, b)", x=IMAGE, s=normal(11), b=normal(11))
    yield case("y = LayerNormalization<axis=0, epsilon=0.1>(x, s)", x=(4, 5), s=(4, 5))
    yield case("y = LayerNormalization<axis=1>(x, s, b)", x=IMAGE, s=normal(11), b=normal(6, 1, 1))
    yield case("y = RMSNormalization<axis=2>(x, s)", x=IMAGE, s=normal(11))
    yield case("y = LRN<size=3, alpha=0.3, beta=0.6, bias=2.0>(x)", x=IMAGE)
    yield case("y = LRN<size=5, alpha=0.3, bias=1.5>(x)", OPENVINO, x=IMAGE)
    yield case("y = LRN<size=4, alpha=0.3>(x)", BOTH, x=IMAGE)


CASES = [
    each for family in (elementwise, movement, products, convolutions, post_ops, pools, norms) for each in family()
]
