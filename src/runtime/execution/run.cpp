#include "runtime/execution/run.h"

#include <fmt/format.h>

#include "ffi/function.h"
#include "os/float_mode.h"
#include "os/guard_pages.h"
#include "runtime/cuda/device_run.h"
#include "runtime/execution/services.h"

namespace ferrule::runtime {
namespace {

/// No kernel takes long over less data than this, so its loop need not be cut up to be stopped promptly.
constexpr int64_t least_bytes_for_slices = 256 << 10;

}  // namespace

int64_t bytes_in(std::span<const ffi::Any> values) {
  int64_t bytes = 0;
  for (const ffi::Any& value : values) {
    if (value.tag() == FERRULE_TENSOR) bytes += static_cast<int64_t>(value.tensor().bytes());
    if (value.tag() == FERRULE_LIST) bytes += bytes_in(value.items());
  }
  return bytes;
}

Run::Run(const Description& description, SharedState& shared, Settings settings)
    : description_(description),
      shared_(shared),
      settings_(std::move(settings)),
      demand_(*settings_.budget()),
      output_memory_(description.outputs.size()),
      team_(settings_.threads()),
      contexts_(settings_.threads()) {
  for (ThreadContext& context : contexts_) {
    static_cast<abi::Context&>(context) = runtime_functions();
    context.run = this;
  }
  if (!shared.device) return;
  const cuda::CurrentContext context;
  // A model's own limit is for both sides together. That of the machine is the size of the host's memory.
  Demand* limited = settings_.budget() == MemoryBudget::of_machine() ? nullptr : &demand_;
  device_ = std::make_unique<cuda::DeviceRun>(*this, description, *shared.device, limited);
}

Run::~Run() = default;

std::vector<ffi::Any> Run::execute(abi::Entry entry, std::span<const ffi::Any> inputs, const void* const* weights,
                                   const RunOptions& options) {
  watcher_.start(options);
  inputs_ = inputs;
  input_bytes_ = bytes_in(inputs);
  arguments_.clear();
  for (const size_t place : description_.arguments) pass_input(description_.inputs[place], inputs[place]);
  outputs_.resize(description_.outputs.size());
  const bool may_use_buffers = !device_ && !has_guard_pages();
  buffers_.start(may_use_buffers ? options.buffers : std::span<const OutputBuffer>(), description_.outputs, inputs);
  states_ = options.states;
  flushes_subnormals_ = options.flushes_subnormals;
  profile_ = options.profile;
  if (profile_ != nullptr) profile_->clear();
  has_failed_.store(false, std::memory_order_relaxed);

  const abi::Status status = call(entry, weights);

  const int64_t last_step = std::exchange(step_, no_step);
  team_.disband();
  close_accounts();
  std::vector<ffi::Any> outputs = std::move(outputs_);
  if (status != 0 || !buffers_.can_hold(outputs)) journal_.undo();
  journal_ = {};
  if (status != 0) {
    throw attributed(has_failed_ ? *failure_ : internal_error("the model's code failed with no message"),
                     device_ ? device_->queue().failed_step().value_or(last_step) : last_step);
  }
  calls_.clear();
  arena_.settle();
  return outputs;
}

abi::Status Run::call(abi::Entry entry, const void* const* weights) try {
  const FloatMode float_mode(flushes_subnormals_);
  std::optional<cuda::DeviceRun::Turn> turn;
  if (device_) turn.emplace(*device_, inputs_);
  if (device_ && profile_ != nullptr) device_->queue().graphs().pause();
  if (const abi::Status status = entry(contexts_.data(), arguments_.data(), weights)) return status;
  enter_step(no_step);
  complete_outputs();
  return 0;
} catch (...) {
  return fail(ffi::current_error());
}

const std::byte* Run::make_output(int64_t index, DType dtype, std::vector<int64_t> shape) {
  const int64_t bytes = byte_size(dtype, shape);
  ffi::Any& output = outputs_.at(index);
  if (const std::byte* callers = buffers_.memory_for(index, dtype, bytes)) {
    output = Tensor(dtype, std::move(shape), callers, nullptr);
  } else {
    demand_.add(bytes);
    output = output_memory_[index].allocate(dtype, std::move(shape));
  }
  return output.tensor().data();
}

Run::OpenedState Run::open_state(int64_t number, std::vector<int64_t> shape) {
  const auto& [input, output, axis] = description_.updates.at(number);
  const Tensor& past = inputs_[input].tensor();
  int64_t capacity = axis ? shape.at(*axis) : 0;
  const std::byte* shared = nullptr;
  if (State* state = states_ != nullptr ? states_->by_input[input] : nullptr) {
    if (axis) capacity = state->reserve(*axis, capacity);
    shared = state->data();
    states_->is_updated[input] = true;
  } else if (states_ == nullptr && (shape == past.shape() || lines_of(shape, axis.value()) == 1)) {
    // The lines of a dense result that is longer than its past would have to move.
    shared = buffers_.memory_shared_by(output, input, byte_size(past.dtype(), shape));
  }
  if (shared == nullptr) return {make_output(static_cast<int64_t>(output), past.dtype(), shape), past.data(), capacity};
  outputs_[output] = Tensor(past.dtype(), std::move(shape), shared, nullptr);
  return {shared, shared, capacity};
}

void Run::save(std::span<std::byte> memory) {
  demand_.add(std::ssize(memory));
  (states_ != nullptr ? states_->journal : journal_).save(memory);
}

void Run::complete_outputs() {
  for (ffi::Any& output : outputs_) {
    if (output.tag() != FERRULE_TENSOR) continue;
    if (output.tensor().dtype() == DType::Handle) {
      output = LibraryCalls::value_of_handle(output.tensor().data());
    } else if (output.tensor().dtype() == DType::String) {
      // Until now its elements have pointed at strings that belong to the inputs, the weights or this run.
      output = output.tensor().copy();
    }
  }
  if (!device_) return;
  device_->finish(outputs_);
  check_for_stop();
}

cuda::DeviceRun& Run::device() {
  if (!device_) throw model_error("the model's code asks for a GPU, and its target has none");
  return *device_;
}

void Run::close_accounts() {
  needed_bytes_ = demand_.bytes();
  demand_.clear();
  call_bytes_ = held_bytes_ = surviving_bytes_ = 0;
  size_t kept = arena_.capacity();
  for (const OutputMemory& memory : output_memory_) kept += memory.capacity();
  for (ThreadContext& context : contexts_) {
    kept += context.scratch.capacity();
    context.scratch.forget_claims();
  }
  if (device_) {
    needed_bytes_ += static_cast<int64_t>(device_->arena().needed_bytes());
    kept += device_->arena().capacity();
  }
  kept_bytes_ = static_cast<int64_t>(kept);
}

void Run::claim_for_call(int64_t bytes) {
  call_bytes_ += bytes;
  demand_.add(bytes);
}

void Run::hold_last_call() {
  constexpr int64_t bytes_for_each_value = 128;
  claim_for_call(bytes_for_each_value);
  held_bytes_ += call_bytes_.exchange(0);
}

void Run::release_last_call() {
  demand_.add(-call_bytes_.exchange(0));
  // A collection reads all of the run's memory, so it waits until there may be a fair share of that to free.
  constexpr int64_t least_worth_collecting = 64 << 10;
  const int64_t fresh_bytes = held_bytes_ - surviving_bytes_;
  if (fresh_bytes > least_worth_collecting && fresh_bytes > demand_.bytes() / 4) collect_garbage();
}

void Run::collect_garbage() {
  std::vector<std::span<const std::byte>> roots = arena_.claimed();
  for (const ffi::Any& output : outputs_) {
    if (output.tag() != FERRULE_TENSOR) continue;
    const Tensor& tensor = output.tensor();
    if (is_address(tensor.dtype())) roots.emplace_back(tensor.data(), tensor.bytes());
  }
  surviving_bytes_ = std::min(held_bytes_, calls_.held().collect(roots));
  demand_.add(surviving_bytes_ - std::exchange(held_bytes_, surviving_bytes_));
}

std::shared_ptr<const void> Run::owner_of(const std::byte* address) const {
  for (const std::span<const ffi::Any> values : {inputs_, std::span<const ffi::Any>(outputs_)}) {
    for (const ffi::Any& value : values) {
      if (value.tag() != FERRULE_TENSOR) continue;
      const Tensor& tensor = value.tensor();
      if (tensor.owner() && tensor.data() <= address && address < tensor.data() + tensor.bytes()) return tensor.owner();
    }
  }
  if (std::shared_ptr<const void> owner = arena_.owner_of(address)) return owner;
  return device_ ? device_->arena().owner_of(address) : nullptr;
}

void Run::check_for_stop(const ThreadContext& context) {
  // The failure that is reported is the other thread's.
  if (has_failed_.load(std::memory_order_relaxed)) throw Error(ErrorKind::Cancelled, "another thread has failed");
  watcher_.check(&context == contexts_.data());
}

void Run::pass_input(const Port& port, const ffi::Any& value) {
  if (!port.is_tensor()) {
    arguments_.push_back(reinterpret_cast<int64_t>(calls_.held().hold_input(value)));
    return;
  }
  const Tensor& tensor = value.tensor();
  arguments_.push_back(reinterpret_cast<int64_t>(tensor.data()));
  arguments_.insert(arguments_.end(), tensor.shape().begin(), tensor.shape().end());
}

void Run::enter_step(int64_t step) {
  if (device_) device_->queue().enter_step(step);
  if (profile_ != nullptr) {
    if (device_) device_->queue().wait();
    const Clock::time_point now = Clock::now();
    if (step_ != no_step) profile_->back().end = now;
    if (step != no_step) profile_->push_back({step, now, now});
  }
  step_ = step;
}

abi::Status Run::parallel_for(ThreadContext& caller, abi::Task task, const void* closure, int64_t extent) {
  if (extent <= 0) return 0;
  if (extent == 1 || caller.is_in_parallel_loop) return task(&caller, closure, 0, extent);
  const bool is_sliced = watcher_.is_watching() && input_bytes_ + demand_.bytes() >= least_bytes_for_slices;
  const Loop loop{task, closure, extent, ++loop_count_};
  const auto run_range = [=, this](ThreadContext& context, int64_t begin, int64_t end) {
    return is_sliced ? run_in_slices(context, loop, begin, end) : loop.task(&context, loop.closure, begin, end);
  };
  if (contexts_.size() == 1) return run_range(caller, 0, extent);
  std::atomic<abi::Status> status = 0;
  try {
    team_.parallel_for(extent, [&, run_range](int member, int64_t begin, int64_t end) {
      ThreadContext& context = contexts_[member];
      const FloatMode float_mode(flushes_subnormals_);
      context.is_in_parallel_loop = true;
      const abi::Status result = run_range(context, begin, end);
      context.is_in_parallel_loop = false;
      if (result != 0) status = result;
      return result == 0;
    });
  } catch (...) {
    return fail(ffi::current_error());
  }
  return status;
}

abi::Status Run::run_in_slices(ThreadContext& context, const Loop& loop, int64_t begin, int64_t end) try {
  if (std::exchange(context.sliced_loop, loop.number) != loop.number) context.slice = SliceLength(loop.extent);
  for (Deadline start = coarse_now(); begin < end;) {
    const int64_t length = std::min(context.slice.iterations(), end - begin);
    if (const abi::Status status = loop.task(&context, loop.closure, begin, begin + length)) return status;
    begin += length;
    const Deadline now = coarse_now();
    if (length == context.slice.iterations()) context.slice.adapt(now - start);
    if (std::exchange(start, now) != now) check_for_stop(context);
  }
  return 0;
} catch (...) {
  return fail(ffi::current_error());
}

abi::Status Run::fail(const Error& error) {
  if (!has_failed_.exchange(true)) failure_ = error;
  return static_cast<abi::Status>(error.kind());
}

Error Run::attributed(const Error& error, int64_t step) const {
  if (step < 0 || step >= std::ssize(description_.steps) || description_.steps[step].nodes.empty()) return error;
  constexpr size_t most_named = 12;
  const std::span<const int> places = description_.steps[step].nodes;
  std::vector<std::string> nodes;
  for (const int place : places.first(std::min(places.size(), most_named))) {
    const SourceNode& node = description_.nodes[place];
    nodes.push_back(node.name.empty() ? fmt::format("{} (node {})", node.op, place)
                                      : fmt::format("{} \"{}\"", node.op, node.name));
  }
  const std::string rest = places.size() > most_named ? fmt::format(" and {} more", places.size() - most_named) : "";
  return error.at(fmt::format("{}{}", fmt::join(nodes, ", "), rest));
}

}  // namespace ferrule::runtime
