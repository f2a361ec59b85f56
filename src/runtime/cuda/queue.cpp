#include "runtime/cuda/queue.h"

#include <algorithm>
#include <bit>

namespace ferrule::cuda {
namespace {

using enum Transfer::Way;

/// A long loop waits this often, which bounds its memory and lets it be stopped.
constexpr size_t most_commands = 2048;

constexpr Extents most_blocks = {INT32_MAX, 65535, 65535};
constexpr Extents most_threads = {1024, 1024, 64};

void require_within(const Extents& limits, const Extents& sizes, const char* unit) {
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] <= limits[axis]) continue;
    throw resource_error("a kernel needs {} {} along {}, and a GPU's limit is {}", sizes[axis], unit, "xyz"[axis],
                         limits[axis])
        .with_help("give it smaller inputs");
  }
}

}  // namespace

Queue::Queue() {
  Stream stream = nullptr;
  driver().create_stream(&stream, non_blocking_stream);
  stream_ = owned(stream, driver().destroy_stream);
  Event event = nullptr;
  driver().create_event(&event, event_without_timing);
  event_ = owned(event, driver().destroy_event);
}

void Queue::note_callers_memory(const Tensor& tensor) {
  const Range range(address_of(tensor.data()), address_of(tensor.data()) + tensor.bytes());
  callers_memory_.insert(std::ranges::upper_bound(callers_memory_, range), range);
}

bool Queue::points_to_callers_memory(std::span<const int64_t> numbers) const {
  // A size may be taken for an address, which costs only time.
  return std::ranges::any_of(numbers, [&](Address address) {
    if (callers_memory_.empty() || address < callers_memory_.front().first) return false;
    return address < std::prev(std::ranges::upper_bound(callers_memory_, address, {}, &Range::first))->second;
  });
}

void Queue::follow_legacy_stream() {
  driver().record_event(event_.get(), legacy_stream());
  driver().wait_for_event(stream_.get(), event_.get(), 0);
}

void Queue::launch(LoadedKernel kernel, const Extents& blocks, const Extents& threads,
                   std::span<const int64_t> arguments) {
  require_within(most_blocks, blocks, "blocks");
  require_within(most_threads, threads, "threads");
  if (arguments.size() > abi::max_launch_arguments) throw model_error("a kernel has {} arguments", arguments.size());
  make_room();
  std::pmr::vector<int64_t> kept(arguments.begin(), arguments.end(), &argument_memory_);
  Launch launch{kernel, blocks, threads, fault_.address(), step_, std::move(kept)};
  commands_.push_back({std::move(launch), points_to_callers_memory(arguments), step_});
}

void Queue::call(ffi::Function function, std::vector<int64_t> arguments) {
  make_room();
  const bool uses_outside_memory = points_to_callers_memory(arguments);
  commands_.push_back({EngineCall{std::move(function), std::move(arguments)}, uses_outside_memory, step_});
}

void Queue::copy(std::byte* to, const std::byte* from, size_t bytes) {
  if (bytes == 0) return;
  make_room();
  add({WithinDevice, to, from, bytes});
}

void Queue::upload(std::byte* to, const std::byte* from, size_t bytes) {
  if (bytes == 0) return;
  const bool is_staged = bytes <= Staging::largest_transfer;
  make_room(is_staged ? bytes : 0);
  add({ToDevice, to, is_staged ? staging_.put(from, bytes) : from, bytes});
  if (!is_staged) wait();
}

void Queue::upload_ahead(std::byte* to, const std::byte* from, size_t bytes) {
  if (bytes == 0) return;
  make_room();
  add({ToDevice, to, from, bytes});
  std::rotate(commands_.begin(), commands_.end() - 1, commands_.end());
}

void Queue::download(std::byte* to, const std::byte* from, size_t bytes) {
  if (bytes == 0) return;
  const bool is_staged = bytes <= Staging::largest_transfer;
  make_room(is_staged ? bytes : 0);
  add({ToHost, is_staged ? staging_.expect(to, bytes) : to, from, bytes});
}

void Queue::add(const Transfer& transfer) {
  const auto& [way, to, from, bytes] = transfer;
  const bool is_pageable = way != WithinDevice && !staging_.contains(way == ToHost ? to : from);
  const std::array ends = {std::bit_cast<int64_t>(to), std::bit_cast<int64_t>(from)};
  commands_.push_back({transfer, is_pageable || points_to_callers_memory(ends), step_});
}

void Queue::make_room(size_t staged_bytes) {
  require_usable();
  if (commands_.size() >= most_commands || !staging_.has_room_for(staged_bytes)) wait();
}

void Queue::require_usable() const {
  if (failure_) throw *failure_;
  if (is_waiting_) throw input_error("a function given to cuda.enqueue may only give work to its stream");
}

void Queue::wait() {
  require_usable();
  if (commands_.empty()) return held_.clear();
  is_waiting_ = true;
  try {
    issue_all();
    driver().synchronize_stream(stream_.get());
    if (fault_.is_filled()) {
      failed_step_ = fault_.step();
      throw fault_.error(stream_.get());
    }
  } catch (...) {
    failure_ = ffi::current_error();
    throw;
  }
  is_waiting_ = false;
  staging_.deliver();
  forget_work();
}

void Queue::issue_all() {
  // Each command that uses outside memory is a stretch of its own.
  for (std::span<const Command> rest = commands_; !rest.empty();) {
    const size_t count = std::max<size_t>(std::ranges::find_if(rest, &Command::uses_outside_memory) - rest.begin(), 1);
    issue(rest.first(count));
    rest = rest.subspan(count);
  }
}

void Queue::issue(std::span<const Command> stretch) {
  if (graphs_.launch(stretch, stream_.get())) return;
  for (const Command& command : stretch) {
    failed_step_ = command.step;
    command.issue(stream_.get());
  }
  failed_step_.reset();
}

void Queue::reset() noexcept {
  if (failure_) tidy_up([&] { driver().synchronize_stream(stream_.get()); });
  forget_work();
  callers_memory_.clear();
  graphs_.resume();
  step_ = -1;
}

void Queue::forget_work() {
  commands_.clear();
  argument_memory_.release();
  held_.clear();
  staging_.clear();
}

}  // namespace ferrule::cuda
