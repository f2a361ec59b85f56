// Python's own numbers, such as sizes and what is computed from them. Each is a scalar whose contents are followed as
// an expression, so none of this costs a kernel.
#include "graph/define_op.h"
#include "importers/aten/operators/shared.h"
#include "ops/require.h"

namespace ferrule::aten {
namespace {

using namespace ops;
using loop::Operation;

Convert on_numbers(Operation function, bool is_swapped = false) {
  return [=](Call node) {
    const bool has_float = is_float(node.tensor(0).dtype()) || is_float(node.tensor(1).dtype());
    const DType dtype = has_float || is_float(node.result_dtype()) ? DType::F64 : DType::I64;
    return elementwise(function, {node.tensor(is_swapped ? 1 : 0, dtype), node.tensor(is_swapped ? 0 : 1, dtype)});
  };
}

Convert on_number(Operation function) {
  return [=](Call node) { return elementwise(function, {node.tensor(0, DType::F64)}); };
}

Value convert_floor_quotient(Call node) {
  if (!is_float(node.result_dtype())) return idioms::floor_div(promoted(node, 0), promoted(node, 1));
  return ops::floor(promoted(node, 0) / promoted(node, 1));
}

Value convert_power(Call node) {
  const Value base = promoted(node);
  const Tensor exponent = node.tensor(1).constant();
  return exponent && exponent.size() == 1 && exponent.at(0).real() == 2 ? base * base
                                                                        : ops::pow(base, promoted(node, 1));
}

Value convert_stride(Call node) {
  if (!node.meta(0).is_contiguous()) throw unsupported_error("it asks for a stride of a tensor that is not contiguous");
  const Value x = node.tensor();
  return size_value(node.graph(), product(idioms::sizes_between(x, axis_of(node, x) + 1, x.rank())));
}

Value convert_storage_offset(Call node) {
  const Size& offset = node.meta(0).offset;
  if (!offset.formula.empty()) throw unsupported_error("it asks for an offset that is not fixed");
  return size_value(node.graph(), *offset.value);
}

Value convert_is_contiguous(Call node) {
  constexpr int64_t contiguous_format = 1;
  if (node.integer("memory_format", contiguous_format) != contiguous_format) {
    throw unsupported_error("it asks about a memory format other than the contiguous one");
  }
  return scalar(node.graph(), DType::Bool, node.meta(0).is_contiguous() ? 1 : 0);
}

Values check_that(GraphBuilder& graph, const Dim& condition, std::string message) {
  std::erase(message, '{');  // Braces would stand for values.
  if (!loop::can_prove(condition)) graph.add(Op::of(Check{condition, std::move(message)}), {});
  return {};
}

Values convert_assert(Call node) {
  const Dim holds = read_sizes(reshape(node.tensor(0, DType::Bool), {}), {0, 1}).front() != 0;
  return check_that(node.graph(), loop::simplify(holds), node.text("assert_msg", "an assertion of the model failed"));
}

Values convert_constrain_range(Call node) {
  const Dim number = node.size(0);
  const Dim holds = node.size("min", -loop::max_size) <= number && number <= node.size("max", loop::max_size);
  return check_that(node.graph(), loop::simplify(holds), "a number is outside the range that the model states for it");
}

}  // namespace

void add_number_converters(ConverterTable& table) {
  using enum Operation;
  const auto add_python = [&](std::string_view family, std::string_view names, Convert convert) {
    table.add(names, {std::move(convert)}, family);
  };
  for (const auto& [name, function] : std::initializer_list<std::pair<const char*, Operation>>{{"add", Add},
                                                                                               {"sub", Sub},
                                                                                               {"mul", Mul},
                                                                                               {"truediv", Div},
                                                                                               {"mod", FloorMod},
                                                                                               {"and_", And},
                                                                                               {"or_", Or},
                                                                                               {"lshift", ShiftLeft},
                                                                                               {"rshift", ShiftRight},
                                                                                               {"eq", Equal},
                                                                                               {"ne", NotEqual},
                                                                                               {"lt", Less},
                                                                                               {"le", LessEqual}}) {
    add_python("_operator", name, on_numbers(function));
  }
  add_python("_operator", "gt", on_numbers(Less, /*is_swapped=*/true));
  add_python("_operator", "ge", on_numbers(LessEqual, /*is_swapped=*/true));
  add_python("_operator", "floordiv", convert_floor_quotient);
  add_python("_operator", "pow", convert_power);
  add_python("_operator", "neg", [](Call node) { return -promoted(node); });
  add_python("_operator", "pos", [](Call node) { return node.tensor(); });
  add_python("math", "floor", on_number(Floor));
  add_python("math", "ceil", on_number(Ceil));
  add_python("math", "trunc", on_number(Trunc));
  add_python("torch", "_sym_sqrt", on_number(Sqrt));
  add_python("torch", "sym_int sym_float", [](Call node) { return node.tensor(); });
  add_python("torch", "sym_max", on_numbers(Max));
  add_python("torch", "sym_min", on_numbers(Min));
  add_python("torch", "sym_not", [](Call node) { return ~node.tensor(0, DType::Bool); });
  add_python("torch", "sym_ite",
             [](Call node) { return select(node.tensor(0), promoted(node, 1), promoted(node, 2)); });

  table.add("sym_size.int", {.convert =
                                 [](Call node) {
                                   const int64_t axis =
                                       normalise_axis(node.integer("dim"), std::ssize(node.meta(0).sizes));
                                   return size_value(node.graph(), node.tensor().dim(axis));
                                 },
                             .takes_complex = true});
  table.add("sym_numel", [](Call node) { return size_value(node.graph(), product(node.tensor().shape())); });
  table.add("sym_stride.int", convert_stride);
  table.add("sym_storage_offset", convert_storage_offset);
  table.add("sym_is_contiguous", convert_is_contiguous);
  table.add("_local_scalar_dense item", [](Call node) { return node.tensor(); });
  table.add("_assert_scalar _assert_async _assert_async.msg", convert_assert);
  table.add("sym_constrain_range sym_constrain_range_for_size", convert_constrain_range);
  // It repeats what the graph declares.
  table.add("_assert_tensor_metadata", {.convert = [](Call) { return Values(); }, .takes_complex = true});
}

}  // namespace ferrule::aten
