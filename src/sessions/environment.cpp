#include "sessions/environment.h"

#include <cstdlib>
#include <filesystem>

#include "base/error.h"
#include "base/lists.h"
#include "os/shared_library.h"

namespace ferrule::sessions {
namespace {

namespace fs = std::filesystem;

/// It has a line "NAME=VALUE" for each option.
constexpr const char* options_variable = "FERRULE_SESSION_OPTIONS";
constexpr const char* verbose_variable = "FERRULE_VERBOSE";

std::string variable(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  return value == nullptr ? "" : value;
}

/// The variable's list, with `item` first.
std::string prepended(const std::string& item, const char* name) {
  const std::string list = variable(name);
  if (list == item || list.starts_with(item + ":")) return list;
  return list.empty() ? item : item + ":" + list;
}

/// A file or folder that is installed beside the command.
fs::path installed(const char* name) {
  const fs::path path = binary_folder() / name;
  std::error_code failure;
  const fs::path resolved = fs::canonical(path, failure);
  if (failure) throw resource_error("\"{}\" is missing", path.native()).with_help("install Ferrule again");
  if (resolved.native().find(':') == std::string::npos) return resolved;
  throw unsupported_error("Ferrule is installed in \"{}\", and a search path cannot hold a colon", path.native());
}

}  // namespace

std::map<std::string, std::string> environment_for(const OptionTexts& options, bool is_verbose) {
  const fs::path library = installed("libferrule_onnxruntime.so");
  const fs::path startup = installed("_startup");
  std::map<std::string, std::string> variables = {
      {"PYTHONPATH", prepended(startup, "PYTHONPATH")},
      // The preloaded library puts this back on a PYTHONPATH that has lost it.
      {"FERRULE_STARTUP", startup},
      {"LD_PRELOAD", prepended(library, "LD_PRELOAD")},
      // onnxruntime-genai and Rust's `ort` open the library that these name.
      {"ORT_LIB_PATH", library},
      {"ORT_DYLIB_PATH", library},
      // The address sanitizer would refuse to come after a preloaded library, though this one leaves malloc alone.
      {"ASAN_OPTIONS", prepended("verify_asan_link_order=0", "ASAN_OPTIONS")},
  };
  // A space ends an item of LD_PRELOAD, and not one of LD_LIBRARY_PATH.
  if (library.native().find(' ') != std::string::npos) {
    variables["LD_PRELOAD"] = prepended(library.filename(), "LD_PRELOAD");
    variables["LD_LIBRARY_PATH"] = prepended(library.parent_path(), "LD_LIBRARY_PATH");
  }
  std::string lines = variable(options_variable);
  for (const auto& [name, text] : options) {
    if (text.find('\n') != std::string::npos) throw input_error("the option {} cannot hold a line break", name);
    lines += fmt::format("{}{}={}", lines.empty() ? "" : "\n", name, text);
  }
  if (!lines.empty()) variables[options_variable] = lines;
  if (is_verbose) variables[verbose_variable] = "1";
  return variables;
}

OptionTexts inherited_options() {
  OptionTexts options;
  for (const std::string& line : split(variable(options_variable), '\n')) {
    const size_t equals = line.find('=');
    if (equals == std::string::npos) throw input_error("{} has \"{}\", not NAME=VALUE", options_variable, line);
    options.emplace_back(line.substr(0, equals), line.substr(equals + 1));
  }
  return options;
}

bool is_verbose() { return variable(verbose_variable) == "1"; }

}  // namespace ferrule::sessions
