#include "cli/verify/report.h"

#include <fmt/format.h>

#include "cli/json.h"
#include "cli/output.h"

namespace ferrule::cli {
namespace {

using verify::Comparison;
using verify::Verdict;

std::string node_text(const SourceNode& node) { return fmt::format("{} \"{}\"", node.op, node.name); }

std::string nodes_text(std::span<const SourceNode> nodes) {
  constexpr size_t most_shown = 12;
  std::vector<std::string> texts;
  for (const SourceNode& node : nodes.last(std::min(nodes.size(), most_shown))) texts.push_back(node_text(node));
  if (nodes.size() > most_shown) texts.insert(texts.begin(), fmt::format("{} nodes up to", nodes.size() - most_shown));
  return fmt::to_string(fmt::join(texts, ", "));
}

std::string comparison_text(const Comparison& comparison) {
  if (!comparison.agrees()) return "DIFFERS: " + comparison.problem;
  if (comparison.largest_error == 0) return "agrees exactly";
  return fmt::format("agrees: the largest error is {:.3g}, and {:.2g}% of the tolerance is used",
                     comparison.largest_error, 100 * comparison.share_of_tolerance);
}

void print_nan(const Verdict& verdict) {
  if (!verdict.first_nan) {
    if (verdict.has_nan_output) print_line("an output holds NaN");
    return;
  }
  const auto& [node, given_by] = *verdict.first_nan;
  print_line("first NaN: {} {}{}", node_text(node), given_by.empty() ? "makes it" : "has it from " + given_by,
             verdict.has_nan_output ? "" : "; no output holds one");
}

void print_cause(const VerifyReport& report) {
  const std::optional<verify::Fault>& fault = report.last().fault;
  if (!fault) {
    print_line("{}",
               report.is_precompiled
                   ? "to find the cause, verify the model that this file was compiled from"
                   : "the plain pipeline agrees with the optimised build, so no pass, kernel or backend is the cause");
    return;
  }
  const verify::Culprit& culprit = fault->culprit;
  print_line("cause: the {} \"{}\"", culprit.kind, culprit.name);
  if (!culprit.nodes.empty()) print_line("at: {}", nodes_text(culprit.nodes));
  if (!culprit.way_round.empty()) print_line("way round: {}", shell_text(culprit.way_round));
  if (report.reproducer) print_line("reproduce: {}", report.reproducer->command);
}

Json node_json(const SourceNode& node) { return {{"name", node.name}, {"op", node.op}}; }

Json nan_json(const VerifyReport& report) {
  for (const auto& [data_set, verdict] : report.runs) {
    if (!verdict.first_nan) continue;
    Json json = node_json(verdict.first_nan->node);
    json["given_by"] = text_or_null(verdict.first_nan->given_by);
    json["reaches_outputs"] = verdict.has_nan_output;
    return json;
  }
  return nullptr;
}

Json cause_json(const verify::Culprit& culprit) {
  Json nodes = Json::array();
  for (const SourceNode& node : culprit.nodes) nodes.push_back(node_json(node));
  return {{"kind", culprit.kind},
          {"name", culprit.name},
          {"nodes", nodes},
          {"way_round", text_or_null(shell_text(culprit.way_round))}};
}

}  // namespace

void print_as_text(const VerifyReport& report) {
  if (report.is_precompiled) print_line("the file matches its checksums");
  for (const auto& [data_set, verdict] : report.runs) {
    if (!data_set.empty()) print_line("{}", data_set);
    if (!verdict.failure.empty()) print_line("only the optimised build fails: {}", verdict.failure);
    for (const auto& [name, comparison] : verdict.outputs) print_line("{}: {}", name, comparison_text(comparison));
    print_nan(verdict);
  }
  if (!report.last().agrees()) return print_cause(report);
  if (report.is_precompiled && !report.is_against_expected)
    return print_line("no outputs were compared: give --expected");
  print_line("the outputs agree with {} (rtol {:.3g})",
             report.is_against_expected ? "those expected" : "the plain pipeline", report.last().tolerance.relative);
}

void print_as_json(const VerifyReport& report) {
  Json outputs = Json::array();
  for (const auto& [data_set, verdict] : report.runs) {
    for (const auto& [name, comparison] : verdict.outputs) {
      outputs.push_back({{"name", name},
                         {"data_set", text_or_null(data_set)},
                         {"agrees", comparison.agrees()},
                         {"problem", text_or_null(comparison.problem)},
                         {"elements", comparison.elements},
                         {"wrong_elements", comparison.wrong_elements},
                         {"largest_error", comparison.largest_error},
                         {"share_of_tolerance", comparison.share_of_tolerance}});
    }
  }
  const Verdict& last = report.last();
  const std::optional<Reproducer>& reproducer = report.reproducer;
  const bool has_compared = report.is_against_expected || !report.is_precompiled;
  print_json(
      {{"agrees", last.agrees()},
       {"against", report.is_against_expected ? "expected"
                   : report.is_precompiled    ? "checksum"
                                              : "plain"},
       {"rtol", has_compared ? Json(last.tolerance.relative) : Json()},
       {"atol", has_compared && last.tolerance.absolute ? Json(*last.tolerance.absolute) : Json()},
       {"outputs", outputs},
       {"failure", text_or_null(last.failure)},
       {"first_nan", nan_json(report)},
       {"cause", last.fault ? cause_json(last.fault->culprit) : Json()},
       {"reproducer", reproducer ? Json{{"folder", reproducer->folder}, {"command", reproducer->command}} : Json()}});
}

}  // namespace ferrule::cli
