#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "ops/elementwise.h"
#include "ops/index_maps.h"
#include "ops/nn/activation.h"
#include "ops/sources.h"
#include "passes/integer/codes.h"
#include "passes/integer/rules.h"

namespace ferrule::passes {
namespace {

using namespace ops;

/// Bounds the search, whatever the model.
constexpr int max_nodes = 32;

bool is_one_known_number(Value value) {
  const auto wide = match<Dequantize>(value);
  if (wide) return std::ranges::all_of(wide.node->inputs, is_one_known_number);
  return value.constant() && value.constant().size() == 1;
}

bool is_costly(const Node& node) {
  const auto* f = node.op.as<Elementwise>();
  return f != nullptr ? is_transcendental(f->function)
                      : node.op.as<Gelu>() || node.op.as<Swish>() || node.op.as<Mish>();
}

/// A value as a function of one tensor of bytes.
class Function {
 public:
  explicit Function(Value result) : is_valid_(trace(result)) {}

  bool is_worth_a_table() const { return is_valid_ && is_costly_ && argument_ && !argument_.constant(); }
  Value argument() const { return argument_; }

  /// The nodes that make `value` once more, with `bytes` for the argument.
  Value apply(Value value, Value bytes) {
    if (value == argument_) return bytes;
    if (is_one_known_number(value)) return reshape(value, {});
    if (const auto known = copies_.find(value.id()); known != copies_.end()) return known->second;
    const Node& node = *value.producer();
    Values inputs = node.inputs;
    for (size_t i = 0; i < (node.op.as<LookUp>() ? 1 : inputs.size()); ++i) inputs[i] = apply(inputs[i], bytes);
    return copies_[value.id()] = bytes.builder().add(node.op, inputs).front();
  }

 private:
  bool trace(Value value) {
    if (is_one_known_number(value)) return true;
    const Node* node = value.producer();
    if (++nodes_ > max_nodes) return false;
    if (const auto earlier = match<LookUp>(value)) {
      is_costly_ = true;
      return is_argument(earlier[0]);
    }
    if (is_byte(value.dtype())) return is_argument(value);
    const bool is_lanewise =
        node != nullptr && (node->op.as<Elementwise>() || node->op.as<HardSwish>() || node->op.as<HardSigmoid>() ||
                            is_costly(*node) || match_dequantized_bytes(value));
    if (!is_lanewise) return false;
    is_costly_ |= is_costly(*node);
    return std::ranges::all_of(node->inputs, [&](Value input) { return trace(input); });
  }

  bool is_argument(Value bytes) {
    if (!argument_) argument_ = bytes;
    return argument_ == bytes;
  }

  Value argument_;
  int nodes_ = 0;
  bool is_costly_ = false;
  std::unordered_map<int, Value> copies_;
  bool is_valid_;
};

}  // namespace

Value look_up_in_table(Value y, DType byte) {
  const auto narrow = match<Quantize>(y);
  if (!narrow || !is_byte(y.dtype()) || narrow[1].rank() != 0 || narrow[2].rank() != 0) return {};
  if (!narrow[1].constant() || !narrow[2].constant()) return {};
  Function function(narrow[0]);
  if (!function.is_worth_a_table() || !same(function.argument().shape(), y.shape())) return {};

  const Tensor every_byte = Tensor::allocate(function.argument().dtype(), {LookUp::entries});
  std::iota(every_byte.mutable_data<uint8_t>(), every_byte.mutable_data<uint8_t>() + LookUp::entries, 0);
  const Value results = function.apply(narrow[0], constant(y.builder(), every_byte));
  const Value table = quantize(results, narrow[1], with_sign_of(byte, narrow[2]), *narrow.op);
  return with_sign_of(y.dtype(), look_up(function.argument(), table));
}

}  // namespace ferrule::passes
