#include "schedule/cuda/product_form.h"

#include <algorithm>

#include "loop/simplify.h"
#include "ops/reduction.h"
#include "ops/window.h"

namespace ferrule::cuda {
namespace {

using loop::Expr;

/// Variables for the axes of the result, and the position that they stand for. The features of a grouped convolution
/// get two, since the input depends only on their group.
std::pair<JointAxis, Index> result_axes(const KernelWriter& kernel) {
  const auto* convolution = kernel.stage.anchor->op.as<ops::Convolve>();
  JointAxis axes;
  const auto new_variable = [&](const Dim& extent) {
    if (extent.is(1)) return Expr(int64_t{0});
    axes.add(loop::index_variable("i", extent), extent);
    return axes.variables.back();
  };
  Index at;
  for (const Dim& size : kernel.result.shape) {
    const int64_t groups = convolution != nullptr && &size == &kernel.result.shape.back() ? convolution->groups : 1;
    const Dim in_group = loop::simplify(loop::floor_div(size, groups));
    const Expr group = new_variable(groups);
    at.push_back(loop::simplify(group * in_group + new_variable(in_group)));
  }
  return {axes, at};
}

bool reads_windows(const Node& anchor) {
  if (anchor.op.as<ops::Convolve>() == nullptr) return false;
  const std::span taps = std::span(anchor.inputs[1].shape()).subspan(2);
  return std::ranges::any_of(taps, [](const Dim& count) { return !count.is(1); });
}

Arithmetic allowed_in(const KernelWriter& kernel, DType dtype) {
  const Node& anchor = *kernel.stage.anchor;
  if (!has_tf32(kernel.target) || dtype != DType::F32 || !ops::is_product(anchor)) return Arithmetic::Scalar;
  if (ops::compute_of(anchor) == ops::tf32_name) return Arithmetic::Tf32;
  // On most other GPUs, one product in TF32 takes as long as one in float32.
  const bool splits = kernel.options.split_tf32 && compute_capability_of(kernel.target) == 90;
  return splits ? Arithmetic::SplitTf32 : Arithmetic::Scalar;
}

}  // namespace

std::optional<ProductForm> ProductForm::of(KernelWriter& kernel) {
  const auto [axes, at] = result_axes(kernel);
  const Formula formula = kernel.formula(*kernel.stage.anchor, at);
  const auto [depth, term] = JointReduction(formula);
  if (formula.combine != loop::Operation::Add || term.operation() != loop::Operation::Mul) return std::nullopt;

  ProductForm form{.depth = depth, .left = term.operand(0), .right = term.operand(1), .at = at};
  form.has_windows = reads_windows(*kernel.stage.anchor);
  form.longest_sum = kernel.stage.anchor->op.as<ops::Reduce>() != nullptr ? 96 : 1536;
  form.allowed = allowed_in(kernel, term.dtype());
  const JointAxis* innermost = nullptr;
  for (size_t i = 0; i < axes.variables.size(); ++i) {
    const bool in_left = loop::depends_on(form.left, axes.variables[i]);
    const bool in_right = loop::depends_on(form.right, axes.variables[i]);
    JointAxis& role = !in_right ? form.rows : in_left ? form.batch : form.columns;
    role.add(axes.variables[i], axes.extents[i]);
    if (&role != &form.batch) innermost = &role;
  }
  if (form.rows.variables.empty() || form.columns.variables.empty() || form.depth.size().is(0)) return std::nullopt;
  if (innermost == &form.rows) {
    std::swap(form.rows, form.columns);
    std::swap(form.left, form.right);
  }
  return form;
}

Index ProductForm::position(const Expr& in_batch, const Expr& row, const Expr& column) const {
  const loop::Substitution values = batch.at(in_batch) + rows.at(row) + columns.at(column);
  Index position;
  for (const Expr& coordinate : at) position.push_back(value_at(coordinate, values));
  return position;
}

bool is_along_lines(const JointAxis& lines, const JointAxis& depth, const Expr& factor) {
  return lines.is_read_along(factor) && !depth.is_read_along(factor);
}

}  // namespace ferrule::cuda
