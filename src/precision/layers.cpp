#include "precision/layers.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <unordered_set>

#include "base/lists.h"
#include "ops/quantization.h"
#include "precision/bfloat16.h"
#include "runtime/format/checksum.h"
#include "schedule/cpu/winograd/plan.h"

namespace ferrule::precision {
namespace {

/// Short sums are exact for any weights, but fast only while the few that meet in a lane total at most 128. The
/// widest spread does not count as large weights, as inputs with a scale for each channel are seldom small.
double weight_spread(Format format, const Target& target) {
  if (!needs_short_sums(target)) return std::numeric_limits<double>::infinity();
  return format == Format::Int8With5BitWeights   ? 6
         : format == Format::Int8With6BitWeights ? 10
                                                 : ops::spread_of_large_weights - 1;
}

std::string key_of(const Node& product, const ProgramInfo& info) {
  const std::string name = product.origin.empty() ? "" : info.sources[product.origin.front()].name;
  const std::optional<WeightedProduct> weighted = WeightedProduct::of(product);
  if (!weighted) return fmt::format("{} {}", product.op.name(), name);
  const Tensor& weights = weighted->weights();
  return fmt::format("{} {} {} {} {:x} {}", product.op.name(), fmt::join(weights.shape(), "x"), weighted->groups(),
                     weighted->has_features_last(),
                     runtime::frl::checksum({reinterpret_cast<const char*>(weights.data()), weights.bytes()}), name);
}

std::string key_of(const Candidate& candidate, const ProgramInfo& info) {
  return key_of(candidate.chain_start != nullptr ? *candidate.chain_start : *candidate.node, info);
}

}  // namespace

std::vector<Layer> layers_of(const Program& program) {
  std::unordered_set<const Node*> outermost;
  for (const auto& node : program.body().nodes) outermost.insert(node.get());
  std::vector<Layer> layers;
  for (const Candidate& candidate : bfloat16_candidates(program)) {
    const Node* product = candidate.node;
    const bool takes_bytes =
        outermost.contains(product) && candidate.chain_start == nullptr && !rounds_only_its_input(*product);
    layers.push_back(
        {product, key_of(candidate, program.info()), takes_bytes ? WeightedProduct::of(*product) : std::nullopt});
  }
  return layers;
}

Int8Products int8_products(const Program& program, std::span<const LayerChoice> choices, const Target& target) {
  Int8Products products;
  for (const Layer& layer : layers_of(program)) {
    const auto choice = std::ranges::find(choices, layer.key, &LayerChoice::key);
    if (choice == choices.end() || !layer.weighted || choice->format < Format::Int8) continue;
    products[layer.product] = {&choice->coding, weight_spread(choice->format, target), choice - choices.begin()};
  }
  return products;
}

Program apply_choices(const Program& program, std::span<const LayerChoice> choices, const Target& target) {
  Program lowered = multiply_in_int8(program, int8_products(program, choices, target), target);
  if (std::ranges::count(choices, Format::BFloat16, &LayerChoice::format) == 0) return lowered;
  std::vector<Candidate> chosen = bfloat16_candidates(lowered);
  std::erase_if(chosen, [&](const Candidate& candidate) {
    const auto choice = std::ranges::find(choices, key_of(candidate, lowered.info()), &LayerChoice::key);
    return choice == choices.end() || choice->format != Format::BFloat16;
  });
  return multiply_in_bfloat16(lowered, chosen);
}

bool is_kept(const Origin& origin, std::span<const std::string> kept, const ProgramInfo& info) {
  return std::ranges::any_of(origin, [&](int position) {
    return is_listed(kept, info.sources[position].name) || is_listed(kept, info.sources[position].op);
  });
}

Program apply_bfloat16(const Program& program, std::span<const std::string> kept, const Target& target,
                       bool has_winograd) {
  if (has_gpu(target) || !target.has_bf16_dot) return program;
  std::vector<Candidate> chosen = bfloat16_candidates(program);
  std::erase_if(chosen, [&](const Candidate& candidate) {
    // Whether a smaller input repays its conversions is left to precision "auto", which times it.
    return is_kept(candidate.origin, kept, program.info()) || rounds_only_its_input(*candidate.node) ||
           (has_winograd && cpu::winograd_beats_bfloat16(*candidate.node, target));
  });
  return multiply_in_bfloat16(program, chosen);
}

std::vector<Format> lower_formats(const Target& target) {
  std::vector<Format> formats;
  if (target.has_bf16_dot) formats.push_back(Format::BFloat16);
  formats.push_back(Format::Int8);
  if (needs_short_sums(target))
    formats.insert(formats.end(), {Format::Int8With6BitWeights, Format::Int8With5BitWeights});
  return formats;
}

}  // namespace ferrule::precision
