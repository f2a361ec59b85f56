#include "driver/offload_auto.h"

#include <fmt/format.h>

#include "bridges/race.h"
#include "driver/cache/records.h"
#include "graph/text/text.h"
#include "loop/simplify.h"
#include "runtime/format/checksum.h"

namespace ferrule::driver {
namespace {

/// The record of a win. Any other is the reason for a loss.
constexpr std::string_view engine_is_faster = "offload";

/// Everything that the outcome of a race depends on, besides the CPU and Ferrule's build.
std::string key_for(const bridges::Group& group, const Options& options) {
  const auto& [backend, settings] = std::tie(group.assignment().backend, group.assignment().settings);
  std::string key;
  const auto add = [&](const auto& part) {
    const std::string text = fmt::to_string(part);
    key += fmt::format("{}:{}\n", text.size(), text);
  };
  const auto add_all = [&](const std::vector<std::string>& parts) {
    add(parts.size());
    for (const std::string& part : parts) add(part);
  };
  add_all({"auto", backend.name(), backend.version(), options.target, options.precision});
  add(settings.threads);
  add(settings.options.size());
  for (const auto& [name, value] : settings.options) add_all({name, value});
  add_all(options.passes.value_or(std::vector<std::string>{"default"}));
  add_all(options.disable_passes);
  add_all(options.keep_float32);

  const bridges::Subgraph& subgraph = group.subgraph();
  add(to_text(subgraph.program, {.elide_constants = true, .origins = false}));
  for (const Dim& symbol : subgraph.symbols)
    add(fmt::format("{} {} {}", symbol->bounds.min, symbol->typical, symbol->bounds.max));
  for (const auto& node : subgraph.program.body().nodes) {
    if (!bridges::is_constant(*node)) continue;
    const Tensor& weight = node->output().constant();
    add(runtime::frl::checksum({reinterpret_cast<const char*>(weight.data()), weight.bytes()}));
  }
  return key;
}

std::string outcome_of(const std::optional<bridges::RaceResult>& times) {
  if (!times) return "its group could not be timed at the typical sizes, which the option shapes sets";
  if (times->engine < times->native) return std::string(engine_is_faster);
  return fmt::format("native code is faster for its group: {:.3g} ms against {:.3g} ms", times->native * 1e3,
                     times->engine * 1e3);
}

}  // namespace

std::optional<std::string> why_native_is_better(bridges::Group& group, const Options& options) {
  const std::string key = key_for(group, options);
  std::optional<std::string> outcome = read_record(options, key);
  if (!outcome) {
    outcome = outcome_of(bridges::race(group));
    write_record(options, key, *outcome);
  }
  return outcome == engine_is_faster ? std::nullopt : outcome;
}

}  // namespace ferrule::driver
