#pragma once

#include <algorithm>
#include <span>
#include <vector>

namespace ferrule::runtime {

/// What a run has overwritten of memory that must be as it was if the run fails.
class Journal {
 public:
  /// Call it before writing to `memory`.
  void save(std::span<std::byte> memory) {
    entries_.push_back({{}, contents_.size()});
    contents_.insert(contents_.end(), memory.begin(), memory.end());
    entries_.back().memory = memory;
  }
  /// Puts everything back, the latest first.
  void undo() {
    for (; !entries_.empty(); entries_.pop_back()) {
      const auto& [memory, offset] = entries_.back();
      std::copy_n(contents_.data() + offset, memory.size(), memory.data());
    }
  }

 private:
  struct Entry {
    std::span<std::byte> memory;
    size_t offset;  ///< In `contents_`.
  };

  std::vector<Entry> entries_;
  std::vector<std::byte> contents_;
};

}  // namespace ferrule::runtime
