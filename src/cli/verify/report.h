#pragma once

#include "cli/verify/reproducer.h"

namespace ferrule::cli {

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
