#include "schedule/fusion/policy.h"

#include <algorithm>

#include "loop/simplify.h"
#include "ops/index_maps.h"
#include "ops/products.h"
#include "schedule/cpu/bands/plan.h"
#include "schedule/cpu/products/convolution.h"
#include "schedule/cpu/products/product.h"

namespace ferrule::cpu {
namespace {

/// The anchor of a stage that a chain can take: a matmul in plain float32.
std::optional<ops::MatrixProduct> chainable_product(const Stage* stage) {
  if (stage == nullptr || stage->anchor == nullptr || stage->anchor->output().dtype() != DType::F32)
    return std::nullopt;
  const std::optional<ops::MatrixProduct> product = ops::MatrixProduct::of(*stage->anchor);
  return product && !product->is_swapped && !ops::FactorTypes::of(*stage->anchor) ? product : std::nullopt;
}

/// Whether the product sums along the rows of `input`, and is all that needs them.
bool consumes_rows_of(const ops::MatrixProduct& product, Value input) {
  return product.left == input && input.uses() == 1 && product.steps == std::string{product.letters.lhs.back()};
}

int64_t float32_bytes(Value value) { return loop::estimate(product(value.shape())) * bytes_of(DType::F32); }

class CpuFusion : public FusionPolicy {
 public:
  explicit CpuFusion(const Target& target) : target_(target) {}

  bool concatenates_in_place() const override { return true; }

  /// Where every part can be written in place, that is as good and leaves one run of channels to read. A copy that
  /// stays in the cache costs no more than the choice among the parts.
  bool reads_parts_of(const Node& node, const Stage& stage) const override {
    const auto needs_copy = [](Value part) { return part.uses() > 1 || made_by<ops::Slice>(part) != nullptr; };
    return stage.anchor != nullptr && stage.anchor->inputs[0] == node.output() && node.output().uses() == 1 &&
           can_read_parts(*stage.anchor) && float32_bytes(node.output()) > target_.l2_bytes / 2 &&
           std::ranges::any_of(node.inputs, needs_copy);
  }

  /// A depthwise layer or a pool is written row by row, alone or at the end of a chain. Threads then share only whole
  /// rows, so there must be enough of those.
  bool can_sum_rows(const Stage& stage) const override {
    const std::optional<BandLayer> layer = BandLayer::of(stage);
    constexpr int64_t fewest_rows = 16;
    return layer && !layer->mixes_channels && !layer->across.taps.is(1) && layer->result().dtype() == DType::F32 &&
           loop::estimate(layer->result().dim(0) * layer->result().dim(1)) >= fewest_rows;
  }

  std::vector<const Stage*> chain_after(const Stage& first, SoleReader sole_reader) const override {
    if (!chainable_product(&first)) return layers_after(first, sole_reader);
    const Stage* rows = sole_reader(first, Access::Aligned);
    if (rows != nullptr && rows->kind != StageKind::Rows) return {};
    const Stage& before_last = rows != nullptr ? *rows : first;
    const Stage* last = sole_reader(before_last, Access::Repeated);
    const std::optional<ops::MatrixProduct> second = chainable_product(last);
    if (!second || !consumes_rows_of(*second, before_last.root().output())) return {};

    if (rows != nullptr) return have_no_weights(first, *last) ? std::vector{rows, last} : std::vector<const Stage*>();
    return are_small_layers(first, *last) ? std::vector{last} : std::vector<const Stage*>();
  }

 private:
  /// The convolutions and pools that follow `first`, for as long as what lies between them is large.
  std::vector<const Stage*> layers_after(const Stage& first, SoleReader sole_reader) const {
    std::vector<BandLayer> layers;
    if (const std::optional<BandLayer> layer = BandLayer::of(first)) layers.push_back(*layer);
    // A concatenation and a pad have kernels that treat each of their parts separately.
    const bool is_plain_work = first.kind == StageKind::Elementwise && !is_any<ops::Concat, ops::Pad>(first.root());
    if (layers.empty() && !is_plain_work) return {};

    std::vector<const Stage*> members;
    for (const Stage* last = &first;; last = members.back()) {
      const Value between = last->root().output();
      const Stage* reader = sole_reader(*last, Access::Repeated);
      const std::optional<BandLayer> next = reader != nullptr ? BandLayer::of(*reader) : std::nullopt;
      if (!next || next->input() != between || between.uses() != 1) break;
      layers.push_back(*next);
      if (!is_worth_keeping_in_lines(between, target_) || !suit_bands(layers, target_)) break;
      members.push_back(reader);
    }
    // A chain is best cut where little goes to memory, so an expansion is left to start the next one.
    const auto expands = [](const BandLayer& layer) {
      return layer.features() > 2 * layer.channels() && layer.is_pointwise();
    };
    if (!members.empty() && expands(*BandLayer::of(*members.back()))) members.pop_back();
    return members;
  }

  /// The scores of an attention grow with the square of its length, so they are never worth storing.
  static bool have_no_weights(const Stage& first, const Stage& last) {
    const auto is_layer = [](const Node& node) {
      return node.inputs.size() > 2 || ops::constant_behind(node.inputs[1]);
    };
    return first.anchor == &first.root() && !is_layer(*first.anchor) && !is_layer(*last.anchor);
  }

  /// Each block of rows reads all the weights, so a chain pays where those stay in the cache and what lies between the
  /// layers would not. A result that is far wider than that is better written by a kernel of its own, row by row.
  bool are_small_layers(const Stage& first, const Stage& last) const {
    const Value hidden = first.root().output();
    int64_t weight_bytes = 0;
    for (const Value weights : {first.anchor->inputs[1], last.anchor->inputs[1]}) {
      if (!ops::constant_behind(weights) || weights.rank() != 2) return false;
      weight_bytes += float32_bytes(weights);
    }
    const Dim rows = product(std::span(hidden.shape()).first(hidden.rank() - 1));
    const bool widens = float32_bytes(last.root().output()) > 4 * float32_bytes(hidden);
    return !widens && weight_bytes <= target_.l2_bytes / 2 && float32_bytes(hidden) > target_.l2_bytes &&
           !may_be_few(rows);
  }

  const Target& target_;
};

}  // namespace

std::unique_ptr<FusionPolicy> fusion_policy(const Target& target) { return std::make_unique<CpuFusion>(target); }

}  // namespace ferrule::cpu
