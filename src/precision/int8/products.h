#pragma once

#include <unordered_map>
#include <unordered_set>

#include "graph/program.h"
#include "precision/int8/coding.h"
#include "target/target.h"

/// Turns float32 products into products of bytes. These are for a program that has been through the passes, in which
/// batch norms are folded and weights have their final values.
namespace ferrule::precision {

struct Int8Product {
  const InputCoding* coding;
  double weight_spread;  ///< See `WeightedProduct::rounded`.
  int64_t place = 0;     ///< Of its switch, if it has one.
};

/// Nodes of a program's own body that are each a WeightedProduct.
using Int8Products = std::unordered_map<const Node*, Int8Product>;

/// The ids of the values that only these convolutions and one addition read. Such a value need never be stored as
/// floats, since the addition can read its bytes too.
std::unordered_set<int> residuals_among(const Program& program, const std::unordered_set<const Node*>& products);

/// A value is rounded by the kernel that computes it wherever fusion allows, so neighbours pass only bytes.
Program multiply_in_int8(const Program& program, const Int8Products& chosen, const Target& target);

/// Computes each product both ways, and takes the int8 result where its element of a new input is true. So one compile
/// shows what each layer does to the outputs. That input is a vector of `count` booleans.
Program switch_to_int8(const Program& program, const Int8Products& chosen, const Target& target,
                       const std::string& input_name, int64_t count);

}  // namespace ferrule::precision
