#pragma once

#include <string>

#include "cli/parser.h"
#include "driver/model.h"

namespace ferrule::cli {

/// The model's path, and a flag for each option of `load`.
struct ModelFlags {
  std::string path;
  driver::Options options;

  void declare(Command& command);
  /// For a command that compiles more than once, or not through `load`: settles precision "auto" now.
  void choose_precision(const ModelSource& source);
  void choose_precision() { choose_precision(driver::source_from_file(path)); }
  driver::Model load() const { return {driver::source_from_file(path), options}; }
};

}  // namespace ferrule::cli
