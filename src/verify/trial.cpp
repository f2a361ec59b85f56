#include "verify/trial.h"

#include <algorithm>

#include "base/lists.h"
#include "driver/compiler.h"
#include "driver/interface.h"
#include "driver/pass_table.h"
#include "driver/pipeline.h"
#include "graph/rewrite.h"

namespace ferrule::verify {
namespace {

/// It is part of what a half-precision program means, so the reference has it unless the user has turned it off.
constexpr const char* carry_pass = "carry-float32";

bool carries_float32(const Options& options) { return std::ranges::count(options.disable_passes, carry_pass) == 0; }

bool serves_its_inputs(const Trial& trial) {
  return trial.model.program &&
         runtime::first_broken(driver::guards_of(trial.model, trial.ports), trial.inputs) == nullptr;
}

}  // namespace

Trial Trial::with(Program other) const {
  Trial trial = *this;
  trial.model.program = std::move(other);
  return trial;
}

Trial import_trial(const ModelSource& source, const Options& options, InputMaker make_inputs) {
  check(options);
  Trial trial{.model = import_model(source, options)};
  trial.ports = input_ports(trial.model, options);
  trial.inputs = make_inputs(trial.ports);
  runtime::conform_inputs(trial.ports, trial.inputs);
  if (!serves_its_inputs(trial)) trial.model = import_variant(source, options, trial.ports, trial.inputs);
  return trial.with(options.fetch ? with_outputs(trial.program(), *options.fetch) : rewrite(trial.program(), {}));
}

std::unique_ptr<runtime::Executable> build(const Trial& trial, const Options& options) {
  require_runnable(options);
  Options for_these_outputs = options;
  for_these_outputs.fetch.reset();
  const int threads = threads_of(options);
  return std::make_unique<runtime::Executable>(compile(trial.model, trial.ports, for_these_outputs, threads),
                                               runtime::Settings(threads, options.memory_limit));
}

Outputs run(const runtime::Executable& executable, const Trial& trial) {
  std::vector<ffi::Any> inputs = trial.inputs;
  return executable.run(inputs);
}

Options plain_options(const Options& options) {
  Options plain{.target = options.target, .passes = std::vector<std::string>(), .threads = options.threads};
  if (!carries_float32(options)) plain.disable_passes = {carry_pass};
  if (is_listed(chosen_passes(options), driver::skip_padding_name)) plain.padding = options.padding;
  return plain;
}

Outputs run_plainly(const Trial& trial, const Options& options) {
  return run(*build(trial, plain_options(options)), trial);
}

Trial ready_for_taps(const Trial& trial, const Options& options) {
  const Options plain = plain_options(options);
  std::vector<std::string> passes;
  if (carries_float32(options)) passes.emplace_back(carry_pass);
  if (plain.padding == "skip") passes.emplace_back(driver::skip_padding_name);
  driver::Dump dump = driver::Dump::none();
  return passes.empty() ? trial : trial.with(apply_passes(trial.program(), passes, plain, dump));
}

}  // namespace ferrule::verify
