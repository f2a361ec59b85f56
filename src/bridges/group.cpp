#include "bridges/group.h"

#include <algorithm>

#include "runtime/cuda/tensors.h"
#include "runtime/execution/calling_run.h"

namespace ferrule::bridges {

std::string build_failure(const Error& error) {
  if (error.kind() == ErrorKind::Cancelled) throw error;
  return fmt::format("the build failed: {}", error.what());
}

std::vector<ffi::Any> Operands::native_inputs() const {
  std::vector<ffi::Any> all = inputs;
  if (!symbols.empty()) all.emplace_back(Tensor::of_integers(symbols));
  return all;
}

Group::Group(std::shared_ptr<const Assignment> assignment, Subgraph subgraph, Origin sources)
    : assignment_(std::move(assignment)), subgraph_(std::move(subgraph)), sources_(std::move(sources)) {}

std::string Group::describe() const {
  if (sources_.empty()) return "a group";
  const std::string first = subgraph_.program.info().describe(sources_);
  if (sources_.size() == 1) return first;
  return fmt::format("the group of {} and {} more node{}", first, sources_.size() - 1, sources_.size() > 2 ? "s" : "");
}

void Group::build_ahead() {
  if (is_shape_specific_ || !engines_.empty()) return;
  const ffi::Function engine = assignment_->backend.build(subgraph_, assignment_->settings);
  is_shape_specific_ = !engine;
  if (is_shape_specific_) return;
  ++*assignment_->engine_builds;
  engines_.push_back(std::make_shared<Engine>(std::vector<int64_t>(), engine));
}

std::shared_ptr<Group::Engine> Group::engine_for(const Operands& operands) {
  if (!is_shape_specific_) return engines_.front();
  const auto found = std::ranges::find(engines_, operands.sizes, &Engine::sizes);
  if (found != engines_.end()) {
    engines_.splice(engines_.begin(), engines_, found);
    return engines_.front();
  }
  const Subgraph specific = specialise(subgraph_, operands.symbols);
  engines_.push_front(
      std::make_shared<Engine>(operands.sizes, assignment_->backend.build(specific, assignment_->settings)));
  ++*assignment_->engine_builds;
  if (engines_.size() > max_engines) engines_.pop_back();
  return engines_.front();
}

std::optional<std::string> Group::call(Engine& engine, const Operands& operands) const try {
  const std::scoped_lock lock(engine.in_use);
  const ffi::Any result = engine.function.call(operands.inputs, operands.outputs,
                                               is_shape_specific_ ? std::vector<int64_t>() : operands.sizes);
  if (result.is_none()) return std::nullopt;
  if (result.tag() == FERRULE_STRING) return fmt::format("the engine declined a run: {}", result.string());
  throw input_error("an engine fills its outputs and returns none, and this one returned a {}", result.type_name());
} catch (const Error& error) {
  throw error.at(fmt::format("the backend \"{}\"", assignment_->backend.name()));
}

std::optional<std::string> Group::run_engine(const Operands& operands) {
  std::unique_lock lock(build_mutex_);
  const std::shared_ptr<Engine> engine = engine_for(operands);
  lock.unlock();
  return call(*engine, operands);
}

std::shared_ptr<Group::Engine> Group::engine_or_fallback(const Operands& operands) {
  const std::scoped_lock lock(build_mutex_);
  if (const std::optional<Fallback> known = fallback(); known && known->is_for_good) return nullptr;
  try {
    return engine_for(operands);
  } catch (const Error& error) {
    fall_back({build_failure(error), true});
    engines_.clear();
    return nullptr;
  }
}

ops::EngineCall Group::call_of(std::string function) const {
  ops::EngineCall call{
      .function = std::move(function), .integers = subgraph_.symbols, .side = assignment_->backend.side()};
  call.integers.insert(call.integers.end(), subgraph_.sizes.begin(), subgraph_.sizes.end());
  for (const Value output : subgraph_.program.outputs()) call.results.push_back(output.type());
  return call;
}

Operands Group::operands_in(ffi::Arguments arguments) const {
  const auto take = [&](size_t count) {
    const ffi::Arguments taken = std::exchange(arguments, arguments.subspan(count)).first(count);
    return std::vector(taken.begin(), taken.end());
  };
  Operands operands{take(subgraph_.program.inputs().size()), take(subgraph_.program.outputs().size())};
  for (const ffi::Any& symbol : take(subgraph_.symbols.size())) operands.symbols.push_back(symbol.integer());
  for (const ffi::Any& size : arguments) operands.sizes.push_back(size.integer());
  return operands;
}

void Group::run(ffi::Arguments arguments) {
  const Operands operands = operands_in(arguments);
  if (std::ranges::all_of(operands.outputs, [](const ffi::Any& output) { return output.tensor().size() == 0; })) return;

  if (const std::shared_ptr<Engine> engine = engine_or_fallback(operands)) {
    // Neither a build nor an engine can be stopped, so the run is looked at after each.
    runtime::check_for_stop();
    const std::optional<std::string> reason = call(*engine, operands);
    runtime::check_for_stop();
    if (!reason) return;
    const std::scoped_lock lock(build_mutex_);
    if (!fallback()) fall_back({*reason});
  }
  run_natively(operands);
}

void Group::fall_back(Fallback fallback) {
  assignment_->announce_fallback(
      fmt::format("the backend \"{}\" did not run {}: {}", assignment_->backend.name(), describe(), fallback.reason));
  const std::scoped_lock lock(fallback_mutex_);
  fallback_ = std::move(fallback);
}

std::optional<Group::Fallback> Group::fallback() const {
  const std::scoped_lock lock(fallback_mutex_);
  return fallback_;
}

void Group::run_natively(const Operands& operands) {
  {
    const std::scoped_lock lock(build_mutex_);
    if (!native_) native_ = assignment_->compile_natively(standalone(subgraph_), {});
  }
  const std::vector<ffi::Any> results = native_(operands.native_inputs());
  for (size_t i = 0; i < results.size(); ++i) {
    const Tensor& output = operands.outputs[i].tensor();
    if (results[i].tensor().bytes() != output.bytes()) throw internal_error("a group's native result differs in size");
    cuda::copy_into(output, results[i].tensor());
  }
}

}  // namespace ferrule::bridges
