#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace ferrule::emulator {

/// Finds two accesses to one element, at least one of them a write, that nothing orders: by two threads of a block
/// with no barrier between them, or by two blocks of a launch. It remembers a limited number of elements, so it can
/// miss a race, but never reports a false one.
class RaceDetector {
 public:
  void begin_launch() { launch_began_ = now_ + 1; }
  void begin_block() { block_began_ = ++now_; }
  void pass_barrier() { ++now_; }

  /// Returns the earlier access that this one races with: "thread 3 wrote".
  std::optional<std::string> note(uint64_t address, bool is_shared, int thread, bool is_write);

 private:
  static constexpr int several_threads = -1;

  struct Access {
    int64_t time : 48 = 0;
    int64_t thread : 16 = 0;
  };

  struct Element {
    uint64_t address = 0;
    Access read;
    Access write;
  };

  bool is_unordered(Access earlier, bool is_shared, int thread) const;
  std::string maker_of(Access access) const;

  int64_t now_ = 0;
  int64_t launch_began_ = 0;
  int64_t block_began_ = 0;
  std::vector<Element> elements_ = std::vector<Element>(1 << 18);
};

}  // namespace ferrule::emulator
