#include "runtime/cuda/queue.h"

#include <algorithm>
#include <bit>

#include "runtime/services.h"

namespace ferrule::cuda {
namespace {

using enum Command::Kind;

/// A long loop waits this often, which bounds its memory and lets it be stopped.
constexpr size_t most_commands = 2048;
/// A graph of one command saves nothing.
constexpr size_t fewest_for_graph = 2;

int64_t number_of(const void* pointer) { return std::bit_cast<int64_t>(pointer); }

void check_launch(std::span<const int64_t, 6> sizes, size_t argument_count) {
  constexpr std::array<int64_t, 6> limits = {INT32_MAX, 65535, 65535, 1024, 1024, 64};
  for (size_t i = 0; i < limits.size(); ++i) {
    if (sizes[i] <= limits[i]) continue;
    throw resource_error("a kernel needs {} {} along {}, and a GPU's limit is {}", sizes[i],
                         i < 3 ? "blocks" : "threads", "xyz"[i % 3], limits[i])
        .with_help("give it smaller inputs");
  }
  if (argument_count > abi::max_launch_arguments) throw model_error("a kernel has {} arguments", argument_count);
}

}  // namespace

Queue::Queue() : fault_(allocate(sizeof(abi::DeviceFault), "a run")) {
  Stream stream = nullptr;
  driver().create_stream(&stream, non_blocking_stream);
  stream_ = owned(stream, driver().destroy_stream);
  Event event = nullptr;
  driver().create_event(&event, event_without_timing);
  event_ = owned(event, driver().destroy_event);
  driver().fill(address_of(fault_.get()), 0, sizeof(abi::DeviceFault), stream);
  is_stream_busy_ = true;
}

void Queue::launch(Kernel kernel, std::span<const int64_t, 6> sizes, std::span<const int64_t> arguments) {
  if (std::ranges::min(sizes) <= 0) return;
  check_launch(sizes, arguments.size());
  make_room();
  add(Launch,
      {number_of(kernel), sizes[0], sizes[1], sizes[2], sizes[3], sizes[4], sizes[5], number_of(fault_.get()), step_},
      arguments);
  has_launched_ = true;
}

void Queue::call(const ffi::Function& function, std::span<const int64_t> arguments) {
  make_room();
  add(Engine, {number_of(function.value().raw().as.object)}, arguments, function);
}

void Queue::copy(std::byte* to, const std::byte* from, size_t bytes) {
  if (bytes == 0) return;
  make_room();
  add_transfer(Copy, to, from, bytes);
}

void Queue::upload(std::byte* to, const std::byte* from, size_t bytes) {
  if (bytes == 0) return;
  if (bytes > Staging::largest_transfer) {
    flush();
    upload_ahead(to, from, bytes);
    return wait();
  }
  make_room(bytes);
  add_transfer(Upload, to, staging_.put(from, bytes), bytes);
}

void Queue::upload_ahead(std::byte* to, const std::byte* from, size_t bytes) {
  if (bytes == 0) return;
  is_stream_busy_ = true;
  driver().copy_to_device(address_of(to), from, bytes, stream_.get());
}

void Queue::download(std::byte* to, const std::byte* from, size_t bytes) {
  if (bytes == 0) return;
  if (bytes > Staging::largest_transfer) {
    flush();
    is_stream_busy_ = true;
    return driver().copy_to_host(to, address_of(from), bytes, stream_.get());
  }
  make_room(bytes);
  add_transfer(Download, staging_.expect(to, bytes), from, bytes);
}

void Queue::follow_legacy_stream() {
  driver().record_event(event_.get(), legacy_stream());
  driver().wait_for_event(stream_.get(), event_.get(), 0);
  is_stream_busy_ = true;
}

void Queue::make_room(size_t staged_bytes) {
  require_usable();
  const bool fits = staging_.has_room_for(room_for(staged_bytes) + sizeof(abi::DeviceFault));
  if (!fits || commands_.size() >= most_commands) wait();
}

void Queue::add_transfer(Command::Kind kind, const void* to, const void* from, size_t bytes) {
  add(kind, {}, std::array{number_of(to), number_of(from), static_cast<int64_t>(bytes)});
}

void Queue::add(Command::Kind kind, std::initializer_list<int64_t> head, std::span<const int64_t> tail,
                ffi::Function function) {
  const size_t count = head.size() + tail.size();
  numbers_.push_back(static_cast<int64_t>(kind));
  numbers_.push_back(static_cast<int64_t>(count));
  // A size may be taken for an address, which costs only time.
  const bool touches = std::ranges::any_of(tail, [&](int64_t number) { return is_callers(number); });
  commands_.push_back({kind, numbers_.size(), count, step_, touches, std::move(function)});
  numbers_.insert(numbers_.end(), head.begin(), head.end());
  numbers_.insert(numbers_.end(), tail.begin(), tail.end());
}

void Queue::note_callers_memory(const Tensor& tensor) {
  const Range range(address_of(tensor.data()), address_of(tensor.data()) + tensor.bytes());
  callers_memory_.insert(std::ranges::upper_bound(callers_memory_, range), range);
}

bool Queue::is_callers(Address address) const {
  const auto after = std::ranges::upper_bound(callers_memory_, address, {}, &Range::first);
  return after != callers_memory_.begin() && address < std::prev(after)->second;
}

void Queue::require_usable() const {
  if (is_flushing_) throw input_error("a function given to cuda.enqueue may only give work to its stream");
  if (failure_) throw *failure_;
}

void Queue::flush() {
  require_usable();
  std::span<const Command> rest = std::span(commands_).subspan(std::exchange(flushed_count_, commands_.size()));
  is_stream_busy_ |= !rest.empty();
  is_flushing_ = true;
  try {
    while (!rest.empty()) {
      const size_t own_count = std::ranges::find_if(rest, &Command::touches_callers_memory) - rest.begin();
      const std::span stretch = rest.first(std::max<size_t>(own_count, 1));
      issue_stretch(stretch);
      rest = rest.subspan(stretch.size());
    }
  } catch (...) {
    failure_ = ffi::current_error();
  }
  is_flushing_ = false;
  require_usable();
}

void Queue::issue_stretch(std::span<const Command> stretch) {
  if (may_use_graphs_ && stretch.size() >= fewest_for_graph && graphs_.launch(stretch, numbers_, stream_.get())) return;
  for (const Command& command : stretch) {
    failed_step_ = command.step;
    issue(command, numbers_, stream_.get());
  }
  failed_step_.reset();
}

void Queue::wait() {
  require_usable();
  abi::DeviceFault fault = {};
  if (has_launched_) add_transfer(Download, staging_.expect(&fault, sizeof fault), fault_.get(), sizeof fault);
  flush();
  try {
    if (is_stream_busy_) driver().synchronize_stream(stream_.get());
    staging_.deliver();
    forget_work();
    if (fault.kind == 0) return;
    failed_step_ = fault.step;
    throw error_in(fault);
  } catch (const Error& error) {
    failure_ = error;
    throw;
  }
}

Error Queue::error_in(const abi::DeviceFault& fault) const {
  constexpr int64_t longest_message = 4096;
  std::string message(std::clamp<int64_t>(fault.message_bytes, 0, longest_message), ' ');
  if (!message.empty()) driver().copy_to_host(message.data(), fault.message, message.size(), stream_.get());
  driver().synchronize_stream(stream_.get());
  const size_t count = std::min<size_t>(fault.value_count, fault.values.size());
  return runtime::failed_check(static_cast<abi::Status>(fault.kind), message, std::span(fault.values).first(count));
}

void Queue::reset() noexcept {
  if (is_stream_busy_) tidy_up([&] { driver().synchronize_stream(stream_.get()); });
  forget_work();
  callers_memory_.clear();
  may_use_graphs_ = true;
  step_ = -1;
}

void Queue::forget_work() {
  is_stream_busy_ = has_launched_ = false;
  flushed_count_ = 0;
  commands_.clear();
  numbers_.clear();
  held_.clear();
  staging_.clear();
}

}  // namespace ferrule::cuda
