#include "verify/rounding_noise.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <random>

#include "verify/tap.h"

namespace ferrule::verify {
namespace {

constexpr float relative_noise = 4e-6f;
/// One run is one sample of the noise.
constexpr double margin = 4;

Tensor with_noise(const Tensor& tensor, std::minstd_rand& random) {
  if (tensor.dtype() != DType::F32) return tensor;
  std::uniform_real_distribution<float> factor(1 - relative_noise, 1 + relative_noise);
  Tensor noisy = tensor.copy();
  for (float& x : std::span(noisy.mutable_data<float>(), noisy.size())) {
    // A number with so few digits has not been rounded. It may be a count or an index.
    const bool is_exact = (std::bit_cast<uint32_t>(x) & 0xff) == 0;
    const float changed = x * factor(random);
    if (!is_exact && std::isfinite(changed)) x = changed;
  }
  return noisy;
}

}  // namespace

double share_taken_by_rounding(const Case& test, const Options& options, const Tolerance& tolerance) {
  std::minstd_rand random;
  Outputs noisy;
  try {
    noisy = run_plainly_with_tap(carried_in_float32(test.trial, options), options,
                                 [&](const Node&, const Tensor& result) { return with_noise(result, random); });
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::Input) throw;
    return 0;  // The noise has put an index out of range, and so excuses nothing.
  }
  double share = 0;
  for (size_t i = 0; i < noisy.size(); ++i) {
    share = std::max(share, compare(noisy[i], test.reference[i], tolerance).share_of_tolerance);
  }
  return margin * share;
}

}  // namespace ferrule::verify
