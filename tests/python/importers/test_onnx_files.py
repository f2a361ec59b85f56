"""How ONNX files are read, and what is said about those that cannot be."""

import re

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx_text import parse

import ferrule

X = np.float32([1, 2, 3])


def run(source, **inputs):
    return ferrule.load(source).run(inputs)["y"]


def refuses(source, error, words):
    with pytest.raises(error, match=re.escape(words)):
        ferrule.load(source)


def returning(tensor):
    source = parse("g () => (float y) { y = Identity(w) }")
    tensor.name = "w"
    source.graph.initializer.append(tensor)
    return source


NUMBER_TYPES = [name for name in TensorProto.DataType.keys() if not re.match("UNDEFINED|STRING|COMPLEX", name)]  # noqa: SIM118


@pytest.mark.parametrize("raw", [True, False], ids=["raw", "typed"])
@pytest.mark.parametrize("name", NUMBER_TYPES)
def test_every_element_type(name, raw):
    code = TensorProto.DataType.Value(name)
    numbers = [1, 4, 2, 1, 8] if name == "FLOAT8E8M0" else [1, 3, 0, 2, 1] if name[0] == "U" else [1, -2, 0, -1, 1]
    expected = np.array(numbers).astype(helper.tensor_dtype_to_np_dtype(code))
    tensor = numpy_helper.from_array(expected) if raw else helper.make_tensor("w", code, [5], expected)
    y = run(returning(tensor))
    assert y.dtype == expected.dtype
    assert y.astype(float).tolist() == expected.astype(float).tolist()


def test_complex_numbers_are_refused():
    refuses(returning(numpy_helper.from_array(np.complex64([1j]))), ferrule.UnsupportedError, "complex numbers")


def with_sparse_weights(indices):
    source = parse("g () => (float y) { y = Neg(w) }")
    values = numpy_helper.from_array(np.float32([5, 7]), "w")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), [2, 3])
    source.graph.sparse_initializer.append(sparse)
    return source


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_initializers(indices):
    assert run(with_sparse_weights(indices)).tolist() == [[0, -5, 0], [0, 0, -7]]


@pytest.mark.parametrize(
    ("indices", "words"), [([1, 6], "index 6 is out of range"), ([1], "do not match its 2 values")]
)
def test_bad_sparse_indices(indices, words):
    refuses(with_sparse_weights(indices), ferrule.ModelError, words)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"dims": [3], "raw_data": bytes(8)}, 'tensor "w": it holds 8 bytes, and its shape takes 12'),
        ({"dims": [3], "float_data": [1]}, "it holds 1 elements, and its shape takes 3"),
        ({"dims": [-3]}, "negative size"),
        ({"dims": [2**62, 2**62]}, "past the limit"),
        ({"dims": [1] * 40, "float_data": [1]}, "its rank is 40"),
    ],
)
def test_a_tensor_that_does_not_fit_its_shape(fields, words):
    refuses(returning(TensorProto(data_type=TensorProto.FLOAT, **fields)), ferrule.Error, words)


def save_with_external_weights(folder, **entries):
    source = parse("g (float[3] x) => (float y) { y = Mul(x, w) }")
    weights = source.graph.initializer.add(name="w", dims=[3], data_type=1, data_location=TensorProto.EXTERNAL)
    for key, value in entries.items():
        weights.external_data.add(key=key, value=str(value))
    folder.mkdir(exist_ok=True)
    (folder / "model.onnx").write_bytes(source.SerializeToString())
    return folder / "model.onnx"


@pytest.mark.parametrize("offset", [0, 5, 2**32 + 8], ids=["start", "unaligned", "past 4 GiB"])
def test_external_data(tmp_path, offset):
    with (tmp_path / "weights").open("wb") as file:
        file.seek(offset)  # what is skipped takes no room
        file.write(X.tobytes())
    path = save_with_external_weights(tmp_path, location="weights", offset=offset, length=12)
    assert run(path, x=X).tolist() == [1, 4, 9]


def test_a_later_compile_never_mixes_in_other_external_data(tmp_path):
    def load_from(folder):
        source = parse("g (float[n] x, float[n] z) => (float y) { t = Add(x, z) y = Mul(t, w) }")
        weights = source.graph.initializer.add(name="w", dims=[1], data_type=1, data_location=TensorProto.EXTERNAL)
        weights.external_data.add(key="location", value="weights")
        folder.mkdir()
        (folder / "weights").write_bytes(np.float32(2).tobytes())
        (folder / "model.onnx").write_bytes(source.SerializeToString())
        return ferrule.load(folder / "model.onnx")

    replaced, overwritten = load_from(tmp_path / "a"), load_from(tmp_path / "b")
    (tmp_path / "a" / "weights").unlink()
    for folder in "ab":
        (tmp_path / folder / "weights").write_bytes(np.float32([7, 7]).tobytes())
    unequal = {"x": [1, 2], "z": [0]}
    assert replaced.run(unequal)["y"].tolist() == [2, 4]
    with pytest.raises(ferrule.ModelError, match=r'weights" has changed'):
        overwritten.run(unequal)


def test_external_data_in_a_cache_of_links(tmp_path):
    blob = save_with_external_weights(tmp_path / "blobs", location="model.onnx.data")
    (tmp_path / "blobs" / "1f2e").write_bytes(X.tobytes())
    (tmp_path / "snapshot").mkdir()
    (tmp_path / "snapshot" / "model.onnx").symlink_to(blob)
    (tmp_path / "snapshot" / "model.onnx.data").symlink_to("../blobs/1f2e")
    assert run(tmp_path / "snapshot" / "model.onnx", x=X).tolist() == [1, 4, 9]


@pytest.mark.parametrize("location", ["../weights", "inner/../../weights", "{folder}/weights"])
def test_external_data_may_not_leave_the_folder(tmp_path, location):
    (tmp_path / "weights").write_bytes(X.tobytes())
    path = save_with_external_weights(tmp_path / "model", location=location.format(folder=tmp_path))
    refuses(path, ferrule.ModelError, "leaves the model's folder")


@pytest.mark.parametrize(
    ("entries", "words"),
    [
        ({}, "no valid location"),
        ({"location": "absent"}, "keep the model's data files beside it"),
        ({"location": "weights", "offset": 4}, 'it takes 12 bytes from offset 4 of "weights", which has 12'),
        ({"location": "weights", "offset": 2**64 - 4}, "which has 12"),
        ({"location": "weights", "offset": -1}, "not a number of bytes"),
        ({"location": "weights", "length": 8}, "it holds 8 bytes"),
    ],
)
def test_bad_external_data(tmp_path, entries, words):
    (tmp_path / "weights").write_bytes(X.tobytes())
    refuses(save_with_external_weights(tmp_path, **entries), ferrule.ModelError, words)


def test_external_data_needs_a_path(tmp_path):
    path = save_with_external_weights(tmp_path, location="weights")
    refuses(path.read_bytes(), ferrule.InputError, "load the model by its path")


@pytest.mark.parametrize(
    ("contents", "words"),
    [
        (b"\x08\x0a", "holds no graph"),
        (b"\x08\x0a\x38\x01", "damaged"),
    ],
)
def test_protobuf_that_is_no_model(tmp_path, contents, words):
    (tmp_path / "model.onnx").write_bytes(contents)
    refuses(tmp_path / "model.onnx", ferrule.ModelError, words)


SMALL_MODEL = parse(
    """g (float[n,3] x) => (float y) <int64[2] shape = {-1, 2}> {
        product = Gemm<transB=1>(x, w)
        folded = Reshape(product, shape)
        y = Concat<axis=1>(folded, folded)
    }""",
    w=np.ones((2, 3), np.float32),
)
del SMALL_MODEL.opset_import[1]


def test_a_model_cut_short_anywhere_is_refused():
    whole = SMALL_MODEL.SerializeToString()
    for length in range(len(whole)):
        with pytest.raises(ferrule.ModelError):
            ferrule.load(whole[:length])


def test_a_damaged_model_runs_or_is_refused():
    whole = SMALL_MODEL.SerializeToString()
    refusals = 0
    for position in range(len(whole)):
        damaged = bytearray(whole)
        damaged[position] ^= 1 << position % 8
        try:
            ferrule.load(damaged).run({"x": X[None]})
        except (ferrule.ModelError, ferrule.UnsupportedError, ferrule.InputError):
            refusals += 1
    assert refusals > len(whole) / 2


def test_nodes_are_put_in_order():
    source = parse("""g (float[3] x, bool c) => (float y) {
        y = If(c) <then_branch = t () => (float r) { r = Neg(b) }, else_branch = e () => (float r) { r = Abs(x) }>
        b = Add(a, a)
        a = Mul(x, x)
    }""")
    assert run(source, x=X, c=np.array(True)).tolist() == [-2, -8, -18]


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ("a = Add(x, y) \n y = Neg(a)", "the graph has a cycle"),
        ("y = Neg(x) \n y = Abs(x)", 'the value "y" is defined twice'),
        ("y = Neg(z)", 'Neg "y": no input, initializer or node gives the value "z"'),
        ("z = Neg(x)", 'gives the value "y"'),
        ("y = Add(x)", 'Add "y": it needs an input at position 1'),
        ("y, z = Neg(x)", "it has no output at position 1"),
        ("y = Concat(x, x)", 'it needs the attribute "axis"'),
        ('y = Flatten<axis="one">(x)', 'its attribute "axis" must be an integer'),
        ("[head] y = Transpose<perm=[1,0]>(x)", 'Transpose "head": a tensor of rank 1 has no axis 1'),
    ],
)
def test_malformed_graphs(nodes, words):
    refuses(parse(f"g (float[3] x) => (float y) {{ {nodes} }}"), ferrule.ModelError, words)


def test_declared_shapes_of_results_are_not_trusted():
    source = parse("g (float[3] x) => (float[7,7] y) <float[1] a> { a = Neg(x) \n y = Abs(a) }")
    assert run(source, x=X).tolist() == [1, 2, 3]


def test_all_unsupported_operators_are_reported_at_once():
    source = parse("""g (float[3] x, bool c) => (float y) {
        [first] a = Blur(x)
        [second] b = Blur(a)
        [early] d = Trilu(b)
        e = local.Outer(d)
        y = If(c) <then_branch = t () => (float r) { [inner] r = acme.Sharpen(e) },
                   else_branch = e () => (float r) { r = Abs(x) }>
    }
    <domain: "local", opset_import: ["": 13]> Outer (p) => (q) { [called] q = Smudge(p) }""", 13)  # fmt: skip
    with pytest.raises(ferrule.UnsupportedError) as refusal:
        ferrule.load(source)
    assert str(refusal.value).split("\n help:")[0].splitlines()[1:] == [
        '  Blur: "first", "second"',
        '  Smudge: "called"',
        '  Trilu in opset 13 (it is supported from 14): "early"',
        '  acme.Sharpen: "inner"',
    ]


def test_an_opset_from_the_future_is_refused():
    newer = onnx.defs.onnx_opset_version() + 1
    refuses(parse("g (float[3] x) => (float y) { y = Neg(x) }", newer), ferrule.UnsupportedError, f"opset {newer}")


FUNCTION = '<domain: "local", opset_import: ["": 21, "local": 1]>'


def test_functions_take_attributes_defaults_and_absent_inputs():
    source = parse(f"""g (float[3] x) => (float y) <float top = {{-1}}> {{
        a = local.Leak<slope=0.5>(x)
        b = local.Leak(x, top)
        y = Concat<axis=0>(a, b)
    }}
    {FUNCTION} Leak <slope: float = 0.25> (x, limit) => (y) {{
        a = local.Flip(x)
        b = LeakyRelu<alpha: float = @slope>(a)
        y = Clip(b, , limit)
    }}
    {FUNCTION} Flip (x) => (y) {{ y = Neg(x) }}""")
    assert run(source, x=X * 2).tolist() == [-1, -2, -3, -1, -1, -1.5]


def calling(bodies):
    """A model that calls F0, where Fi has the body `bodies[i]`."""
    functions = (f"{FUNCTION} F{i} (x) => (y) {{ {body} }}" for i, body in enumerate(bodies))
    return parse("g (float[3] x) => (float y) { y = local.F0(x) }" + "\n".join(functions))


def test_functions_that_cannot_be_inlined():
    refuses(calling(["y = local.F1(x)", "y = local.F0(x)"]), ferrule.ModelError, "the function F0 calls itself")
    deep = [f"y = local.F{i + 1}(x)" for i in range(100)]
    refuses(calling([*deep, "y = Neg(x)"]), ferrule.UnsupportedError, "nested more than 64 deep")
    doubling = [f"a = local.F{i + 1}(x) \n y = local.F{i + 1}(a)" for i in range(50)]
    refuses(calling([*doubling, "y = Neg(x)"]), ferrule.UnsupportedError, "past the limit of 2000000 nodes")


def test_subgraphs_may_not_nest_without_end():
    def field(number, payload):
        length = bytes([len(payload) & 0x7F | 0x80, len(payload) >> 7 & 0x7F | 0x80, len(payload) >> 14])
        return bytes([number << 3 | 2]) + length + payload

    graph = b""
    for _ in range(5000):
        graph = field(1, field(5, field(6, graph)))  # a node with an attribute that holds a graph
    refuses(b"\x08\x0a" + field(7, graph), ferrule.UnsupportedError, "nested more than 64 deep")
