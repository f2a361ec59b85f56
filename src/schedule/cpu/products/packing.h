#pragma once

#include "base/panel_shape.h"
#include "base/tensor.h"
#include "graph/type.h"

/// Laying constant weights out as panels, when a model is compiled.
namespace ferrule::cpu {

/// Which axes of a product's right operand play which part.
struct PanelRoles {
  Axes batch;
  Axes steps;  ///< The last changes fastest, and is the one along which narrow factors share a word.
  int64_t column;
  int64_t groups = 1;  ///< The column axis is cut into this many runs, which count as a last batch axis.
};

struct PanelLayout {
  PanelRoles roles;
  int64_t width;
  DType dtype = DType::F32;
  int64_t packing = 1;  ///< The factors of one column that lie side by side in each step.

  PanelShape shape_for(const Tensor& source) const;
  int64_t bytes_for(const Tensor& source) const;
  /// Converts the elements to `dtype`.
  void pack(const Tensor& source, std::byte* to) const;
  std::string name() const;
};

}  // namespace ferrule::cpu
