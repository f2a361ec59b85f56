#pragma once

#include <functional>

#include "graph/program.h"
#include "target/target.h"

/// The built-in passes, each in the file of its name. src/driver/pass_table.cpp has their order.
namespace ferrule::passes {

/// Compiles and runs a program of primitives that has no inputs, and returns its outputs. It runs no pass.
using Evaluator = std::function<std::vector<Tensor>(const Program&)>;

/// A softmax or log-softmax that is written out becomes one node, whose definition rounds less.
Program raise_softmax(const Program& program);

/// A matmul whose weights are dequantised from constant integers reads them packed instead.
Program pack_quantized_weights(const Program& program);

/// Arithmetic on float16 and bfloat16 is done in float32, and stays there until a node needs the rounded value. So such
/// a network gets the kernels of a float32 one, with weights that stay narrow.
Program carry_float32(const Program& program);

/// Runs reductions, transcendentals and products on float16 and bfloat16 in float32, with casts around. A composite
/// such as softmax is widened as a whole, so its result is rounded once.
Program compute_half_in_float32(const Program& program);

/// Convolutions and matmuls of dequantised operands become exact products of bytes, and what lies between them stays in
/// bytes. See passes/integer/.
Program use_integer_products(const Program& program, const Target& target);

/// Replaces each composite with its definition, until only primitives are left.
Program decompose(const Program& program);

/// Drops the nodes that return their input as it is.
Program remove_identities(const Program& program);

/// Replaces whatever computes a small tensor from sizes alone with one node that lists its elements.
Program fold_shape_arithmetic(const Program& program);

/// Identities such as x * 1 = x, and those among reshapes, slices and broadcasts.
Program simplify_algebra(const Program& program);

/// Where one position is all that is read, as of a decoder's logits or a classifier's last layer, only that one is
/// computed.
Program hoist_slices(const Program& program);

/// Two casts in a row become one, or none, where the type in the middle loses nothing.
Program collapse_casts(const Program& program);

/// Moves transposes down until they cancel or a matmul takes them in. This is what makes a network channels-last.
Program collapse_transposes(const Program& program);

/// Computes now what depends on constants alone, unless the result would take much more room than they do.
Program fold_constants(const Program& program, const Evaluator& evaluator);

/// Zeros put around the input of a convolution become its padding.
Program fold_padding(const Program& program);

/// For a CPU, makes one kernel of all the steps of a recurrent layer.
Program fuse_recurrent(const Program& program, const Target& target);

/// For a CPU, makes one kernel of an attention that has masked keys, shared heads or a cache, however it is spelled.
Program fuse_attention(const Program& program, const Target& target);

/// The same for every attention that has a mask, as `skip_padding` needs them.
Program fuse_masked_attention(const Program& program);

enum class Padding : uint8_t {
  Auto,  ///< Padded tokens are left out if no output depends on them.
  Skip,  ///< Also if outputs hold them, which get zeros there, or if a dynamic quantisation's range covers them.
};

struct PaddingOutcome {
  bool is_skipped = false;
  std::string reason;  ///< Why not.
};

/// For a CPU, packs the real tokens of a padded batch into one sequence and computes only those. See passes/padding/.
Program skip_padding(const Program& program, const Target& target, Padding padding, PaddingOutcome& outcome);

/// For a CPU, where an output is an input with rows added or replaced: lets the runtime do that with no copy.
Program update_in_place(const Program& program, const Target& target);

/// For a CPU, where a GridSample's image has few channels or is given with channels first: it is read where it lies.
Program sample_planes(const Program& program, const Target& target);

/// For a CPU, takes a large pooling window one axis at a time.
Program separate_windows(const Program& program, const Target& target);

/// For a CPU, where pools and depthwise convolutions lie between two transposes: they work on channels first instead.
Program keep_channels_first(const Program& program, const Target& target);

/// For a CPU, where a convolution has too few features to fill a vector: some of its taps become features.
Program widen_convolutions(const Program& program, const Target& target);

/// For a CPU, where a pointwise convolution reads an upsampled part of a concatenation: that part is convolved first.
Program convolve_before_upsampling(const Program& program, const Target& target);

/// A constant scale or shift after a convolution or matmul moves into its weights and bias. Batch norm is both.
Program fold_affine(const Program& program);

/// The same for a batch norm after a float32 convolution while both are still composites, as a backend needs them.
Program fold_batch_norm(const Program& program, FunctionRef<bool(const Node&)> must_keep);

/// For a GPU, where a launch costs more than a small product: the projections of one input, such as an attention's
/// queries, keys and values, become slices of one matmul.
Program merge_projections(const Program& program, const Target& target);

/// Of the nodes that do the same to the same inputs, keeps the first.
Program merge_common_subexpressions(const Program& program);

/// Gives every operand of an elementwise node the shape of its result.
Program make_broadcasts_explicit(const Program& program);

/// Sets the field `compute` of each integer product to the narrowest types that hold its factors, and clears one that
/// is not true.
Program state_factor_types(const Program& program);

}  // namespace ferrule::passes
