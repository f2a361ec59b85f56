#include "driver/offload.h"

#include <fmt/format.h>

#include <charconv>

#include "bridges/timing.h"
#include "cache/digest.h"
#include "driver/caching_compiler.h"
#include "graph/text/text.h"
#include "loop/expr.h"
#include "runtime/format/checksum.h"

namespace ferrule::driver {
namespace {

using bridges::Group;
using bridges::Seconds;
using cache::Digest;

/// Everything that a group's time in native code depends on, besides the CPU and Ferrule's build.
std::string key_for(const Group& group, const Options& options) {
  const bridges::Subgraph& subgraph = group.subgraph();
  Digest digest;
  digest.add(options.target, options.passes, options.disable_passes, options.precision, options.keep_float32);
  digest.add(group.assignment().settings.threads);
  if (group.assignment().backend.side() == Side::Device) digest.add(std::string("device"));
  digest.add(to_text(subgraph.program, {.elide_constants = true, .origins = false}));
  for (const Dim& symbol : subgraph.symbols) digest.add(symbol->bounds.min, symbol->typical, symbol->bounds.max);
  for (const auto& node : subgraph.program.body().nodes) {
    if (!bridges::is_constant(*node)) continue;
    const Tensor& weight = node->output().constant();
    digest.add(runtime::frl::checksum({reinterpret_cast<const char*>(weight.data()), weight.bytes()}));
  }
  return digest.text();
}

Seconds seconds_in(std::string_view record) {
  double seconds = 0;
  const bool is_number = std::from_chars(record.data(), record.data() + record.size(), seconds).ec == std::errc();
  return is_number ? Seconds(seconds) : std::nullopt;
}

class FastestWins {
 public:
  explicit FastestWins(const Options& options) : options_(options) {}

  bridges::Verdict operator()(std::span<const std::shared_ptr<Group>> contenders) {
    Group& first = *contenders.front();
    const std::string key = key_for(first, options_);
    // Native code goes first, as it checks the sizes.
    const Seconds native = remembered(key, [&] { return time_natively(first); });
    if (!native) return {.reason = "its group could not be timed at the typical sizes, which the option shapes sets"};

    const Seconds first_time = engine_time(first, key);
    std::shared_ptr<Group> winner;
    double best = *native;
    for (const std::shared_ptr<Group>& group : contenders) {
      const Seconds time = group.get() == &first ? first_time : rival_time(*group, key);
      if (!time || *time >= best) continue;
      best = *time;
      winner = group;
    }
    if (winner) return {winner};
    if (!first_time) return {.reason = "its group could not be timed, as the engine declined the sample inputs"};
    return {.reason = fmt::format("native code is faster for its group: {:.3g} ms against {:.3g} ms", *native * 1e3,
                                  *first_time * 1e3)};
  }

 private:
  Seconds engine_time(Group& group, const std::string& group_key) {
    const bridges::Assignment& assignment = group.assignment();
    Digest digest;
    digest.add(group_key, assignment.backend.name(), assignment.backend.version(), assignment.settings.options);
    return remembered(digest.text(), [&] { return time_engine(group); });
  }

  /// A rival has not been asked about these nodes. If it refuses or fails, it can say so in its own turn.
  Seconds rival_time(Group& group, const std::string& group_key) try {
    return engine_time(group, group_key);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::Cancelled) throw;
    return std::nullopt;
  }

  Seconds remembered(const std::string& key, FunctionRef<Seconds()> measure) {
    if (const auto known = times_.find(key); known != times_.end()) return known->second;
    const std::string name = "seconds " + key;
    const std::unique_ptr<cache::CacheFolder> folder = open_cache(options_);
    if (const std::optional<std::string> record = folder ? folder->read_record(name) : std::nullopt)
      return seconds_in(*record);
    const Seconds seconds = measure();
    if (folder) folder->write_record(name, seconds ? fmt::to_string(*seconds) : "unknown");
    return times_[key] = seconds;
  }

  const Options& options_;
  std::map<std::string, Seconds> times_;
};

}  // namespace

bridges::Judge fastest_wins(const Options& options) { return FastestWins(options); }

}  // namespace ferrule::driver
