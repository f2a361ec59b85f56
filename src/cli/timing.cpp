#include "cli/timing.h"

#include <algorithm>
#include <cmath>

namespace ferrule::cli {
namespace {

constexpr double default_seconds = 1;
constexpr int64_t fewest_default_runs = 5;
constexpr int64_t most_default_runs = 10'000;

}  // namespace

void TimingFlags::declare(Command& command) {
  command.option(
      "--runs", "N", [this](const std::string& text) { runs = parse_integer(text, 1); },
      "How many runs to time; by default, as many as take a second");
  command.flag("--json", json, "Print the figures as JSON");
}

void TimingFlags::repeat(FunctionRef<void()> once) const {
  const Stopwatch clock;
  for (int64_t done = 0; done < runs.value_or(most_default_runs); ++done) {
    if (!runs && done >= fewest_default_runs && clock.seconds() > default_seconds) return;
    once();
  }
}

}  // namespace ferrule::cli
