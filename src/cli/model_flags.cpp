#include "cli/model_flags.h"

#include <algorithm>
#include <climits>

#include "driver/kernels.h"

#include "cli/commands.h"
#include "driver/builtins.h"

namespace ferrule::cli {
namespace {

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

}  // namespace

void declare_plugins(Command& command) {
  const auto load = [](const std::string& name) { driver::registry().get("plugin.load").call(name); };
  command.option("--plugins", "FILE", load, "A shared library or Python module to load first; may be repeated");
}

void ModelFlags::declare(Command& command) {
  using Text = const std::string&;
  command.positional("MODEL", path, "An ONNX file, a Paddle model's file or folder, or program text");
  command.option(
      "--shapes", "NAME=AxB", [this](Text text) { add_shapes(options, text); },
      "Constrain an input; each axis is SIZE, MIN:MAX, MIN:TYPICAL:MAX or ?");
  command.option(
      "--fetch", "NAME", [this](Text text) { started(options.fetch).push_back(text); },
      "A value to return in place of the model's outputs; may be repeated");
  command.option("--target", "CPU", [this](Text text) { options.target = text; }, "The CPU to generate code for");
  command.option(
      "--passes", "A,B", [this](Text text) { add_names(started(options.passes), text); },
      "The passes to run; \"\" gives the plain reference pipeline");
  command.option(
      "--disable-passes", "A,B", [this](Text text) { add_names(options.disable_passes, text); }, "Passes to leave out");
  declare_plugins(command);
  command.option(
      "--kernels", "FILE", [this](Text text) { options.kernels.push_back(driver::read_kernel_file(text)); },
      "A kernel script with custom operators; may be repeated");
  command.option(
      "--threads", "N", [this](Text text) { options.threads = std::min<int64_t>(parse_integer(text, 1), INT_MAX); },
      "The most threads to use");
  command.option(
      "--recompile", "true|false",
      [this](Text text) {
        if (text != "true" && text != "false") throw UsageError("expected true or false, got \"" + text + "\"");
        options.recompile = text == "true";
      },
      "Whether inputs that break an assumption may cause another compile");
  command.option(
      "--seed", "N", [this](Text text) { options.seed = parse_integer(text); },
      "For random operators and sample inputs");
}

}  // namespace ferrule::cli
