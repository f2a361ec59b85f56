#include "schedule/kernel/kernel_writer.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/lists.h"
#include "loop/simplify.h"
#include "loop/walk.h"
#include "ops/index_maps.h"

namespace ferrule {
namespace {

using loop::Expr;

bool is_address(Value value) { return value.dtype() == DType::String || value.dtype() == DType::Handle; }

int lanes_for(const Group& group, const Target& target) {
  const bool has_addresses =
      std::ranges::any_of(group.nodes, [](const Node* node) { return is_address(node->output()); });
  return has_addresses ? 1 : target.vector_bytes / bytes_of(DType::F32);
}

int64_t estimated_bytes(const TensorType& type) { return loop::estimate(product(type.shape)) * bytes_of(type.dtype); }

}  // namespace

Origin origin_of(const Group& group) {
  const Node* anchor = group.stages.back().anchor;
  Origin origin = (anchor != nullptr ? *anchor : group.root()).origin;
  for (const Node* node : group.nodes) {
    for (const int source : node->origin) {
      add_once(origin, source);
    }
  }
  return origin;
}

KernelWriter::KernelWriter(const Group& group, const Target& target, const ScheduleOptions& options)
    : group(group),
      stage(group.stages.back()),
      target(target),
      options(options),
      result{group.root().output().type(), loop::variable("result", DType::Handle)},
      lanes_(lanes_for(group, target)) {}

Expr KernelWriter::destination(Index at) const {
  if (!group.part) return result(at);
  const auto& [whole, axis, start] = *group.part;
  Stored larger = result;
  larger.shape[axis] = whole.dim(axis);
  at[axis] = at[axis] + start;
  return larger(at);
}

Operand KernelWriter::operand(Value value) {
  return {value.type(), [this, value](const Index& at) { return element(value, at); }};
}

std::vector<Operand> KernelWriter::operands(const Node& node) {
  std::vector<Operand> operands;
  for (const Value input : node.inputs) operands.push_back(operand(input));
  return operands;
}

void KernelWriter::define(Value value, std::function<Expr(const Index&)> element) {
  definitions_[value.id()] = std::move(element);
  computed_.clear();
}

bool KernelWriter::computes(Value value) const { return std::ranges::count(group.nodes, value.producer()) > 0; }

bool KernelWriter::IndexOrder::operator()(const Index& a, const Index& b) const {
  return std::ranges::lexicographical_compare(a, b,
                                              [](const Expr& x, const Expr& y) { return loop::compare(x, y) < 0; });
}

Expr KernelWriter::element(Value value, const Index& at) {
  if (const auto defined = definitions_.find(value.id()); defined != definitions_.end()) return defined->second(at);
  // Remembering each element keeps a value that is read twice from being computed twice.
  Expr& known = computed_[value.id()][at];
  if (!known.defined()) known = computes(value) ? formula(*value.producer(), at).term : load(value, at);
  return known;
}

Expr KernelWriter::load(Value value, const Index& at) {
  const Tensor& constant = value.constant();
  if (constant && constant.size() == 1 && !is_address(value)) return constant.at(0);
  Expr& pointer = pointers_[value.id()];
  if (!pointer.defined() && constant) pointer = weight({constant});
  if (!pointer.defined()) pointer = inputs_.emplace_back(loop::variable("input", DType::Handle), value).pointer;
  return Stored{value.type(), pointer}(at);
}

Expr KernelWriter::weight(Weight weight) {
  return weights_.emplace_back(loop::variable("weight", DType::Handle), std::move(weight)).pointer;
}

std::optional<Stored> KernelWriter::store_transposed(Value weights, const Axes& permutation) {
  const Tensor source = ops::constant_behind(weights);
  if (!source) return std::nullopt;
  const auto pack = [permutation](const Tensor& tensor, std::byte* to) {
    std::copy_n(tensor.transposed(permutation).data(), tensor.bytes(), to);
  };
  const std::string layout = fmt::format("axes {}", fmt::join(permutation, " "));
  const Stored packed{{source.dtype(), ops::permuted(to_shape(source.shape()), permutation)},
                      weight({.source = source, .layout = layout, .pack = pack})};
  define(weights, [=](const Index& at) { return loop::cast(weights.dtype(), packed(ops::permuted(at, permutation))); });
  return packed;
}

Stored KernelWriter::temporary(TensorType type) {
  type.shape = simplified(std::move(type.shape));
  return {type, temporaries_.emplace_back(loop::variable("temporary", DType::Handle), type).pointer};
}

loop::Buffer KernelWriter::scratch(DType dtype, const Dim& elements) {
  constexpr int64_t max_stack_bytes = 16 << 10;
  const Expr bytes = loop::simplify(elements * bytes_of(dtype));
  if (bytes->bounds.max <= max_stack_bytes) {
    return code.stack_buffer("scratch", dtype, std::max<int64_t>(bytes->bounds.max / bytes_of(dtype), 1));
  }
  return {code.call_service("scratch", {bytes}, DType::Handle), dtype};
}

Kernel KernelWriter::finish(std::string kind) {
  Kernel kernel{.function = {.parameters = {result.pointer}, .body = code.finish()},
                .step = {.kind = std::move(kind), .origin = origin_of(group), .bytes = estimated_bytes(result)}};

  // Generators look at formulas that they do not always go on to use, so only what the code mentions is passed.
  std::vector<Expr> needed = loop::free_variables(kernel.function.body);
  const auto take = [&](const Expr& variable) {
    return std::erase_if(needed, [&](const Expr& other) { return loop::same(other, variable); }) > 0;
  };
  const auto pass = [&](auto& parameters, auto& destination) {
    for (auto& [pointer, what] : parameters) {
      if (!take(pointer)) continue;
      kernel.function.parameters.push_back(pointer);
      destination.push_back(std::move(what));
    }
  };
  take(result.pointer);
  pass(inputs_, kernel.inputs);
  pass(weights_, kernel.weights);
  pass(temporaries_, kernel.temporaries);
  kernel.function.parameters.insert(kernel.function.parameters.end(), needed.begin(), needed.end());
  kernel.sizes = std::move(needed);

  // A gather or a slice reads no more of an operand than it writes.
  const int64_t most_read = stage.kind == StageKind::Elementwise ? kernel.step.bytes : INT64_MAX;
  const auto count_read = [&](int64_t bytes, DType dtype) {
    kernel.step.bytes += std::min(bytes / bytes_of(dtype), most_read / bytes_of(result.dtype)) * bytes_of(dtype);
  };
  for (const Value input : kernel.inputs) count_read(estimated_bytes(input.type()), input.dtype());
  for (const Weight& weight : kernel.weights) count_read(weight.bytes, weight.source.dtype());
  return kernel;
}

Index index_variables(const Shape& shape) {
  Index variables;
  for (const Dim& size : shape) variables.push_back(size.is(1) ? Expr(int64_t{0}) : loop::index_variable("i", size));
  return variables;
}

}  // namespace ferrule
