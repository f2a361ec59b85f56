#include <algorithm>
#include <charconv>
#include <cmath>

#include "cli/commands.h"
#include "cli/inputs.h"
#include "cli/model_flags.h"
#include "cli/output.h"
#include "cli/test_data.h"
#include "cli/timing.h"
#include "cli/verify/report.h"
#include "driver/interface.h"
#include "driver/source_files.h"
#include "os/log.h"
#include "precision/choice.h"

namespace ferrule::cli {
namespace {

namespace fs = std::filesystem;
using Ports = std::vector<runtime::Port>;

struct VerifyFlags {
  ModelFlags model;
  InputFlags inputs;
  InputFlags expected;
  verify::CheckOptions check;
  std::string reproducer_folder = "ferrule-reproducer";
  bool json = false;
};

/// Where one run's inputs and expected outputs come from: a data set of a test folder, or else the flags.
struct RunData {
  const VerifyFlags& flags;
  fs::path data_set;

  std::vector<ffi::Any> inputs(const Ports& ports) const {
    return data_set.empty() ? arrange_inputs(ports, flags.inputs.read(flags.model), flags.model.options)
                            : read_data_set_inputs(data_set, ports);
  }
  verify::CheckOptions check(const Ports& outputs) const {
    verify::CheckOptions check = flags.check;
    check.expected = data_set.empty() ? values_of_ports(read_arrays(flags.expected.files), outputs)
                                      : read_data_set_outputs(data_set, outputs);
    if (check.expected.empty() && !flags.expected.files.empty()) throw input_error("--expected holds no arrays");
    return check;
  }
};

std::vector<fs::path> data_sets_for(const VerifyFlags& flags) {
  const std::vector<std::string>& expected = flags.expected.files;
  if (expected.empty()) return flags.inputs.files.empty() ? data_sets_in(flags.model.path) : std::vector<fs::path>();
  if (std::ranges::none_of(expected, is_folder)) return {};
  if (expected.size() > 1 || !flags.inputs.files.empty()) {
    throw input_error("a test folder has the inputs and all the outputs, so it goes with no -i or other --expected");
  }
  std::vector<fs::path> data_sets = data_sets_in(expected.front());
  if (data_sets.empty()) throw input_error("{} has no test_data_set_0 or output_0.pb in it", expected.front());
  return data_sets;
}

verify::Verdict judge_source(const ModelSource& source, const RunData& data) {
  const driver::Options& options = data.flags.model.options;
  const verify::Trial trial =
      verify::import_trial(source, options, [&](const Ports& ports) { return data.inputs(ports); });
  const Stopwatch clock;
  const auto progress = [&](const std::string& stage) {
    fmt::print(stderr, "{:6.1f} s  {}\n", clock.seconds(), printable(stage));
  };
  return verify::judge(trial, options, data.check(driver::output_ports(trial.program(), trial.model.outputs)),
                       progress);
}

/// With nothing to compare, the file is only read: it may be for another CPU, and sample inputs may break its guards.
verify::Verdict judge_precompiled(const ModelSource& source, const RunData& data) {
  if (data.data_set.empty() && data.flags.expected.files.empty() && data.flags.inputs.files.empty()) {
    driver::read_precompiled(source, data.flags.model.options);
    return {};
  }
  const driver::Model model(source, data.flags.model.options);
  const verify::CheckOptions check = data.check(model.outputs());
  std::vector<ffi::Any> inputs = data.inputs(model.inputs());
  return verify::judge(model.outputs(), model.run(inputs), check);
}

/// What precision "auto" was allowed to lose is no fault. One minus the cosine is half the mean square of the relative
/// error, and the worst of many elements lies several deviations out.
void allow_for_chosen_precision(VerifyFlags& flags) {
  constexpr double deviations = 6;
  const auto& choice = flags.model.options.choice;
  if (!choice || flags.check.relative_tolerance) return;
  const double error = std::max(choice->held_aside_error, choice->calibration_error);
  if (error > 0) flags.check.relative_tolerance = deviations * std::sqrt(2 * error);
}

void verify(VerifyFlags& flags, const Command& command) {
  const ModelSource& source = flags.model.source();
  flags.model.choose_precision();
  keep_one_target(flags.model.options);
  allow_for_chosen_precision(flags);
  std::vector<fs::path> data_sets = data_sets_for(flags);
  VerifyReport report{.is_against_expected = !data_sets.empty() || !flags.expected.files.empty(),
                      .is_precompiled = driver::is_precompiled(source)};
  if (data_sets.empty()) data_sets.emplace_back();
  for (const fs::path& data_set : data_sets) {
    const RunData data{flags, data_set};
    report.runs.push_back(
        {data_set, report.is_precompiled ? judge_precompiled(source, data) : judge_source(source, data)});
    if (!report.last().agrees()) break;
  }

  if (const std::optional<verify::Fault>& fault = report.last().fault;
      fault && !is_reproducer(source.path, flags.reproducer_folder)) {
    try {
      report.reproducer = write_reproducer(*fault, flags.reproducer_folder, command.options_used());
    } catch (const Error& error) {
      warn(fmt::format("there is no reproducer: {}", error.what()));
    }
  }
  flags.json ? print_as_json(report) : print_as_text(report);
  if (report.last().agrees()) return;
  std::fflush(stdout);
  throw model_error("the outputs differ from {}",
                    report.is_against_expected ? "those expected" : "the plain pipeline's");
}

double parse_tolerance(const std::string& text) {
  double value = 0;
  const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (failure != std::errc() || end != text.data() + text.size() || !std::isfinite(value) || value < 0) {
    throw UsageError("expected a number from 0 up, got \"" + text + "\"");
  }
  return value;
}

}  // namespace

void add_verify(Command& program) {
  using Text = const std::string&;
  const auto flags = std::make_shared<VerifyFlags>();
  Command command = program.subcommand("verify", "Check a model's outputs, and find the cause of a difference");
  flags->inputs.declare(command);
  command.option(
      "--expected", "NAME=FILE|FILE.npz|FOLDER", [flags](Text text) { flags->expected.files.push_back(text); },
      "Outputs, or an ONNX test folder, to compare with in place of the plain pipeline; may be repeated");
  command.option(
      "--rtol", "X", [flags](Text text) { flags->check.relative_tolerance = parse_tolerance(text); },
      "The relative tolerance; by default it suits the model's arithmetic");
  command.option(
      "--atol", "X", [flags](Text text) { flags->check.absolute_tolerance = parse_tolerance(text); },
      "The absolute tolerance; by default rtol times the output's root mean square");
  command.option(
      "--reproducer", "FOLDER", [flags](Text text) { flags->reproducer_folder = text; },
      "Where to write the reproducer of a difference; by default ferrule-reproducer");
  command.flag("--json", flags->json, "Print the findings as JSON");
  flags->model.declare(command);
  command.action([flags, command] { flags->model.reading([&] { verify(*flags, command); }); });
}

}  // namespace ferrule::cli
