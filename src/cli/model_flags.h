#pragma once

#include <string>

#include "arguments/option_text.h"
#include "cli/parser.h"
#include "driver/model.h"

namespace ferrule::cli {

/// Adds a flag for each option of `load`. `set` gets each use of one.
void declare_options(Command& command, const std::function<void(const OptionSpelling&, const std::string&)>& set);

/// The model's path, and a flag for each option of `load`.
class ModelFlags {
 public:
  std::string path;
  driver::Options options;

  void declare(Command& command);
  /// It is opened by the first call.
  const ModelSource& source() const;
  /// For a command that reads the source itself, not through `load`: see `driver::read_source`.
  void reading(FunctionRef<void()> work) const;
  /// For a command that compiles more than once, or not through `load`: settles precision "auto" now.
  void choose_precision();
  driver::Model load() const;
  /// Throws if `output` is a file that the command reads. Files of weights are known once the model has been loaded.
  void refuse_overwriting(const std::filesystem::path& output) const;

 private:
  std::optional<Command> command_;
  mutable std::optional<ModelSource> source_;
};

/// For a command that looks at one build. Of several targets it keeps the one that a load would run, or else the first.
void keep_one_target(driver::Options& options);

}  // namespace ferrule::cli
