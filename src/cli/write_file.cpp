#include "cli/write_file.h"

#include <fstream>

#include "base/error.h"
#include "os/atomic_file.h"

namespace ferrule::cli {

void write_file(const std::filesystem::path& path, std::string_view contents) {
  if (std::error_code ignored; std::filesystem::is_other(path, ignored)) {
    if (std::ofstream(path) << contents << std::flush) return;
    throw resource_error("cannot write \"{}\": {}", path.native(), system_failure());
  }
  AtomicFile file(path);
  file.append(contents);
  file.finish(/*is_durable=*/false);
}

}  // namespace ferrule::cli
