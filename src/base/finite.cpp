#include "base/finite.h"

#include <cmath>

namespace ferrule {
namespace {

/// In IEEE 754's types, only NaN and infinity have an exponent of all ones.
template <typename Bits>
bool has_no_full_exponent(const Tensor& tensor) {
  const auto full = static_cast<Bits>(Scalar::of_real(tensor.dtype(), INFINITY).bits());
  int found = 0;
  for (int64_t i = 0, size = tensor.size(); i < size; ++i) found |= (tensor.get<Bits>(i) & full) == full ? 1 : 0;
  return found == 0;
}

}  // namespace

bool is_finite(const Tensor& tensor) {
  if (tensor.dtype() == DType::F32) return has_no_full_exponent<uint32_t>(tensor);
  if (tensor.dtype() == DType::F16 || tensor.dtype() == DType::BF16) return has_no_full_exponent<uint16_t>(tensor);
  for (int64_t i = 0; is_float(tensor.dtype()) && i < tensor.size(); ++i) {
    if (!std::isfinite(tensor.at(i).real())) return false;
  }
  return true;
}

}  // namespace ferrule
