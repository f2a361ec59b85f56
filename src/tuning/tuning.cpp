#include "tuning/tuning.h"

#include <algorithm>

#include "cache/digest.h"
#include "cache/keys.h"
#include "driver/builtins.h"
#include "driver/caching_compiler.h"
#include "driver/precision.h"
#include "driver/source_files.h"
#include "tuning/search.h"

namespace ferrule::tuning {
namespace {

constexpr double default_tolerance = 0.01;

PrecisionChoice find_choice(const ModelSource& source, const Options& options) {
  // This comes first, since only an import shows which files the model has.
  Testbed testbed(source, options);
  driver::require_known(options.keep_float32, testbed.program(0).info());
  const std::optional<std::string> extensions = driver::extensions_digest();
  const std::unique_ptr<cache::CacheFolder> folder = open_cache(options);
  if (!folder || !extensions || source.files->has_missed_one()) return search_for_precision(testbed, options);

  const std::string name =
      cache::Digest()
          .add("precision", cache::source_digest(source), options_digest(options), threads_of(options), extensions)
          .text();
  if (std::optional<PrecisionChoice> kept = precision::choice_from(folder->read_record(name).value_or(""))) {
    if (options.progress) options.progress("the disk cache has the choice for these samples");
    return std::move(*kept);
  }
  PrecisionChoice choice = search_for_precision(testbed, options);
  folder->write_record(name, record_of(choice));
  return choice;
}

}  // namespace

Options with_chosen_precision(const ModelSource& source, Options options) {
  if (options.precision != Precision::Auto || options.choice || driver::is_precompiled(source)) return options;
  check(options);
  options.tolerance = options.tolerance.value_or(default_tolerance);
  options.choice =
      std::make_shared<const PrecisionChoice>(driver::reading(source, [&] { return find_choice(source, options); }));
  if (options.progress) std::ranges::for_each(summary_of(*options.choice), options.progress);
  options.samples.clear();
  options.tolerance.reset();
  options.progress = nullptr;
  return options;
}

}  // namespace ferrule::tuning
