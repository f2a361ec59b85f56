#pragma once

#include <atomic>
#include <list>
#include <mutex>
#include <optional>

#include "bridges/backend.h"
#include "ops/engine_call.h"

namespace ferrule::bridges {

/// A compiled program: from its inputs to fresh outputs.
using NativeCode = std::function<std::vector<ffi::Any>(std::vector<ffi::Any> inputs)>;

/// What the groups of one backend in one model have in common.
struct Assignment {
  Backend backend;
  Backend::Settings settings;
  /// The function is for an `ops::EngineCall` in the program, if it has one.
  std::function<NativeCode(const Program&, const ffi::Function&)> compile_natively;
  /// Called before a group falls back at run time. It warns, or throws if that is not allowed.
  std::function<void(const std::string& what_happened)> announce_fallback;
  std::shared_ptr<std::atomic<int64_t>> engine_builds;
};

/// The memory and sizes of one run of a group.
struct Operands {
  std::vector<ffi::Any> inputs;
  std::vector<ffi::Any> outputs;
  std::vector<int64_t> symbols;
  std::vector<int64_t> sizes;

  /// For the program that `standalone` makes.
  std::vector<ffi::Any> native_inputs() const;
};

/// Nodes that a backend has taken, with their engines, and native code for when those fail. Safe under threads.
///
/// The graph, weights, options and library are fixed for its life, so an engine's key is its sizes alone.
class Group {
 public:
  static constexpr size_t max_engines = 8;

  Group(std::shared_ptr<const Assignment> assignment, Subgraph subgraph, Origin sources);

  const Assignment& assignment() const { return *assignment_; }
  const Subgraph& subgraph() const { return subgraph_; }
  const Origin& sources() const { return sources_; }
  /// `the group of Conv "stem" and 4 more nodes`, for messages.
  std::string describe() const;

  /// Builds the engine that serves all shapes, if there is one and it is not built yet. Throws if that fails.
  void build_ahead();
  /// The call of this function that would stand for the group, less its checks and costs.
  ops::EngineCall call_of(std::string function) const;
  /// Takes what an `ops::EngineCall` passes, whose integers are the symbols and then the sizes.
  void run(ffi::Arguments arguments);
  /// Why the engine has not filled the outputs, if it has not. Throws if it cannot be built or fails.
  std::optional<std::string> run_engine(const Operands& operands);
  Operands operands_in(ffi::Arguments arguments) const;

  struct Fallback {
    std::string reason;
    bool is_for_good = false;  ///< Or else for the runs that the engine declines.
  };
  std::optional<Fallback> fallback() const;

 private:
  struct Engine {
    std::vector<int64_t> sizes;
    ffi::Function function;
    std::mutex in_use;
  };

  std::shared_ptr<Engine> engine_for(const Operands& operands);
  std::optional<std::string> call(Engine& engine, const Operands& operands) const;
  /// Null after a failure, which is then on record.
  std::shared_ptr<Engine> engine_or_fallback(const Operands& operands);
  void fall_back(Fallback fallback);
  void run_natively(const Operands& operands);

  std::shared_ptr<const Assignment> assignment_;
  Subgraph subgraph_;
  Origin sources_;
  bool is_shape_specific_ = false;

  /// Held while building or compiling, so that threads which miss together do so once.
  std::mutex build_mutex_;
  std::list<std::shared_ptr<Engine>> engines_;  ///< The most recently used comes first.
  NativeCode native_;

  /// Never held while a backend's code runs: that may wait for Python's lock, which a reader of the report holds.
  mutable std::mutex fallback_mutex_;
  std::optional<Fallback> fallback_;
};

/// The reason to record for a failed conversion or build. A cancellation is thrown on.
std::string build_failure(const Error& error);

}  // namespace ferrule::bridges
