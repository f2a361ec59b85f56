// Locals, stores, a block's axes, and buffers of the kernel's own.

#include <algorithm>

#include "base/tensor.h"
#include "loop/traverse.h"
#include "loop/typing.h"
#include "script/kernel_reader.h"

namespace ferrule::script {

using loop::Expr;
using Kind = Syntax::Kind;

namespace {

constexpr int64_t max_stack_bytes = 64 << 10;

bool assigns(Statements statements, const std::string& name) {
  return std::ranges::any_of(statements, [&](const Syntax& statement) {
    if (!statement.is(Kind::Assign) && !statement.is(Kind::Update)) return assigns(statement.children, name);
    return std::ranges::any_of(items_of(statement[0]), [&](const Syntax& target) { return target.is_name(name); });
  });
}

}  // namespace

void KernelReader::read_assignment(const Syntax& target, const Syntax& value, Statements rest) {
  const std::string name = script.callee(value);
  if (name.starts_with("axis.")) return read_axes(items_of(target), name.substr(5), value);
  if (is_one_of(name, {"alloc_buffer", "sblock_alloc_buffer", "alloc_local", "decl_buffer"}))
    return allocate(target, value);
  if (name == "match_buffer") throw value.error("T.match_buffer belongs at the top of the function");
  if (name == "call_packed") return assign_packed(target, value, rest);
  if (!target.is_sequence()) return assign(target, read(value), rest);
  if (!value.is_sequence() || value.children.size() != target.children.size())
    throw value.error("expected {} values", target.children.size());
  std::vector<Expr> values;
  for (const Syntax& item : value.children) values.push_back(named("item", read(item)));
  for (size_t i = 0; i < values.size(); ++i) assign(target[i], values[i], rest);
}

Expr KernelReader::named(const std::string& name, const Expr& value) {
  return is_integer(value.dtype()) && value->weight <= 32 && loop::is_stable(value) ? value : code.let(name, value);
}

void KernelReader::assign(const Syntax& target, Expr value, Statements rest) {
  if (target.is(Kind::Subscript)) return store(target, value);
  if (!target.is(Kind::Name) && !target.is(Kind::Annotated))
    throw target.error("expected a name or an element of a buffer");
  if (const auto old = scope.names.find(target.text); old != scope.names.end()) {
    // Python would assign to the old variable, where a declaration would hide it until the block ends.
    if (target.is(Kind::Annotated))
      throw target.error("{} is already defined, and cannot be given a type again", target.text);
    if (!old->second.value->is_mutable)
      throw target.error("{} is a parameter, a size, a buffer or a loop variable, and cannot be assigned to",
                         target.text);
    if (old->second.region != scope.region)
      throw target.error("{} is defined outside this parallel loop, and cannot be assigned to in it", target.text);
    return code.assign(old->second.value, widened_to(old->second.value.type(), value));
  }
  if (const Syntax* type = annotation_of(target)) {
    const loop::Type declared = read_type(*type);
    value = loop::coerce(scope.lanes > 1 ? value.type().with(declared.dtype) : declared, value);
  }
  const bool changes = assigns(rest, target.text);
  if (changes && scope.lanes > 1) value = loop::splat(value, scope.lanes);
  scope.names[target.text] = {.value = changes ? code.local(target.text, value) : named(target.text, value),
                              .region = scope.region};
}

const Syntax* KernelReader::annotation_of(const Syntax& target) const {
  if (!target.is(Kind::Annotated) || script.member(target[0]) == "let") return nullptr;
  const bool is_wrapped =
      target[0].is(Kind::Subscript) && target[0].children.size() == 2 && script.member(target[0][0]) == "let";
  return is_wrapped ? &target[0][1] : &target[0];
}

void KernelReader::store(const Syntax& target, const Expr& value) {
  const auto [buffer, position] = locate(target);
  if (position.lanes() == 1 || position.operation() == loop::Operation::Splat) require_one_iteration(target);
  const auto own = scope.plain_private_buffers.find(buffer.pointer->id);
  if (own != scope.plain_private_buffers.end() && own->second != scope.thread_loops) {
    throw target.error("{} lies between two loops over threads, so it needs the scope \"shared\" or \"local\"",
                       target[0].text);
  }
  mark_written(target, buffer.pointer);
  code.store(buffer, position, loop::coerce(position.type().with(buffer.dtype), value));
}

void KernelReader::mark_written(const Syntax& target, const Expr& pointer) {
  if (inputs_.contains(pointer->id))
    throw target.error("{} is an input of the operator, and cannot be written to", target[0].text);
  for (Parameter& parameter : kernel_.parameters) parameter.is_written |= loop::same(parameter.variable, pointer);
}

void KernelReader::read_axes(Statements targets, const std::string& kind, const Syntax& call) {
  if (!is_first_.defined()) throw call.error("T.axis belongs in a T.block");
  std::vector<Expr> values;
  const auto add = [&](const Expr& value, bool is_reduced, const Expr& first) {
    values.push_back(named("axis", loop::as_index(value)));
    if (is_reduced) is_first_ = is_first_ && values.back() == first;
  };
  if (kind == "remap") {
    const auto arguments = arguments_of(call, {"kinds", "bindings", "dtype"}, 2);
    const std::string& kinds = arguments[0]->text;
    const Statements loops = items_of(*arguments[1]);
    if (!arguments[0]->is(Kind::String) || kinds.size() != loops.size() ||
        kinds.find_first_not_of("SR") != std::string::npos) {
      throw arguments[0]->error("expected an S or an R for each of the {} loop variables", loops.size());
    }
    for (size_t i = 0; i < loops.size(); ++i) {
      const auto found = scope.names.find(loops[i].text);
      if (found == scope.names.end() || !found->second.first.defined())
        throw loops[i].error("expected a loop variable");
      add(read(loops[i]), kinds[i] == 'R', found->second.first);
    }
  } else if (is_one_of(kind, {"spatial", "S", "reduce", "R", "scan", "opaque"})) {
    const auto arguments = arguments_of(call, {"dom", "binding", "dtype"}, 2);
    const Syntax& written = resolved(*arguments[0]);
    const Statements domain =
        script.callee(written) == "Range" ? Statements(written.children).subspan(1) : items_of(written);
    add(read(*arguments[1]), kind == "reduce" || kind == "R", domain.size() == 2 ? read_index(domain[0]) : 0);
  } else {
    throw call.error("expected T.axis.remap, T.axis.spatial or T.axis.reduce");
  }
  if (targets.size() != values.size()) throw call.error("this gives {} axes, not {}", values.size(), targets.size());
  for (size_t i = 0; i < values.size(); ++i)
    scope.names[name_in(targets[i])] = {.value = values[i], .region = scope.region};
}

const std::string& KernelReader::name_in(const Syntax& target) {
  if (!target.is(Kind::Name)) throw target.error("expected a name");
  return target.text;
}

void KernelReader::allocate(const Syntax& target, const Syntax& call) {
  require_one_iteration(call);
  const auto arguments = arguments_of(call, {"shape", "dtype", "align", "offset_factor", "scope"}, 1);
  const Expr pointer = loop::variable(name_in(target), DType::Handle);
  const Binding binding = read_buffer(pointer, *arguments[0], arguments[1], /*declares_sizes=*/false);
  const Array& array = *binding.array;
  // As a float, it cannot wrap around.
  Expr bytes = loop::constant(DType::F64, bytes_of(array.dtype));
  for (const Expr& size : array.shape) {
    for (const Expr& variable : loop::variables_in(size)) {
      const auto is_it = [&](const Expr& given) {
        return loop::same(given, variable) && given.dtype() != DType::Handle;
      };
      if (std::ranges::none_of(kernel_.function.parameters, is_it))
        throw arguments[0]->error("a buffer's shape may depend only on the kernel's sizes and scalar parameters");
    }
    bytes = bytes * cast(DType::F64, loop::max(size, 0));
  }
  const Expr whole_bytes = cast(DType::I64, loop::min(bytes, 2 * max_tensor_bytes));
  scope.names[target.text] = binding;
  if (has_bindings_ && allocate_for_launch(call, arguments[4], pointer, whole_bytes)) return;
  // A GPU cannot reach the host's stack.
  if (!has_bindings_ && whole_bytes.integer() && stack_bytes_ + *whole_bytes.integer() <= max_stack_bytes) {
    stack_bytes_ += *whole_bytes.integer();
    code.append(loop::Allocate{pointer, *whole_bytes.integer()});
  } else if (scope.is_parallel) {
    for (const Expr& size : array.shape) check(size >= 0, call.position, "a buffer cannot have the size {}", {size});
    privates_.push_back({pointer, whole_bytes});
  } else {
    kernel_.temporaries.push_back(array);
    kernel_.function.parameters.push_back(pointer);
  }
}

}  // namespace ferrule::script
