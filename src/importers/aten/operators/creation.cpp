// Operators that make tensors from sizes and numbers. Uninitialised memory is made of zeros.
#include "importers/aten/operators/shared.h"
#include "ops/random.h"

namespace ferrule::aten {
namespace {

using namespace ops;

Shape new_shape(Call node) { return node.has("size") ? node.sizes("size") : node.tensor("self").shape(); }

Convert filled_with(double number) {
  return [=](Call node) { return broadcast(scalar(node.graph(), node.result_dtype(), number), new_shape(node)); };
}

Convert filled_with(const char* argument) {
  return [=](Call node) { return broadcast(node.tensor(argument, node.result_dtype()), new_shape(node)); };
}

Value convert_arange(Call node) {
  GraphBuilder& graph = node.graph();
  const auto is_real = [&](const char* key) { return node.has(key) && is_float(node.tensor(key).dtype()); };
  if (!is_real("start") && !is_real("end") && !is_real("step")) {
    const Dim start = node.size("start", 0);
    const Dim step = node.size("step", 1);
    const Dim distance = node.size("end") - start;
    const Dim count = loop::select(step > 0, loop::ceil_div(distance, loop::max(step, 1)),
                                   loop::ceil_div(-distance, loop::max(-step, 1)));
    Value numbers = iota(graph, loop::simplify(count));
    if (!step.is(1)) numbers = numbers * size_value(graph, step);
    return start.is(0) ? numbers : numbers + size_value(graph, start);
  }
  const auto number = [&](const char* key, double fallback) {
    const Value given = node.has(key) ? node.tensor(key, DType::F64) : scalar(graph, DType::F64, fallback);
    return is_float(node.result_dtype()) ? given : elementwise(loop::Operation::Trunc, {given});
  };
  const std::vector<Size>& declared = node.result_meta().sizes;
  const Value start = number("start", 0);
  const Value step = number("step", 1);
  const Dim count = declared.size() == 1 && declared[0].formula.empty()
                        ? Dim(*declared[0].value)
                        : read_sizes(ops::ceil((number("end", 0) - start) / step), {0, loop::max_size}).front();
  return start + cast(iota(graph, count), DType::F64) * step;
}

Value convert_eye(Call node) {
  const Dim rows = node.size("n");
  return equal(unsqueeze(iota(node.graph(), rows), {1}), iota(node.graph(), node.has("m") ? node.size("m") : rows));
}

Convert random_numbers(decltype(random_uniform)* draw) {
  return [=](Call node) { return draw(node.graph(), {node.result_dtype(), simplified(new_shape(node))}, node.seed()); };
}

Value convert_randperm(Call node) {
  const Dim count = node.size("n");
  return idioms::top_k(random_uniform(node.graph(), {DType::F64, simplified({count})}, node.seed()), count, 0, false)
      .back();
}

/// Returns the mask too.
Values convert_native_dropout(Call node) {
  const Value x = promoted(node);
  if (!node.flag("train", true)) return {x, broadcast(scalar(node.graph(), DType::Bool, 1), x.shape())};
  const double share = node.real("p");
  const Value is_kept = random_uniform(node.graph(), {DType::F32, x.shape()}, node.seed()) >= share;
  return {x * cast(is_kept, x.dtype()) * (share == 1 ? 0 : 1 / (1 - share)), is_kept};
}

}  // namespace

void add_creation_converters(ConverterTable& table) {
  table.add("zeros zeros_like new_zeros zero empty.memory_format empty_like new_empty empty_strided empty_permuted",
            filled_with(0.0));
  table.add("ones ones_like new_ones", filled_with(1.0));
  table.add("full full_like new_full", filled_with("fill_value"));
  table.add("fill.Scalar fill.Tensor", filled_with("value"));
  table.add("scalar_tensor", [](Call node) { return node.tensor(0, node.result_dtype()); });
  table.add("arange arange.start arange.start_step", convert_arange);
  table.add("eye eye.m", convert_eye);
  table.add("rand rand_like", random_numbers(random_uniform));
  table.add("randn randn_like", random_numbers(random_normal));
  table.add("randperm", convert_randperm);
  table.add("native_dropout", convert_native_dropout);
}

}  // namespace ferrule::aten
