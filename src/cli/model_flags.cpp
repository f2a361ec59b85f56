#include "cli/model_flags.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <climits>
#include <cstdio>

#include "cli/commands.h"
#include "cli/inputs.h"
#include "cli/printable.h"
#include "driver/builtins.h"
#include "driver/kernels.h"
#include "driver/source_files.h"
#include "driver/tuning/tuning.h"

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

std::optional<SizeRange> parse_range(const std::string& text) {
  if (text == "?") return std::nullopt;
  std::vector<int64_t> sizes;
  for (const std::string& part : split(text, ':')) sizes.push_back(parse_integer(part));
  if (sizes.empty() || sizes.size() > 3) {
    throw UsageError("expected SIZE, MIN:MAX, MIN:TYPICAL:MAX or ? for an axis, got \"" + text + "\"");
  }
  return SizeRange{sizes.front(), sizes.back(), sizes.size() == 3 ? std::optional(sizes[1]) : std::nullopt};
}

void add_shapes(driver::Options& options, const std::string& text) {
  for (const std::string& entry : split(text, ',')) {
    const size_t equals = entry.rfind('=');
    if (equals == std::string::npos) throw UsageError("expected a form like x=1x3x224x224, got \"" + entry + "\"");
    std::vector<std::optional<SizeRange>> shape;
    for (const std::string& axis : split(entry.substr(equals + 1), 'x')) shape.push_back(parse_range(axis));
    options.shapes[entry.substr(0, equals)] = std::move(shape);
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

void add_backend_option(driver::Options& options, const std::string& text) {
  const size_t dot = text.find('.');
  const size_t equals = text.find('=');
  if (equals == text.npos || dot > equals) {
    throw UsageError("expected a form like openvino.device=GPU, got \"" + text + "\"");
  }
  options.backend_options[text.substr(0, dot)][text.substr(dot + 1, equals - dot - 1)] = text.substr(equals + 1);
}

using Text = const std::string&;

void declare_names(Command& command, const std::string& flag, std::vector<std::string>& names, Text help) {
  command.option(flag, "A,B", [&names](Text text) { add_names(names, text); }, help);
}

void declare_compiling(Command& command, driver::Options& options) {
  command.option(
      "--shapes", "NAME=AxB", [&](Text text) { add_shapes(options, text); },
      "Constrain an input; each axis is SIZE, MIN:MAX, MIN:TYPICAL:MAX or ?");
  command.option(
      "--fetch", "NAME", [&](Text text) { started(options.fetch).push_back(text); },
      "A value to return in place of the model's outputs; may be repeated");
  command.option("--target", "CPU", [&](Text text) { options.target = text; }, "The CPU to generate code for");
  command.option(
      "--passes", "A,B", [&](Text text) { add_names(started(options.passes), text); },
      "The passes to run; \"\" gives the plain reference pipeline");
  declare_names(command, "--disable-passes", options.disable_passes, "Passes to leave out");
  declare_plugins(command);
  command.option(
      "--kernels", "FILE", [&](Text text) { options.kernels.push_back(driver::read_kernel_file(text)); },
      "A kernel script with custom operators; may be repeated");
  command.option(
      "--seed", "N", [&](Text text) { options.seed = parse_integer(text); }, "For random operators and sample inputs");
  command.option(
      "--cache", "true|false|FOLDER",
      [&](Text text) {
        options.cache = text != "false";
        options.cache_folder = text == "true" || text == "false" ? "" : text;
      },
      "Whether to keep compiled models on disk, or where");
}

void declare_precision(Command& command, driver::Options& options) {
  command.option(
      "--precision", "float32|tf32|float16|bf16|auto", [&](Text text) { options.precision = text; },
      "The arithmetic of matrix products and convolutions");
  declare_names(command, "--keep-float32", options.keep_float32, "Operator types and nodes that stay in float32");
  command.option(
      "--samples", "FILE.npz", [&](Text text) { options.samples.push_back(read_sample(text)); },
      "The inputs of one run, for --precision auto to measure with; repeat it for each sample");
  command.option(
      "--tolerance", "X", [&](Text text) { options.tolerance = parse_real(text); },
      "The output error that --precision auto may cause, as one minus the cosine similarity; by default 0.01");
  options.progress = [](Text line) { std::fprintf(stderr, "precision: %s\n", printable(line).c_str()); };
}

void declare_offloading(Command& command, driver::Options& options) {
  declare_names(command, "--backends", options.backends, "Vendor libraries in order of preference, or auto");
  command.option(
      "--min-subgraph-size", "N", [&](Text text) { options.min_subgraph_size = parse_count(text); },
      "The fewest nodes to offload as a group");
  declare_names(command, "--keep-native", options.keep_native, "Operator types and nodes that are never offloaded");
  command.flag("--strict", options.strict, "Make any fallback from a backend an error");
  command.option(
      "--backend-options", "BACKEND.NAME=VALUE", [&](Text text) { add_backend_option(options, text); },
      "An option of a backend; may be repeated");
}

void declare_running(Command& command, driver::Options& options) {
  command.option("--threads", "N", [&](Text text) { options.threads = parse_count(text); }, "The most threads to use");
  command.option(
      "--memory-limit", "BYTES", [&](Text text) { options.memory_limit = parse_bytes(text); },
      "The most memory that runs may hold; K, M, G or T may follow the number");
  command.flag("--map-weights", options.map_weights,
               "Map the weights of a .frl file or cache entry instead of copying them");
  command.option(
      "--recompile", "true|false", [&](Text text) { options.recompile = parse_boolean(text); },
      "Whether inputs that break an assumption may cause another compile");
}

}  // namespace

void declare_plugins(Command& command) {
  const auto load = [](const std::string& name) { driver::registry().get("plugin.load").call(name); };
  command.option("--plugins", "FILE", load, "A shared library or Python module to load first; may be repeated");
}

const ModelSource& ModelFlags::source() const {
  if (!source_) source_ = driver::source_from_file(model_file(path));
  return *source_;
}

void ModelFlags::reading(FunctionRef<void()> work) const { driver::read_source(source(), work); }

void ModelFlags::choose_precision() { options = driver::with_chosen_precision(source(), std::move(options)); }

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
  declare_compiling(command, options);
  declare_precision(command, options);
  declare_offloading(command, options);
  declare_running(command, options);
}

}  // namespace ferrule::cli
