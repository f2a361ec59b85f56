#include "verify/compare.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "loop/printer.h"

namespace ferrule::verify {
namespace {

constexpr double quantised_tolerance = 0.1;
/// Attention masks lie below this. They say nothing of the size of the other elements.
constexpr double highest_mask = -9'000;

bool is_byte(DType dtype) { return is_integer(dtype) && bits_of(dtype) <= 8; }

/// A long double holds every value of every type.
long double number_at(const Tensor& tensor, int64_t i) {
  if (tensor.dtype() == DType::F32) return tensor.get<float>(i);
  const Scalar element = tensor.at(i);
  if (is_float(tensor.dtype())) return element.real();
  return is_signed(tensor.dtype()) ? static_cast<long double>(element.integer()) : element.bits();
}

std::string text_at(const Tensor& tensor, int64_t i) {
  return tensor.dtype() == DType::String ? loop::in_quotes(tensor.string_at(i)) : loop::to_string(tensor.at(i));
}

std::string index_text(const std::vector<int64_t>& shape, int64_t offset) {
  std::vector<int64_t> index(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; offset /= shape[axis]) index[axis] = offset % shape[axis];
  return fmt::format("[{}]", fmt::join(index, ", "));
}

std::string kind_text(const ffi::Any& value) {
  if (value.is_none()) return "nothing";
  if (value.tag() == FERRULE_LIST) return fmt::format("a sequence of {}", value.items().size());
  return fmt::format("{}[{}]", long_name_of(value.tensor().dtype()), fmt::join(value.tensor().shape(), ", "));
}

long double typical_magnitude(const Tensor& result, const Tensor& reference) {
  long double squares = 0;
  int64_t count = 0;
  for (int64_t i = 0; i < reference.size(); ++i) {
    const long double x = number_at(reference, i);
    if (!std::isfinite(x) || (x < highest_mask && x == number_at(result, i))) continue;
    squares += x * x;
    ++count;
  }
  return count == 0 ? 0 : std::sqrt(squares / count);
}

/// The tolerance for one tensor, with nothing left to defaults.
struct Limit {
  long double relative = 0;
  long double absolute = 0;
};

Limit limit_for(const Tensor& result, const Tensor& reference, const Tolerance& tolerance) {
  const bool is_rounded = is_byte(result.dtype()) && tolerance.has_rounded_bytes && tolerance.relative > 0;
  if (!is_float(result.dtype()) && !is_rounded)
    return {0, is_integer(result.dtype()) ? tolerance.absolute.value_or(0) : 0};
  if (tolerance.absolute) return {tolerance.relative, *tolerance.absolute};
  const long double least = is_rounded ? 1 : tolerance.least_default_absolute;
  return {tolerance.relative, std::max(least, tolerance.relative * typical_magnitude(result, reference))};
}

Comparison compare_elements(const Tensor& result, const Tensor& reference, const Tolerance& tolerance) {
  Comparison comparison{.elements = reference.size()};
  if (result == reference) return comparison;
  const bool is_text = result.dtype() == DType::String;
  const Limit limit = is_text ? Limit() : limit_for(result, reference, tolerance);
  const auto share_at = [&](int64_t i) -> double {
    if (is_text) return result.string_at(i) == reference.string_at(i) ? 0 : INFINITY;
    const long double got = number_at(result, i);
    const long double wanted = number_at(reference, i);
    if (got == wanted || (std::isnan(got) && std::isnan(wanted))) return 0;
    if (!std::isfinite(got) || !std::isfinite(wanted)) return INFINITY;
    const long double error = std::abs(got - wanted);
    comparison.largest_error = std::max(comparison.largest_error, static_cast<double>(error));
    return static_cast<double>(error / (limit.absolute + limit.relative * std::abs(wanted)));
  };

  int64_t worst = 0;
  for (int64_t i = 0; i < reference.size(); ++i) {
    const double share = share_at(i);
    if (share > 1) ++comparison.wrong_elements;
    if (share <= comparison.share_of_tolerance) continue;
    comparison.share_of_tolerance = share;
    worst = i;
  }
  if (comparison.wrong_elements == 0) return comparison;
  comparison.problem =
      fmt::format("{} of {} elements are wrong; at {} it is {}, not {}", comparison.wrong_elements, comparison.elements,
                  index_text(reference.shape(), worst), text_at(result, worst), text_at(reference, worst));
  return comparison;
}

Comparison compare_items(std::span<const ffi::Any> result, std::span<const ffi::Any> reference,
                         const Tolerance& tolerance) {
  Comparison all;
  for (size_t i = 0; i < result.size(); ++i) {
    const Comparison item = compare(result[i], reference[i], tolerance);
    if (all.agrees() && !item.agrees()) all.problem = fmt::format("in item {}, {}", i, item.problem);
    all.elements += item.elements;
    all.wrong_elements += item.wrong_elements;
    all.largest_error = std::max(all.largest_error, item.largest_error);
    all.share_of_tolerance = std::max(all.share_of_tolerance, item.share_of_tolerance);
  }
  return all;
}

bool have_one_form(const ffi::Any& a, const ffi::Any& b) {
  if (a.tag() != b.tag()) return false;
  if (a.tag() == FERRULE_LIST) return a.items().size() == b.items().size();
  return a.is_none() || (a.tensor().shape() == b.tensor().shape() &&
                         (a.tensor().dtype() == DType::String) == (b.tensor().dtype() == DType::String));
}

}  // namespace

double tolerance_of_float(DType dtype) {
  if (dtype == DType::F64) return 1e-9;
  if (dtype == DType::F32) return 1e-4;
  if (dtype == DType::F16) return 0.01;
  return dtype == DType::BF16 ? 0.1 : 0.25;
}

Tolerance tolerance_for(const Program& program, Precision precision) {
  const bool has_ten_bits = is_for_gpus_only(precision);
  Tolerance tolerance{.relative = tolerance_of_float(precision == Precision::BFloat16 ? DType::BF16
                                                     : has_ten_bits                   ? DType::F16
                                                                                      : DType::F64)};
  const auto allow = [&](double relative) { tolerance.relative = std::max(tolerance.relative, relative); };
  // Weights are the same in every build, however narrow they are. Only what is computed from the inputs counts.
  std::vector<bool> is_computed(program.value_count());
  std::vector<bool> is_rounded(program.value_count());
  const auto varies = [&](Value value) { return value.producer() == nullptr || is_computed[value.id()]; };
  for_each_node(program.body(), [&](const Node& node) {
    if (node.regions.empty() && std::ranges::none_of(node.inputs, varies)) return;
    if (std::ranges::any_of(node.inputs, [&](Value input) { return is_rounded[input.id()]; }))
      allow(quantised_tolerance);
    const bool reads_floats = std::ranges::any_of(node.inputs, [](Value input) { return is_float(input.dtype()); });
    for (const Value output : node.outputs) {
      is_computed[output.id()] = true;
      is_rounded[output.id()] = reads_floats && is_byte(output.dtype());
      tolerance.has_rounded_bytes |= is_rounded[output.id()];
      if (is_float(output.dtype())) allow(tolerance_of_float(output.dtype()));
    }
  });
  for (const Value output : program.outputs()) {
    if (is_float(output.dtype())) allow(tolerance_of_float(output.dtype()));
  }
  return tolerance;
}

Comparison compare(const ffi::Any& result, const ffi::Any& reference, const Tolerance& tolerance) {
  if (!have_one_form(result, reference)) {
    return {.problem = fmt::format("it is {}, not {}", kind_text(result), kind_text(reference)),
            .share_of_tolerance = INFINITY};
  }
  if (result.is_none()) return {};
  return result.tag() == FERRULE_LIST ? compare_items(result.items(), reference.items(), tolerance)
                                      : compare_elements(result.tensor(), reference.tensor(), tolerance);
}

bool has_nan(const ffi::Any& value) {
  if (value.tag() == FERRULE_LIST) return std::ranges::any_of(value.items(), has_nan);
  if (value.tag() != FERRULE_TENSOR || !is_float(value.tensor().dtype())) return false;
  const Tensor& tensor = value.tensor();
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (tensor.dtype() == DType::F32 ? std::isnan(tensor.get<float>(i)) : std::isnan(tensor.at(i).real())) return true;
  }
  return false;
}

}  // namespace ferrule::verify
