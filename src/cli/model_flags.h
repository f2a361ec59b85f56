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
  driver::Model load() const { return {driver::source_from_file(path), options}; }
};

}  // namespace ferrule::cli
