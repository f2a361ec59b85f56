#include "driver/options.h"

#include <set>

#include "base/error.h"
#include "base/tensor.h"
#include "driver/precision.h"
#include "driver/tuning/tuning.h"
#include "runtime/thread_pool.h"

namespace ferrule::driver {
namespace {

void check_range(const std::string& input, size_t axis, const SizeRange& range) {
  const int64_t typical = range.typical.value_or(range.min);
  if (0 <= range.min && range.min <= typical && typical <= range.max && range.max <= max_tensor_bytes) return;
  throw input_error("shapes: axis {} of \"{}\" must have 0 <= min <= typical <= max <= {}", axis, input,
                    max_tensor_bytes);
}

}  // namespace

void check(const Options& options) {
  if (options.threads && (*options.threads < 1 || *options.threads > runtime::max_threads)) {
    throw input_error("threads must be from 1 to {}, and is {}", runtime::max_threads, *options.threads);
  }
  if (options.min_subgraph_size < 1) {
    throw input_error("min_subgraph_size must be at least 1, and is {}", options.min_subgraph_size);
  }
  if (options.memory_limit && *options.memory_limit < 1) {
    throw input_error("memory_limit must be a positive number of bytes, and is {}", *options.memory_limit);
  }
  check_precision(options);
  check_tuning(options);
  for (const auto& [input, ranges] : options.shapes) {
    for (size_t axis = 0; axis < ranges.size(); ++axis) {
      if (ranges[axis]) check_range(input, axis, *ranges[axis]);
    }
  }
  if (!options.fetch) return;
  if (options.fetch->empty()) throw input_error("fetch names no value");
  std::set<std::string_view> seen;
  for (const std::string& name : *options.fetch) {
    if (!seen.insert(name).second) throw input_error("fetch names \"{}\" twice", name);
  }
}

}  // namespace ferrule::driver
