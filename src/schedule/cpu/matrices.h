#pragma once

#include <string>

#include "ops/matmul.h"
#include "schedule/cpu/panels.h"
#include "schedule/cpu/product.h"
#include "schedule/cpu/strided.h"

namespace ferrule::cpu {

/// Positions on some axes of a contraction, each named by its letter.
struct Letters {
  std::string names;
  Index positions;

  const loop::Expr& operator[](char name) const { return positions[names.find(name)]; }
};

/// A contraction seen as matrix products whose columns are the result's last axis.
struct Matrices {
  Value left;
  Value right;
  ops::Subscripts letters;
  std::string batch;
  std::string rows;
  std::string steps;
  char column;

  explicit Matrices(const Node& matmul);
  /// Whether the node is a matmul that has the form of such products.
  static bool suit(const Node& node);

  std::optional<Arithmetic> best_arithmetic(const KernelWriter& kernel) const;
  /// In factors.
  Dim depth() const;
  Panels::Roles roles_of_right() const;
  /// The argument for Panels::panel.
  Index batch_of_right(const Letters& fixed) const;
};

/// The left operand as the register tile reads it: where it lies, if it can be.
class LeftOperand {
 public:
  LeftOperand(KernelWriter& kernel, const Matrices& matrices, const Arithmetic& arithmetic = {});

  /// Each of `rows` is a row-major position among the axes `row_letters`.
  Product::Walk locate(const Letters& fixed, const std::string& row_letters, std::span<const loop::Expr> rows) const;

 private:
  loop::Builder& code_;
  std::string letters_;
  Strided memory_;
  // The innermost loop takes as many of the summed axes as it can walk with one stride.
  Axes outer_steps_;
  Axes inner_steps_;
};

/// Where each of the letters `wanted` stands in `letters`, for those that are there.
Axes axes_of(const std::string& wanted, const std::string& letters);

}  // namespace ferrule::cpu
