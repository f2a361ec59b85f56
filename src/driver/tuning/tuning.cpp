#include "driver/tuning/tuning.h"

#include <algorithm>

#include "driver/cache/digest.h"
#include "driver/cache/extensions.h"
#include "driver/cache/keys.h"
#include "driver/cache/records.h"
#include "driver/compiler.h"
#include "driver/precision.h"
#include "driver/precompiled.h"
#include "driver/tuning/search.h"

namespace ferrule::driver {
namespace {

constexpr double default_tolerance = 0.01;

void require_measurable(const Options& options) {
  const std::vector<Target> targets = targets_of(options);
  if (targets.size() > 1) {
    throw input_error(R"(precision "auto" chooses for one target, and "{}" lists several)", options.target)
        .with_help("compile once for each");
  }
  if (has_gpu(targets.front())) {
    throw unsupported_error(R"(precision "auto" chooses among CPU kernels, and the target "{}" is a GPU)",
                            options.target)
        .with_help(R"(ask for "tf32", "float16" or "bf16", with the backend "cudnn")");
  }
  if (!can_run(targets.front())) {
    throw unsupported_error(R"(precision "auto" measures the model, and this machine cannot run the target "{}")",
                            options.target)
        .with_help("compile on a machine that can");
  }
  if (std::ranges::any_of(options.backends, [](const std::string& backend) { return backend != "native"; })) {
    throw input_error(R"(precision "auto" chooses among Ferrule's own kernels, so it takes no backends)");
  }
}

PrecisionChoice find_choice(const ModelSource& source, const Options& options) {
  // This comes first, since only an import shows which files the model has.
  Testbed testbed(source, options);
  require_known(options.keep_float32, testbed.program(0).info());
  const std::optional<std::string> extensions = extensions_digest();
  if (!options.cache || !extensions) return search_for_precision(testbed, options);

  const std::string name =
      Digest().add("precision", source_digest(source), options_digest(options), threads_of(options), extensions).text();
  if (std::optional<PrecisionChoice> kept = choice_from(read_record(options, name).value_or(""))) {
    if (options.progress) options.progress("the disk cache has the choice for these samples");
    return std::move(*kept);
  }
  PrecisionChoice choice = search_for_precision(testbed, options);
  write_record(options, name, record_of(choice));
  return choice;
}

}  // namespace

void check_tuning(const Options& options) {
  if (options.precision != automatic_precision) {
    if (options.samples.empty() && !options.tolerance) return;
    throw input_error(R"(samples and tolerance are for precision "auto", and precision is "{}")", options.precision);
  }
  if (options.choice) return;
  if (options.tolerance && !(*options.tolerance > 0 && *options.tolerance < 1)) {
    throw input_error("tolerance must be above 0 and below 1, and is {}", *options.tolerance)
        .with_help("it bounds one minus the cosine similarity to the float32 outputs; 0.01 is usual");
  }
  if (options.samples.size() < 2) {
    throw input_error(R"(precision "auto" needs at least 2 samples, as some are held aside, and has {})",
                      options.samples.size())
        .with_help("give some tens of real inputs: samples=[{...}, ...] in Python, or --samples FILE.npz for each");
  }
  require_measurable(options);
}

Options with_chosen_precision(const ModelSource& source, Options options) {
  if (options.precision != automatic_precision || options.choice || is_precompiled(source)) return options;
  check(options);
  options.tolerance = options.tolerance.value_or(default_tolerance);
  options.choice = std::make_shared<const PrecisionChoice>(find_choice(source, options));
  if (options.progress) std::ranges::for_each(summary_of(*options.choice), options.progress);
  options.samples.clear();
  options.tolerance.reset();
  options.progress = nullptr;
  return options;
}

}  // namespace ferrule::driver
