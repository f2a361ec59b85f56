#include "tuning/search.h"

#include <algorithm>

#include "driver/precision.h"
#include "tuning/plans.h"

namespace ferrule::tuning {
namespace {

/// The rest of the tolerance is left for inputs that differ from the samples.
constexpr double usable_share = 0.85;
/// A smaller gain may be noise in the timing, and is not worth any error.
constexpr double least_speedup = 1.05;
constexpr double least_further_speedup = 1.02;
/// The bisection ends when the plans that are left differ by less than this share of the time.
constexpr double negligible_share = 0.01;

/// A layer's error in a format, as a multiple of its error in int8.
double relative_error(Format format) {
  switch (format) {
    case Format::BFloat16: return 0.03;
    case Format::Int8With6BitWeights: return 2.5;
    case Format::Int8With5BitWeights: return 6;
    default: return 1;
  }
}

class Search {
 public:
  Search(Testbed& testbed, const Options& options) : testbed_(testbed), options_(options) {
    float32_.tolerance = *options.tolerance;
    float32_.held_aside_samples = std::ranges::count(testbed.samples(), true, &Testbed::Sample::is_held_aside);
    float32_.calibration_samples = std::ssize(testbed.samples()) - float32_.held_aside_samples;
  }

  PrecisionChoice run() {
    say("running the samples in float32");
    testbed_.prepare();
    say("calibrating");
    float32_.layers = calibrate(testbed_);
    if (float32_.layers.empty()) return float32_;
    note_kept_layers();
    time_layers();

    const std::vector<Plan> plans = plans_by_speed(offers_);
    if (plans.size() == 1) return float32_;
    std::optional<Candidate> found = try_plan(plans.front());
    if (!found) {
      weigh_errors();
      found = bisect(plans_by_speed(offers_));
    }
    if (!found) return float32_;

    say("timing the result");
    const std::vector<Times> times = race(testbed_, std::array{&testbed_.float32(), &std::as_const(found->build)});
    found->choice.speedup = times[0].whole / times[1].whole;
    return found->choice.speedup >= least_speedup ? std::move(found->choice) : float32_;
  }

 private:
  struct Candidate {
    PrecisionChoice choice;
    Testbed::Build build;
  };

  void say(const std::string& text) const {
    if (options_.progress) options_.progress(text);
  }

  void note_kept_layers() {
    for (size_t i = 0; i < testbed_.variants(); ++i) {
      const Program& program = testbed_.program(i);
      for (const precision::Layer& layer : precision::layers_of(program)) {
        if (precision::is_kept(layer.product->origin, options_.keep_float32, program.info())) kept_.insert(layer.key);
      }
    }
  }

  bool allows(const LayerChoice& layer, Format format) const {
    return !kept_.contains(layer.key) && (format == Format::BFloat16 || !layer.coding.scales.empty());
  }

  /// Times the model with all that can be in one format, so that a layer is timed among neighbours that pass it bytes.
  void time_layers() {
    offers_.resize(float32_.layers.size());
    const std::vector<Format> formats = precision::lower_formats(testbed_.target());
    std::vector<Testbed::Build> builds(formats.size());
    std::vector<const Testbed::Build*> entrants{&testbed_.float32()};
    for (size_t i = 0; i < formats.size(); ++i) {
      std::vector<LayerChoice> layers = float32_.layers;
      for (LayerChoice& layer : layers) layer.format = allows(layer, formats[i]) ? formats[i] : Format::Float32;
      say(fmt::format("compiling trial {} of {}, in {}", i + 1, formats.size(), name_of(formats[i])));
      builds[i] = testbed_.build(layers);
      entrants.push_back(&builds[i]);
    }
    say("timing each layer");
    const std::vector<Times> times = race(testbed_, entrants);
    float32_seconds_ = times.front().whole;
    for (size_t i = 0; i < offers_.size(); ++i) offers_[i] = offers_for(float32_.layers[i], formats, times);
  }

  /// `times` are those of float32 and then of each format. A format must beat all that are more exact.
  Offers offers_for(const LayerChoice& layer, std::span<const Format> formats, std::span<const Times> times) const {
    const auto seconds_in = [&](const Times& build) {
      // With no names to tell the layers' kernels apart, each gets an equal share of the whole.
      if (times.front().layers.empty()) return build.whole / static_cast<double>(offers_.size());
      const auto found = build.layers.find(layer.key);
      return found == build.layers.end() ? 0 : found->second;
    };
    const double in_float32 = seconds_in(times.front());
    double to_beat = in_float32 / least_speedup;
    Offers offers;
    for (size_t i = 0; i < formats.size(); ++i) {
      const double seconds = seconds_in(times[i + 1]);
      if (!allows(layer, formats[i]) || seconds == 0 || seconds > to_beat) continue;
      offers.push_back({formats[i], in_float32 - seconds, relative_error(formats[i])});
      to_beat = seconds / least_further_speedup;
    }
    return offers;
  }

  void weigh_errors() {
    constexpr size_t layers_between_messages = 10;
    constexpr double least_error = 1e-12;
    std::vector<LayerChoice> layers = float32_.layers;
    for (size_t i = 0; i < layers.size(); ++i) {
      if (offers_[i].empty()) layers[i].coding = {};
    }
    const std::vector<double> errors = sensitivities(testbed_, layers, [&](size_t done) {
      if (done % layers_between_messages == 0)
        say(fmt::format("measuring the error of each layer: {} of {}", done, layers.size()));
    });
    // A layer that could not be measured may be as sensitive as any.
    const double worst = std::ranges::max(errors);
    for (size_t i = 0; i < layers.size(); ++i) {
      const double error = std::max(layers[i].coding.scales.empty() ? worst : errors[i], least_error);
      for (Offer& offer : offers_[i]) offer.error *= error;
    }
  }

  /// The first plan is known to fail, and the last is all float32.
  std::optional<Candidate> bisect(std::span<const Plan> plans) const {
    std::optional<Candidate> best;
    size_t failing = 0;
    size_t passing = plans.size() - 1;
    const auto is_worth_more = [&] {
      const double seconds = float32_seconds_ - plans[passing].seconds_saved;
      return plans[failing].seconds_saved - plans[passing].seconds_saved > negligible_share * seconds;
    };
    while (passing - failing > 1 && is_worth_more()) {
      const size_t middle = (failing + passing) / 2;
      std::optional<Candidate> candidate = try_plan(plans[middle]);
      (candidate ? passing : failing) = middle;
      if (candidate) best = std::move(candidate);
    }
    return best;
  }

  /// Nothing if its error is too large.
  std::optional<Candidate> try_plan(const Plan& plan) const {
    PrecisionChoice choice = float32_;
    for (size_t i = 0; i < plan.formats.size(); ++i) choice.layers[i].format = plan.formats[i];
    Testbed::Build build = testbed_.build(choice.layers);
    for (const Testbed::Sample& sample : testbed_.samples()) {
      (sample.is_held_aside ? choice.held_aside_error : choice.calibration_error) += error_on(build, sample);
    }
    choice.held_aside_error /= static_cast<double>(choice.held_aside_samples);
    choice.calibration_error /= static_cast<double>(choice.calibration_samples);
    const double error = std::max(choice.held_aside_error, choice.calibration_error);
    const size_t lowered = plan.formats.size() - std::ranges::count(plan.formats, Format::Float32);
    say(fmt::format("with {} of {} layers in lower precision, the error is {:.2g}", lowered, plan.formats.size(),
                    error));
    if (error > usable_share * choice.tolerance) return std::nullopt;
    return Candidate{std::move(choice), std::move(build)};
  }

  static double error_on(const Testbed::Build& build, const Testbed::Sample& sample) try {
    return output_error(Testbed::run(build, sample), sample.exact);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::Input) throw;
    return 1;  // Rounding has put an index or a size out of range.
  }

  Testbed& testbed_;
  const Options& options_;
  PrecisionChoice float32_;  ///< The choice that changes nothing, which the others start from.
  std::unordered_set<std::string> kept_;
  std::vector<Offers> offers_;
  double float32_seconds_ = 0;
};

}  // namespace

PrecisionChoice search_for_precision(Testbed& testbed, const Options& options) {
  return Search(testbed, options).run();
}

}  // namespace ferrule::tuning
