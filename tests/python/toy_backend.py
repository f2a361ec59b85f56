"""Small backends in NumPy that keep a record of what Ferrule asks of them."""

import numpy as np

import ferrule

FUNCTIONS = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "max": np.maximum,
    "neg": np.negative,
    "abs": np.abs,
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
}


def pointwise_conv(x, weights, bias=0):
    return np.einsum("nchw,fc->nfhw", x, weights[:, :, 0, 0]) + np.reshape(bias, (-1, 1, 1))


class Network:
    def __init__(self, toy, group):
        self.toy, self.group, self.nodes = toy, group, []

    def build(self):
        self.toy.before_build(self.group)
        self.toy.built.append(self.group)
        steps = [(node.op, node.fields, node.inputs, node.outputs[0]) for node in self.nodes]
        constants = {x: x.constant for _, _, operands, _ in steps for x in operands if x.constant is not None}

        def engine(inputs, outputs, sizes):
            if reason := self.toy.before_run(inputs, outputs, sizes):
                return reason
            values = dict(zip(self.group.sizes, sizes, strict=True))
            arrays = constants | dict(zip(self.group.inputs, inputs, strict=True))
            for op, fields, operands, result in steps:
                given = [arrays[x] for x in operands]
                if op == "reshape":
                    arrays[result] = given[0].reshape([values.get(size, size) for size in fields["shape"]])
                elif op == "matmul":
                    arrays[result] = np.einsum(fields["equation"], *given)
                else:
                    arrays[result] = (pointwise_conv if op == "conv" else FUNCTIONS[op])(*given)
            for value, output in zip(self.group.outputs, outputs, strict=True):
                output[...] = arrays[value]

        return engine


class Toy:
    """Takes `ops`, and gives `result` for each. A test may replace `before_build` and `before_run`."""

    def __init__(self, name, ops, result=None, version="1.0"):
        self.built = []
        self.before_build = lambda group: None
        self.before_run = lambda inputs, outputs, sizes: None
        self.backend = ferrule.Backend(name, version, lambda group: Network(self, group), override=True)
        for op in ops.split():
            self.backend.converter(op)(lambda network, node: network.nodes.append(node) or result)
