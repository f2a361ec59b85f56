#pragma once

#include <filesystem>

#include "verify/verdict.h"

namespace ferrule::cli {

/// A fault as files, and the shell command that shows it again.
struct Reproducer {
  std::string folder;
  std::string command;
};

/// Writes program.txt and inputs.npz to `folder`, or if it has either, to a new numbered folder inside it.
/// `options_used` are the options of this command, as `Command` gives them.
Reproducer write_reproducer(const verify::Fault& fault, const std::string& folder,
                            const std::vector<std::vector<std::string>>& options_used);

/// Whether `model` is a reproducer that was written for that folder.
bool is_reproducer(const std::filesystem::path& model, const std::filesystem::path& folder);

/// The words as a POSIX shell would have to be given them.
std::string shell_text(std::span<const std::string> words);

}  // namespace ferrule::cli
