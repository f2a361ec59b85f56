#pragma once

#include <atomic>
#include <filesystem>
#include <mutex>
#include <string>

#include "runtime/artifact.h"
#include "runtime/settings.h"

namespace ferrule::sessions {

/// Gathers the times of a session's runs, and writes them as ONNX Runtime does: as a trace in Chrome's format, with an
/// event for each run and each kernel. Any thread may use it.
class Profiler {
 public:
  using Clock = std::chrono::steady_clock;

  /// The file's name is `prefix`, the time and ".json". It throws if that file cannot be written.
  Profiler(const std::string& prefix, Clock::time_point start);
  /// It finishes, if nothing else has.
  ~Profiler();

  bool is_recording() const { return is_recording_; }
  /// In nanoseconds since 1970.
  uint64_t start_time() const { return start_time_; }

  /// Each of these ends now.
  void add_load();
  void add_run(Clock::time_point start, const runtime::Description& description, const runtime::Profile& calls);

  /// Writes the file and returns its name. After that it records nothing, and returns "".
  std::string finish();

 private:
  struct Event;
  void add(const Event& event);

  Clock::time_point start_;
  uint64_t start_time_;
  std::string name_;
  std::filesystem::path path_;  ///< The working directory may change.
  int process_;                 ///< A child that was forked leaves the file to its parent.

  std::mutex mutex_;
  std::atomic<bool> is_recording_ = true;
  std::vector<std::string> events_;
};

}  // namespace ferrule::sessions
