#include "bridges/timing.h"

#include <algorithm>
#include <chrono>

#include "loop/simplify.h"
#include "runtime/cuda/tensors.h"

namespace ferrule::bridges {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int least_runs = 3;
constexpr int most_runs = 50;
constexpr auto enough_time = std::chrono::milliseconds(20);

/// Floats are small and positive, which every function accepts. Integers are 0, since they may be indices.
ffi::Any sample_of(Value value, Side side) {
  std::vector<int64_t> shape;
  for (const Dim& size : value.shape()) shape.push_back(loop::estimate(size));
  const Tensor sample = Tensor::filled(
      std::move(shape), Scalar::of_real(DType::F64, is_float(value.dtype()) ? 0.5 : 0).cast(value.dtype()));
  return side == Side::Device ? cuda::to_device(sample) : sample;
}

Operands samples_for(const Group& group) {
  const Subgraph& subgraph = group.subgraph();
  const Side side = group.assignment().backend.side();
  Operands operands;
  for (const Value input : subgraph.program.inputs()) operands.inputs.push_back(sample_of(input, side));
  for (const Value output : subgraph.program.outputs()) operands.outputs.push_back(sample_of(output, side));
  for (const Dim& symbol : subgraph.symbols) operands.symbols.push_back(loop::estimate(symbol));
  for (const Dim& size : subgraph.sizes) operands.sizes.push_back(loop::estimate(size));
  return operands;
}

/// The best of several, as the first is cold and any may be interrupted.
double seconds_for(FunctionRef<void()> run) {
  const Clock::time_point first_start = Clock::now();
  Clock::duration best = Clock::duration::max();
  for (int count = 0; count < least_runs || (count < most_runs && Clock::now() - first_start < enough_time); ++count) {
    const Clock::time_point start = Clock::now();
    run();
    best = std::min(best, Clock::now() - start);
  }
  return std::chrono::duration<double>(best).count();
}

/// An engine can give work to the GPU only within a run, so it is timed in a program that does nothing else.
Seconds time_within_runs(Group& group, const Operands& operands) {
  const Program caller = standalone(group.subgraph(), [&](GraphBuilder& graph, const Values& inputs) {
    return ops::call_engine(graph, group.call_of("engine"), inputs);
  });
  bool has_declined = false;
  const NativeCode code =
      group.assignment().compile_natively(caller, ffi::Function::packed([&](ffi::Arguments arguments) {
                                            has_declined |= group.run_engine(group.operands_in(arguments)).has_value();
                                            return ffi::Any();
                                          }));
  const double seconds = seconds_for([&] { code(operands.native_inputs()); });
  return has_declined ? Seconds() : seconds;
}

}  // namespace

Seconds time_natively(const Group& group) try {
  const Operands operands = samples_for(group);
  const NativeCode native = group.assignment().compile_natively(standalone(group.subgraph()), {});
  return seconds_for([&] { native(operands.native_inputs()); });
} catch (const Error& error) {
  if (error.kind() == ErrorKind::Cancelled || error.kind() == ErrorKind::Internal) throw;
  return std::nullopt;
}

Seconds time_engine(Group& group) {
  group.build_ahead();
  const Operands operands = samples_for(group);
  if (group.assignment().backend.side() == Side::Device) return time_within_runs(group, operands);
  if (group.run_engine(operands)) return std::nullopt;
  return seconds_for([&] { group.run_engine(operands); });
}

}  // namespace ferrule::bridges
