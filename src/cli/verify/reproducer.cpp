#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>

#include "arguments/array_files.h"
#include "cli/output.h"
#include "cli/verify/report.h"
#include "graph/text/text.h"
#include "os/descriptor.h"
#include "os/log.h"
#include "os/shared_library.h"

namespace ferrule::cli {
namespace {

namespace fs = std::filesystem;
using arguments::NamedTensors;

constexpr std::string_view program_name = "program.txt";
constexpr std::string_view inputs_name = "inputs.npz";

/// These are about the original's files and names, or their effect is in the reproducer's program already.
constexpr auto options_left_out =
    std::to_array<std::string_view>({"--input", "--expected", "--samples", "--shapes", "--fetch", "--last-position",
                                     "--kv-cache", "--kernels", "--seed", "--rtol", "--reproducer", "--json"});
constexpr auto precision_options = std::to_array<std::string_view>({"--precision", "--keep-float32", "--tolerance"});

bool is_needed(std::string_view option, const verify::Culprit& culprit) {
  // These two are blamed only for what they do in full precision.
  const bool shows_in_float32 = culprit.kind == "pass" || culprit.kind == "kernel";
  if (shows_in_float32 && std::ranges::count(precision_options, option) > 0) return false;
  return std::ranges::count(options_left_out, option) == 0;
}

std::string shell_word(const std::string& word) {
  const auto is_plain = [](unsigned char c) { return std::isalnum(c) != 0 || std::strchr("_-+=.,/:@", c) != nullptr; };
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return word;
  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? R"('\'')" : std::string(1, c);
  return quoted + "'";
}

/// How this process was started, up to the command: "ferrule", or "python -m ferrule", which Python plugins need.
std::vector<std::string> launcher() {
  const std::vector<std::string> words = command_line();
  const auto command = std::ranges::find(words, "verify");
  return command == words.end() ? std::vector<std::string>{"ferrule"} : std::vector(words.begin(), command);
}

NamedTensors inputs_of(const verify::Trial& trial) {
  NamedTensors tensors;
  for (const Value input : trial.program().inputs()) {
    const size_t place = runtime::find_input(trial.ports, input.name());
    if (input.dtype() == DType::Handle) {
      throw unsupported_error("its input is a {}, which no file of arrays can hold", type_text(trial.ports[place]));
    }
    tensors.emplace_back(input.name(), trial.inputs[place].tensor());
  }
  return tensors;
}

/// Makes an empty program.txt where there is no reproducer yet, so that no other process chooses the same place.
fs::path claim_folder(const fs::path& folder) {
  for (int number = 1;; ++number) {
    const fs::path place = number == 1 ? folder : folder / std::to_string(number);
    std::error_code ignored;
    fs::create_directories(place, ignored);
    if (fs::exists(place / inputs_name, ignored) || (number > 1 && fs::is_regular_file(place, ignored))) continue;
    if (std::FILE* file = std::fopen((place / program_name).c_str(), "wx")) {
      std::fclose(file);
      return place;
    }
    if (errno != EEXIST) throw input_error("cannot write to \"{}\": {}", place.native(), system_failure());
  }
}

}  // namespace

bool is_reproducer(const fs::path& model, const fs::path& folder) {
  std::error_code ignored;
  const fs::path numbered = folder / model.parent_path().filename();
  return fs::equivalent(model, folder / program_name, ignored) ||
         fs::equivalent(model, numbered / program_name, ignored);
}

Reproducer write_reproducer(const verify::Fault& fault, const std::string& folder,
                            const std::vector<std::vector<std::string>>& options_used) {
  const NamedTensors inputs = inputs_of(fault.reproducer);
  const fs::path place = claim_folder(folder);
  const fs::path program_path = fs::absolute(place) / program_name;
  const fs::path inputs_path = fs::absolute(place) / inputs_name;
  write_file(program_path, to_text(fault.reproducer.program()));

  std::vector<std::string> words = launcher();
  words.insert(words.end(), {"verify", program_path});
  if (!inputs.empty()) {
    arguments::write_npz(inputs_path, inputs);
    words.insert(words.end(), {"-i", inputs_path});
    // The user's samples do not fit a part of the model, and the choice takes two.
    if (fault.culprit.kind == "precision" && fault.culprit.name == "auto")
      words.insert(words.end(), {"--samples", inputs_path, "--samples", inputs_path});
  }
  // The default follows from the program, and this is another.
  words.insert(words.end(), {"--rtol", fmt::format("{:.12g}", fault.tolerance.relative)});
  for (const std::vector<std::string>& option : options_used) {
    if (is_needed(option.front(), fault.culprit)) words.insert(words.end(), option.begin(), option.end());
  }
  warn(fmt::format("the reproducer in \"{}\" holds some of the model's weights and values made from its inputs",
                   place.native()));
  return {place, shell_text(words)};
}

std::string shell_text(std::span<const std::string> words) {
  std::string text;
  for (const std::string& word : words) text += (text.empty() ? "" : " ") + shell_word(word);
  return text;
}

}  // namespace ferrule::cli
