#pragma once

#include "cli/inspect/inspection.h"

/// The three forms in which `inspect` tells what it has found.
namespace ferrule::cli {

/// How long each box took in a run, or why that is not known.
struct BoxTimes {
  std::vector<double> seconds;
  std::string obstacle;
};

/// The totals that every form shows.
struct Totals {
  std::vector<std::pair<std::string, int64_t>> operators;  ///< The commonest first.
  Inspection::Weights weights;
  // Of a model that compiles.
  int64_t flops = 0;
  int64_t packed_bytes = 0;
  int64_t output_bytes = 0;
};
Totals totals_of(const Inspection& inspection);

void print_as_text(const Inspection& inspection);
void print_as_json(const Inspection& inspection);
/// One page that needs no other file.
std::string as_page(const Inspection& inspection, const std::string& title, const BoxTimes& times);

}  // namespace ferrule::cli
