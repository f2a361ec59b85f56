#pragma once

#include <cstdint>
#include <memory>
#include <oneapi/dnnl/dnnl.hpp>
#include <optional>
#include <variant>
#include <vector>

/// What the converters write and the planner reads: float32 tensors of known shapes, and steps in oneDNN's terms.
namespace ferrule::onednn {

using Dims = dnnl::memory::dims;
using Algorithm = dnnl::algorithm;
/// A tensor's place in Network::tensors.
using Id = size_t;

int64_t element_count(const Dims& shape);

struct Tensor {
  Dims shape;
  std::shared_ptr<const float> constant;  ///< The elements in row-major order, if they are known.
};

struct Eltwise {
  Algorithm algorithm;
  float alpha = 0;
  float beta = 0;
};

/// The operands broadcast as in NumPy.
struct Binary {
  Algorithm algorithm;
};

struct Window {
  Dims strides;
  Dims gaps;  ///< Between taps: oneDNN's dilation, which is Ferrule's less 1.
  Dims before;
  Dims after;
};

/// Takes x, weights of [features, channels, taps...] or a stack of those, one for each group, and perhaps a bias.
struct Convolution {
  Window window;
  bool is_transposed = false;
};

/// Reads its operands as [batch, rows, inner] and [batch, inner, columns]. A third is a bias for each column.
struct Product {
  int64_t batch;
  int64_t rows;
  int64_t inner;
  int64_t columns;
};

struct Pooling {
  Algorithm algorithm;
  Window window;
  Dims taps;
};

/// Along the axes on which the result has size 1.
struct Reduction {
  Algorithm algorithm;
};

struct Softmax {
  Algorithm algorithm;
  int axis;
};

/// Standardises each run of `columns` elements. A scale and then a bias of that length may follow x.
struct LayerNorm {
  int64_t columns;
  float epsilon;
};

struct ResponseNorm {
  int64_t size;
  float alpha;
  float beta;
  float bias;
};

struct Reshape {};

struct Transpose {
  Dims permutation;
};

struct Slice {
  Dims starts;
};

struct Concat {
  int axis;
};

/// Gives the run up unless every element is at least `lowest` and less than infinity. Its output is its input.
struct Check {
  float lowest;

  bool holds(const float* elements, size_t count) const;
};

using Operation = std::variant<Eltwise, Binary, Convolution, Product, Pooling, Reduction, Softmax, LayerNorm,
                               ResponseNorm, Reshape, Transpose, Slice, Concat, Check>;

struct Step {
  Operation operation;
  std::vector<Id> inputs;
  Id output;
  // The post-ops of a convolution or a product, in the order they apply.
  std::optional<Id> residual;
  std::vector<Eltwise> activations;

  template <typename Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&operation);
  }
};

struct Network {
  std::vector<Tensor> tensors;
  std::vector<Step> steps;
  std::vector<Id> inputs;
  std::vector<Id> outputs;

  Dims shape(Id tensor) const { return tensors[tensor].shape; }

  Id add(Tensor tensor);
  Id add(Operation operation, std::vector<Id> operands, Dims result_shape);
  Id constant(Dims shape, std::vector<float> elements);

  // These work out the shape of their result.
  Id eltwise(Id x, const Eltwise& function);
  Id binary(Algorithm algorithm, Id a, Id b);
  Id reshape(Id x, Dims to);
  Id transpose(Id x, Dims permutation);
};

/// oneDNN's max, clip, exp and others turn NaN into a number. This adds a Check wherever a NaN or an infinity could
/// start on its way to one of them.
void add_checks(Network& network);

/// Folds into each convolution and product what follows it: factors and biases, a residual sum, and activations.
void fuse_post_ops(Network& network);

}  // namespace ferrule::onednn
