"""The cases of the sweep, one function for each family of operators. Sizes are like those of real models."""

from collections.abc import Iterator

import numpy as np

from bench.sweep.case import Case, below, between, boxes_within, distinct_below, true_for

IMAGE = "float[n,C,h,w] x"
ROWS = {"n": 512, "C": 768}
# The axis that an operator works along, with the shape around it.
ALONG = {
    "last": ("n,C", 1, ROWS),
    "long rows": ("n,C", 1, {"n": 16, "C": 50257}),
    "short rows": ("n,C", 1, {"n": 50000, "C": 6}),
    "first": ("n,C", 0, ROWS),
    "channels": ("n,C,h,w", 1, {"n": 1, "C": 21, "h": 128, "w": 128}),
    "middle": ("n,t,C", 1, {"n": 4, "t": 400, "C": 256}),
}


def image(channels: int, side: int, **others: int) -> dict[str, int]:
    return {"n": 1, "C": channels, "h": side, "w": side, **others}


def elementwise() -> Iterator[Case]:
    domains = {"Log Sqrt Acosh": (1, 50), "Asin Acos Atanh Tan": (-0.99, 0.99)}
    anywhere = "Relu Exp Erf Tanh Sigmoid Gelu Softplus Mish HardSwish Sin Atan Sinh Cosh Asinh Round"
    for names, domain in {**domains, anywhere: (-4, 4)}.items():
        for op in names.split():
            yield Case(op, "float[n,C] x", f"y = {op}(x)", ROWS, fillers={"x": between(*domain)})
    for op in ("Exp", "Tanh"):
        yield Case(f"{op} double", "double[n,C] x", f"y = {op}(x)", ROWS)
    positive = {"x": between(1, 9), "b": between(1, 9)}
    for op, element in [("Add", "float"), ("Add", "int64"), ("Pow", "float"), ("Div", "int32"), ("Mod", "int64")]:
        yield Case(f"{op} {element}", f"{element}[n,C] x, {element}[n,C] b", f"y = {op}(x, b)", ROWS, fillers=positive)
    yield Case("Mul by channel", f"{IMAGE}, float[C,1,1] B", "y = Mul(x, B)", image(64, 56))
    yield Case("Where", "bool[n,C] c, float[n,C] x, float[C] b", "y = Where(c, x, b)", ROWS)
    yield Case("Cast uint8", "uint8[n,C] x", "y = Cast<to=1>(x)", ROWS)
    yield Case("QuantizeLinear", "float[n,C] x", "y = QuantizeLinear(x, s, o)", ROWS, {"s": 0.125, "o": np.uint8(128)})


def reductions() -> Iterator[Case]:
    for where, (shape, axis, sizes) in ALONG.items():
        x = f"float[{shape}] x"
        for op in ("ReduceSum", "ReduceMax"):
            yield Case(f"{op} {where}", x, f"y = {op}(x, axes)", sizes, {"axes": [axis]})
        for op in ("ArgMax", "Softmax"):
            yield Case(f"{op} {where}", x, f"y = {op}<axis={axis}>(x)", sizes)
        yield Case(f"CumSum {where}", x, "y = CumSum(x, axis)", sizes, {"axis": axis})
    for element in ("double", "int32"):
        yield Case(f"ReduceSum {element}", f"{element}[n,C] x", "y = ReduceSum(x, axes)", ROWS, {"axes": [1]})
        yield Case(f"ArgMin {element}", f"{element}[n,C] x", "y = ArgMin<axis=1>(x)", ROWS)
    yield Case("CumSum int64", "int64[n,C] x", "y = CumSum(x, axis)", ROWS, {"axis": 1})
    yield Case("CumSum reversed", "float[n,C] x", "y = CumSum<reverse=1, exclusive=1>(x, axis)", ROWS, {"axis": 0})
    yield Case("ReduceMean all", "float[n,C] x", "y = ReduceMean(x)", ROWS, fillers={"x": between(0, 1)})
    yield Case("ReduceLogSumExp", "float[n,C] x", "y = ReduceLogSumExp(x, axes)", ROWS, {"axes": [1]})


def norms() -> Iterator[Case]:
    affine = "float[C] S, float[C] B"
    yield Case("LayerNormalization", f"float[n,C] x, {affine}", "y = LayerNormalization(x, S, B)", ROWS)
    yield Case("InstanceNormalization", f"{IMAGE}, {affine}", "y = InstanceNormalization(x, S, B)", image(64, 80))
    yield Case("LRN", IMAGE, "y = LRN<size=5>(x)", image(96, 55))


def window(*taps: int) -> str:
    """The attributes of a window that keeps the size of its input."""
    return f"kernel_shape={list(taps)}, pads={[count // 2 for count in taps] * 2}"


def pools() -> Iterator[Case]:
    for op in ("MaxPool", "AveragePool"):
        yield Case(f"{op} 3x3 stride 2", IMAGE, f"y = {op}<{window(3, 3)}, strides=[2,2]>(x)", image(64, 112))
        for taps, channels, side in [(9, 1, 480), (7, 3, 256), (13, 256, 20), (31, 1, 256)]:
            nodes = f"y = {op}<{window(taps, taps)}>(x)"
            yield Case(f"{op} {taps}x{taps} on {channels}", IMAGE, nodes, image(channels, side))
    yield Case("MaxPool indices", IMAGE, "y, z = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)", image(32, 112))
    yield Case("GlobalAveragePool", IMAGE, "y = GlobalAveragePool(x)", image(1024, 14))


def convolutions() -> Iterator[Case]:
    for rows, columns in [(3, 3), (7, 7), (21, 21), (31, 31), (1, 21), (21, 1)]:
        tensors, nodes = f"{IMAGE}, float[C,1,{rows},{columns}] W", f"y = Conv<{window(rows, columns)}, group=$C>(x, W)"
        yield Case(f"Conv depthwise {rows}x{columns}", tensors, nodes, image(64, 56))
    tensors, nodes = "float[n,C,t] x, float[C,1,51] W", f"y = Conv<{window(51)}, group=$C>(x, W)"
    yield Case("Conv depthwise 51", tensors, nodes, {"n": 1, "C": 256, "t": 500})
    for name, taps, more, sizes in [
        ("1x1", 1, "", image(256, 28, F=128)),
        ("3x3", 3, "", image(64, 40, F=64)),
        ("7x7 stem", 7, ", strides=[2,2]", image(3, 224, F=32)),
        ("11x11 blur", 11, "", image(1, 256, F=1)),
    ]:
        tensors = f"{IMAGE}, float[F,C,{taps},{taps}] W"
        yield Case(f"Conv {name}", tensors, f"y = Conv<{window(taps, taps)}{more}>(x, W)", sizes)
    nodes = "y = Conv<dilations=[24,24], pads=[24,24,24,24]>(x, W)"
    yield Case("Conv dilated", f"{IMAGE}, float[F,C,3,3] W", nodes, image(256, 33, F=64))
    nodes = f"y = Conv<{window(3, 3)}, group=32>(x, W)"
    yield Case("Conv grouped", "float[n,256,h,w] x, float[256,8,3,3] W", nodes, {"n": 1, "h": 28, "w": 28})
    nodes = f"y = Conv<{window(3, 3, 3)}>(x, W)"
    yield Case("Conv 3-D", "float[n,C,d,h,w] x, float[F,C,3,3,3] W", nodes, image(32, 20, d=8, F=32))
    nodes = "y = ConvTranspose<strides=[2,2], pads=[1,1,1,1]>(x, W)"
    yield Case("ConvTranspose", f"{IMAGE}, float[C,F,4,4] W", nodes, image(64, 32, F=32))


def products() -> Iterator[Case]:
    for element in ("float", "double", "int32"):
        tensors = f"{element}[n,K] x, {element}[K,F] W"
        yield Case(f"MatMul {element}", tensors, "y = MatMul(x, W)", {"n": 128, "K": 256, "F": 256})
    yield Case("MatMul one row", "float[n,K] x, float[K,F] W", "y = MatMul(x, W)", {"n": 1, "K": 1024, "F": 1024})
    heads = {"n": 12, "t": 128, "K": 64}
    yield Case("MatMul batched", "float[n,t,K] x, float[n,K,t] b", "y = MatMul(x, b)", heads)
    small = {"W": between(-0.1, 0.1), "R": between(-0.1, 0.1)}
    for op, gates in [("LSTM", 4), ("GRU", 3)]:
        tensors = f"float[t,n,K] x, float[2,{gates * 128},K] W, float[2,{gates * 128},128] R"
        nodes = f'y = {op}<hidden_size=128, direction="bidirectional">(x, W, R)'
        yield Case(op, tensors, nodes, {"t": 100, "n": 1, "K": 128}, fillers=small)


def movements() -> Iterator[Case]:
    for order in ([0, 2, 3, 1], [0, 2, 1, 3]):
        yield Case(f"Transpose {''.join(map(str, order))}", IMAGE, f"y = Transpose<perm={order}>(x)", image(64, 80))
    yield Case("Transpose uint8", "uint8[h,w,3] x", "y = Transpose<perm=[2,0,1]>(x)", {"h": 480, "w": 640})
    yield Case("Concat", "float[n,C] x, float[n,C] b", "y = Concat<axis=1>(x, b)", ROWS)
    every_other = {"starts": [0, 0], "ends": [2**31, 2**31], "axes": [2, 3], "steps": [2, 2]}
    yield Case("Slice strided", IMAGE, "y = Slice(x, starts, ends, axes, steps)", image(3, 640), every_other)
    yield Case("Tile", "float[n,C] x", "y = Tile(x, repeats)", {"n": 256, "C": 100}, {"repeats": [2, 4]})
    for mode in ("constant", "reflect", "edge"):
        yield Case(f"Pad {mode}", IMAGE, f'y = Pad<mode="{mode}">(x, pads)', image(32, 128), {"pads": [0, 0, 3, 3] * 2})
    nodes = 'y = DepthToSpace<blocksize=2, mode="CRD">(x)'
    yield Case("DepthToSpace", "float[n,64,h,w] x", nodes, {"n": 1, "h": 80, "w": 80})


def indexing() -> Iterator[Case]:
    x, sizes, columns = "float[n,C] x", {**ROWS, "k": 400}, {"i": below("C")}
    table = {"V": 8000, "C": 384, "k": 512}
    yield Case("Gather rows", "float[V,C] W, int64[k] i", "y = Gather(W, i)", table, fillers={"i": below("V")})
    yield Case("Gather columns", f"{x}, int64[k] i", "y = Gather<axis=1>(x, i)", sizes, fillers=columns)
    yield Case("GatherElements last", f"{x}, int64[n,k] i", "y = GatherElements<axis=1>(x, i)", sizes, fillers=columns)
    rows = {"i": below("n")}
    yield Case("GatherElements first", f"{x}, int64[k,C] i", "y = GatherElements(x, i)", sizes, fillers=rows)
    yield Case("GatherND", "float[n,n] x, int64[k,2] i", "y = GatherND(x, i)", {"n": 512, "k": 50000}, fillers=rows)
    nodes = 'y = ScatterElements<axis=1, reduction="add">(x, i, u)'
    yield Case("ScatterElements", f"{x}, int64[n,k] i, float[n,k] u", nodes, sizes, fillers=columns)
    tensors, some_rows = f"{x}, int64[k,1] i, float[k,C] u", {"i": distinct_below("n")}
    yield Case("ScatterND", tensors, "y = ScatterND(x, i, u)", {"n": 2000, "C": 256, "k": 500}, fillers=some_rows)


def sampling() -> Iterator[Case]:
    for mode in ("nearest", "linear", "cubic"):
        nodes = f'y = Resize<mode="{mode}">(x, , scales)'
        yield Case(f"Resize {mode}", IMAGE, nodes, image(32, 64), {"scales": [1.0, 1.0, 2.0, 2.0]})
    grid = {"g": between(-1, 1)}
    yield Case("GridSample", f"{IMAGE}, float[n,h,w,2] g", "y = GridSample(x, g)", image(32, 64), fillers=grid)
    regions = {"r": boxes_within(50, 20), "i": below("n")}
    for name, ratio in [("fixed", 2), ("adaptive", 0)]:
        nodes = f"y = RoiAlign<output_height=7, output_width=7, sampling_ratio={ratio}>(x, r, i)"
        tensors = f"{IMAGE}, float[k,4] r, int64[k] i"
        yield Case(f"RoiAlign {name}", tensors, nodes, image(64, 50, k=100), fillers=regions)


def selection() -> Iterator[Case]:
    for where, count in [("last", 5), ("long rows", 50), ("first", 100)]:
        shape, axis, sizes = ALONG[where]
        yield Case(f"TopK {where}", f"float[{shape}] x", f"y, z = TopK<axis={axis}>(x, k)", sizes, {"k": [count]})
    for name, share in [("sparse", 0.001), ("dense", 0.5)]:
        mask = {"c": true_for(share)}
        yield Case(f"NonZero {name}", "bool[n,C] c", "y = NonZero(c)", ROWS, fillers=mask)
        yield Case(f"Compress {name}", "float[n] x, bool[n] c", "y = Compress(x, c)", {"n": 400_000}, fillers=mask)
    limits = {"most": [100], "overlap": [0.5], "least": [0.3]}
    detections = {"b": boxes_within(640, 200), "s": between(0, 1)}
    for classes, boxes in [(1, 5000), (80, 500)]:
        tensors, nodes = "float[1,k,4] b, float[1,C,k] s", "y = NonMaxSuppression(b, s, most, overlap, least)"
        yield Case(f"NonMaxSuppression {classes}", tensors, nodes, {"C": classes, "k": boxes}, limits, detections)


def signals() -> Iterator[Case]:
    for length in (512, 400):
        yield Case(f"DFT {length}", f"float[n,{length},1] x", "y = DFT<onesided=1>(x)", {"n": 100})


FAMILIES = [elementwise, reductions, norms, pools, convolutions, products]
FAMILIES += [movements, indexing, sampling, selection, signals]
CASES = {f"{family.__name__}/{case.name}": case for family in FAMILIES for case in family()}
