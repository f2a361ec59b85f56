// The call of a backend's engine, which reads and writes the model's own memory.

#include "ops/engine_call.h"
#include "schedule/entry/entry.h"

namespace ferrule {

void EntryWriter::write_engine_call(const Node& node) {
  const auto& call = *node.op.as<ops::EngineCall>();
  frame_.in_parts(call.checks.size(), [&](size_t i) {
    const auto& [requirement, origin] = call.checks[i];
    if (!frame_.must_check(requirement.condition)) return;
    check(frame_.evaluate(requirement.condition), origin, requirement.message, requirement.values);
  });

  enter_step({.kind = call.function, .origin = node.origin, .flops = call.flops, .bytes = call.bytes});
  const auto lend = [&](Value value) {
    code_.call_service(call.side == Side::Host ? "lend_tensor" : "lend_device_tensor",
                       frame_.with_type({storage_.address(value, call.side)}, value.type()));
  };
  frame_.in_parts(node.inputs.size(), [&](size_t i) { lend(node.inputs[i]); });
  frame_.in_parts(node.outputs.size(), [&](size_t i) {
    storage_.reserve(storage_.place(node.outputs[i], call.side), node.outputs[i].type());
    lend(node.outputs[i]);
  });
  std::vector<loop::Expr> arguments = {std::ssize(functions_), int64_t{0}};
  for (const Dim& integer : call.integers) arguments.push_back(frame_.evaluate(integer));
  functions_.push_back(call.function);
  code_.call_service("call", std::move(arguments));
}

}  // namespace ferrule
