#pragma once

#include "schedule/cpu/products/register_tile.h"
#include "schedule/kernel/kernel_writer.h"

namespace ferrule::cpu {

/// The right operand of a product, as the register tile reads it: for each run of `tile.columns()` columns, a panel
/// with those columns of every step one after the other, padded with zeros.
class Panels {
 public:
  /// A constant is packed now, and anything else by the task that needs it. A constant's factors are kept as `stored`,
  /// if that is given: a type that holds them in half the width of the microkernel's.
  Panels(KernelWriter& kernel, Value operand, PanelRoles roles, TileShape tile, std::optional<DType> stored = {});

  bool is_constant() const { return packed_.items.pointer.defined(); }
  /// In steps.
  const Dim& depth() const { return depth_; }
  const Dim& columns() const { return columns_; }
  Dim padded_columns() const;
  /// The items in all the panels of one matrix.
  Dim size() const { return depth_ * padded_columns(); }

  /// `batch` has a position for each batch axis and then the group.
  Panel panel(const Index& batch, const loop::Expr& number) const;

  /// All the panels of one matrix, one after the other. They are packed into `room` unless they are constant.
  loop::Buffer all_panels(const Index& batch, const loop::Buffer& room) const;

 private:
  void pack(const Index& batch, const loop::Expr& number, const loop::Buffer& panel) const;

  KernelWriter& kernel_;
  Value operand_;
  PanelRoles roles_;
  TileShape tile_;
  Shape steps_;
  Dim depth_;
  Dim columns_;
  Panel packed_;
  Dim first_packed_ = int64_t{0};  // The number of the operand's first panel, if it is one matrix of a stack.
};

}  // namespace ferrule::cpu
