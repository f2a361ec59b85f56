"""Cuts a graph into the parts that Ferrule runs and the nodes that PyTorch runs between them.

A part is a run of neighbouring nodes, so PyTorch's nodes keep their order, and with it their random numbers and other
effects. Views and arithmetic on sizes cost nothing, so they belong to no side: each side repeats those that it needs.
A result that is a view is thus a true view, with the strides and offset that it has in PyTorch.
"""

import itertools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from ferrule import _core
from ferrule._torch.graph_json import operator_name, program_json

aten = torch.ops.aten
PartMaker = Callable[[Sequence[Node], Sequence[Node], Sequence[Node]], Callable[..., Any]]
"""It takes the nodes, the inputs and the outputs."""


def refusals(module: GraphModule) -> dict[Node, str]:
    """The calls that must run in PyTorch, each with the reason."""
    graph = Graph()
    copies: dict[Node, Node] = {}
    for node in module.graph.nodes:
        if _is_source(node):
            with graph.inserting_before():
                copies[node] = graph.placeholder(node.name)
            copies[node].meta["val"] = node.meta.get("val")
        elif node.op != "output":
            copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output([])
    by_importer = _core.aten_refusals(program_json(graph, module))
    reasons: dict[Node, str] = {}
    for node in module.graph.nodes:
        if node.op != "call_function":
            continue
        source = node.args[0] if node.target is operator.getitem else None
        if reason := reasons.get(source) or _own_refusal(node, module) or by_importer.get(copies[node].name):
            reasons[node] = reason
    return reasons


def describe(refused: Mapping[Node, str]) -> list[str]:
    lines = (
        f"{operator_name(node.target)} runs in PyTorch: {why}"
        for node, why in refused.items()
        if node.target is not operator.getitem
    )
    return list(dict.fromkeys(lines))


def partition(module: GraphModule, refused: Mapping[Node, str], make_part: PartMaker) -> GraphModule:
    def is_free(node: Node) -> bool:
        return node not in refused and _costs_nothing(node)

    def with_free_ancestors(nodes: Iterable[Node]) -> set[Node]:
        """Also the nodes at which the search stops."""
        found = set()
        pending = list(nodes)
        while pending:
            if (node := pending.pop()) not in found:
                found.add(node)
                pending += node.all_input_nodes if is_free(node) else []
        return found

    def read_by(group: Sequence[Node]) -> list[Node]:
        return [source for node in group for source in node.all_input_nodes]

    # A constant in the middle of the graph would end a part, so the sources go first.
    placed = sorted((node for node in module.graph.nodes if not is_free(node)), key=lambda node: not _is_source(node))
    runs = [
        (is_compiled, list(group))
        for is_compiled, group in itertools.groupby(
            placed, lambda node: node.op == "call_function" and node not in refused
        )
    ]
    needs = [with_free_ancestors(read_by(group)) for _, group in runs]
    graph = Graph()
    copies: dict[Node, Node] = {}

    def copy(node: Node) -> Node:
        if node not in copies:
            copies[node] = graph.node_copy(node, copy)
        return copies[node]

    for place, (is_compiled, group) in enumerate(runs):
        outputs = [node for node in group if any(node in later for later in needs[place + 1 :])] if is_compiled else []
        if not outputs:
            for node in group:
                copy(node)
            continue
        inside = {*group, *filter(is_free, needs[place])}
        inputs = sorted(needs[place] - inside)
        call = graph.call_function(make_part(sorted(inside), inputs, outputs), tuple(map(copy, inputs)))
        for position, node in enumerate(outputs):
            copies[node] = graph.call_function(operator.getitem, (call, position))
    return GraphModule(module, graph)


def _is_source(node: Node) -> bool:
    """An input or a constant tensor."""
    return bool(node.op == "placeholder" or (node.op == "get_attr" and isinstance(node.meta.get("val"), torch.Tensor)))


def _costs_nothing(node: Node) -> bool:
    if node.op != "call_function":
        return node.op == "get_attr" and not _is_source(node)
    if node.target is operator.getitem:
        return _costs_nothing(node.args[0])
    if isinstance(node.target, torch._ops.OpOverload):
        return bool(
            node.target.is_view or node.target in (aten._unsafe_view.default, aten.sym_size.int, aten.sym_numel.default)
        )
    return not isinstance(node.target, torch._ops.HigherOrderOperator)


def _own_refusal(node: Node, module: torch.nn.Module) -> str | None:
    """What the importer cannot know."""
    for value in torch.utils._pytree.tree_leaves([each.meta.get("val") for each in (node, *node.all_input_nodes)]):
        if isinstance(value, torch.Tensor) and value.device.type != "cpu":
            return f"it has a tensor on the device {value.device}"
    if isinstance(node.target, torch._ops.OpOverload):
        if _draws_random_numbers(node):
            return "its random numbers come from PyTorch's generator"
        if node.target._schema.is_mutable:
            return "it writes to its arguments"
    for source in node.all_input_nodes:
        inner = operator.attrgetter(source.target)(module) if source.op == "get_attr" else None
        for each in inner.graph.nodes if isinstance(inner, GraphModule) else ():
            if each.op == "call_function" and (reason := _own_refusal(each, inner)):
                return f"{operator_name(each.target)}: {reason}"
    return None


def _draws_random_numbers(node: Node) -> bool:
    if torch.Tag.nondeterministic_seeded not in node.target.tags:
        return False
    names = [argument.name for argument in node.target._schema.arguments]
    given = dict(zip(names, node.args, strict=False)) | node.kwargs
    return given.get("train") is not False and not ("dropout_p" in names and given.get("dropout_p", 0) == 0)
