#include <unistd.h>

#include <fstream>

#include "fuzz.h"
#include "importers/importer.h"

/// The bytes are a program in either format, the word "PDIPARAMS", and its weights.
void parse(std::string_view bytes) {
  constexpr std::string_view separator = "PDIPARAMS";
  const std::string_view program = bytes.substr(0, bytes.find(separator));
  bytes.remove_prefix(std::min(bytes.size(), program.size() + separator.size()));

  // Weights come only from a file.
  std::filesystem::path path = std::filesystem::temp_directory_path() / fmt::format("fuzz-{}.pdiparams", ::getpid());
  std::filesystem::remove(path);  // Writing over a file would wait for the disk.
  std::ofstream(path, std::ios::binary) << bytes;
  ferrule::paddle_importer().read.call(
      ferrule::ModelSource{program, nullptr, path.replace_extension(program.starts_with('{') ? "json" : "pdmodel")},
      ferrule::ImportOptions());
}
