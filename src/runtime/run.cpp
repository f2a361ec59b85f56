#include "runtime/run.h"

#include <fmt/format.h>

#include "ffi/function.h"
#include "runtime/services.h"

namespace ferrule::runtime {

Run::Run(const Description& description, SharedState& shared, int threads)
    : description_(description),
      shared_(shared),
      output_memory_(description.outputs.size()),
      team_(threads),
      contexts_(threads) {
  for (ThreadContext& context : contexts_) {
    static_cast<abi::Context&>(context) = runtime_functions();
    context.run = this;
  }
}

std::vector<ffi::Any> Run::execute(abi::Entry entry, std::span<const ffi::Any> inputs, const void* const* weights,
                                   Profile* profile) {
  arguments_.clear();
  for (const size_t place : description_.arguments) pass_input(description_.inputs[place], inputs[place]);
  outputs_.resize(description_.outputs.size());
  profile_ = profile;
  if (profile != nullptr) profile->clear();
  has_failed_.store(false, std::memory_order_relaxed);

  const abi::Status status = entry(contexts_.data(), arguments_.data(), weights);

  const int64_t last_step = step_;
  enter_step(no_step);
  team_.disband();
  std::vector<ffi::Any> outputs = std::move(outputs_);
  if (status != 0) {
    throw attributed(has_failed_ ? *failure_ : internal_error("the model's code failed with no message"), last_step);
  }
  for (ffi::Any& output : outputs) {
    if (output.tag() != FERRULE_TENSOR) continue;
    if (output.tensor().dtype() == DType::Handle) {
      output = LibraryCalls::value_of_handle(output.tensor().data());
    } else if (output.tensor().dtype() == DType::String) {
      // Until now its elements have pointed at strings that belong to the inputs, the weights or this run.
      output = output.tensor().copy();
    }
  }
  calls_.clear();
  arena_.settle();
  return outputs;
}

void Run::pass_input(const Port& port, const ffi::Any& value) {
  if (port.is_sequence || port.is_optional) {
    arguments_.push_back(reinterpret_cast<int64_t>(calls_.handle_for(value)));
    return;
  }
  const Tensor& tensor = value.tensor();
  arguments_.push_back(reinterpret_cast<int64_t>(tensor.data()));
  arguments_.insert(arguments_.end(), tensor.shape().begin(), tensor.shape().end());
}

void Run::enter_step(int64_t step) {
  if (profile_ != nullptr) {
    const Clock::time_point now = Clock::now();
    if (step_ != no_step) profile_->back().end = now;
    if (step != no_step) profile_->push_back({step, now, now});
  }
  step_ = step;
}

abi::Status Run::parallel_for(ThreadContext& caller, abi::Task task, const void* closure, int64_t extent) {
  if (extent <= 0) return 0;
  if (extent == 1 || contexts_.size() == 1 || caller.is_in_parallel_loop) return task(&caller, closure, 0, extent);
  std::atomic<abi::Status> status = 0;
  try {
    team_.parallel_for(extent, [&, task, closure](int member, int64_t begin, int64_t end) {
      ThreadContext& context = contexts_[member];
      context.is_in_parallel_loop = true;
      const abi::Status result = task(&context, closure, begin, end);
      context.is_in_parallel_loop = false;
      if (result != 0) status = result;
      return result == 0;
    });
  } catch (...) {
    return fail(ffi::current_error());
  }
  return status;
}

abi::Status Run::fail(const Error& error) {
  if (!has_failed_.exchange(true)) failure_ = error;
  return static_cast<abi::Status>(error.kind());
}

Error Run::attributed(const Error& error, int64_t step) const {
  if (step < 0 || step >= std::ssize(description_.steps) || description_.steps[step].nodes.empty()) return error;
  std::vector<std::string> nodes;
  for (const int place : description_.steps[step].nodes) {
    const SourceNode& node = description_.nodes[place];
    nodes.push_back(node.name.empty() ? fmt::format("{} (node {})", node.op, place)
                                      : fmt::format("{} \"{}\"", node.op, node.name));
  }
  return error.at(fmt::to_string(fmt::join(nodes, ", ")));
}

}  // namespace ferrule::runtime
