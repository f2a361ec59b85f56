#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "base/function_ref.h"
#include "base/panel_shape.h"
#include "base/tensor.h"

namespace ferrule {

/// A constant as a kernel wants it laid out. With only a source, it is wanted as it is.
struct Weight {
  Tensor source;
  /// Names the layout, so that kernels which want the same share one copy.
  std::string layout;
  int64_t bytes = static_cast<int64_t>(source.bytes());  ///< In that layout.
  /// Writes the source in that layout, to aligned memory.
  std::function<void(const Tensor& source, std::byte* to)> pack;
  std::optional<PanelShape> panels;  ///< If that layout is nothing but panels.
};

/// The weights of a model. Equal constants are kept once in each layout that is asked for.
class WeightTable {
 public:
  /// Its position among the weights.
  int64_t add(Weight weight, Side side);
  /// Those that were added for the device.
  const std::vector<size_t>& device_positions() const { return device_positions_; }
  /// In the order of their positions.
  const std::vector<Weight>& weights() const { return weights_; }

  /// Lays the weights out on up to `threads` threads, aligned and independent of the model's file. They lie one after
  /// the other in the order of their first use, so a kernel that prefetches past its own helps the next. Each source's
  /// memory is given up as soon as it is packed, unless something else holds it. The caller's thread does `first`
  /// while the others begin.
  std::vector<Tensor> pack(int threads, FunctionRef<void()> first = [] {}) &&;

 private:
  /// The source's fingerprint and type, the layout and the side.
  using Key = std::tuple<size_t, DType, std::vector<int64_t>, std::string, Side>;

  std::multimap<Key, int64_t> positions_;
  std::vector<Weight> weights_;
  std::vector<size_t> device_positions_;
};

}  // namespace ferrule
