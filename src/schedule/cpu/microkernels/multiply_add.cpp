// A word is one float32, and a step is a multiply-add.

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
  using enum DType;
  if (factors.sum != F32) return nullptr;
  return std::make_shared<MultiplyAdd>(Microkernel::Traits{F32, F32, F32, 4, target.has_fma});
}

}  // namespace ferrule::cpu
