#include "cli/commands.h"
#include "cli/model_flags.h"
#include "cli/timing.h"
#include "driver/compiler.h"
#include "driver/pipeline.h"
#include "graph/text/text.h"

namespace ferrule::cli {
namespace {

struct OptFlags {
  ModelFlags model;
  bool verify = false;
  bool time_passes = false;
  bool elide_constants = false;
  std::string dump_folder;
};

void opt(const OptFlags& flags) {
  const driver::Options& options = flags.model.options;
  const auto report_time = [&](std::string_view stage, double seconds) {
    if (flags.time_passes) fmt::print(stderr, "{:9.2f} ms  {}\n", seconds * 1e3, stage);
  };
  driver::check(options);
  const Stopwatch importing;
  const ImportedModel imported = driver::import_model(flags.model.source(), options);
  report_time("(import)", importing.seconds());
  if (!imported.program) throw input_error("the model has no program until it is run: {}", imported.waiting_for);

  driver::Dump dump(flags.dump_folder);
  dump.refuse_overwriting(flags.model.source().path);
  const Program program = driver::apply_passes(*imported.program, driver::chosen_passes(options), options, dump,
                                               {flags.verify, [&](std::string_view pass, const Program& /*result*/,
                                                                  double seconds) { report_time(pass, seconds); }});
  fmt::print("{}", to_text(program, {.elide_constants = flags.elide_constants}));
}

}  // namespace

void add_opt(Command& program) {
  const auto flags = std::make_shared<OptFlags>();
  Command command = program.subcommand("opt", "Run passes on a model and print the program as text");
  command.flag("--verify", flags->verify, "Check the program after each pass");
  command.flag("--time-passes", flags->time_passes, "Report the time that each pass takes");
  command.flag("--elide-constants", flags->elide_constants, "Leave out large constants; such text cannot be read back");
  command.option(
      "--dump", "FOLDER", [flags](const std::string& folder) { flags->dump_folder = folder; },
      "Write the program after each pass");
  flags->model.declare(command);
  command.action([flags] {
    keep_one_target(flags->model.options);
    flags->model.reading([&] { opt(*flags); });
  });
}

}  // namespace ferrule::cli
