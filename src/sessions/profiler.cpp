#include "sessions/profiler.h"

#include <fmt/chrono.h>
#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "os/atomic_file.h"
#include "os/fork.h"
#include "os/process.h"

namespace ferrule::sessions {
namespace {

namespace chrono = std::chrono;

/// ONNX Runtime's limit too. Later events are dropped.
constexpr size_t max_events = 1'000'000;

std::string trace_name(const std::string& prefix, chrono::milliseconds since_1970) {
  return fmt::format("{}_{:%Y-%m-%d_%H-%M-%S}_{:03}.json", prefix, fmt::localtime(since_1970.count() / 1000),
                     since_1970.count() % 1000);
}

/// Sessions that start in the same millisecond must not share a file.
chrono::milliseconds distinct_time(chrono::milliseconds time) {
  static std::atomic<int64_t> last = 0;
  for (int64_t before = last;;) {
    const int64_t chosen = std::max<int64_t>(time.count(), before + 1);
    if (last.compare_exchange_weak(before, chosen)) return chrono::milliseconds(chosen);
  }
}

void write_trace(const std::filesystem::path& path, const std::vector<std::string>& events) {
  AtomicFile file(path);
  file.append(fmt::format("[\n{}\n]\n", fmt::join(events, ",\n")));
  file.finish(/*is_durable=*/false);
}

}  // namespace

struct Profiler::Event {
  std::string_view category;
  std::string name;
  Clock::time_point start;
  Clock::time_point end;
  nlohmann::json details = nlohmann::json::object();
};

Profiler::Profiler(const std::string& prefix, Clock::time_point start) : start_(start), process_(process_id()) {
  const chrono::nanoseconds since_1970 = chrono::system_clock::now().time_since_epoch() - (Clock::now() - start);
  start_time_ = since_1970.count();
  name_ = trace_name(prefix, distinct_time(chrono::duration_cast<chrono::milliseconds>(since_1970)));
  path_ = std::filesystem::absolute(name_);
  write_trace(path_, {});
}

Profiler::~Profiler() {
  try {
    if (process_ == process_id()) finish();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): only a caller of `finish` can be told.
  }
}

void Profiler::add_load() { add({"Session", "session_initialization", start_, Clock::now()}); }

void Profiler::add_run(Clock::time_point start, const runtime::Description& description,
                       const runtime::Profile& calls) {
  const Clock::time_point end = Clock::now();
  for (const runtime::StepCall& call : calls) {
    const runtime::Step& step = description.steps[call.step];
    if (step.kind.empty()) continue;
    std::vector<std::string> names;
    std::vector<std::string> ops;
    for (const int place : step.nodes) {
      names.push_back(description.nodes[place].name);
      ops.push_back(description.nodes[place].op);
    }
    add({"Node",
         (names.empty() ? step.kind : names.front()) + "_kernel_time",
         call.start,
         call.end,
         {{"op_name", ops.empty() ? step.kind : fmt::to_string(fmt::join(ops, "+"))},
          {"provider", "CPUExecutionProvider"},
          {"kernel", step.kind},
          {"nodes", names}}});
  }
  add({"Session", "model_run", start, end});
}

void Profiler::add(const Event& event) {
  const auto microseconds = [](Clock::duration time) { return time / chrono::microseconds(1); };
  const nlohmann::json record = {{"cat", event.category},
                                 {"pid", process_},
                                 {"tid", thread_id()},
                                 {"dur", microseconds(event.end - event.start)},
                                 {"ts", microseconds(event.start - start_)},
                                 {"ph", "X"},
                                 {"name", event.name},
                                 {"args", event.details}};
  std::string text = record.dump(-1, ' ', true, nlohmann::json::error_handler_t::replace);
  const ForkSafeLock lock(mutex_);
  if (is_recording_ && events_.size() < max_events) events_.push_back(std::move(text));
}

std::string Profiler::finish() {
  std::vector<std::string> events;
  {
    const ForkSafeLock lock(mutex_);
    if (!is_recording_.exchange(false)) return "";
    events.swap(events_);
  }
  write_trace(path_, events);
  return name_;
}

}  // namespace ferrule::sessions
