#include "verify/verdict.h"

#include <algorithm>
#include <cmath>

#include "base/lists.h"
#include "base/near_matches.h"
#include "verify/node_copier.h"
#include "verify/tap.h"

namespace ferrule::verify {
namespace {

using Comparisons = std::vector<std::pair<std::string, Comparison>>;

/// Another engine has other approximations, and files may hold few digits. These are the figures of ONNX's own tests.
Tolerance for_expected_outputs(Tolerance tolerance) {
  tolerance.relative = std::max(tolerance.relative, 1e-3);
  tolerance.least_default_absolute = 1e-7;
  return tolerance;
}

Tolerance as_asked(Tolerance tolerance, const CheckOptions& check) {
  tolerance.relative = check.relative_tolerance.value_or(tolerance.relative);
  tolerance.absolute = check.absolute_tolerance;
  if (tolerance.relative == 0) tolerance.least_default_absolute = 0;
  return tolerance;
}

bool all_agree(const Comparisons& comparisons) {
  return std::ranges::all_of(comparisons, [](const auto& entry) { return entry.second.agrees(); });
}

void require_outputs(const std::vector<std::string>& names, const CheckOptions& check) {
  for (const auto& [name, value] : check.expected) {
    if (is_listed(names, name)) continue;
    throw input_error("a value is expected for \"{}\", which is not an output{}", name, did_you_mean(name, names))
        .with_help("to compare a value inside the model, fetch it");
  }
}

Comparisons against_expected(const std::vector<std::string>& names, const Outputs& outputs, const CheckOptions& check,
                             const Tolerance& tolerance) {
  Comparisons comparisons;
  for (size_t i = 0; i < names.size(); ++i) {
    const auto expected = check.expected.find(names[i]);
    if (expected == check.expected.end()) continue;
    comparisons.emplace_back(names[i], compare(outputs[i], expected->second, tolerance));
  }
  return comparisons;
}

Comparisons against_plain(const std::vector<std::string>& names, const Outputs& outputs, const Outputs& plain,
                          const Tolerance& tolerance) {
  Comparisons comparisons;
  for (size_t i = 0; i < outputs.size(); ++i)
    comparisons.emplace_back(names[i], compare(outputs[i], plain[i], tolerance));
  return comparisons;
}

std::unique_ptr<runtime::Executable> build_optimised(const Trial& trial, const Options& options) {
  try {
    return build(trial, options);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::Cancelled) throw;
    const std::optional<std::string> pass = failing_pass(trial, options, error);
    if (!pass) throw;
    throw error.at(fmt::format("in the pass \"{}\"", *pass));
  }
}

/// No outputs if the run fails in a way that the compiler may have caused. Takes out of `options` a `padding` that had
/// no effect.
Outputs run_optimised(const Trial& trial, Options& options, std::string& failure) {
  const std::unique_ptr<runtime::Executable> executable = build_optimised(trial, options);
  // A backend, for one, can keep the padding from being skipped, and the reference must then have no zeros either.
  if (!executable->description().skips_padding) options.padding = Options().padding;
  try {
    return run(*executable, trial);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::Resource) throw;
    failure = error.what();
    return {};
  }
}

double largest_share(const Comparisons& comparisons) {
  double share = 0;
  for (const auto& [name, comparison] : comparisons) share = std::max(share, comparison.share_of_tolerance);
  return share;
}

/// The default tolerance, widened for outputs that take up `share` of it. A deep model can magnify rounding errors a
/// good deal, which is no fault, and must not lead the search astray when there is one.
Tolerance widened(Tolerance tolerance, double share, const Case& whole, const Options& options, Progress progress) {
  constexpr double most_factor = 100;
  // The least error may tip a quantised value to the next step, and the steps add up.
  const double most_relative = tolerance.has_rounded_bytes ? 0.5 : 0.01;
  const double most = std::min(most_factor, std::round(most_relative / tolerance.relative));
  if (most <= 1) return tolerance;
  // No rounding explains more than `most`, so then there is no need to measure.
  double factor = std::min(share / 10, most / 5);
  if (share <= most) {
    progress("the two differ a little; running the plain pipeline with noise, to see what rounding can do");
    factor = share_taken_by_rounding(whole, options, tolerance);
  }
  tolerance.relative *= std::floor(std::clamp(factor, 1.0, most));
  return tolerance;
}

Fault find_fault(const Case& whole, const Options& options, const Symptom& symptom, Progress progress) {
  Case smallest = shrink(whole, options, symptom, progress);
  Culprit culprit = blame(smallest, options, symptom, progress);
  return {std::move(culprit), std::move(smallest.trial), symptom.tolerance};
}

}  // namespace

bool Verdict::agrees() const { return failure.empty() && all_agree(outputs); }

Verdict judge(const Trial& given, const Options& asked, const CheckOptions& check, Progress progress) {
  Options options = asked;
  const Trial trial = given.with(with_fixed_draws(given.program(), options));
  const std::vector<std::string>& names = trial.program().output_names();
  require_outputs(names, check);
  const bool has_expected = !check.expected.empty();
  const Tolerance usual = tolerance_for(trial.program(), options.precision);
  Verdict verdict{.tolerance = as_asked(has_expected ? for_expected_outputs(usual) : usual, check)};

  progress("running the optimised build");
  const Outputs outputs = run_optimised(trial, options, verdict.failure);
  verdict.has_nan_output = std::ranges::any_of(outputs, has_nan);
  if (has_expected && verdict.failure.empty()) {
    verdict.outputs = against_expected(names, outputs, check, verdict.tolerance);
    if (verdict.agrees() && !verdict.has_nan_output) return verdict;
  }

  progress("running the plain pipeline, which is slow on a large model");
  WatchedRun plain = run_plainly_watching_for_nan(trial, options);
  verdict.first_nan = std::move(plain.first_nan);
  if (has_expected && verdict.agrees()) return verdict;

  const Case whole{trial, std::move(plain.outputs)};
  Symptom symptom{as_asked(usual, check), !verdict.failure.empty()};
  Comparisons comparisons = against_plain(names, outputs, whole.reference, symptom.tolerance);
  if (!all_agree(comparisons) && !check.relative_tolerance && !check.absolute_tolerance) {
    symptom.tolerance = widened(usual, largest_share(comparisons), whole, options, progress);
    comparisons = against_plain(names, outputs, whole.reference, symptom.tolerance);
  }
  if (!has_expected) std::tie(verdict.tolerance, verdict.outputs) = std::tie(symptom.tolerance, comparisons);
  if (!symptom.is_failed_run && all_agree(comparisons)) return verdict;

  progress("the two differ; looking for the cause");
  verdict.fault = find_fault(whole, options, symptom, progress);
  return verdict;
}

Verdict judge(std::span<const runtime::Port> ports, const Outputs& outputs, const CheckOptions& check) {
  std::vector<std::string> names;
  Tolerance usual;
  for (const runtime::Port& port : ports) {
    names.push_back(port.name);
    if (is_float(port.dtype)) usual.relative = std::max(usual.relative, tolerance_of_float(port.dtype));
  }
  require_outputs(names, check);
  const Tolerance tolerance = as_asked(for_expected_outputs(usual), check);
  return {.tolerance = tolerance,
          .outputs = against_expected(names, outputs, check, tolerance),
          .has_nan_output = std::ranges::any_of(outputs, has_nan)};
}

}  // namespace ferrule::verify
