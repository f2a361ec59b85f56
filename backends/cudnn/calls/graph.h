#pragma once

#include <map>

#include "calls/descriptor.h"

namespace ferrule::cudnn {

/// The strides of a dense tensor whose axes lie in this order, the slowest first.
Dims strides_in_order(const Dims& shape, const Dims& order);

struct Layout {
  Dims shape;
  Dims strides;
};

Layout row_major(const Dims& shape);

/// The operations of one layer, for cuDNN to find an engine for. All arithmetic is in float32.
class Graph {
 public:
  explicit Graph(const Layer& layer) : layer_(layer) {}

  Descriptor operand(Role role, const Layout& layout);
  /// A float32 that is passed by value.
  Descriptor number(float value, size_t rank);
  /// A tensor that exists only inside a kernel.
  Descriptor inner(const Layout& layout, cudnnDataType_t type = CUDNN_DATA_FLOAT);

  // These return `y`.
  Descriptor convolve(const Convolution& window, const Descriptor& x, const Descriptor& weights, const Descriptor& y);
  Descriptor multiply(const Descriptor& a, const Descriptor& b, const Descriptor& y);
  Descriptor reduce(cudnnReduceTensorOp_t function, const Descriptor& x, const Descriptor& y);
  Descriptor apply(cudnnPointwiseMode_t function, const std::vector<Descriptor>& operands, const Descriptor& y);

  /// With the first engine that these heuristics suggest, that has none of the notes, and that passes its trial.
  Call call(const std::vector<cudnnBackendHeurMode_t>& heuristics,
            const std::vector<cudnnBackendNumericalNote_t>& unwanted) const;

 private:
  struct alignas(tensor_alignment) Number {
    float value;
  };

  Descriptor tensor(const Layout& layout, cudnnDataType_t type);
  Call call_of(const Descriptor& configuration) const;

  Layer layer_;
  std::vector<Descriptor> operations_;
  int64_t last_id_ = 0;
  // By the id of each tensor that has an address.
  std::map<int64_t, Role> roles_;
  std::map<int64_t, Number> numbers_;
};

}  // namespace ferrule::cudnn
