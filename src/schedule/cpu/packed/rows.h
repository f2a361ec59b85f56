#pragma once

#include "schedule/cpu/epilogue.h"
#include "schedule/cpu/packed/panels.h"
#include "schedule/cpu/strided.h"

namespace ferrule::cpu {

/// The float32 input and the result of a packed matmul, with all their leading axes taken as one axis of rows.
class PackedRows {
 public:
  /// For the group's anchor.
  explicit PackedRows(KernelWriter& kernel);

  const Dim& count() const { return count_; }
  const Dim& depth() const { return x_.shape.back(); }

  loop::Buffer input(const loop::Expr& row) const;
  using Visit = FunctionRef<void(const loop::Expr& steps, const loop::Expr& values)>;
  /// A loop over the vectors of a row of the input that meet one run of the weights. Its padding reads as zeros.
  void walk_run(const loop::Buffer& input, const PackedPanels& weights, const loop::Expr& run, int lanes,
                Visit visit) const;

  void store(const loop::Expr& row, const Lanes& columns, const loop::Expr& sum) const;
  int64_t store_cycles() const { return epilogue_.cycles(); }

 private:
  loop::Builder& code_;
  const Strided x_;
  const Epilogue epilogue_;
  const Axes axes_;
  const Dim count_;
};

}  // namespace ferrule::cpu
