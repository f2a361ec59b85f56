#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "loop/builder.h"
#include "ops/products.h"
#include "schedule/kernel/kernel.h"

namespace ferrule {

/// What every kernel generator writes with. It turns the values of a group into expressions, computing those that the
/// group makes and loading the rest, and keeps track of the parameters that this takes.
class KernelWriter {
 public:
  KernelWriter(const Group& group, const Target& target, const ScheduleOptions& options);

  const Group& group;
  const Stage& stage;  ///< The group's last, which outside a chain is its only one.
  const Target& target;
  const ScheduleOptions& options;
  loop::Builder code;
  const Stored result;
  /// Whether `code` is inside a parallel loop.
  bool is_on_one_thread = false;
  /// Whether one iteration of a parallel loop may run so long that it must look for itself whether to stop.
  bool has_long_tasks = false;

  /// A load from where an element of the result goes. Unlike `result`, it allows for a group that is a `part`.
  loop::Expr destination(Index at) const;
  Operand operand(Value value);
  std::vector<Operand> operands(const Node& node);
  Formula formula(const Node& node, const Index& at) { return node.op.lower(at, operands(node)); }
  /// From now on the elements of `value` come from `element`.
  void define(Value value, std::function<loop::Expr(const Index&)> element);

  /// Whether the group computes `value`.
  bool computes(Value value) const;
  loop::Expr weight(Weight weight);
  /// If `weights` are constant, they are laid out with their axes in this order, and read from there.
  std::optional<Stored> store_transposed(Value weights, const Axes& permutation);
  /// Float32 zeros to read in place of padding.
  loop::Expr zeros(int64_t count) { return weight({Tensor::filled({count}, Scalar::of_real(DType::F32, 0))}); }
  Stored temporary(TensorType type);
  /// Memory of the thread that runs this point of the code. A kernel may ask once for each iteration.
  loop::Buffer scratch(DType dtype, const Dim& elements);

  /// The lanes of a vector in this kernel.
  int lanes() const { return lanes_; }

  Kernel finish(std::string kind);

 private:
  template <typename T>
  struct Parameter {
    loop::Expr pointer;
    T what;
  };
  struct IndexOrder {
    bool operator()(const Index& a, const Index& b) const;
  };

  loop::Expr element(Value value, const Index& at);
  loop::Expr load(Value value, const Index& at);

  int lanes_;
  std::map<int, std::function<loop::Expr(const Index&)>> definitions_;
  std::map<int, std::map<Index, loop::Expr, IndexOrder>> computed_;
  std::map<int, loop::Expr> pointers_;
  std::vector<Parameter<Value>> inputs_;
  std::vector<Parameter<Weight>> weights_;
  std::vector<Parameter<TensorType>> temporaries_;
};

/// One new index variable for each axis, and 0 for an axis of size 1.
Index index_variables(const Shape& shape);

/// Computes, in order, those values of a stage that are one number for a whole row, and has the kernel read them from
/// variables from then on. They are the reductions, whose code `reduce` writes, and what works on their results alone,
/// as the square root in a norm does.
void hold_row_values(KernelWriter& kernel, const Stage& stage, const Index& row,
                     FunctionRef<loop::Expr(const Node&)> reduce);

}  // namespace ferrule
