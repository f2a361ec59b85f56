#include "cli/model_flags.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <climits>
#include <cstdio>

#include "base/lists.h"
#include "cli/commands.h"
#include "cli/inputs.h"
#include "cli/output.h"
#include "driver/builtins.h"
#include "driver/source_files.h"
#include "tuning/tuning.h"

namespace ferrule::cli {
namespace {

namespace fs = std::filesystem;
using namespace driver::kinds;

constexpr auto options_that_read =
    std::to_array<std::string_view>({"--input", "--expected", "--samples", "--kernels", "--plugins"});

/// An ONNX test folder holds model.onnx beside its data sets.
fs::path model_file(const fs::path& path) {
  std::error_code ignored;
  return !path.empty() && fs::exists(path / "model.onnx", ignored) ? path / "model.onnx" : path;
}

std::optional<SizeRange> parse_range(const std::string& text) {
  if (text == "?") return std::nullopt;
  std::vector<int64_t> sizes;
  for (const std::string& part : split(text, ':')) sizes.push_back(parse_integer(part));
  if (sizes.empty() || sizes.size() > 3) {
    throw UsageError("expected SIZE, MIN:MAX, MIN:TYPICAL:MAX or ? for an axis, got \"" + text + "\"");
  }
  return SizeRange{sizes.front(), sizes.back(), sizes.size() == 3 ? std::optional(sizes[1]) : std::nullopt};
}

void add_shapes(Shapes::Type& shapes, const std::string& text) {
  for (const std::string& entry : split(text, ',')) {
    const size_t equals = entry.rfind('=');
    if (equals == std::string::npos) throw UsageError("expected a form like x=1x3x224x224, got \"" + entry + "\"");
    std::vector<std::optional<SizeRange>> shape;
    for (const std::string& axis : split(entry.substr(equals + 1), 'x')) shape.push_back(parse_range(axis));
    shapes[entry.substr(0, equals)] = std::move(shape);
  }
}

void add_names(std::vector<std::string>& names, const std::string& text) {
  for (std::string& name : split(text, ',')) names.push_back(std::move(name));
}

std::vector<std::string>& started(std::optional<std::vector<std::string>>& names) {
  return names ? *names : names.emplace();
}

bool parse_boolean(const std::string& text) {
  if (text != "true" && text != "false") throw UsageError("expected true or false, got \"" + text + "\"");
  return text == "true";
}

int parse_count(const std::string& text) {
  return static_cast<int>(std::min<int64_t>(parse_integer(text, 1), INT_MAX));
}

/// "1048576", "1024K" or "1M".
int64_t parse_bytes(const std::string& text) {
  const size_t unit = text.empty() ? text.npos : std::string_view("KMGT").find(text.back());
  if (unit == text.npos) return parse_integer(text, 1);
  const size_t shift = 10 * (unit + 1);
  return std::min(parse_integer(text.substr(0, text.size() - 1), 1), INT64_MAX >> shift) << shift;
}

double parse_real(const std::string& text) {
  double value = 0;
  const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (failure != std::errc() || end != text.data() + text.size()) {
    throw UsageError("expected a number, got \"" + text + "\"");
  }
  return value;
}

driver::NamedInputs read_sample(const std::string& argument) {
  const NamedTensors tensors = read_arrays({argument});
  return {tensors.begin(), tensors.end()};
}

void add_backend_option(BackendOptions::Type& options, const std::string& text) {
  const size_t dot = text.find('.');
  const size_t equals = text.find('=');
  if (equals == text.npos || dot > equals) {
    throw UsageError("expected a form like openvino.device=GPU, got \"" + text + "\"");
  }
  options[text.substr(0, dot)][text.substr(dot + 1, equals - dot - 1)] = text.substr(equals + 1);
}

/// Declares the flag of one option, as its kind spells values on a command line.
class FlagDeclarer {
 public:
  FlagDeclarer(Command& command, driver::Options& options, const driver::OptionRow& row)
      : command_(command), options_(options), flag_("--" + std::string(row.name)), help_(row.help) {
    std::ranges::replace(flag_, '_', '-');
  }

  void declare(Flag, bool& value) {
    // One that is on by default needs a value to turn it off.
    value ? parsed("true|false", value, parse_boolean) : command_.flag(flag_, value, help_);
  }
  void declare(Count, int& value) { parsed("N", value, parse_count); }
  void declare(OptionalCount, std::optional<int>& value) { parsed("N", value, parse_count); }
  void declare(Integer, std::optional<int64_t>& value) {
    parsed("N", value, [](Word text) { return parse_integer(text); });
  }
  void declare(Bytes, std::optional<int64_t>& value) { parsed("N[K|M|G|T]", value, parse_bytes); }
  void declare(Real, std::optional<double>& value) { parsed("X", value, parse_real); }
  void declare(Text, std::string& value) { parsed("NAME", value, std::identity()); }
  void declare(PrecisionName, Precision& value) { parsed("float32|tf32|float16|bf16|auto", value, precision_named); }
  void declare(Names, Names::Type& value) {
    option("A,B", [&](Word text) { add_names(value, text); });
  }
  void declare(PassNames, PassNames::Type& value) {
    option("A,B", [&](Word text) { add_names(started(value), text); });
  }
  void declare(ValueNames, ValueNames::Type& value) {
    repeated("NAME", [&](Word text) { started(value).push_back(text); });
  }
  void declare(Shapes, Shapes::Type& value) {
    help_ += ", as SIZE, MIN:MAX, MIN:TYPICAL:MAX or ?";
    option("NAME=AxB", [&](Word text) { add_shapes(value, text); });
  }
  void declare(Samples, Samples::Type& value) {
    repeated("FILE.npz", [&](Word text) { value.push_back(read_sample(text)); });
  }
  void declare(Kernels, Kernels::Type& value) {
    repeated("FILE", [&](Word text) { value.push_back(plugin_api::read_kernel_file(text)); });
  }
  void declare(BackendOptions, BackendOptions::Type& value) {
    repeated("BACKEND.NAME=VALUE", [&](Word text) { add_backend_option(value, text); });
  }
  void declare(Plugins, std::monostate) { declare_plugins(command_); }
  void declare(CacheSwitch, bool& value) {
    option("true|false|FOLDER", [&, &folder = options_.cache_folder](Word text) {
      value = text != "false";
      folder = text == "true" || text == "false" ? "" : text;
    });
  }
  void declare(CacheLocation, const std::string&) {}

 private:
  using Word = const std::string&;

  void option(Word placeholder, Command::Setter set) { command_.option(flag_, placeholder, std::move(set), help_); }
  void repeated(Word placeholder, Command::Setter set) {
    command_.option(flag_, placeholder, std::move(set), help_ + "; may be repeated");
  }
  void parsed(Word placeholder, auto& value, auto parse) {
    option(placeholder, [&value, parse](Word text) { value = parse(text); });
  }

  Command& command_;
  driver::Options& options_;
  std::string flag_;
  std::string help_;
};

}  // namespace

void declare_plugins(Command& command) {
  const auto load = [](const std::string& name) { driver::registry().get("plugin.load").call(name); };
  command.option("--plugins", "FILE", load, "A shared library or Python module to load first; may be repeated");
}

void keep_one_target(driver::Options& options) {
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
  command.positional("MODEL", path,
                     "An ONNX file or test folder, a Paddle model's file or folder, a .frl file, or program text");
  for_each_option(options, [&](const driver::OptionRow& row, auto kind, auto& value) {
    FlagDeclarer(command, options, row).declare(kind, value);
  });
  options.progress = [](const std::string& line) { std::fprintf(stderr, "precision: %s\n", printable(line).c_str()); };
}

}  // namespace ferrule::cli
