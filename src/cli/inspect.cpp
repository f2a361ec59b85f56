#include "base/lists.h"
#include "cli/commands.h"
#include "cli/inputs.h"
#include "cli/inspect/report.h"
#include "cli/model_flags.h"
#include "cli/output.h"
#include "cli/timing.h"
#include "driver/compiler.h"
#include "driver/interface.h"
#include "driver/source_files.h"
#include "verify/trial.h"

namespace ferrule::cli {
namespace {

constexpr int timed_runs = 5;

struct InspectFlags {
  ModelFlags model;
  InputFlags inputs;
  std::optional<std::string> page_path;
  bool json = false;
};

/// As it would be compiled for the given inputs, with their sizes as the typical ones.
Inspection inspect_for(const ModelSource& source, driver::Options options, const GivenInputs& given) {
  const auto inputs_for = [&](const std::vector<runtime::Port>& ports) {
    return arrange_inputs(ports, given, options);
  };
  verify::Trial trial = verify::import_trial(source, options, inputs_for);
  if (make_typical(options, trial.ports, trial.inputs)) trial = verify::import_trial(source, options, inputs_for);
  return inspect_compiling(trial.model, trial.ports, options);
}

Inspection inspect_unsupported(const ModelSource& source, const driver::Options& options, const Error& error) {
  try {
    return inspect_file(source, options, error.what());
  } catch (const Error&) {
    throw error;  // Not even the file can be read, and the first error says why.
  }
}

Inspection inspect_source(const ModelSource& source, const driver::Options& options, const GivenInputs& given) {
  if (driver::is_precompiled(source)) return inspect_bundle(driver::read_precompiled(source, options));
  driver::check(options);
  try {
    if (given.are_given) return inspect_for(source, options, given);
    const ImportedModel model = driver::import_model(source, options);
    if (model.program) return inspect_compiling(model, driver::input_ports(model, options), options);
    return inspect_file(source, options, model.waiting_for + "\n help: give inputs with -i");
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::Unsupported) throw;
    return inspect_unsupported(source, options, error);
  }
}

std::vector<double> time_boxes(const Inspection& inspection, const driver::Options& options, const GivenInputs& given) {
  std::vector<ffi::Any> inputs = arrange_inputs(inspection.signature.inputs, given, options);
  const runtime::Executable executable(*inspection.artifact, {driver::threads_of(options), options.memory_limit});
  runtime::Profile profile;
  std::vector<std::vector<double>> seconds(executable.description().steps.size());
  for (int run = 0; run < timed_runs; ++run) {
    executable.run(inputs, {.profile = &profile});
    for (std::vector<double>& times : seconds) times.push_back(0);
    for (const runtime::StepCall& call : profile) seconds[call.step].back() += call.seconds();
  }
  // Of so few runs, the quickest is the least disturbed.
  std::vector<double> least;
  for (const Inspection::Box& box : inspection.boxes) least.push_back(quantile(seconds[box.step], 0));
  return least;
}

/// The page is of use without times too, so a model that cannot run is no error.
BoxTimes times_of(const Inspection& inspection, const driver::Options& options, const GivenInputs& given) {
  if (!inspection.artifact) return {};
  try {
    if (!can_run(inspection.artifact->target)) throw unsupported_error("this machine cannot run code for its target");
    return {time_boxes(inspection, options, given)};
  } catch (const Error& error) {
    fmt::print(stderr, "the page has no times: {}\n", printable_lines(error.what()));
    return {.obstacle = error.what()};
  }
}

void inspect(const InspectFlags& flags) {
  const GivenInputs given = flags.inputs.read(flags.model);
  const ModelSource& source = flags.model.source();
  Inspection inspection = inspect_source(source, flags.model.options, given);
  if (flags.page_path) flags.model.refuse_overwriting(*flags.page_path);
  const BoxTimes times = flags.page_path ? times_of(inspection, flags.model.options, given) : BoxTimes();
  if (!times.seconds.empty()) update_placement(inspection);
  flags.json ? print_as_json(inspection) : print_as_text(inspection);
  if (flags.page_path) write_file(*flags.page_path, as_page(inspection, source.path.filename(), times));
}

}  // namespace

void add_inspect(Command& program) {
  const auto flags = std::make_shared<InspectFlags>();
  Command command = program.subcommand("inspect", "Describe a model and what it is compiled to");
  flags->inputs.declare(command);
  command.flag("--json", flags->json, "Print the description as JSON");
  command.option(
      "--html", "FILE.html", [flags](const std::string& path) { flags->page_path = path; },
      "Also run the model, and write a page that shows its kernels as a graph");
  flags->model.declare(command);
  command.action([flags] {
    flags->model.reading([&] {
      flags->model.choose_precision();
      keep_one_target(flags->model.options);
      inspect(*flags);
    });
  });
}

}  // namespace ferrule::cli
