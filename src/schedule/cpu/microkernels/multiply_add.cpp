// A word is one number of the sum's own type, and a step is a multiply-add.

#include "schedule/cpu/products/register_tile.h"

namespace ferrule::cpu {
namespace {

class MultiplyAdd : public Microkernel {
 public:
  using Microkernel::Microkernel;

  void add_steps(RegisterTile& tile, std::span<const TileStep> steps) const override {
    for (const TileStep& step : steps) tile.add_products(step, tile.sums(), loop::multiply_add);
  }
};

}  // namespace

MicrokernelPtr multiply_add(const Factors& factors, const Target& target) {
  const DType dtype = factors.sum;
  if (bits_of(dtype) < 32 || !(is_float(dtype) || is_integer(dtype))) return nullptr;
  const bool is_fused = is_float(dtype) && target.has_fma;
  return std::make_shared<MultiplyAdd>(Microkernel::Traits{dtype, dtype, dtype, is_float(dtype) ? 4.0 : 8.0, is_fused});
}

}  // namespace ferrule::cpu
