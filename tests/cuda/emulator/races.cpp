#include "races.h"

#include <fmt/core.h>

namespace ferrule::emulator {

bool RaceDetector::is_unordered(Access earlier, bool is_shared, int thread) const {
  if (earlier.time == now_) return earlier.thread != thread;
  return !is_shared && earlier.time >= launch_began_ && earlier.time < block_began_;
}

std::string RaceDetector::maker_of(Access access) const {
  if (access.time < block_began_) return "another block";
  return access.thread == several_threads ? "another thread" : fmt::format("thread {}", int64_t{access.thread});
}

std::optional<std::string> RaceDetector::note(uint64_t address, bool is_shared, int thread, bool is_write) {
  // Neighbouring words stay neighbours. Pages, and the bytes of a word, are scattered.
  const uint64_t scatter = ((address >> 12 << 2 | address % 4) * 0x9e3779b97f4a7c15) >> 40;
  Element& element = elements_[(address / 4 + scatter) & (elements_.size() - 1)];
  if (element.address != address) element = {address};

  if (is_unordered(element.write, is_shared, thread)) return maker_of(element.write) + " wrote";
  const bool has_other_reader = is_unordered(element.read, is_shared, thread);
  if (is_write && has_other_reader) return maker_of(element.read) + " read";

  if (is_write) {
    element.write = {now_, thread};
  } else if (!has_other_reader) {
    element.read = {now_, thread};
  } else {
    element.read.thread = several_threads;
  }
  return std::nullopt;
}

}  // namespace ferrule::emulator
