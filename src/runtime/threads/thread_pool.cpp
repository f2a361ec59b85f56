#include "runtime/threads/thread_pool.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <string_view>

#include "base/error.h"
#include "os/fork.h"
#include "os/resources.h"
#include "runtime/threads/worker.h"

namespace ferrule::runtime {
namespace {

/// The workers that no team holds. They are started when first needed.
class Pool {
 public:
  /// Never destroyed, since its threads run until the process ends.
  static Pool& of_process() {
    static std::atomic<Pool*> pool = nullptr;
    // A child has none of its parent's threads, and the mutex may be held: it starts afresh.
    for (Pool* known = pool;; known = pool) {
      if (known != nullptr && known->generation_ == fork_generation()) return *known;
      auto* fresh = new Pool(known != nullptr ? known->capacity_.load() : default_threads() - 1);
      if (!pool.compare_exchange_strong(known, fresh)) delete fresh;
    }
  }

  /// Adds to `workers` until there are `wanted`, or the pool has no more.
  void lend(std::vector<Worker*>& workers, int wanted) {
    if (wanted <= capacity_ && lent_ == capacity_) return;
    const std::scoped_lock lock(mutex_);
    capacity_ = std::max<int>(capacity_, wanted);
    for (; std::ssize(workers) < wanted && lent_ < capacity_; ++lent_) {
      if (free_.empty()) free_.push_back(new Worker);
      workers.push_back(free_.back());
      free_.pop_back();
    }
  }

  /// In reverse, so that the next team gets the same workers in the same order.
  void take_back(std::vector<Worker*>& workers) {
    const std::scoped_lock lock(mutex_);
    free_.insert(free_.end(), workers.rbegin(), workers.rend());
    lent_ -= static_cast<int>(workers.size());
    workers.clear();
  }

 private:
  explicit Pool(int capacity) : capacity_(capacity) {}

  int generation_ = fork_generation();
  std::mutex mutex_;
  std::vector<Worker*> free_;
  std::atomic<int> capacity_;
  std::atomic<int> lent_ = 0;
};

struct Range {
  uint64_t begin = 0;
  uint64_t end = 0;

  static Range unpacked(uint64_t bits) { return {bits >> 32, bits & UINT32_MAX}; }
  uint64_t packed() const { return begin << 32 | end; }
  bool empty() const { return begin == end; }
};

enum class Side : uint8_t { Front, Back };

/// Takes a third of what is left: long pieces at first, for few calls, and short ones last, to finish together.
Range take_from(std::atomic<uint64_t>& share, Side side) {
  for (uint64_t bits = share.load(std::memory_order_relaxed);;) {
    const Range all = Range::unpacked(bits);
    if (all.empty()) return all;
    const uint64_t count = (all.end - all.begin + 2) / 3;
    const uint64_t cut = side == Side::Front ? all.begin + count : all.end - count;
    Range taken{all.begin, cut};
    Range left{cut, all.end};
    if (side == Side::Back) std::swap(taken, left);
    if (share.compare_exchange_weak(bits, left.packed(), std::memory_order_relaxed)) return taken;
  }
}

}  // namespace

int default_threads() {
  const char* variable = std::getenv("FERRULE_THREADS");
  const std::string_view text = variable == nullptr ? "" : variable;
  if (text.empty()) return std::min(usable_processors(), max_threads);
  int threads = 0;
  if (std::from_chars(text.begin(), text.end(), threads).ptr != text.end() || threads < 1 || threads > max_threads) {
    throw input_error("FERRULE_THREADS must be a number from 1 to {}, and is \"{}\"", max_threads, text);
  }
  return threads;
}

Team::Team(int threads) : shares_(threads) { workers_.reserve(threads - 1); }

void Team::disband() {
  if (!workers_.empty()) Pool::of_process().take_back(workers_);
}

void Team::parallel_for(int64_t extent, Body body) {
  if (extent <= 0) return;
  const int wanted = static_cast<int>(std::min(std::ssize(shares_), extent));
  if (std::ssize(workers_) < wanted - 1) Pool::of_process().lend(workers_, wanted - 1);
  const int members = std::min(wanted, static_cast<int>(workers_.size()) + 1);
  if (members == 1) {
    body(0, 0, extent);
    return;
  }

  body_ = &body;
  extent_ = extent;
  grain_ = extent / INT32_MAX + 1;
  members_ = members;
  is_stopped_.store(false, std::memory_order_relaxed);
  const uint64_t grains = (extent - 1) / grain_ + 1;
  for (int member = 0; member < members; ++member) {
    const Range share{grains * member / members, grains * (member + 1) / members};
    shares_[member].range.store(share.packed(), std::memory_order_relaxed);
  }
  for (int member = 1; member < members; ++member) workers_[member - 1]->invite(*this, member);
  work_as(0);
  for (int member = 1; member < members; ++member) workers_[member - 1]->dismiss();
}

void Team::work_as(int member) {
  for (int offset = 0; offset < members_; ++offset) {
    std::atomic<uint64_t>& share = shares_[(member + offset) % members_].range;
    while (!is_stopped_.load(std::memory_order_relaxed)) {
      const Range grains = take_from(share, offset == 0 ? Side::Front : Side::Back);
      if (grains.empty()) break;
      const auto begin = static_cast<int64_t>(grains.begin * grain_);
      const auto end = static_cast<int64_t>(std::min<uint64_t>(grains.end * grain_, extent_));
      if (!(*body_)(member, begin, end)) is_stopped_.store(true, std::memory_order_relaxed);
    }
  }
}

}  // namespace ferrule::runtime
