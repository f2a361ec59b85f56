"""OpenVINO's max, clamp, exp and others turn NaN into a number. This finds where one could start on its way there."""

import numpy as np

from ferrule.graph import Node, Program, Value

# Some of these keep a NaN alone, and lose it once they are fused into a convolution. With AVX-512, gelu turns
# infinity into NaN.
_NEED_FINITE = {"max", "min", "max_pool", "exp", "log", "pow", "tanh", "sigmoid", "hard_sigmoid", "gelu"}
# These leave a NaN in a row, but not in all of it.
_BLUR = {"softmax", "log_softmax", "attention"}
# From finite operands, and other than by the overflow of a sum or product.
_MAY_GIVE_NON_FINITE = _BLUR | {
    *("div", "sqrt", "exp", "log", "pow", "asin", "acos", "sinh", "cosh", "acosh", "atanh"),
    *("batch_norm", "layer_norm", "rms_norm", "group_norm", "local_response_norm"),
}


def values_to_watch(group: Program) -> list[Value]:
    """If these are finite, the group's results can be trusted."""
    watched = []
    must_be_finite: set[Value] = set()
    # From the last node to the first, the duty to be finite passes from a result to its operands where it can.
    for node in reversed(group.nodes):
        result = node.outputs[0]
        is_source = _may_give_non_finite(node) or _is_non_finite_constant(result)
        if node.op in _BLUR or (is_source and result in must_be_finite):
            watched.append(result)
        if _needs_finite(node) or (result in must_be_finite and not is_source):
            must_be_finite.update(x for x in node.inputs if x.dtype == "float32" and not _is_bound(node, x))
    return watched + [value for value in group.inputs if value in must_be_finite]


def _needs_finite(node: Node) -> bool:
    return node.op in _NEED_FINITE or (node.op == "reduce" and node.fields["combine"] in ("max", "min"))


def _may_give_non_finite(node: Node) -> bool:
    if node.op == "div" and (divisor := node.inputs[1].constant) is not None:
        return not divisor.all()
    if node.op == "batch_norm" and (variance := node.inputs[4].constant) is not None:
        return not (variance + node.fields["epsilon"] > 0).all()
    if node.op == "cast":
        return node.inputs[0].dtype == "float16"
    return node.op in _MAY_GIVE_NON_FINITE


def _is_non_finite_constant(value: Value) -> bool:
    return value.dtype == "float32" and value.constant is not None and not np.isfinite(value.constant).all()


def _is_bound(node: Node, operand: Value) -> bool:
    """A Clip may spell a missing bound as an infinite one."""
    no_bound = {"max": -np.inf, "min": np.inf}.get(node.op)
    return no_bound is not None and operand.constant is not None and bool((operand.constant == no_bound).all())
