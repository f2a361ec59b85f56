#pragma once

#include "base/function_ref.h"
#include "graph/builder.h"
#include "loop/builder.h"

namespace ferrule::ops {

/// A `recurrent` layer of float32 as one kernel, with the same fields. The result is [states + steps, batch,
/// directions, hidden]: the last states, and then the outputs if they are kept. It takes
/// - the initial states, [states, batch, directions, hidden], and the int64 length of each sequence;
/// - the bias, [directions, gates * hidden], and the weights, [directions, gates * hidden, hidden]. A GRU that resets
///   first has two products in each step, so the weights of its candidate are an input of their own;
/// - for each direction, the input's share of the gates, [steps, batch, gates * hidden].
struct FusedRecurrent {
  static constexpr std::string_view name = "fused_recurrent";
  std::string kind = "lstm";
  bool resets_last = false;
  Axes reversed;
  bool keeps_outputs = true;
  static constexpr auto fields =
      std::tuple{field("kind", &FusedRecurrent::kind), field("resets_last", &FusedRecurrent::resets_last),
                 field("reversed", &FusedRecurrent::reversed), field("keeps_outputs", &FusedRecurrent::keeps_outputs)};

  static constexpr int64_t max_hidden = 4096;
  static constexpr size_t first_weights = 3;  ///< Among the inputs.
  /// The number of gates in each product of a step.
  std::vector<int64_t> products() const;

  TensorType infer(Inference& inference, std::span<const TensorType> inputs) const;
  void emit(ProcedureWriter& writer, const Stored& result, std::span<const Operand> inputs) const;

  /// A load from where a value goes, and the value.
  using Assignment = std::pair<loop::Expr, loop::Expr>;
  /// Some sequences of one direction, and the loops that work on them.
  struct Block {
    loop::Expr direction;
    loop::Expr first_row;
    loop::Buffer work;  ///< `work_width` floats for each sequence.
    /// The variables that `assign` runs over: a sequence of the block, and a position in its state.
    loop::Expr row, column;
    /// Works out all the values at a position before it stores any.
    FunctionRef<void(std::span<const Assignment>)> assign;
    /// Multiplies each sequence's `state` by the weights of a product. Both buffers lie in the first row of `work`.
    FunctionRef<void(size_t product, const loop::Buffer& state, const loop::Buffer& gates)> multiply;
    /// Is told of values that `assign` will read after the next product.
    FunctionRef<void(std::span<const loop::Expr>)> prefetch;
  };
  int64_t work_width(int64_t hidden) const;
  /// Takes a block through all the steps.
  void write_steps(loop::Builder& code, const Stored& result, std::span<const Operand> inputs,
                   const Block& block) const;
};

Value fused_recurrent(FusedRecurrent settings, Values inputs);

}  // namespace ferrule::ops
