#include "cli/model_flags.h"

#include <algorithm>
#include <array>
#include <cstdio>

#include "arguments/option_text.h"
#include "cli/commands.h"
#include "cli/inputs.h"
#include "cli/output.h"
#include "driver/source_files.h"
#include "driver/this_gpu.h"
#include "tuning/tuning.h"

namespace ferrule::cli {
namespace {

namespace fs = std::filesystem;

constexpr auto options_that_read =
    std::to_array<std::string_view>({"--input", "--expected", "--samples", "--kernels", "--plugins"});

/// An ONNX test folder holds model.onnx beside its data sets.
fs::path model_file(const fs::path& path) {
  std::error_code ignored;
  return !path.empty() && fs::exists(path / "model.onnx", ignored) ? path / "model.onnx" : path;
}

}  // namespace

void declare_options(Command& command, const std::function<void(const OptionSpelling&, const std::string&)>& set) {
  for (const OptionSpelling& option : option_spellings()) {
    std::string flag = "--" + option.name;
    std::ranges::replace(flag, '_', '-');
    const auto set_this = [&option, set](const std::string& text) { set(option, text); };
    if (option.placeholder.empty()) {
      command.flag(flag, [set_this] { set_this("true"); }, option.help);
    } else {
      command.option(flag, option.placeholder, set_this, option.help);
    }
  }
}

void declare_plugins(Command& command) {
  command.option("--plugins", "FILE", load_plugin, "A shared library or Python module to load first; may be repeated");
}

void keep_one_target(driver::Options& options) {
  driver::add_target_of_this_gpu(options);
  if (options.target.find(',') == std::string::npos) return;
  const std::vector<Target> targets = driver::targets_of(options);
  options.target = targets[std::ranges::any_of(targets, can_run) ? best_runnable(targets) : 0].name;
}

const ModelSource& ModelFlags::source() const {
  if (!source_) source_ = driver::source_from_file(model_file(path));
  return *source_;
}

void ModelFlags::reading(FunctionRef<void()> work) const { driver::read_source(source(), work); }

void ModelFlags::choose_precision() { options = tuning::with_chosen_precision(source(), std::move(options)); }

driver::Model ModelFlags::load() const { return {source(), tuning::with_chosen_precision(source(), options)}; }

void ModelFlags::refuse_overwriting(const fs::path& output) const {
  driver::refuse_overwriting(source(), options, output);
  for (const std::vector<std::string>& option : command_->options_used()) {
    if (std::ranges::count(options_that_read, option.front()) == 0) continue;
    if (std::error_code ignored; !fs::equivalent(file_named_by(option.back()), output, ignored)) continue;
    throw input_error("\"{}\" is read for {}", output.native(), option.front()).with_help("write to another file");
  }
}

void ModelFlags::declare(Command& command) {
  command_ = command;
  command.positional(
      "MODEL", path,
      "An ONNX file or test folder, a .pt2 file, a Paddle model's file or folder, a .frl file, or program text");
  declare_options(command,
                  [this](const OptionSpelling& option, const std::string& text) { option.set(options, text); });
  options.progress = [](const std::string& line) { std::fprintf(stderr, "precision: %s\n", printable(line).c_str()); };
}

}  // namespace ferrule::cli
