"""Writes small exported programs as `torch.export.save` does, with no PyTorch."""

import io
import json
import zipfile

import numpy as np

DTYPES = {"int64": 5, "float16": 6, "float32": 7, "bool": 12}
BATCH = "Symbol('s0', positive=True, integer=True)"


def tensor(name):
    return {"as_tensor": {"name": name}}


def number(name):
    return {"as_sym_int": {"as_name": name}}


def argument(value):
    if isinstance(value, dict):
        return value
    if isinstance(value, list):
        return {"as_ints": value}
    return {"as_string" if isinstance(value, str) else f"as_{type(value).__name__}": value}


def size(value):
    """A text is a formula, which came to 3 in the example."""
    return {"as_expr": {"expr_str": value, "hint": {"as_int": 3}}} if isinstance(value, str) else {"as_int": int(value)}


def meta(shape, dtype="float32", strides=None, offset=0):
    example = [3 if isinstance(each, str) else each for each in shape]
    strides = strides or [np.prod(example[axis + 1 :]) for axis in range(len(shape))]
    sizes = {"sizes": list(map(size, shape)), "strides": list(map(size, strides)), "storage_offset": size(offset)}
    return {"dtype": DTYPES[dtype], "layout": 7, **sizes}


class Program:
    def __init__(self, **inputs):
        """Takes the shapes of float32 inputs."""
        self.graph = {"inputs": [], "nodes": [], "tensor_values": {}, "sym_int_values": {}, "sym_bool_values": {}}
        self.signature = {"input_specs": []}
        self.top = {"schema_version": {"major": 8, "minor": 20}, "range_constraints": {}, "guards_code": []}
        self.payloads, self.storages = {}, {}
        for name, shape in inputs.items():
            self._add_input(name, meta(shape), {"user_input": {"arg": tensor(name)}})

    def _add_input(self, name, declared, spec):
        self.graph["inputs"].append(tensor(name))
        self.graph["tensor_values"][name] = declared
        self.signature["input_specs"].append(spec)

    def weight(self, name, storage, shape=None, kind="parameter", **layout):
        declared = meta(storage.shape if shape is None else shape, storage.dtype.name, **layout)
        self._add_input(name, declared, {kind: {"arg": {"name": name}, f"{kind}_name": name}})
        self.payloads[name] = {"path_name": name, "use_pickle": False, "tensor_meta": declared}
        self.storages[name] = storage.tobytes()

    def call(self, name, op, result, /, **arguments):
        """`result` is a shape, what `meta` returns, or the formula of an integer."""
        if isinstance(result, str):
            self.graph["sym_int_values"][name] = size(result)
        else:
            self.graph["tensor_values"][name] = result if isinstance(result, dict) else meta(result)
        inputs = [{"name": key, "arg": argument(value)} for key, value in arguments.items()]
        output = number(name) if isinstance(result, str) else tensor(name)
        self.graph["nodes"].append({"name": name, "target": f"torch.ops.{op}", "inputs": inputs, "outputs": [output]})

    def returning(self, *names):
        self.graph["outputs"] = list(map(tensor, names))
        self.signature["output_specs"] = [{"user_output": {"arg": tensor(name)}} for name in names]
        return self

    def json(self):
        module = {"graph": self.graph, "signature": self.signature, "module_call_graph": []}
        return json.dumps({"graph_module": module, **self.top}).encode()

    def archive(self, changes={}, compression=zipfile.ZIP_STORED):  # noqa: B006
        """`changes` replaces members, or with None removes them."""
        members = {f"data/weights/{name}": storage for name, storage in self.storages.items()} | {
            "data/weights/model_weights_config.json": json.dumps({"config": self.payloads}),
            "data/constants/model_constants_config.json": '{"config": {}}',
            "models/model.json": self.json(),
            "archive_format": "pt2",
            "archive_version": "0",
            "byteorder": "little",
        }
        with zipfile.ZipFile(file := io.BytesIO(), "w", compression) as contents:
            for path, member in (members | changes).items():
                if member is not None:
                    contents.writestr(f"model/{path}", member)
        return file.getvalue()


WEIGHT = np.arange(-5, 7, dtype=np.float32).reshape(3, 4)


def layer():
    """relu(x @ WEIGHT.T), for any batch."""
    program = Program(x=[BATCH, 4])
    program.weight("w", WEIGHT)
    program.call("linear", "aten.linear.default", [BATCH, 3], input=tensor("x"), weight=tensor("w"))
    program.call("relu", "aten.relu_.default", [BATCH, 3], self=tensor("linear"))
    return program.returning("relu")


def writes():
    """y = x * 2; column = y.t()[1]; row = y[0]; column += 100; return y, row"""
    program = Program(x=[2, 3])
    program.call("y", "aten.mul.Tensor", [2, 3], self=tensor("x"), other=2)
    program.call("t", "aten.t.default", meta([3, 2], strides=[1, 3]), self=tensor("y"))
    program.call("column", "aten.select.int", meta([2], strides=[3]), self=tensor("t"), dim=0, index=1)
    program.call("row", "aten.select.int", [3], self=tensor("y"), dim=0, index=0)
    program.call("add_", "aten.add_.Tensor", meta([2], strides=[3]), self=tensor("column"), other=100)
    return program.returning("y", "row")


def branches():
    """cond(x.any(), neg, exp, [x])"""

    def side(op):
        inner = Program(a=[BATCH])
        inner.call("b", op, [BATCH], self=tensor("a"))
        return {"as_graph": {"name": op, "graph": inner.returning("b").graph}}

    program = Program(x=[BATCH])
    program.call("any", "aten.any.default", meta([], "bool"), self=tensor("x"))
    sides = {"true": side("aten.neg.default"), "false": side("aten.exp.default")}
    program.call(
        "y", "higher_order.cond", [BATCH], pred=tensor("any"), **sides, operands={"as_tensors": [{"name": "x"}]}
    )
    return program.returning("y")


def derived_size():
    """x has 2 * n rows, and is returned as n pairs."""
    program = Program(x=[f"Mul(Integer(2), {BATCH})"])
    program.top["guards_code"] = ["L['x'].size()[0] != 10"]
    program.call("y", "aten.view.default", [BATCH, 2], self=tensor("x"), size=[-1, 2])
    return program.returning("y")


EXAMPLES = layer, writes, branches, derived_size
