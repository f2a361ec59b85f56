#pragma once

#include <unordered_set>

#include "graph/builder.h"

/// Convolutions and matmuls of quantised operands. The functions are rules, as ValueRule has them.
namespace ferrule::passes {

/// product(dequantize(a), dequantize(b)) = dequantize(product(centred(a), centred(b))), which sums exact integers.
Value dequantize_after_product(Value y);

/// Takes the zero points out of a product of centred operands with constant weights, which leaves a product of bytes.
class ByteProducts {
 public:
  /// `input_type` is the byte that the target multiplies by signed weights.
  explicit ByteProducts(DType input_type) : input_type_(input_type) {}

  Value operator()(Value y);

 private:
  Value multiply_bytes(Value y);
  Value skip_integer_form(Value y) const;

  DType input_type_;
  /// The depthwise convolutions that have been given float32 sums, which are whole numbers all the same.
  std::unordered_set<const Node*> whole_;
};

}  // namespace ferrule::passes
