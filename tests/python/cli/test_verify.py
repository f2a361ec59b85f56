"""`ferrule verify`."""

import platform
from pathlib import Path

import numpy as np
import onnx
import pytest
from command import cli, cli_json, reproduce
from onnx import numpy_helper
from onnx_text import parse

import ferrule

RANDOM = np.random.default_rng(0)
OWN_TARGET, OTHER_TARGET = ("armv8-a", "x86-64-v2") if "aarch64" in platform.machine() else ("x86-64-v2", "armv8-a")
WRONG_PASS = """
import ferrule

def rule(builder, node):
    if {condition}:
        return {replacement}

ferrule.register_pass("careless", lambda program, fetch, target: program.rewrite(rule), before="{before}")
"""
WRONG_BACKEND = """
import ferrule
import numpy as np

FUNCTIONS = {"add": np.add, "mul": np.multiply, "sigmoid": np.tanh, "tanh": np.tanh}

class Network:
    def __init__(self, group):
        self.group, self.nodes = group, []

    def build(self):
        steps = [(FUNCTIONS[node.op], node.inputs, node.outputs[0]) for node in self.nodes]
        constants = {x: x.constant for _, operands, _ in steps for x in operands if x.constant is not None}
        given, wanted = self.group.inputs, self.group.outputs

        def engine(inputs, outputs, sizes):
            arrays = constants | dict(zip(given, inputs))
            for function, operands, result in steps:
                arrays[result] = function(*[arrays[x] for x in operands])
            for value, output in zip(wanted, outputs):
                output[...] = arrays[value]

        return engine

backend = ferrule.Backend("sloppy", "1", Network)
backend.converter(*FUNCTIONS)(lambda network, node: network.nodes.append(node))
"""


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def weights(*shape):
    return (RANDOM.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))).astype(np.float32)


def save(text, **constants):
    onnx.save(parse(text, **constants), "model.onnx")


def save_network(middle="[odd] m = Sigmoid(h5)"):
    """Twelve residual layers, with `middle` half way."""
    layer = "[product{0}] p{0} = MatMul({1}, w{0}) [bend{0}] t{0} = Tanh(p{0}) [sum{0}] h{0} = Add(t{0}, {1})"
    layers = [layer.format(i, {0: "x", 6: "m"}.get(i, f"h{i - 1}")) for i in range(12)]
    body = " ".join([*layers[:6], middle, *layers[6:]])
    save(f"g (float[batch, 8] x) => (float[batch, 8] h11) {{ {body} }}", **{f"w{i}": weights(8, 8) for i in range(12)})


def wrong_pass(condition="node.op == 'sigmoid'", replacement="builder.add('tanh', *node.inputs)", before="decompose"):
    Path("a plugin.py").write_text(WRONG_PASS.format(condition=condition, replacement=replacement, before=before))
    return "--plugins", "a plugin.py"


def find_cause(*flags):
    """The cause of a difference, which the reproducer must show too, and the names of its nodes."""
    findings = cli_json("verify", "model.onnx", *flags, status=1)
    cause = findings["cause"]
    assert not findings["agrees"]
    assert reproduce(findings)["cause"] == cause
    return cause["kind"], cause["name"], [node["name"] for node in cause["nodes"]]


def test_a_sound_model_agrees_after_one_plain_run():
    save_network()
    result = cli("verify", "model.onnx")
    assert "h11: agrees" in result.stdout
    assert result.stderr.count("running the plain pipeline") == 1
    assert list(Path().iterdir()) == [Path("model.onnx")]


def test_the_reference_sums_a_long_flat_input_without_drift():
    save("g (float[n, 2] x) => (y) { y = ReduceSum(x, axes) }", axes=[0])
    np.savez("in.npz", x=np.full((1_000_000, 2), 0.7, np.float32))
    cli("verify", "model.onnx", "-i", "in.npz", "--rtol", "1e-5")


@pytest.mark.parametrize("flags", [[], ["--disable-passes", "carry-float32"]])
def test_the_reference_rounds_float16_where_the_build_does(flags):
    save("g (float16[4] x) => (y) { s = Mul(x, x) y = Sqrt(s) }")
    np.savez("in.npz", x=np.float16([1, 200, 300, 60_000]))
    cli("verify", "model.onnx", "-i", "in.npz", *flags)


def test_a_wrong_pass_is_found_and_reproduced():
    save_network()
    assert find_cause(*wrong_pass(), "--cache", "cache") == ("pass", "careless", ["odd"])
    assert len(Path("ferrule-reproducer/program.txt").read_text().splitlines()) < 12
    assert not list(Path().glob("cache/*"))
    text = cli("verify", "model.onnx", *wrong_pass(), "--reproducer", "it's here", status=1).stdout
    assert 'cause: the pass "careless"\nat: Sigmoid "odd"\nway round: --disable-passes careless\nreproduce: ' in text
    assert Path("it's here/inputs.npz").exists()
    cli("verify", "model.onnx", *wrong_pass(), "--disable-passes", "careless")


def test_a_reproducer_leaves_earlier_ones_alone_and_says_what_it_holds():
    save("g (float[2] x) => (float[2] y) { n = Neg(x) y = Sigmoid(n) }")
    Path("ferrule-reproducer").mkdir()
    Path("ferrule-reproducer/program.txt").write_text("earlier")
    assert "holds some of the model's weights" in cli("verify", "model.onnx", *wrong_pass(), status=1).stderr
    findings = cli_json("verify", "model.onnx", *wrong_pass(), status=1)
    assert findings["reproducer"]["folder"] == "ferrule-reproducer/3"
    assert reproduce(findings)["reproducer"] is None
    assert Path("ferrule-reproducer/program.txt").read_text() == "earlier"
    assert sorted(path.name for path in Path("ferrule-reproducer").iterdir()) == ["2", "3", "program.txt"]


def test_a_fault_that_exposing_every_value_would_hide():
    save_network("[gate] s = Sigmoid(h5) [gated] m = Mul(h5, s)")
    is_lone_gate = (
        "node.outputs and (found := node.outputs[0].match('mul(x, sigmoid(x))')) and node.inputs[1].uses == 1"
    )
    flags = wrong_pass(is_lone_gate, "builder.add('hard_swish', found[0])")
    cli("verify", "model.onnx", *flags, "--fetch", "s", "--fetch", "h11")
    assert find_cause(*flags) == ("pass", "careless", ["gate", "gated"])


def test_a_small_error_late_in_the_pipeline_is_found_unless_tolerated():
    save_network()
    flags = wrong_pass(
        replacement="builder.add('mul', builder.add('sigmoid', *node.inputs), 1.002)", before="fold-affine"
    )
    assert find_cause(*flags) == ("pass", "careless", ["odd"])
    cli("verify", "model.onnx", *flags, "--rtol", "0.05")
    cli("verify", "model.onnx", *flags, "--rtol", "0", "--atol", "0.5")


def test_a_reproducer_keeps_sizes_that_are_derived_or_depend_on_data():
    save(
        """g (float[n, 4] x) => (float[?, ?] y) {
            both = Concat<axis=0>(x, x)
            big = Greater(both, half)
            places = NonZero(big)
            reals = Cast<to=1>(places)
            twice = Concat<axis=1>(reals, reals)
            [odd] s = Sigmoid(twice)
            y = Neg(s)
        }""",
        half=np.float32(0.5),
    )
    assert find_cause(*wrong_pass(), "--shapes", "x=1:5:9x4") == ("pass", "careless", ["odd"])


def test_a_pass_that_makes_the_run_fail_is_found():
    save("g (int64[3] i) => (float[3] y) { [size] j = Abs(i) [pick] z = Gather(t, j) y = Neg(z) }", t=weights(4))
    flags = wrong_pass("node.op == 'abs'", "builder.add('add', *node.inputs, 100)")
    assert "pick" in cli_json("verify", "model.onnx", *flags, status=1)["failure"]
    assert find_cause(*flags) == ("pass", "careless", ["size", "pick"])


def test_a_pass_that_raises_is_named():
    save_network()
    result = cli("verify", "model.onnx", *wrong_pass(replacement="{}['key']"), status=1)
    assert 'error: in the pass "careless": Sigmoid "odd": KeyError' in result.stderr
    assert "error: there is no pass named" in cli("verify", "model.onnx", "--passes", "decompose,x", status=1).stderr


def test_a_reproducer_does_without_the_samples_of_the_whole_model(monkeypatch):
    monkeypatch.setenv("FERRULE_ESTIMATE_TIMES", "1")
    save(
        "g (float[64, 256] x) => (float[64, 256] y) { [odd] s = Sigmoid(x) [p] y = MatMul(s, w) }", w=weights(256, 256)
    )
    np.savez("in.npz", x=weights(64, 256) * 16)
    flags = "-i", "in.npz", "--precision", "auto", "--tolerance", "0.01", "--samples", "in.npz", "--samples", "in.npz"
    assert find_cause(*flags, *wrong_pass()) == ("pass", "careless", ["odd"])
    assert find_cause(*flags, "--rtol", "1e-4") == ("precision", "auto", ["p"])


def test_of_several_targets_the_one_that_would_run_is_checked():
    save("g (float[2] x) => (float[2] y) { y = Neg(x) }")
    flags = "--target", "armv8-a,x86-64-v2"
    assert cli_json("verify", "model.onnx", *flags)["agrees"]
    assert cli_json("inspect", "model.onnx", *flags)["targets"] == [OWN_TARGET]
    assert "neg(x" in cli("opt", "model.onnx", *flags).stdout


def test_bad_inputs_are_blamed_on_no_pass():
    save("g (int64[1] i) => (float[1] y) { [pick] y = Gather(t, i) }", t=weights(4))
    np.savez("in.npz", i=[9])
    result = cli("verify", "model.onnx", "-i", "in.npz", status=1)
    assert (result.stdout, 'error: Gather "pick"' in result.stderr) == ("", True)


def test_winograd_is_blamed_for_rounding_an_exact_sum():
    """With no tolerance, that is a true difference which no pass has a part in."""
    save(
        """g (float[1, 64, 28, 28] x) => (float[1, 64, 28, 28] y) {
            [before] a = Abs(x) [conv] b = Conv<pads=[1, 1, 1, 1]>(a, w) [after] y = Neg(b)
        }""",
        w=np.round(weights(64, 64, 3, 3) * 1024) / 1024,
    )
    cli("verify", "model.onnx")
    np.savez("in.npz", x=np.float32(RANDOM.integers(1, 9, (1, 64, 28, 28))))
    flags = "-i", "in.npz", "--rtol", "0", "--atol", "0"
    assert find_cause(*flags) == ("kernel", "winograd", ["conv"])
    assert "way round: --disable-passes winograd" in cli("verify", "model.onnx", *flags, status=1).stdout


def test_a_kernel_is_blamed_for_the_order_of_a_sum_when_nothing_is_tolerated():
    save("g (float[4, 4096] x) => (float[4, 1] y) { e = Exp(x) [sum] s = ReduceSum(e, axes) y = Neg(s) }", axes=[1])
    cli("verify", "model.onnx")
    kind, _, nodes = find_cause("--rtol", "0")
    assert (kind, nodes) == ("kernel", ["sum"])


def test_rounding_that_the_model_magnifies_is_no_fault():
    save("g (float[16, 4096] x) => (float[16, 1] y) { s = ReduceSum(x, axes) y = Sin(s) }", axes=[1])
    cli("verify", "model.onnx", "--rtol", "1e-4", status=1)
    assert cli_json("verify", "model.onnx")["rtol"] > 1e-4
    flags = wrong_pass("node.op == 'sin'", "builder.add('mul', builder.add('sin', *node.inputs), 1.05)")
    assert find_cause(*flags)[:2] == ("pass", "careless")


def test_a_wrong_backend_is_found():
    save_network()
    Path("sloppy.py").write_text(WRONG_BACKEND)
    flags = "--plugins", "sloppy.py", "--backends", "sloppy", "--min-subgraph-size", "1", "--keep-native", "sum0"
    assert find_cause(*flags) == ("backend", "sloppy", ["odd"])
    cli("verify", "model.onnx", *flags, "--keep-native", "odd")


def test_random_operators_draw_alike_in_every_build():
    save_network("a = RandomNormalLike(h5) b = RandomUniformLike(h5) c = Sum(h5, a, b) [odd] m = Sigmoid(c)")
    cli("verify", "model.onnx")
    assert find_cause(*wrong_pass()) == ("pass", "careless", ["odd"])


def test_a_mask_does_not_hide_errors_beside_it():
    save("g (float[4] x) => (float[4] y) { s = Sigmoid(x) y = Add(s, mask) }", mask=np.float32([0, -1e9, -1e9, -1e9]))
    cli("verify", "model.onnx", *wrong_pass(), status=1)


def test_a_model_that_waits_for_a_value_is_compiled_for_it():
    save("g (float[2, 3] x, int64[n] axes) => (float y) { y = ReduceSum<keepdims=0>(x, axes) }")
    np.savez("in.npz", x=weights(2, 3), axes=[1])
    assert cli_json("verify", "model.onnx", "-i", "in.npz")["outputs"][0]["elements"] == 2


@pytest.mark.parametrize(
    ("body", "x", "name", "given_by", "reaches_outputs"),
    [
        ("a = Neg(x) [root] b = Sqrt(a) [later] c = Log(a) y = Add(b, c)", 1, "root", None, True),
        ("a = Neg(x) [root] b = Sqrt(a) n = IsNaN(b) y = Where(n, x, b)", 1, "root", None, False),
        ("[first] a = Neg(x) y = Exp(a)", np.nan, "first", 'the input "x"', True),
        ("a = Neg(x) [shift] y = Add(a, w)", 1, "shift", 'the weight "w"', True),
        (
            """c = Cast<to=9>(x) y = If(c) <
                then_branch = t () => (float[1] u) { a = Neg(x) [inner] b = Log(a) u = Abs(b) },
                else_branch = e () => (float[1] v) { [untaken] v = Add(x, w) }>""",
            1,
            "inner",
            None,
            True,
        ),
    ],
)
def test_the_first_nan_is_named(body, x, name, given_by, reaches_outputs):
    save(f"g (float[1] x) => (float[1] y) {{ {body} }}", w=np.float32([np.nan]))
    np.savez("in.npz", x=np.float32([x]))
    nan = cli_json("verify", "model.onnx", "-i", "in.npz")["first_nan"]
    assert (nan["name"], nan["given_by"], nan["reaches_outputs"]) == (name, given_by, reaches_outputs)


def test_expected_outputs_from_a_file():
    save_network()
    cli("run", "model.onnx", "-o", "right.npz")
    assert "plain" not in cli("verify", "model.onnx", "--expected", "right.npz").stderr
    assert find_cause("--expected", "right.npz", *wrong_pass()) == ("pass", "careless", ["odd"])

    right = np.load("right.npz")["h11"]
    for wrong, problem in [
        (right + np.eye(1, 8, 3), "1 of 8 elements are wrong; at [0, 3]"),
        (right.T, "not float32[8, 1]"),
    ]:
        np.save("wrong.npy", wrong)
        text = cli("verify", "model.onnx", "--expected", "h11=wrong.npy", status=1).stdout
        assert problem in text
        assert "no pass, kernel or backend is the cause" in text
    assert '"h1", which is not an output' in cli("verify", "model.onnx", "--expected", "h1=wrong.npy", status=1).stderr


def test_no_relative_tolerance_asks_for_the_very_values_expected():
    save("g (float[1] x) => (float[1] y) { y = Neg(x) }")
    np.savez("in.npz", x=np.float32([0]))
    np.savez("out.npz", y=np.float32([5e-8]))
    cli("verify", "model.onnx", "-i", "in.npz", "--expected", "out.npz")
    cli("verify", "model.onnx", "-i", "in.npz", "--expected", "out.npz", "--rtol", "0", status=1)
    assert "without NAME=" in cli("verify", "model.onnx", "--expected", "y=out.npz", status=1).stderr


def write_data_set(folder, inputs, outputs):
    Path(folder).mkdir(parents=True)
    for side, values in ("input", inputs), ("output", outputs):
        for i, value in enumerate(values):
            message = numpy_helper.from_list(value) if isinstance(value, list) else numpy_helper.from_array(value)
            Path(folder, f"{side}_{i}.pb").write_bytes(message.SerializeToString())


def test_an_onnx_test_folder():
    x, y = weights(2, 3), weights(2, 3)
    write_data_set("case/test_data_set_0", [x, [y]], [-x, [y, x]])
    text = "g (float[2, 3] x, seq(float[2, 3]) s) => (float[2, 3] y, seq(float[2, 3]) t)"
    onnx.save(parse(text + "{ y = Neg(x) t = SequenceInsert(s, x) }"), "case/model.onnx")
    for arguments in ["case"], ["case/model.onnx", "--expected", "case/test_data_set_0"]:
        assert [output["elements"] for output in cli_json("verify", *arguments)["outputs"]] == [6, 12]

    write_data_set("case/test_data_set_1", [x, [y]], [-x, [y, y]])
    wrong = [output for output in cli_json("verify", "case", status=1)["outputs"] if not output["agrees"]]
    assert [(output["data_set"], output["name"]) for output in wrong] == [("case/test_data_set_1", "t")]


def test_every_command_reads_a_test_folder():
    for number, axis in enumerate([0, 1]):
        write_data_set(f"case/test_data_set_{number}", [np.float32([1, 2]), np.int64([axis])], [])
    onnx.save(parse("g (float[2] x, int64[1] axes) => (float y) { y = Unsqueeze(x, axes) }"), "case/model.onnx")
    assert "float32[1, 2]" in cli("run", "case").stdout
    assert "float32[2, 1]" in cli("run", "case/model.onnx", "-i", "case/test_data_set_1").stdout
    assert cli_json("inspect", "case")["kernels"] == cli_json("inspect", "case/model.onnx", "-i", "case")["kernels"]
    assert "sample" not in cli("bench", "case", "--runs", "1").stderr
    assert '"axes" is [1]' in cli("compile", "case", "-i", "case", "-o", "case.frl").stdout


def test_a_reproducer_does_not_take_the_place_of_the_inputs():
    save("g (float[2] x) => (float[2] y) { n = Neg(x) y = Sigmoid(n) }")
    np.savez("inputs.npz", x=np.float32([1, 2]))
    result = cli("verify", "model.onnx", "-i", "inputs.npz", "--reproducer", ".", *wrong_pass(), status=1)
    assert "2/program.txt" in result.stdout
    assert np.load("inputs.npz")["x"].tolist() == [1, 2]


def test_every_command_reads_pb_tensors():
    save("g (float[2] x) => (float[2] y) { y = Neg(x) }")
    onnx.save_tensor(numpy_helper.from_array(np.float32([1, 2]), "x"), "named.pb")
    onnx.save_tensor(numpy_helper.from_array(np.float32([1, 2])), "bare.pb")
    for argument in "named.pb", "x=bare.pb":
        assert cli("run", "model.onnx", "-i", argument).stdout == "y: float32[2] = [-1.0, -2.0]\n"
    assert "NAME=bare.pb" in cli("run", "model.onnx", "-i", "bare.pb", status=1).stderr
    Path("cut.pb").write_bytes(Path("named.pb").read_bytes()[:-3])
    assert "cut short" in cli("run", "model.onnx", "-i", "cut.pb", status=1).stderr


def test_a_compiled_file_is_checked_against_its_checksum_and_expected_outputs():
    w = weights(64)
    save("g (float[64] x) => (float[64] y) { y = Mul(x, w) }", w=w)
    ferrule.load("model.onnx").save("model.frl")
    assert cli_json("verify", "model.frl")["against"] == "checksum"
    np.savez("in.npz", x=w)
    for y, status in (w * w, 0), (w, 1):
        np.savez("out.npz", y=y)
        cli("verify", "model.frl", "-i", "in.npz", "--expected", "out.npz", status=status)

    Path("model.frl").write_bytes(Path("model.frl").read_bytes().replace(w.tobytes(), (-w).tobytes()))
    assert "checksum" in cli("verify", "model.frl", status=1).stderr


def test_the_checksums_of_a_file_for_another_cpu_are_checked():
    save("g (float[2] x) => (float[2] y) { y = Neg(x) }")
    cli("compile", "model.onnx", "-o", "model.frl", "--target", OTHER_TARGET)
    findings = cli_json("verify", "model.frl")
    assert (findings["agrees"], findings["against"], findings["rtol"]) == (True, "checksum", None)

    damaged = bytearray(Path("model.frl").read_bytes())
    damaged[100] ^= 1
    Path("model.frl").write_bytes(damaged)
    assert "damaged" in cli("verify", "model.frl", status=1).stderr


@pytest.mark.parametrize("tolerance", ["-1", "nan", "1e-3x"])
def test_a_bad_tolerance_is_bad_usage(tolerance):
    cli("verify", "model.onnx", f"--rtol={tolerance}", status=2)
