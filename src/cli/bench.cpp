#include "base/lists.h"
#include "cli/commands.h"
#include "cli/inputs.h"
#include "cli/json.h"
#include "cli/timing.h"

namespace ferrule::cli {
namespace {

struct BenchFlags {
  ModelFlags model;
  InputFlags inputs;
  TimingFlags timing;
};

void bench(const BenchFlags& flags) {
  const GivenInputs given = flags.inputs.read(flags.model);
  const Stopwatch loading;
  const driver::Model model = flags.model.load();
  const double load_ms = loading.seconds() * 1e3;

  std::vector<ffi::Any> inputs = arrange_inputs(model.inputs(), given, flags.model.options);
  const auto time_run = [&] {
    const Stopwatch running;
    model.run(inputs);
    return running.seconds() * 1e3;
  };
  const double first_ms = time_run();
  std::vector<double> times;
  flags.timing.repeat([&] { times.push_back(time_run()); });

  const double least = quantile(times, 0);
  const double median = quantile(times, 0.5);
  const double p90 = quantile(times, 0.9);
  if (flags.timing.json) {
    return print_json({{"threads", model.threads()},
                       {"load_ms", load_ms},
                       {"first_run_ms", first_ms},
                       {"runs", times.size()},
                       {"min_ms", least},
                       {"median_ms", median},
                       {"p90_ms", p90}});
  }
  fmt::print("load       {:.1f} ms\nfirst run  {:.3f} ms\n", load_ms, first_ms);
  fmt::print("median     {:.3f} ms (min {:.3f}, 90th percentile {:.3f}; runs: {}, threads: {})\n", median, least, p90,
             times.size(), model.threads());
}

}  // namespace

void add_bench(Command& program) {
  const auto flags = std::make_shared<BenchFlags>();
  Command command = program.subcommand("bench", "Time loading and running a model");
  flags->inputs.declare(command);
  flags->timing.declare(command);
  flags->model.declare(command);
  command.action([flags] { bench(*flags); });
}

}  // namespace ferrule::cli
