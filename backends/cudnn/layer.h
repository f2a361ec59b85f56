#pragma once

#include <array>
#include <cmath>
#include <compare>
#include <cstdint>
#include <functional>
#include <numeric>
#include <variant>
#include <vector>

/// One call of a library, with all its sizes known and in no library's terms. Every tensor is dense.
namespace ferrule::cudnn {

using Dims = std::vector<int64_t>;

inline int64_t element_count(const Dims& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

enum class Precision : uint8_t { Float32, Tf32, Float16, BFloat16 };

inline bool is_half(Precision precision) { return precision >= Precision::Float16; }

/// The part that a tensor plays. The left and right factors of an attention are its queries and keys.
enum Role : uint8_t { Left, Right, Values, Bias, Residual, Result };

template <typename Item>
using ByRole = std::array<Item, Result + 1>;

/// From [batch, rows, inner] and [batch, inner, columns] to [batch, rows, columns].
struct Product {
  struct Factor {
    bool is_transposed = false;  ///< Its last two axes are the other way round.
    bool is_batched = false;     ///< Or else it has one matrix, for the whole batch.
    auto operator<=>(const Factor&) const = default;
  };
  int64_t batch = 1;
  int64_t rows = 1;
  int64_t inner = 1;
  int64_t columns = 1;
  Factor left;
  Factor right;
  auto operator<=>(const Product&) const = default;
};

/// The shapes list the channels second, as cuDNN does, though images have them last. It has 2 or 3 spatial axes.
struct Convolution {
  Dims input;
  Dims weights;
  Dims output;
  Dims strides;
  Dims dilations;
  Dims padding;
  bool has_channels_last_weights = false;
  auto operator<=>(const Convolution&) const = default;
};

/// The shapes are [batch, heads, positions, features], though in memory the positions come before the heads.
struct Attention {
  Dims queries;
  Dims keys;
  Dims values;
  Dims bias;  ///< This lies in memory as it is listed.
  float scale = 1;
  auto operator<=>(const Attention&) const = default;
};

struct Layer {
  std::variant<Product, Convolution, Attention> operation;
  Precision precision = Precision::Float32;
  ByRole<int64_t> elements = {};  ///< 0 for a tensor that it does not have.
  bool relu = false;
  float ceiling = INFINITY;  ///< Of the relu.
  auto operator<=>(const Layer&) const = default;

  bool has(Role role) const { return elements[role] > 0; }
  size_t bytes(Role role) const { return elements[role] * (is_half(precision) ? 2 : 4); }
};

}  // namespace ferrule::cudnn
