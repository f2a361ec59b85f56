// Quantised models. Paddle keeps codes in float tensors, and its "scale" is the number that the highest code stands
// for. Here such codes are integers dequantised with a step of 1, so that a model becomes the pairs of `quantize` and
// `dequantize` that get integer kernels.
#include <algorithm>
#include <cmath>

#include "graph/match.h"
#include "importers/common/formulas.h"
#include "importers/paddle/converter_table.h"
#include "importers/paddle/operators/quantization.h"
#include "ops/nn/common.h"
#include "ops/quantization.h"
#include "ops/reduction.h"

namespace ferrule::paddle {
namespace {

constexpr int64_t whole_tensor = -1;

/// How numbers map to codes.
struct Grid {
  Value range;   ///< A float32 vector: for each channel, or for all, the number that the highest code stands for.
  int64_t axis;  ///< That of the channels, or `whole_tensor`.
  int64_t lowest;
  int64_t highest;
  bool rounds_away;  ///< Whether ties go away from zero, and not to the even code.

  DType dtype() const { return highest <= INT8_MAX ? DType::I8 : DType::I16; }
  Value spread(Value vector, Value x) const {
    return axis == whole_tensor ? ops::reshape(vector, {}) : ops::along_axis(vector, axis, x.rank());
  }
};

int64_t highest_code(int64_t bits) {
  if (bits < 2 || bits > 16) throw unsupported_error("codes of {} bits are not supported, only of 2 to 16", bits);
  return (int64_t{1} << (bits - 1)) - 1;
}

Grid grid_of(const NodeContext& node, Value x, Value range, int64_t axis, int64_t default_round_type) {
  const int64_t highest = highest_code(node.integer("bit_length", 8));
  if (node.integer("qmax", highest) != highest) {
    throw unsupported_error("its highest code is {}, and only integer codes are supported, not float8",
                            node.integer("qmax"));
  }
  if (range.rank() > 1 && !product(range.shape()).is(1))
    throw unsupported_error("scales for groups of weights are not supported");
  if (range.rank() != 1) range = idioms::flattened(range);
  if (axis < 0) axis = whole_tensor;
  range = ops::with_shape(ops::cast(range, DType::F32), {axis == whole_tensor ? Dim(int64_t{1}) : x.dim(axis)},
                          "the scales");
  const bool rounds_away = node.integer("round_type", default_round_type) == 1;
  return {range, axis, rounds_away ? -highest : -highest - 1, highest, rounds_away};
}

/// Paddle divides by this, so that a range of 0 is no fault.
constexpr float least_range = 1e-6F;

/// The distance between two codes. The passes for integers need it as a constant, if it is one.
Value step_of(Value range, int64_t highest) {
  const Tensor& known = range.constant();
  if (!known) return ops::select(ops::equal(range, 0), least_range, range) / static_cast<double>(highest);
  const Tensor steps = Tensor::allocate(DType::F32, known.shape());
  for (int64_t i = 0; i < known.size(); ++i) {
    const double each = known.at(i).real();
    steps.set(i, Scalar::of_real(DType::F64, (each == 0 ? least_range : each) / static_cast<double>(highest)));
  }
  return ops::constant(range.builder(), steps);
}

/// Calls `visit` with the position and the channel of each element.
void for_each_element(const Tensor& x, int64_t axis, FunctionRef<void(int64_t, int64_t)> visit) {
  const int64_t channels = axis == whole_tensor ? 1 : x.shape()[axis];
  const int64_t run = axis == whole_tensor ? x.size() : strides_of(x.shape())[axis];
  for (int64_t i = 0; i < x.size(); ++i) visit(i, i / run % channels);
}

bool is_float32_constant(Value x) { return x.constant() && x.dtype() == DType::F32; }

/// The greatest magnitude in each channel.
Value range_of(Value x, int64_t axis) {
  if (axis != whole_tensor) axis = normalise_axis(axis, x.rank());
  if (!is_float32_constant(x)) {
    Axes others = all_axes(x.rank());
    std::erase(others, axis);
    return idioms::flattened(ops::reduce_max(ops::abs(x), others));
  }
  const Tensor& known = x.constant();
  const Tensor range = Tensor::filled({axis == whole_tensor ? 1 : known.shape()[axis]}, Scalar::of_real(DType::F32, 0));
  for_each_element(known, axis, [&](int64_t i, int64_t channel) {
    float& greatest = range.mutable_data<float>()[channel];
    greatest = std::max(greatest, std::abs(known.get<float>(i)));
  });
  return ops::constant(x.builder(), range);
}

/// With Paddle's own arithmetic, since a weight that rounds the other way would move every result.
Tensor codes_of_weights(const Tensor& weights, const Grid& grid) {
  const Tensor codes = Tensor::allocate(grid.dtype(), weights.shape());
  const auto highest = static_cast<float>(grid.highest);
  for_each_element(weights, grid.axis, [&](int64_t i, int64_t channel) {
    const auto range = grid.range.constant().get<float>(channel);
    const float steps = highest * (1 / (range == 0 ? least_range : range)) * weights.get<float>(i);
    const float code = grid.rounds_away ? std::round(steps) : std::nearbyint(steps);
    codes.set(i, Scalar::of_real(DType::F32, std::clamp(code, static_cast<float>(grid.lowest), highest)));
  });
  return codes;
}

/// Ties in what is computed at run time always go to the even code.
Value codes_of(Value x, const Grid& grid) {
  GraphBuilder& graph = x.builder();
  if (is_float32_constant(x) && grid.range.constant())
    return ops::constant(graph, codes_of_weights(x.constant(), grid));
  const Value step = step_of(grid.range, grid.highest);
  const auto bound = [&](int64_t code) { return grid.spread(step, x) * static_cast<double>(code); };
  x = ops::cast(x, DType::F32);
  if (grid.lowest > lowest_integer(grid.dtype())) x = ops::max(x, bound(grid.lowest));
  if (grid.highest < highest_integer(grid.dtype())) x = ops::min(x, bound(grid.highest));
  return ops::quantize(x, step, ops::scalar(graph, grid.dtype(), 0), {.axis = grid.axis});
}

Value scaled_codes(Value codes, Value step, int64_t axis, DType to) {
  return ops::dequantize(codes, step, ops::scalar_like(codes, 0), {.axis = axis, .to = to});
}

Value as_floats(Value codes, DType to) {
  return scaled_codes(codes, ops::scalar(codes.builder(), DType::F32, 1), whole_tensor, to);
}

/// What `as_floats` made `x` from, if it did.
Value before_floats(Value x) {
  const auto wide = match<ops::Dequantize>(x);
  const bool has_unit_step = wide && wide[1].rank() == 0 && wide[1].constant() && wide[1].constant().at(0).real() == 1;
  return has_unit_step ? wide[0] : Value();
}

/// The integers in `x`, or a false value if it may hold other numbers.
Value integers_in(Value x) {
  if (is_integer(x.dtype())) return x;
  if (!is_float32_constant(x)) return before_floats(x);
  const Tensor& known = x.constant();
  const Tensor bytes = Tensor::allocate(DType::I8, known.shape());
  for (int64_t i = 0; i < known.size(); ++i) {
    const auto number = known.get<float>(i);
    if (number != std::trunc(number) || number < INT8_MIN || number > INT8_MAX) return {};
    bytes.mutable_data<int8_t>()[i] = static_cast<int8_t>(number);
  }
  return ops::constant(x.builder(), bytes);
}

/// x * step, where `step` is one number or lies along `axis`.
Value dequantized(Value x, Value step, int64_t axis) {
  const DType to = is_float(x.dtype()) ? x.dtype() : DType::F32;
  if (const Value codes = integers_in(x)) return scaled_codes(codes, step, axis, to);
  step = ops::cast(step, to);
  return x * (axis == whole_tensor ? ops::reshape(step, {}) : ops::along_axis(step, axis, x.rank()));
}

// Paddle's kernels for these two never read the zero point.

Value convert_quantize_linear(const NodeContext& node) {
  const Value x = node.input();
  if (node.flag("only_observer")) return x;
  return as_floats(codes_of(x, grid_of(node, x, node.input("Scale"), node.integer("quant_axis", 0), 0)), x.dtype());
}

Value convert_dequantize_linear(const NodeContext& node) {
  const Value x = node.input();
  if (node.flag("only_observer")) return x;
  const Grid grid = grid_of(node, x, node.input("Scale"), node.integer("quant_axis", 0), 0);
  return dequantized(x, step_of(grid.range, grid.highest), grid.axis);
}

/// The range is the one that training left, or else that of the input, which is then a second result.
Values convert_fake_quantize(const NodeContext& node) {
  const std::string& op = node.source().op;
  const Value x = node.input();
  const int64_t axis = op.starts_with("fake_channel_wise") ? node.integer("quant_axis", 0) : whole_tensor;
  const Value range = node.has("InScale") ? node.input("InScale") : range_of(x, axis);
  const Grid grid = grid_of(node, x, range, axis, 1);
  const Value codes = codes_of(x, grid);
  const bool dequantizes = op.find("dequantize") != op.npos;
  const Value y = dequantizes ? scaled_codes(codes, step_of(grid.range, grid.highest), grid.axis, x.dtype())
                              : as_floats(codes, x.dtype());
  return node.has("InScale") ? Values{y} : Values{y, range};
}

Value convert_fake_dequantize(const NodeContext& node) {
  return dequantized(node.input(), node.scalar("Scale", DType::F32) / node.real("max_range"), whole_tensor);
}

/// With two scales it follows a product: they are those of the weights' channels and of the input.
Value convert_fake_channel_wise_dequantize(const NodeContext& node) {
  const Values ranges = node.inputs("Scales");
  const std::vector<int64_t> bits = node.integers("quant_bits");
  if (ranges.size() > 2 || bits.size() < ranges.size())
    throw model_error("it has {} scales and {} widths", ranges.size(), bits.size());
  const Value x = node.input();
  const int64_t axis =
      normalise_axis(ranges.size() == 1 ? node.integer("quant_axis", 0) : node.integer("x_num_col_dims", 1), x.rank());
  Value step = step_of(ops::with_shape(ranges[0], {x.dim(axis)}, "the scales"), highest_code(bits[0]));
  if (ranges.size() == 2) step = step * ops::reshape(step_of(ranges[1], highest_code(bits[1])), {});
  return dequantized(x, step, axis);
}

}  // namespace

Value weights_for(Value input, Value weights) {
  const Value codes = before_floats(input) && weights.constant() ? integers_in(weights) : Value();
  return codes ? as_floats(codes, weights.dtype()) : weights;
}

void add_quantization_converters(ConverterTable& table) {
  table.add("quantize_linear", "X Scale", "Y", convert_quantize_linear);
  table.add("dequantize_linear", "X Scale", "Y", convert_dequantize_linear);
  table.add(
      "fake_quantize_abs_max fake_quantize_range_abs_max fake_quantize_moving_average_abs_max "
      "fake_quantize_dequantize_abs_max fake_quantize_dequantize_moving_average_abs_max "
      "fake_channel_wise_quantize_abs_max fake_channel_wise_quantize_dequantize_abs_max",
      "X InScale", "Out OutScale", convert_fake_quantize);
  table.add("fake_dequantize_max_abs", "X Scale", convert_fake_dequantize);
  table.add("fake_channel_wise_dequantize_max_abs", "X Scales", convert_fake_channel_wise_dequantize);
  table.add("moving_average_abs_max_scale", [](const NodeContext& node) { return node.input(); });
}

}  // namespace ferrule::paddle
