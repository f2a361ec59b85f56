#include "driver/dump.h"

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <fstream>

#include "base/error.h"
#include "graph/text/text.h"
#include "os/descriptor.h"

namespace ferrule::driver {

Dump::Dump(std::filesystem::path folder) : folder_(std::move(folder)) {
  const char* variable = std::getenv("FERRULE_DUMP");
  if (folder_.empty() && variable != nullptr) folder_ = variable;
}

Dump Dump::none() {
  Dump dump;
  dump.folder_.clear();
  return dump;
}

void Dump::refuse_overwriting(const std::filesystem::path& source) const {
  std::error_code ignored;
  if (!*this) return;
  const std::filesystem::path file = std::filesystem::canonical(source, ignored);
  const std::string name = file.filename();
  const size_t digits = name.find_first_not_of("0123456789");
  const bool is_named_as_stage = digits >= 2 && digits < name.size() && name[digits] == '-' && name.ends_with(".py");
  if (!is_named_as_stage || !std::filesystem::equivalent(file.parent_path(), folder_, ignored)) return;
  throw input_error("the dump could overwrite \"{}\", which is the model itself", source.native())
      .with_help("dump to another folder");
}

void Dump::write(std::string_view stage, const Program& program) {
  if (*this) write(stage, "py", to_text(program, {.elide_constants = true}));
}

void Dump::write(std::string_view stage, std::string_view extension, std::string_view text) {
  // A pass may have any name.
  constexpr size_t most_characters = 100;
  std::string word(stage.substr(0, most_characters));
  std::ranges::replace_if(word, [](unsigned char c) { return c > 'z' || (std::isalnum(c) == 0 && c != '-'); }, '_');
  const std::string name = fmt::format("{:02}-{}.{}", count_++, word, extension);
  std::error_code ignored;  // Without the folder, writing fails.
  std::filesystem::create_directories(folder_, ignored);
  if (!(std::ofstream(folder_ / name) << text << std::flush)) {
    throw resource_error("cannot write \"{}\": {}", (folder_ / name).native(), system_failure());
  }
}

}  // namespace ferrule::driver
