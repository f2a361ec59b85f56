#include "bridges/race.h"

#include <algorithm>
#include <chrono>

#include "loop/simplify.h"

namespace ferrule::bridges {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int least_runs = 3;
constexpr int most_runs = 50;
constexpr auto enough_time = std::chrono::milliseconds(20);

/// Floats are small and positive, which every function accepts. Integers are 0, since they may be indices.
ffi::Any sample_of(Value value) {
  std::vector<int64_t> shape;
  for (const Dim& size : value.shape()) shape.push_back(loop::estimate(size));
  return Tensor::filled(std::move(shape),
                        Scalar::of_real(DType::F64, is_float(value.dtype()) ? 0.5 : 0).cast(value.dtype()));
}

Operands samples_for(const Subgraph& subgraph) {
  Operands operands;
  for (const Value input : subgraph.program.inputs()) operands.inputs.push_back(sample_of(input));
  for (const Value output : subgraph.program.outputs()) operands.outputs.push_back(sample_of(output));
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

}  // namespace

std::optional<RaceResult> race(Group& group) {
  Operands operands;
  RaceResult result;
  // Native code goes first, as it checks the sizes.
  try {
    operands = samples_for(group.subgraph());
    const NativeCode native = group.assignment().compile_natively(standalone(group.subgraph()));
    result.native = seconds_for([&] { native(Group::native_inputs(operands)); });
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::Cancelled || error.kind() == ErrorKind::Internal) throw;
    return std::nullopt;
  }
  group.build_ahead();
  if (group.run_engine(operands)) return std::nullopt;
  result.engine = seconds_for([&] { group.run_engine(operands); });
  return result;
}

}  // namespace ferrule::bridges
