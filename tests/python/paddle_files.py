"""Writes small models in both of Paddle's formats, without Paddle."""

import json
import struct

import numpy as np

FLOAT32 = 5


def varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number >> 7)


def message(*fields):
    """Protobuf from pairs of a field's number and an integer, a float or bytes."""

    def encode(number, value):
        if isinstance(value, int):
            return varint(number << 3) + varint(value)
        if isinstance(value, float):
            return varint(number << 3 | 5) + struct.pack("<f", value)
        value = value.encode() if isinstance(value, str) else value
        return varint(number << 3 | 2) + varint(len(value)) + value

    return b"".join(encode(*field) for field in fields)


def description(shape):
    return message((1, FLOAT32), *((2, size) for size in shape))


def pdiparams(weights):
    records = ((description(array.shape), array.astype(np.float32)) for _, array in sorted(weights.items()))
    return b"".join(struct.pack("<IQIi", 0, 0, 0, len(head)) + head + array.tobytes() for head, array in records)


def pdmodel(inputs, weights, operations):
    """Each operation is (name, {slot: variable}, output, {attribute: value}). The last output is the model's."""

    def variable(name, shape, persistable=0):
        return 3, message((1, name), (2, message((1, 7), (3, message((1, description(shape)))))), (3, persistable))

    def operation(name, operands, output, attributes):
        return 4, message(
            *((1, message((1, slot), (2, operand))) for slot, operand in operands.items()),
            (2, message((1, "Out"), (2, output))),
            (3, name),
            *((4, message((1, key), (3 if type(value) is int else 4, value))) for key, value in attributes.items()),
        )

    result = operations[-1][2]
    block = message(
        *(variable(name, shape) for name, shape in inputs.items()),
        *(variable(name, array.shape, 1) for name, array in weights.items()),
        variable(result, [-1]),
        *(operation("feed", {"X": "feed"}, name, {"col": column}) for column, name in enumerate(inputs)),
        *(operation(*each) for each in operations),
        operation("fetch", {"X": result}, "fetch", {"col": 0}),
    )
    return message((1, block))


def pir_json(inputs, weights, operations):
    """The same, with the operands in the order that they are given."""
    numbers = {}

    def result(name, shape):
        numbers[name] = len(numbers) + 1
        return {"%": numbers[name], "TT": {"#": "0.t_dtensor", "D": [{"#": "0.t_f32"}, list(shape), "NCHW", [], 0]}}

    def operation(name, operands, output, attributes, shape=(-1,)):
        tags = {int: "0.a_i32", float: "0.a_f32", str: "0.a_str"}
        return {
            "#": f"1.{name}",
            "I": [{"%": numbers[operand]} for operand in operands.values()],
            "O": [result(output, shape)],
            "A": [{"N": key, "AT": {"#": tags[type(value)], "D": value}} for key, value in attributes.items()],
        }

    ops = [{"#": "p", "A": [0, 1, 1, name], "O": result(name, array.shape)} for name, array in weights.items()]
    ops += [operation("data", {}, name, {"name": name}, shape) for name, shape in inputs.items()]
    ops += [operation(*each) for each in operations]
    ops += [operation("fetch", {"X": operations[-1][2]}, "fetch", {"name": operations[-1][2], "col": 0})]
    program = {"regions": [{"#": "region_0", "blocks": [{"#": "block_0", "args": [], "ops": ops}]}]}
    return json.dumps({"base_code": {"magic": "pir", "version": 1}, "program": program}).encode()


def save(path, inputs, weights, operations):
    """In the format that the path's suffix names."""
    path.write_bytes((pir_json if path.suffix == ".json" else pdmodel)(inputs, weights, operations))
    if weights:
        path.with_suffix(".pdiparams").write_bytes(pdiparams(weights))
    return path
