"""Cuts a failing graph down, from its end and from its start, for as long as it still fails."""

import numpy as np
from one_node import onnx_runtime
from onnx import helper


def between(model, feeds, outputs):
    """What `outputs` need of the model, when every value in `feeds` is an input."""
    needed, nodes = set(outputs), []
    for node in reversed(model.graph.node):
        if node.output[0] in needed and node.output[0] not in feeds[0]:
            nodes.insert(0, node)
            needed.update(node.input)
    feeds = [{name: x for name, x in feed.items() if name in needed} for feed in feeds]
    declared = {port.name: port for port in model.graph.input}
    inputs = [declared.get(name) or declare(name, [feed[name] for feed in feeds]) for name in feeds[0]]
    constants = [tensor for tensor in model.graph.initializer if tensor.name in needed]
    results = [helper.make_empty_tensor_value_info(name) for name in outputs]
    graph = helper.make_graph(nodes, "shrunk", inputs, results, constants)
    return helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version), feeds


def declare(name, arrays):
    sizes = [axis[0] if len(set(axis)) == 1 else None for axis in zip(*(x.shape for x in arrays), strict=True)]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(arrays[0].dtype), sizes)


def smaller_graphs(model, feeds):
    outputs = [port.name for port in model.graph.output]
    names = [node.output[0] for node in model.graph.node]
    yield from (between(model, feeds, [name]) for name in names if [name] != outputs)
    for name in reversed([name for name in names if name not in outputs]):
        start, start_feeds = between(model, feeds, [name])
        values = [np.asarray(y) for [y] in map(onnx_runtime(start.SerializeToString(), optimise=False), start_feeds)]
        yield between(model, [feed | {name: y} for feed, y in zip(feeds, values, strict=True)], outputs)


def shrink(model, feeds, fails):
    while smaller := next((graph for graph in smaller_graphs(model, feeds) if fails(*graph)), None):
        model, feeds = smaller
    return model, feeds
