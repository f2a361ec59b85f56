#pragma once

#include <chrono>
#include <optional>
#include <vector>

#include "base/function_ref.h"
#include "cli/parser.h"

namespace ferrule::cli {

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count(); }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

/// What the commands that measure have in common.
struct TimingFlags {
  std::optional<int64_t> runs;
  bool json = false;

  void declare(Command& command);
  /// Calls `once` as often as was asked, or else for about a second.
  void repeat(FunctionRef<void()> once) const;
};

}  // namespace ferrule::cli
