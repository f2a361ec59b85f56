#pragma once

#include "schedule/cpu/panels.h"

/// Laying constant weights out as panels, when a model is compiled.
namespace ferrule::cpu {

struct PanelLayout {
  Panels::Roles roles;
  int64_t width;
  DType dtype = DType::F32;
  int64_t packing = 1;  ///< The factors of one column that lie side by side in each step.

  int64_t bytes_for(const Tensor& source) const;
  /// Converts the elements to `dtype`.
  void pack(const Tensor& source, std::byte* to) const;
  std::string name() const;
};

}  // namespace ferrule::cpu
