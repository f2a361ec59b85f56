// T.call_packed

#include <algorithm>
#include <utility>

#include "script/kernel_reader.h"

namespace ferrule::script {

using loop::Expr;
using Kind = Syntax::Kind;

void KernelReader::call_packed(const Syntax& call, int64_t result_count) {
  require_one_iteration(call);
  if (scope.is_parallel || launch_) throw call.error("T.call_packed cannot be used in a parallel loop");
  if (has_bindings_ && has_gpu_) throw call.error("T.call_packed cannot be used in a kernel that runs on a GPU");
  if (call.children.size() < 2 || !resolved(call[1]).is(Kind::String))
    throw call.error("expected the name of a function");
  for (const Syntax& argument : Statements(call.children).subspan(2)) {
    if (const Binding* buffer = find_buffer(argument)) {
      std::vector<Expr> words = {buffer->value, static_cast<int64_t>(buffer->array->dtype)};
      words.insert(words.end(), buffer->array->shape.begin(), buffer->array->shape.end());
      code.call_service("pass_tensor", std::move(words));
      continue;
    }
    const Expr value = read(argument);
    if (value.lanes() > 1) throw argument.error("a vector cannot be passed to a packed function");
    code.call_service("pass_number", {static_cast<int64_t>(value.dtype()), loop::to_word(value)});
  }
  const std::string& name = resolved(call[1]).text;
  const int64_t function = std::ranges::find(functions_, name) - functions_.begin();
  if (function == std::ssize(functions_)) functions_.push_back(name);
  code.call_service("call", {function, result_count});
}

void KernelReader::assign_packed(const Syntax& target, const Syntax& call, Statements rest) {
  call_packed(call, 1);
  const Binding* buffer = target.is(Kind::Subscript) ? find_buffer(target[0]) : nullptr;
  if (buffer != nullptr && target.children.size() == 2 && target[1].is_name("...")) return copy_result(target, *buffer);
  DType dtype = buffer != nullptr ? buffer->array->dtype : DType::I32;
  if (const Syntax* type = annotation_of(target)) dtype = read_type(*type).dtype;
  if (target.is(Kind::Name) && scope.names.contains(target.text)) dtype = read(target).dtype();
  const Expr word = code.call_service("take_number", {static_cast<int64_t>(dtype)});
  assign(target, loop::from_word(dtype, word), rest);
}

void KernelReader::copy_result(const Syntax& target, const Binding& buffer) {
  mark_written(target, buffer.value);
  const auto& [dtype, shape] = *buffer.array;
  const loop::Buffer view = code.stack_buffer("view", DType::I64, std::ssize(shape) + 1);
  code.call_service("view_result", {0, static_cast<int64_t>(dtype), std::ssize(shape), view.pointer});
  Expr bytes = Scalar::of_integer(DType::I64, bytes_of(dtype));
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    check(view[axis + 1] == shape[axis], target.position,
          fmt::format("the result has size {{}} on axis {}, not {{}}", axis), {view[axis + 1], shape[axis]});
    bytes = bytes * shape[axis];
  }
  code.call_service("copy", {buffer.value, view[0], bytes});
}

}  // namespace ferrule::script
