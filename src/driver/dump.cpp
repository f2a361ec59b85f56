#include "driver/dump.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>

#include "base/descriptor.h"
#include "base/error.h"

namespace ferrule::driver {

Dump::Dump(std::filesystem::path folder) : folder_(std::move(folder)) {
  const char* variable = std::getenv("FERRULE_DUMP");
  if (folder_.empty() && variable != nullptr) folder_ = variable;
}

void Dump::write(std::string_view stage, std::string_view extension, std::string_view text) {
  std::string name = fmt::format("{:02}-{}.{}", count_++, stage, extension);
  std::ranges::replace(name, '/', '_');  // A pass may have any name.
  std::error_code ignored;               // Without the folder, writing fails.
  std::filesystem::create_directories(folder_, ignored);
  if (!(std::ofstream(folder_ / name) << text << std::flush)) {
    throw resource_error("cannot write \"{}\": {}", (folder_ / name).native(), system_failure());
  }
}

}  // namespace ferrule::driver
