#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ffi/any.h"
#include "importers/source.h"

namespace ferrule::driver {

/// The text of a kernel script, with the name that errors call it by.
struct KernelFile {
  std::string name;
  std::string text;
};

struct PrecisionChoice;

using NamedInputs = std::map<std::string, ffi::Any>;

/// The options of `load`, which docs/python.md describes.
struct Options {
  /// By input name. An axis with no range stays as the model declares it.
  std::map<std::string, std::vector<std::optional<SizeRange>>> shapes;
  /// The values to return in place of the model's outputs.
  std::optional<std::vector<std::string>> fetch;
  std::string target = "host";
  /// An empty list asks for the plain reference pipeline.
  std::optional<std::vector<std::string>> passes;
  std::vector<std::string> disable_passes;
  std::optional<int> threads;
  bool recompile = true;
  std::optional<int64_t> seed;
  std::vector<KernelFile> kernels;

  std::string precision = "float32";
  /// Operator types and node names that a lower precision leaves alone.
  std::vector<std::string> keep_float32;
  /// What precision "auto" measures with, and the output error that it may cause.
  std::vector<NamedInputs> samples;
  std::optional<double> tolerance;
  /// Gets each line that its search has for the user.
  std::function<void(const std::string&)> progress;
  /// What it found, which `with_chosen_precision` fills in.
  std::shared_ptr<const PrecisionChoice> choice;

  /// In order of preference.
  std::vector<std::string> backends;
  int min_subgraph_size = 3;
  /// Operator types and node names that no backend is offered.
  std::vector<std::string> keep_native;
  /// Whether a fallback to native code is an error.
  bool strict = false;
  /// By backend, and then by the name that it gives each.
  std::map<std::string, std::map<std::string, std::string>> backend_options;

  bool cache = true;
  std::string cache_folder;             ///< Empty for the usual one.
  std::optional<int64_t> memory_limit;  ///< In bytes.
  /// Whether the weights of a .frl file or of an entry of the cache are mapped instead of copied.
  bool map_weights = false;
};

/// Throws an input error for what is wrong whatever the model.
void check(const Options& options);

}  // namespace ferrule::driver
