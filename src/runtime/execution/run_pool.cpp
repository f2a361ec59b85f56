#include "runtime/execution/run_pool.h"

#include <algorithm>

#include "os/pages.h"

namespace ferrule::runtime {
namespace {

/// Giving back less than this is not worth the page faults that may follow.
constexpr int64_t always_kept_bytes = 16 << 20;

}  // namespace

RunPool::RunPool(const Description& description, SharedState& shared, Settings settings)
    : description_(description), shared_(shared), settings_(std::move(settings)) {
  budget().add_keeper(this, [this] { discard_idle_runs(); });
}

RunPool::~RunPool() {
  budget().remove_keeper(this);
  discard_idle_runs();
}

std::unique_ptr<Run> RunPool::take(int64_t input_bytes) {
  for (std::atomic<Run*>& place : idle_runs_) {
    std::unique_ptr<Run> run = take_from(place);
    if (!run) continue;
    // Other inputs may fill other blocks, and the budget would not see those that this run leaves lying.
    if (run->input_bytes() == input_bytes || run->kept_bytes() <= budget().limit() / 8) return run;
    discard(std::move(run));
    break;
  }
  return std::make_unique<Run>(description_, shared_, settings_);
}

void RunPool::keep(std::unique_ptr<Run> run) {
  const int64_t bytes = run->kept_bytes();
  // Until some run has been large there is nothing to decide.
  if (bytes > always_kept_bytes || recent_count_ > 0) {
    const int64_t worth_keeping = worth_keeping_after(run->needed_bytes());
    if (most_kept_bytes_ > worth_keeping) discard_idle_runs();
    if (bytes > worth_keeping) return discard(std::move(run));
    if (bytes > most_kept_bytes_) most_kept_bytes_ = bytes;
  }

  for (std::atomic<Run*>& place : idle_runs_) {
    run.reset(place.exchange(run.release()));
    if (!run) break;
  }
  budget().keep(budget().charge_for(bytes) - (run ? budget().charge_for(run->kept_bytes()) : 0));
}

void RunPool::discard(std::unique_ptr<Run> run) {
  const bool is_large = run && run->kept_bytes() > always_kept_bytes;
  run.reset();
  if (is_large) trim_heap();
}

std::unique_ptr<Run> RunPool::take_from(std::atomic<Run*>& place) {
  std::unique_ptr<Run> run(place.exchange(nullptr));
  if (run) budget().keep(-budget().charge_for(run->kept_bytes()));
  return run;
}

void RunPool::discard_idle_runs() {
  most_kept_bytes_ = 0;
  for (std::atomic<Run*>& place : idle_runs_) discard(take_from(place));
}

int64_t RunPool::worth_keeping_after(int64_t bytes) {
  recent_needs_[recent_count_++ % recent_needs_.size()] = bytes;
  // The second greatest, so that one huge input counts for nothing and two are a habit.
  int64_t greatest = 0;
  int64_t second = 0;
  for (const int64_t need : recent_needs_) {
    second = std::clamp(need, second, greatest);
    greatest = std::max(greatest, need);
  }
  return always_kept_bytes + 3 * second;
}

}  // namespace ferrule::runtime
