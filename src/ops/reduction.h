#pragma once

#include "graph/builder.h"

namespace ferrule::ops {

/// At worst, a plain float32 sum of this many terms loses 7.7e-6 of the sum of their magnitudes. Longer ones need care.
inline constexpr int64_t most_plain_float32_terms = 128;

/// Combines the elements along some axes, which stay with size 1. No elements give the identity of `combine`.
struct Reduce {
  static constexpr std::string_view name = "reduce";
  loop::Operation combine = loop::Operation::Add;  ///< Add, Mul, Min or Max.
  Axes axes;                                       ///< In ascending order.
  static constexpr auto fields = std::tuple{field("combine", &Reduce::combine), field("axes", &Reduce::axes)};

  TensorType infer(Inference& inference, const TensorType& x) const;
  Formula lower(const Index& at, const Operand& x) const;
  /// The type in which elements of `dtype` are combined.
  DType accumulator(DType dtype) const;
};

/// Each element combined with all those before it on one axis. Floats are combined in float64.
struct Scan {
  static constexpr std::string_view name = "scan";
  loop::Operation combine = loop::Operation::Add;
  int64_t axis = 0;
  bool exclusive = false;  ///< Whether an element is left out of its own result.
  bool reverse = false;
  static constexpr auto fields = std::tuple{field("combine", &Scan::combine), field("axis", &Scan::axis),
                                            field("exclusive", &Scan::exclusive), field("reverse", &Scan::reverse)};

  TensorType infer(Inference& inference, const TensorType& x) const;
  void emit(ProcedureWriter& writer, const Stored& result, const Operand& x) const;
  /// The element that the scan comes to after `at[axis]` others.
  Index visited(Index at, const Shape& shape) const;
  static DType accumulator(DType dtype) { return is_float(dtype) ? DType::F64 : dtype; }
};

/// The logarithm of the running sum of exp(x) along one axis, with no overflow on the way.
struct LogScan {
  static constexpr std::string_view name = "log_scan";
  int64_t axis = 0;
  static constexpr auto fields = std::tuple{field("axis", &LogScan::axis)};

  TensorType infer(Inference& inference, const TensorType& x) const;
  void emit(ProcedureWriter& writer, const Stored& result, const Operand& x) const;
};

// A negative axis counts from the end. Reduced axes stay with size 1: see `squeeze`.
Value reduce(loop::Operation combine, Value x, Axes axes);
inline Value reduce_sum(Value x, Axes axes) { return reduce(loop::Operation::Add, x, std::move(axes)); }
inline Value reduce_max(Value x, Axes axes) { return reduce(loop::Operation::Max, x, std::move(axes)); }
inline Value reduce_min(Value x, Axes axes) { return reduce(loop::Operation::Min, x, std::move(axes)); }
Value reduce_mean(Value x, Axes axes);
Value scan(loop::Operation combine, Value x, int64_t axis, bool exclusive = false, bool reverse = false);
Value log_scan(Value x, int64_t axis);

}  // namespace ferrule::ops
