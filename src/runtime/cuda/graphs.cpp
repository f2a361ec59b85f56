#include "runtime/cuda/graphs.h"

#include <algorithm>

#include "base/log.h"

namespace ferrule::cuda {
namespace {

/// Another thread that waits for the whole device spoils a capture, so one failure proves nothing.
constexpr int most_failed_captures = 3;

Owned<Graph> record(std::span<const Command> commands, std::span<int64_t> numbers, Stream stream) {
  const CaptureNotice notice;
  // Relaxed, so that neither other threads nor an engine's library are barred from allocating meanwhile.
  driver().begin_capture(stream, relaxed_capture);
  Graph graph = nullptr;
  try {
    for (const Command& command : commands) issue(command, numbers, stream);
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

bool Graphs::launch(std::span<const Command> commands, std::span<int64_t> numbers, Stream stream) {
  // The kind and count of each command come just before its numbers.
  const size_t start = commands.front().start - 2;
  Entry* entry = entry_for(numbers.subspan(start, commands.back().start + commands.back().count - start));
  if (entry == nullptr || entry->failed_captures == most_failed_captures) return false;
  if (!entry->graph) {
    try {
      entry->graph = instantiate(record(commands, numbers, stream));
    } catch (const Error& error) {
      if (++entry->failed_captures == most_failed_captures) {
        warn(fmt::format("some of the model's work cannot be a CUDA graph, and so runs slower: {}", error.what()));
      }
      return false;
    }
    for (const Command& command : commands) {
      if (command.function) entry->functions.push_back(command.function);
    }
  }
  driver().launch_graph(entry->graph.get(), stream);
  return true;
}

Graphs::Entry* Graphs::entry_for(std::span<const int64_t> key) {
  const auto has_key = [&](const Entry& entry) { return std::ranges::equal(entry.key, key); };
  if (const auto found = std::ranges::find_if(entries_, has_key); found != entries_.end()) {
    entries_.splice(entries_.begin(), entries_, found);
    return &*found;
  }
  if (entries_.size() == capacity) {
    // A model whose shapes never repeat would otherwise pay for a capture in every run.
    if (!has_missed_before(key)) return nullptr;
    entries_.pop_back();
  }
  return &entries_.emplace_front(Entry{{key.begin(), key.end()}});
}

bool Graphs::has_missed_before(std::span<const int64_t> key) {
  const size_t hash = std::hash<std::string_view>()({reinterpret_cast<const char*>(key.data()), key.size_bytes()});
  if (std::ranges::count(missed_hashes_, hash) > 0) return true;
  missed_hashes_[miss_count_++ % missed_hashes_.size()] = hash;
  return false;
}

}  // namespace ferrule::cuda
