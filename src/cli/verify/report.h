#pragma once

#include <filesystem>

#include "verify/verdict.h"

/// What `verify` prints and writes.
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

/// What `verify` has found.
struct VerifyReport {
  struct Run {
    std::string data_set;  ///< Empty unless the inputs came from a test folder.
    verify::Verdict verdict;
  };

  bool is_against_expected = false;
  bool is_precompiled = false;
  std::vector<Run> runs;  ///< Only the last may disagree.
  std::optional<Reproducer> reproducer;

  const verify::Verdict& last() const { return runs.back().verdict; }
};

void print_as_text(const VerifyReport& report);
void print_as_json(const VerifyReport& report);

}  // namespace ferrule::cli
