#include "ops/engine_call.h"

#include "graph/define_op.h"

namespace ferrule::ops {

std::vector<TensorType> EngineCall::infer(Inference& /*inference*/, std::span<const TensorType> /*inputs*/) const {
  return results;
}

Values call_engine(GraphBuilder& graph, EngineCall call, Values inputs) {
  return graph.add(Op::of(std::move(call)), std::move(inputs));
}

}  // namespace ferrule::ops
