#include "ops/library.h"

#include "graph/define_op.h"
#include "ops/control_flow.h"

namespace ferrule::ops {

std::vector<TensorType> LibraryCall::infer(Inference& inference, std::span<const TensorType> inputs) const {
  if (function.empty()) throw model_error("it needs the name of a function");
  for (const auto types : {inputs, std::span(results)}) {
    for (const TensorType& type : types) {
      if (type.dtype == DType::Handle) inference.require_rank(type, 0, "a handle");
    }
  }
  for (const Dim& integer : integers) inference.require_dtype({integer.dtype()}, DType::I64, "an integer argument");
  bind_result_symbols(inference, results, symbols);
  return results;
}

Values call_library(GraphBuilder& graph, LibraryCall call, Values inputs) {
  for (Dim& integer : call.integers) integer = loop::cast(DType::I64, integer);
  for (TensorType& type : call.results) {
    for (Dim& size : type.shape) {
      if (!size.defined()) size = call.symbols.emplace_back(graph.new_symbol("size"));
    }
    type.shape = simplified(std::move(type.shape));
  }
  return graph.add(Op::of(std::move(call)), std::move(inputs));
}

Value call_library(GraphBuilder& graph, std::string function, Values inputs, std::vector<Dim> integers,
                   TensorType result) {
  return call_library(graph, {std::move(function), std::move(integers), {std::move(result)}}, std::move(inputs))
      .front();
}

void add_library_ops(OpTable& table) { add_ops<LibraryCall>(table); }

}  // namespace ferrule::ops
