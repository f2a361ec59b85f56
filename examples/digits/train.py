"""Trains the example's digit classifier and writes it to digits.onnx. It needs NumPy and onnx, and takes seconds."""

from pathlib import Path
from typing import Protocol

import numpy as np
import onnx
from handwriting import SIZE, Array, draw
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper, numpy_helper

EPOCHS = 6
BATCH = 50
LEARNING_RATE = 0.1


class Layer(Protocol):
    def forward(self, x: Array) -> Array: ...

    def backward(self, gradient: Array, rate: float) -> Array:
        """Takes a step down the gradient of the last output, and returns the gradient of the last input."""

    def export(self, graph: "Graph") -> None: ...


class Graph:
    """An ONNX graph in which each node reads the one before it."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.last_value = "image"

    def append(self, operator: str, weights: dict[str, Array] | None = None, **attributes: object) -> None:
        name = f"{operator.lower()}{len(self.nodes)}"
        tensors = [numpy_helper.from_array(array, f"{name}.{role}") for role, array in (weights or {}).items()]
        node = helper.make_node(operator, [self.last_value, *(tensor.name for tensor in tensors)], [name], name)
        node.attribute.extend(helper.make_attribute(key, value) for key, value in attributes.items())
        self.nodes.append(node)
        self.weights += tensors
        self.last_value = name


class Convolution:
    """A 3x3 convolution that keeps the picture's size."""

    def __init__(self, inputs: int, outputs: int, random: np.random.Generator) -> None:
        self.weight = random.normal(0, np.sqrt(2 / (9 * inputs)), (outputs, inputs, 3, 3)).astype(np.float32)
        self.bias = np.zeros(outputs, np.float32)

    @staticmethod
    def patches_of(x: Array) -> Array:
        return sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), axis=(2, 3))

    def forward(self, x: Array) -> Array:
        self.patches = self.patches_of(x)
        y: Array = np.einsum("nihwrc,oirc->nohw", self.patches, self.weight, optimize=True)
        return y + self.bias[:, None, None]

    def backward(self, gradient: Array, rate: float) -> Array:
        flipped = self.weight[:, :, ::-1, ::-1]
        before: Array = np.einsum("nohwrc,oirc->nihw", self.patches_of(gradient), flipped, optimize=True)
        self.weight -= rate * np.einsum("nohw,nihwrc->oirc", gradient, self.patches, optimize=True)
        self.bias -= rate * gradient.sum((0, 2, 3))
        return before

    def export(self, graph: Graph) -> None:
        graph.append("Conv", {"weight": self.weight, "bias": self.bias}, kernel_shape=[3, 3], pads=[1, 1, 1, 1])


class ReluAndPool:
    """The largest of each 2x2 block, or zero if that is larger."""

    def forward(self, x: Array) -> Array:
        batch, channels, height, width = x.shape
        y: Array = x.reshape(batch, channels, height // 2, 2, width // 2, 2).max((3, 5), initial=0)
        self.chosen = x == y.repeat(2, axis=2).repeat(2, axis=3)
        return y

    def backward(self, gradient: Array, rate: float) -> Array:
        return np.where(self.chosen, gradient.repeat(2, axis=2).repeat(2, axis=3), 0)

    def export(self, graph: Graph) -> None:
        graph.append("Relu")
        graph.append("MaxPool", kernel_shape=[2, 2], strides=[2, 2])


class Dense:
    def __init__(self, inputs: int, outputs: int, random: np.random.Generator) -> None:
        self.weight = random.normal(0, np.sqrt(1 / inputs), (inputs, outputs)).astype(np.float32)
        self.bias = np.zeros(outputs, np.float32)

    def forward(self, x: Array) -> Array:
        self.x = x
        return x.reshape(len(x), -1) @ self.weight + self.bias

    def backward(self, gradient: Array, rate: float) -> Array:
        before = (gradient @ self.weight.T).reshape(self.x.shape)
        self.weight -= rate * self.x.reshape(len(self.x), -1).T @ gradient
        self.bias -= rate * gradient.sum(0)
        return before

    def export(self, graph: Graph) -> None:
        graph.append("Flatten")
        graph.append("Gemm", {"weight": self.weight, "bias": self.bias})


def probabilities(layers: list[Layer], x: Array) -> Array:
    for layer in layers:
        x = layer.forward(x)
    odds: Array = np.exp(x - x.max(1, keepdims=True))
    odds /= odds.sum(1, keepdims=True)
    return odds


def examples(count: int, random: np.random.Generator) -> tuple[Array, Array]:
    """Pictures, and the probabilities that a perfect classifier would give them."""
    digits = random.integers(10, size=count)
    return np.stack([draw(digit, random) for digit in digits])[:, None], np.eye(10, dtype=np.float32)[digits]


def train(random: np.random.Generator) -> list[Layer]:
    layers: list[Layer] = [
        Convolution(1, 8, random),
        ReluAndPool(),
        Convolution(8, 16, random),
        ReluAndPool(),
        Dense(16 * (SIZE // 4) ** 2, 10, random),
    ]
    images, truth = examples(10_000, random)
    test_images, test_truth = examples(2_000, random)
    for epoch in range(EPOCHS):
        for batch in random.permutation(len(images)).reshape(-1, BATCH):
            gradient = (probabilities(layers, images[batch]) - truth[batch]) / BATCH  # of the cross-entropy
            for layer in reversed(layers):
                gradient = layer.backward(gradient, LEARNING_RATE * (1 - epoch / EPOCHS))
        accuracy = np.mean(probabilities(layers, test_images).argmax(1) == test_truth.argmax(1))
        print(f"epoch {epoch + 1}: {accuracy:.1%} of unseen digits read correctly")
    return layers


def to_onnx(layers: list[Layer]) -> onnx.ModelProto:
    graph = Graph()
    for layer in layers:
        layer.export(graph)
    graph.append("Softmax")
    graph.nodes[-1].output[0] = "probabilities"
    inputs = [helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, ["batch", 1, SIZE, SIZE])]
    outputs = [helper.make_tensor_value_info("probabilities", onnx.TensorProto.FLOAT, ["batch", 10])]
    body = helper.make_graph(graph.nodes, "digits", inputs, outputs, graph.weights)
    return helper.make_model_gen_version(body, opset_imports=[helper.make_opsetid("", 17)])


if __name__ == "__main__":
    onnx.save(to_onnx(train(np.random.default_rng(0))), Path(__file__).with_name("digits.onnx"))
