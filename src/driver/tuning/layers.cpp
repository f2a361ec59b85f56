#include "driver/tuning/layers.h"

#include <algorithm>
#include <limits>

#include "driver/cache/digest.h"
#include "passes/bfloat16.h"

namespace ferrule::driver {
namespace {

bool has_short_sums(const Target& target) { return target.byte_dot == ByteDot::None && has_feature(target, "ssse3"); }

/// Short sums are exact for any weights, but fast only while the few that meet in a lane total at most 128.
double weight_spread(Format format, const Target& target) {
  if (!has_short_sums(target)) return std::numeric_limits<double>::infinity();
  return format == Format::Int8With5BitWeights ? 6 : format == Format::Int8With6BitWeights ? 10 : 22;
}

std::string key_of(const Node& product, const ProgramInfo& info) {
  Digest digest;
  digest.add(product.op.name(), product.origin.empty() ? "" : info.sources[product.origin.front()].name);
  if (const std::optional<passes::WeightedProduct> weighted = passes::WeightedProduct::of(product)) {
    const Tensor& weights = weighted->weights();
    digest.add(weights.shape(), weighted->groups(), weighted->has_features_last(),
               std::string_view(reinterpret_cast<const char*>(weights.data()), weights.bytes()));
  }
  return digest.text();
}

}  // namespace

std::vector<Layer> layers_of(const Program& program) {
  std::unordered_set<const Node*> outermost;
  for (const auto& node : program.body().nodes) outermost.insert(node.get());
  std::vector<Layer> layers;
  for (const Node* product : passes::bfloat16_candidates(program)) {
    layers.push_back({product, key_of(*product, program.info()),
                      outermost.contains(product) ? passes::WeightedProduct::of(*product) : std::nullopt});
  }
  return layers;
}

passes::Int8Products int8_products(const Program& program, std::span<const LayerChoice> choices, const Target& target) {
  passes::Int8Products products;
  for (const Layer& layer : layers_of(program)) {
    const auto choice = std::ranges::find(choices, layer.key, &LayerChoice::key);
    if (choice == choices.end() || !layer.weighted || choice->format < Format::Int8) continue;
    products[layer.product] = {&choice->coding, weight_spread(choice->format, target), choice - choices.begin()};
  }
  return products;
}

Program apply_choices(const Program& program, std::span<const LayerChoice> choices, const Target& target) {
  Program lowered = passes::multiply_in_int8(program, int8_products(program, choices, target), target);
  if (std::ranges::count(choices, Format::BFloat16, &LayerChoice::format) == 0) return lowered;
  passes::Products products;
  for (const Layer& layer : layers_of(lowered)) {
    const auto choice = std::ranges::find(choices, layer.key, &LayerChoice::key);
    if (choice != choices.end() && choice->format == Format::BFloat16) products.push_back(layer.product);
  }
  return passes::multiply_in_bfloat16(lowered, products);
}

std::vector<Format> lower_formats(const Target& target) {
  std::vector<Format> formats;
  if (target.has_bf16_dot) formats.push_back(Format::BFloat16);
  formats.push_back(Format::Int8);
  if (has_short_sums(target)) formats.insert(formats.end(), {Format::Int8With6BitWeights, Format::Int8With5BitWeights});
  return formats;
}

}  // namespace ferrule::driver
