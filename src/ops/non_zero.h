#pragma once

#include "base/function_ref.h"
#include "graph/builder.h"
#include "loop/builder.h"

namespace ferrule::ops {

/// The coordinates at which a tensor of bools is true, in row-major order, as int64 [axes, count]. Those past `count`
/// are dropped, and zeros make up for any that are missing.
struct NonZero {
  static constexpr std::string_view name = "non_zero";
  Dim count;
  static constexpr auto fields = std::tuple{field("count", &NonZero::count)};

  TensorType infer(Inference& inference, const TensorType& mask) const;
  void emit(ProcedureWriter& writer, const Stored& result, const Operand& mask) const;

  /// A row of the mask, and the list to which the columns of its true elements are added.
  struct Row {
    std::function<loop::Expr(const loop::Expr& column)> is_true;
    loop::Buffer columns;
    loop::Expr found;  ///< A variable: how many of `columns` are in use.
    Dim room;

    /// Adds those in [begin, end), while there is room.
    void search(loop::Builder& code, const loop::Expr& begin, const loop::Expr& end) const;
  };
  /// Writes all but the search of each row.
  static void for_each_row(loop::Builder& code, const Stored& result, const Operand& mask,
                           FunctionRef<void(const Row&)> search);
};

/// `count` is the number of true elements.
Value non_zero(Value mask, const Dim& count);

}  // namespace ferrule::ops
