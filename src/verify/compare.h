#pragma once

#include <optional>
#include <string>

#include "ffi/any.h"
#include "graph/program.h"
#include "precision/precision.h"

/// When two results count as the same. docs/verifying.md gives the reasons for the numbers.
namespace ferrule::verify {

/// A float may be off by `absolute + relative * |reference|`.
struct Tolerance {
  double relative = 0;
  /// By default, `relative` times the reference's root mean square: a sum's error follows its terms, not its result.
  std::optional<double> absolute;
  double least_default_absolute = 0;
  /// Whether integers of up to a byte come from rounding floats, so that they may be off by one.
  bool has_rounded_bytes = false;
};

/// The relative tolerance for arithmetic in this type.
double tolerance_of_float(DType dtype);
/// The tolerance that the program's coarsest arithmetic calls for.
Tolerance tolerance_for(const Program& program, Precision precision);

struct Comparison {
  std::string problem;  ///< Empty if the two agree.
  int64_t elements = 0;
  int64_t wrong_elements = 0;
  double largest_error = 0;  ///< Among the elements that are finite in both.
  double share_of_tolerance = 0;

  bool agrees() const { return problem.empty(); }
};

/// For tensors, sequences and empty optionals. NaN agrees with NaN, and numbers of different types go by value.
Comparison compare(const ffi::Any& result, const ffi::Any& reference, const Tolerance& tolerance);

bool has_nan(const ffi::Any& value);

}  // namespace ferrule::verify
