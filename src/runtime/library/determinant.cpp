#include <algorithm>
#include <cmath>

#include "ffi/registry.h"
#include "runtime/execution/calling_run.h"
#include "runtime/library/elements.h"

namespace ferrule::runtime {
namespace {

/// Gaussian elimination with partial pivoting, in place.
double eliminate(double* matrix, int64_t size, Progress& progress) {
  const auto row = [&](int64_t r) { return matrix + r * size; };
  double determinant = 1;
  for (int64_t k = 0; k < size; ++k) {
    int64_t pivot = k;
    for (int64_t r = k + 1; r < size; ++r) {
      if (std::isnan(row(r)[k]) || std::abs(row(r)[k]) > std::abs(row(pivot)[k])) pivot = r;
    }
    if (pivot != k) {
      std::swap_ranges(row(k), row(k + 1), row(pivot));
      determinant = -determinant;
    }
    determinant *= row(k)[k];
    if (row(k)[k] == 0) continue;
    for (int64_t r = k + 1; r < size; ++r) {
      progress.add(size - k);
      const double factor = row(r)[k] / row(k)[k];
      for (int64_t column = k + 1; column < size; ++column) row(r)[column] -= factor * row(k)[column];
    }
  }
  return determinant;
}

/// Of each matrix in float64[count, n, n].
Tensor determinants(const Tensor& matrices) {
  const std::vector<int64_t> shape = expect(matrices, DType::F64, 3).shape();
  if (shape[1] != shape[2]) throw input_error("a matrix of {} by {} has no determinant", shape[1], shape[2]);
  claim_memory(matrices.size() + shape[0], sizeof(double));
  Progress progress;
  const Tensor work = matrices.copy();
  Tensor result = Tensor::allocate(DType::F64, {shape[0]});
  for (int64_t i = 0; i < shape[0]; ++i) {
    result.mutable_data<double>()[i] =
        eliminate(work.mutable_data<double>() + i * shape[1] * shape[1], shape[1], progress);
  }
  return result;
}

}  // namespace

void add_determinant_function(ffi::Registry& registry) { registry.add("library.determinant", determinants); }

}  // namespace ferrule::runtime
