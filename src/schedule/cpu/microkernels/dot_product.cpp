// A word holds two or four factors, and one instruction sums their products: vdpbf16ps or bfdot for bfloat16, vpdpbusd
// or sdot for bytes, and vpdpwssd or vpmaddwd for int16.

#include "loop/packed.h"
#include "schedule/cpu/products/register_tile.h"

namespace ferrule::cpu {
namespace {

class DotProduct : public Microkernel {
 public:
  using Microkernel::Microkernel;

  /// Bytes stay bytes in memory, even where they are multiplied as int16.
  Panel pack(KernelWriter& kernel, const Tensor& weights, PanelLayout layout) const override {
    if (weights.dtype() == DType::I8 && traits.right == DType::I16) layout.dtype = DType::I8;
    return Microkernel::pack(kernel, weights, layout);
  }

  void add_steps(RegisterTile& tile, std::span<const TileStep> steps) const override {
    for (const TileStep& step : steps) tile.add_products(step, tile.sums(), loop::dot_product);
  }
};

}  // namespace

MicrokernelPtr dot_product(const Factors& factors, const Target& target) {
  using enum DType;
  const bool adds_too = target.byte_dot != ByteDot::None;
  const std::pair<bool, Microkernel::Traits> instructions[] = {
      {target.has_bf16_dot, {BF16, BF16, F32, 2}},
      {target.byte_dot == ByteDot::UnsignedBySigned, {U8, I8, I32, 1}},
      {target.byte_dot == ByteDot::SignedBySigned, {I8, I8, I32, 1}},
      {true, {I16, I16, I32, adds_too ? 2.0 : 4.0, adds_too}},
  };
  for (const auto& [is_there, traits] : instructions) {
    const bool fits = holds_all_of(traits.left, factors.left) && holds_all_of(traits.right, factors.right);
    if (is_there && fits && traits.sum == factors.sum) return std::make_shared<DotProduct>(traits);
  }
  return nullptr;
}

}  // namespace ferrule::cpu
