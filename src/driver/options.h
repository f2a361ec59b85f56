#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "importers/source.h"

namespace ferrule::driver {

/// The text of a kernel script, with the name that errors call it by.
struct KernelFile {
  std::string name;
  std::string text;
};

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
};

/// Throws an input error for what is wrong whatever the model.
void check(const Options& options);

}  // namespace ferrule::driver
