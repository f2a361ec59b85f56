#include "runtime/cuda/graphs.h"

#include <algorithm>

#include "os/log.h"

namespace ferrule::cuda {
namespace {

/// Another thread that waits for the whole device spoils a capture, so one failure proves nothing.
constexpr int most_failed_captures = 3;

Owned<Graph> record(std::span<const Command> commands, Stream stream) {
  const CaptureNotice notice;
  // Relaxed, so that neither other threads nor an engine's library are barred from allocating meanwhile.
  driver().begin_capture(stream, relaxed_capture);
  Graph graph = nullptr;
  try {
    for (const Command& command : commands) command.issue(stream);
  } catch (...) {
    if (driver().end_capture.attempt(stream, &graph) == success) driver().destroy_graph.attempt(graph);
    throw;
  }
  driver().end_capture(stream, &graph);
  return owned(graph, driver().destroy_graph);
}

Owned<GraphExec> instantiate(const Owned<Graph>& graph) {
  GraphExec ready = nullptr;
  driver().instantiate_graph(&ready, graph.get(), 0);
  return owned(ready, driver().destroy_graph_exec);
}

}  // namespace

bool Graphs::launch(std::span<const Command> commands, Stream stream) {
  // A graph of one kernel or transfer saves nothing, but an engine may give many.
  const bool is_trivial = commands.size() == 1 && !std::holds_alternative<EngineCall>(commands.front().work);
  if (is_paused_ || is_trivial) return false;
  Entry* entry = entry_for(commands);
  if (entry == nullptr || entry->failed_captures == most_failed_captures) return false;
  if (!entry->graph) {
    try {
      entry->graph = instantiate(record(commands, stream));
    } catch (const Error& error) {
      if (++entry->failed_captures == most_failed_captures) {
        warn(fmt::format("some of the model's work cannot be a CUDA graph, and so runs slower: {}", error.what()));
      }
      return false;
    }
  }
  driver().launch_graph(entry->graph.get(), stream);
  return true;
}

Graphs::Entry* Graphs::entry_for(std::span<const Command> commands) {
  const auto matches = [&](const Entry& entry) { return std::ranges::equal(entry.commands, commands); };
  if (const auto found = std::ranges::find_if(entries_, matches); found != entries_.end()) {
    entries_.splice(entries_.begin(), entries_, found);
    return &*found;
  }
  // Addresses or shapes that seldom repeat would otherwise cost a capture in every run.
  if (commands.front().uses_outside_memory) {
    if (entries_.size() >= capacity / 2 || !has_missed_before(commands)) return nullptr;
  } else if (entries_.size() == capacity) {
    if (!has_missed_before(commands)) return nullptr;
    entries_.pop_back();
  }
  return &entries_.emplace_front(Entry{{commands.begin(), commands.end()}});
}

bool Graphs::has_missed_before(std::span<const Command> commands) {
  size_t hash = 1;
  for (const Command& command : commands) hash = 31 * hash + command.hash();
  if (std::ranges::count(missed_hashes_, hash) > 0) return true;
  missed_hashes_[miss_count_++ % missed_hashes_.size()] = hash;
  return false;
}

}  // namespace ferrule::cuda
