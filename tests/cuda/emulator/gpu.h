#pragma once

#include <map>
#include <mutex>

#include "base/function_ref.h"
#include "failure.h"
#include "kernel.h"
#include "memory.h"
#include "stream.h"

namespace ferrule::emulator {

/// CUstream, CUmodule and the like. None is used twice.
using Handle = uintptr_t;

template <typename Object>
class Handles {
 public:
  Handle add(Object object) { return objects_.emplace(next_ += 16, std::move(object)).first->first; }
  Object& operator[](Handle handle) { return find(handle)->second; }
  void remove(Handle handle) { objects_.erase(find(handle)); }
  int64_t count() const { return std::ssize(objects_); }

 private:
  auto find(Handle handle) {
    const auto found = objects_.find(handle);
    require(found != objects_.end(), Result::InvalidHandle, "the handle is unknown, or has been destroyed");
    return found;
  }

  std::map<Handle, Object> objects_;
  Handle next_ = reinterpret_cast<Handle>(this) << 16;  // So that one kind of handle is never taken for another.
};

/// A failure that a test has asked for.
struct PlannedFailure {
  Result code;
  int64_t calls_to_spare;
};

/// The one device, and its primary context.
struct Gpu {
  Gpu();

  /// Also of the legacy stream.
  Stream& stream(Handle handle);
  /// Adds to a stream, or to the graph that it is capturing.
  void enqueue(Handle handle, Work work);
  /// Does the work up to `marker`. If that fails, so does every later call.
  void wait(const Marker& marker);
  void wait_for_all();
  /// For a call that a capture cannot record, such as an allocation.
  void forbid_unless_captures_are_relaxed();

  std::recursive_mutex mutex;
  int process = 0;  ///< That called cuInit.
  int context_users = 0;
  bool is_working = false;
  std::optional<Failure> sticky_failure;

  Memory memory;
  std::shared_ptr<Stream> legacy_stream = std::make_shared<Stream>(true);
  /// Those that have been destroyed stay until their work is done.
  std::vector<std::shared_ptr<Stream>> all_streams = {legacy_stream};
  Handles<std::shared_ptr<Stream>> streams;
  Handles<Event> events;
  Handles<std::vector<std::shared_ptr<Kernel>>> modules;
  Handles<std::weak_ptr<Kernel>> kernels;
  Handles<Graph> graphs;
  Handles<Graph> executable_graphs;

  // For tests.
  std::map<std::string, int64_t> settings;
  std::map<std::string, int64_t> counters;
  std::map<std::string, PlannedFailure> planned_failures;
  std::string mistakes;  ///< A line for each failure that correct use of the driver would have avoided.
};

Gpu& gpu();
/// The contexts that the calling thread has pushed.
int& context_depth();

enum class Needs : uint8_t { Nothing, Init, Context };

/// Runs the body of the driver's function `name`.
Result serve(const char* name, Needs needs, FunctionRef<void(Gpu&)> body);

}  // namespace ferrule::emulator
