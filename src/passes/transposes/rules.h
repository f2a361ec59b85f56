#pragma once

#include "graph/program.h"

/// The ways in which a transpose moves through a program.
namespace ferrule::passes {

// How each operator trades places with a transpose: f(transpose(x, p)) = transpose(g(x), q).

/// How many of a node's inputs, from the first, are laid out as its result is. None if no transpose can pass it.
size_t permutable_inputs(const Node& node);

/// The inputs that g takes: those that are permutable have `p` undone.
Values untransposed_inputs(const Node& node, Values inputs, const Axes& p);

/// transpose(g(inputs), q), or an absent value if this transpose cannot pass the node.
Value apply_and_transpose(const Node& node, const Values& inputs, const Axes& p);

/// reshape(transpose(x, p), shape) as a transpose of a reshape of x. That takes a reshape which only splits axes, adds
/// or drops axes of size 1, and merges axes that are neighbours in x too. For any other the result is absent.
Value transpose_after_reshape(Value x, const Axes& p, const Shape& shape);

// Rules that write a transpose into the equation of a matmul.

/// matmul(transpose(a), transpose(b)) = matmul(a, b)
Value transposes_before_matmul(Value y);

/// matmul(a^T, b^T) = transpose(matmul(b, a)), where turning `b` over would move more than the result has.
Value transposes_of_both_factors(Value y);

/// transpose(f(matmul(a, b))) = f(matmul(a, b)), for any chain f of elementwise nodes whose other operands are scalars.
Value transpose_after_matmul(Value y);

}  // namespace ferrule::passes
