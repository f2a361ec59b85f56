#pragma once

#include <set>

#include "importers/onnx/model.h"

namespace ferrule::onnx {

/// Exporters name the length of a cache after the sequence that it will hold, and the first step passes it empty. So
/// two axes of one name are taken to be equal only if they also have the same role.
enum class AxisRole : uint8_t {
  Plain,
  GrowingCache,  ///< The model returns the input extended along this axis.
  FixedCache,    ///< Only a branch that extends other caches reads the input, as with an encoder's keys and values.
};

class InputRoles {
 public:
  explicit InputRoles(const Graph& main);

  /// The first axis is always plain: an empty cache has the batch of the others, and knowing so keeps kernels fused.
  AxisRole of(const std::string& input, int64_t axis, int64_t rank) const;

 private:
  /// Returns whether the graph extends any.
  bool find_growing_caches(const Graph& graph);

  std::set<std::pair<std::string, int64_t>> growing_;  ///< An axis may count from the end.
  std::set<std::string> read_with_caches_;
  std::set<std::string> read_elsewhere_;
};

}  // namespace ferrule::onnx
