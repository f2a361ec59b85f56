"""A part of a graph that Ferrule runs, as a function of tensors."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.fx import Graph, Interpreter, Node

from ferrule import _core
from ferrule._errors import InputError, ModelError, UnsupportedError
from ferrule._model import Model, load
from ferrule._torch import log
from ferrule._torch.graph_json import example_size, program_json
from ferrule._torch.memory import Layout, array_of, feed_of, run_on_tensors
from ferrule._torch.weights import Builds

aten = torch.ops.aten
_ADDRESSING = (aten.as_strided.default, aten.as_strided_scatter.default)


class Part:
    """It is compiled on its first call, when the weights are known."""

    __name__ = "ferrule_part"

    def __init__(
        self,
        root: torch.nn.Module,
        nodes: Sequence[Node],
        inputs: Sequence[Node],
        outputs: Sequence[Node],
        weights: Mapping[Node, str],
        options: Mapping[str, Any],
    ) -> None:
        self._root = root
        self._options = options
        self._input_layouts = [_layout_of(node) for node in inputs]
        self._output_layouts = [_layout_of(node) for node in outputs]
        self._names = [node.name for node in inputs]
        # Offsets into memory are compiled for inputs that begin their storage, which Dynamo does not check.
        addresses_memory = any(node.target in _ADDRESSING for node in nodes)
        self._places_at_start = [place for place, node in enumerate(inputs) if addresses_memory and _is_at_start(node)]
        self._graph = Graph()
        # What the arguments and results are to Ferrule is real, and in the order of memory.
        copies = {node: self._add_input(node) for node in inputs}
        for node, layout in zip(inputs, self._input_layouts, strict=True):
            copies[node] = self._from_memory_order(copies[node], layout)
        for node in nodes:
            copies[node] = self._graph.node_copy(node, copies.__getitem__)
        self._graph.output([self._to_memory_order(copies[node], _layout_of(node)) for node in outputs])
        names = {place: weights[node] for place, node in enumerate(inputs) if node in weights}
        self._builds: Builds | None = Builds(names, self._compile)

    def __call__(self, *arguments: Any) -> list[Any]:
        return self.run(arguments)

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        if self._builds is None or (self._places_at_start and self._has_moved(arguments)):
            return self._run_in_pytorch(arguments)
        try:
            build = self._builds.find(arguments, self._options.get("threads") or torch.get_num_threads())
        except (UnsupportedError, ModelError) as error:
            log.warning("a part of the graph runs in PyTorch, since it does not compile: %s", error)
            self._builds = None
            return self._run_in_pytorch(arguments)
        feeds = {self._names[place]: self._feed(arguments, place) for place in build.input_places}
        try:
            pairs = zip(self._output_layouts, run_on_tensors(build.model._native, feeds), strict=True)
            return [layout.restored(tensor) if layout else tensor.item() for layout, tensor in pairs]
        except InputError as error:
            reason = str(error)
        # PyTorch's own error, such as an IndexError, is the one that the caller expects.
        results = self._run_in_pytorch(arguments)
        log.warning("a part of the graph ran in PyTorch, since Ferrule refused its inputs: %s", reason)
        return results

    def _has_moved(self, arguments: Sequence[Any]) -> bool:
        return any(arguments[place].storage_offset() for place in self._places_at_start)

    def _compile(self, arguments: Sequence[Any], constants: Collection[int], threads: int) -> Model:
        # The model must not keep its weights alive. It is dropped when they die.
        weights = {
            self._names[place]: array_of(self._in_memory_order(arguments, place), borrowed_from=arguments[place])
            for place in constants
        }
        source = _core.Source.with_weights(
            program_json(self._graph, self._root, {name: name for name in weights}), weights
        )
        model = load(source, **{**self._options, "threads": threads})
        log.info(
            "loaded %d nodes, with %d weights as constants",
            len(self._graph.nodes),
            len(weights),
            extra={"model": model},
        )
        return model

    def _feed(self, arguments: Sequence[Any], place: int) -> Any:
        layout = self._input_layouts[place]
        return feed_of(layout.in_memory_order(arguments[place])) if layout else np.asarray(arguments[place])

    def _in_memory_order(self, arguments: Sequence[Any], place: int) -> Any:
        layout = self._input_layouts[place]
        return layout.in_memory_order(arguments[place]) if layout else arguments[place]

    def _run_in_pytorch(self, arguments: Sequence[Any]) -> list[Any]:
        inputs = [self._in_memory_order(arguments, place) for place in range(len(arguments))]
        interpreter = Interpreter(self._root, graph=self._graph)
        interpreter.extra_traceback = False
        with torch.no_grad(), torch._C._DisableAutocast():  # The graph has its casts already.
            results = interpreter.run(*inputs)
        return [
            layout.restored(result.clone(memory_format=torch.contiguous_format)) if layout else result
            for layout, result in zip(self._output_layouts, results, strict=True)
        ]

    def _add_input(self, node: Node) -> Node:
        placeholder = self._graph.placeholder(node.name)
        layout = _layout_of(node)
        placeholder.meta["val"] = layout.in_memory_order(node.meta["val"]) if layout else node.meta["val"]
        return placeholder

    def _from_memory_order(self, node: Node, layout: Layout | None) -> Node:
        if layout and layout.is_permuted:
            node = self._add_view(aten.permute.default, node, layout.inverse)
        return self._add_view(aten.view_as_complex.default, node) if layout and layout.is_complex else node

    def _to_memory_order(self, node: Node, layout: Layout | None) -> Node:
        if layout and layout.is_complex:
            node = self._add_view(aten.view_as_real.default, node)
        return self._add_view(aten.permute.default, node, layout.order) if layout and layout.is_permuted else node

    def _add_view(self, op: Any, base: Node, *arguments: Any) -> Node:
        node = self._graph.call_function(op, (base, *arguments))
        node.meta["val"] = op(base.meta["val"], *arguments)
        return node


def _is_at_start(node: Node) -> bool:
    value = node.meta["val"]
    return isinstance(value, torch.Tensor) and example_size(value.storage_offset()) == 0


def _layout_of(node: Node) -> Layout | None:
    """None for a Python number."""
    return Layout(node.meta["val"]) if isinstance(node.meta["val"], torch.Tensor) else None
