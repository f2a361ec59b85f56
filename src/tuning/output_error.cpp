#include <algorithm>
#include <cmath>

#include "tuning/search.h"

namespace ferrule::tuning {
namespace {

constexpr double unrelated = 1;

double real_at(const Tensor& tensor, int64_t i) {
  return tensor.dtype() == DType::F32 ? tensor.get<float>(i) : tensor.at(i).cast(DType::F64).real();
}

double tensor_error(const Tensor& ours, const Tensor& exact) {
  if (ours == exact) return 0;
  if (ours.shape() != exact.shape() || exact.dtype() == DType::String) return unrelated;
  double dot = 0;
  double our_squares = 0;
  double exact_squares = 0;
  for (int64_t i = 0; i < exact.size(); ++i) {
    const double a = real_at(ours, i);
    const double b = real_at(exact, i);
    if (std::isfinite(a) && std::isfinite(b)) {
      dot += a * b;
      our_squares += a * a;
      exact_squares += b * b;
    } else if (a != b && !(std::isnan(a) && std::isnan(b))) {
      return unrelated;
    }
  }
  if (our_squares == 0 || exact_squares == 0) return our_squares == exact_squares ? 0 : unrelated;
  const double error = exact.size() == 1 ? (our_squares - 2 * dot + exact_squares) / (2 * exact_squares)
                                         : 1 - dot / (std::sqrt(our_squares) * std::sqrt(exact_squares));
  return std::isnan(error) ? unrelated : std::clamp(error, 0.0, 2.0);
}

}  // namespace

double output_error(std::span<const ffi::Any> outputs, std::span<const ffi::Any> exact) {
  if (outputs.size() != exact.size()) return unrelated;
  double worst = 0;
  for (size_t i = 0; i < exact.size(); ++i) {
    if (outputs[i].tag() != exact[i].tag()) return unrelated;
    if (exact[i].tag() == FERRULE_TENSOR) worst = std::max(worst, tensor_error(outputs[i].tensor(), exact[i].tensor()));
    if (exact[i].tag() == FERRULE_LIST) worst = std::max(worst, output_error(outputs[i].items(), exact[i].items()));
  }
  return worst;
}

}  // namespace ferrule::tuning
