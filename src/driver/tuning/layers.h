#pragma once

#include "driver/tuning/choice.h"
#include "passes/quantizer/products.h"
#include "passes/quantizer/weights.h"
#include "target/target.h"

/// Between a choice and the nodes of a program that has been through the passes.
namespace ferrule::driver {

/// A matmul or convolution that has a kernel in a lower precision.
struct Layer {
  const Node* product;
  /// From its name and its weights, which no size or variant changes. Products with one key count as one layer.
  std::string key;
  /// Nothing if it cannot be in int8. That includes a product inside an If or a Loop, whose input cannot be watched.
  std::optional<passes::WeightedProduct> weighted;
};

std::vector<Layer> layers_of(const Program& program);

/// Those of the program's layers that `choices` has in int8, each with its place there.
passes::Int8Products int8_products(const Program& program, std::span<const LayerChoice> choices, const Target& target);

/// A layer that `choices` lacks stays in float32.
Program apply_choices(const Program& program, std::span<const LayerChoice> choices, const Target& target);

/// The lower precisions that the target has instructions for, the most exact first.
std::vector<Format> lower_formats(const Target& target);

}  // namespace ferrule::driver
