#pragma once

#include "graph/builder.h"

namespace ferrule::ops {

/// The logarithm of the running sum of exp(x) along one axis, with no overflow on the way.
struct LogScan {
  static constexpr std::string_view name = "log_scan";
  int64_t axis = 0;
  static constexpr auto fields = std::tuple{field("axis", &LogScan::axis)};

  TensorType infer(Inference& inference, const TensorType& x) const;
  void emit(ProcedureWriter& writer, const Stored& result, const Operand& x) const;
};

/// A negative axis counts from the end.
Value log_scan(Value x, int64_t axis);

}  // namespace ferrule::ops
