#include <algorithm>
#include <numeric>

#include "base/lists.h"
#include "verify/blame.h"

namespace ferrule::verify {
namespace {

class Shrinker {
 public:
  Shrinker(const Case& whole, const Options& options, const Symptom& symptom, Progress progress)
      : options_(options), symptom_(symptom), progress_(progress), excerpts_(whole, options), smallest_(whole) {
    for (const Value output : whole.trial.program().outputs()) {
      add_once(outputs_, output);
    }
  }

  Case shrink() && {
    cut_the_end();
    keep_one_output();
    cut_the_start();
    return std::move(smallest_);
  }

 private:
  void cut_the_end() {
    const size_t count = excerpts_.step_count();
    bisect(0, count, [&](size_t end) {
      progress_(fmt::format("trying the first {} of {} steps", end, count));
      return try_excerpt(0, excerpts_.values_crossing(end));
    });
  }

  /// This also replaces the whole by an excerpt, if nothing else has.
  void keep_one_output() {
    if (showing_.empty() && !try_excerpt(0, outputs_)) return;
    if (outputs_.size() > 1) try_excerpt(0, {outputs_[showing_.front()]});
  }

  /// Most faults take only a few steps, so the search starts with one and doubles.
  void cut_the_start() {
    const std::vector<size_t> steps = excerpts_.steps_behind(outputs_);
    const auto try_last = [&](size_t count) {
      progress_(fmt::format("trying the last {} of {} steps", count, steps.size()));
      return try_excerpt(steps[steps.size() - count], outputs_);
    };
    size_t enough = 1;
    while (enough < steps.size() && !try_last(enough)) enough *= 2;
    bisect(enough / 2, std::min(enough, steps.size()), try_last);
  }

  /// Keeps the excerpt if it shows the symptom.
  bool try_excerpt(size_t first_step, Values outputs) {
    if (outputs.empty()) return false;
    Case excerpt;
    try {
      excerpt = excerpts_.excerpt(first_step, outputs);
    } catch (const Error& error) {
      progress_(fmt::format("the program cannot be cut there: {}", error.what()));
      return false;
    }
    std::vector<size_t> showing = symptom_.outputs_showing(excerpt, options_);
    if (showing.empty()) return false;
    smallest_ = std::move(excerpt);
    outputs_ = std::move(outputs);
    showing_ = std::move(showing);
    return true;
  }

  const Options& options_;
  const Symptom& symptom_;
  Progress progress_;
  Excerpts excerpts_;

  Case smallest_;
  Values outputs_;               ///< Those of `smallest_`, as values of the whole.
  std::vector<size_t> showing_;  ///< Places in `outputs_`.
};

}  // namespace

std::vector<size_t> Symptom::outputs_showing(const Case& test, const Options& options) const {
  std::vector<size_t> places(test.reference.size());
  std::iota(places.begin(), places.end(), 0);
  std::unique_ptr<runtime::Executable> executable;
  try {
    executable = build(test.trial, options);
    const Outputs outputs = run(*executable, test.trial);
    std::erase_if(
        places, [&](size_t i) { return is_failed_run || compare(outputs[i], test.reference[i], tolerance).agrees(); });
  } catch (const Error&) {
    // Any other failure is not the one that is being looked for.
    if (!is_failed_run || !executable) places.clear();
  }
  return places;
}

size_t bisect(size_t absent, size_t present, FunctionRef<bool(size_t)> is_present) {
  while (absent + 1 < present) {
    const size_t middle = std::midpoint(absent, present);
    (is_present(middle) ? present : absent) = middle;
  }
  return present;
}

Case shrink(const Case& whole, const Options& options, const Symptom& symptom, Progress progress) {
  return Shrinker(whole, options, symptom, progress).shrink();
}

}  // namespace ferrule::verify
