#include "verify/blame.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/lists.h"
#include "driver/offload.h"
#include "driver/pipeline.h"

// Each suspect is taken out in turn, from the last that was added to the plain pipeline to the first.
namespace ferrule::verify {
namespace {

using Names = std::vector<std::string>;

/// The user's nodes that do work in the program.
std::vector<SourceNode> nodes_in(const Program& program) {
  std::set<int> places;
  for_each_node(program.body(), [&](const Node& node) {
    if (!node.inputs.empty()) places.insert(node.origin.begin(), node.origin.end());
  });
  std::vector<SourceNode> nodes;
  for (const int place : places) nodes.push_back(program.info().sources[place]);
  return nodes;
}

Options on_backends(Options options, Names backends) {
  std::erase_if(options.backend_options,
                [&](const auto& entry) { return std::ranges::count(backends, entry.first) == 0; });
  options.backends = std::move(backends);
  options.strict = false;
  return options;
}

Culprit blame_backend(const Case& test, const Options& options, const Symptom& symptom) {
  const std::unique_ptr<runtime::Executable> executable = build(test.trial, options);
  // A group may fall back to native code when it first runs.
  if (!symptom.is_failed_run) run(*executable, test.trial);
  const std::vector<runtime::SourceNode> placed = driver::current_description(executable->artifact()).nodes;
  Names guilty;
  for (const runtime::SourceNode& node : placed) {
    if (node.backend != "native") add_once(guilty, node.backend);
  }
  if (guilty.size() > 1) {
    const auto alone = std::ranges::find_if(
        guilty, [&](const std::string& name) { return symptom.shows(test, on_backends(options, {name})); });
    if (alone != guilty.end()) guilty = {*alone};
  }
  Culprit culprit{"backend", fmt::to_string(fmt::join(guilty, ", "))};
  for (const runtime::SourceNode& node : placed) {
    if (std::ranges::count(guilty, node.backend) > 0) culprit.nodes.push_back({node.name, node.op});
  }
  return culprit;
}

/// `--disable-passes NAME`, if the symptom goes with it.
Names way_round(const Case& test, Options options, const Symptom& symptom, std::string_view name) {
  if (name == "decompose") return {};
  options.disable_passes.emplace_back(name);
  return symptom.shows(test, options) ? Names() : Names{"--disable-passes", std::string(name)};
}

/// `lowered` is the case's trial after the passes.
Culprit blame_kernel(const Case& test, const Trial& lowered, const Options& options, const Symptom& symptom,
                     Progress progress) {
  Options no_passes = options;
  no_passes.passes = {"remove-dead-code"};
  Case primitives{lowered, run_plainly(lowered, options)};
  if (symptom.shows(primitives, no_passes)) primitives = shrink(primitives, no_passes, symptom, progress);

  Names kinds;
  const std::unique_ptr<runtime::Executable> executable = build(primitives.trial, no_passes);
  for (const runtime::Step& step : executable->description().steps) {
    if (!step.kind.empty()) add_once(kinds, step.kind);
  }
  Culprit culprit{"kernel", fmt::to_string(fmt::join(kinds, ", ")), nodes_in(primitives.trial.program())};
  for (const std::string_view name : driver::schedule_part_names) {
    if (culprit.way_round.empty()) culprit.way_round = way_round(test, options, symptom, name);
  }
  return culprit;
}

/// A pass is guilty only if its result is wrong in plain loops. Otherwise it has just led to a faulty kernel.
Culprit blame_pass_or_kernel(const Case& test, Options options, const Symptom& symptom, Progress progress) {
  options.fetch.reset();
  const Names passes = chosen_passes(options);
  std::vector<Program> stages = {test.trial.program()};
  driver::Dump dump;
  apply_passes(stages.front(), passes, options, dump,
               {.observe = [&](std::string_view, const Program& result, double) { stages.push_back(result); }});
  const auto is_wrong_after = [&](size_t count) {
    progress(fmt::format("trying the first {} of {} passes", count, passes.size()));
    return symptom.shows({test.trial.with(stages[count]), test.reference}, plain_options(options));
  };
  if (passes.empty() || !is_wrong_after(passes.size())) {
    progress("the passes are right, so it is a kernel");
    return blame_kernel(test, test.trial.with(stages.back()), options, symptom, progress);
  }
  const std::string& pass = passes[bisect(0, passes.size(), is_wrong_after) - 1];
  return {"pass", pass, nodes_in(test.trial.program()), way_round(test, options, symptom, pass)};
}

}  // namespace

Culprit blame(const Case& test, const Options& options, const Symptom& symptom, Progress progress) {
  Options native = on_backends(options, {});
  if (!options.backends.empty()) {
    progress("trying without backends");
    if (!symptom.shows(test, native)) return blame_backend(test, options, symptom);
  }
  if (native.precision != Precision::Float32) {
    progress("trying in full precision");
    native.precision = Precision::Float32;
    native.keep_float32.clear();
    if (!symptom.shows(test, native))
      return {"precision", std::string(name_of(options.precision)), nodes_in(test.trial.program())};
  }
  return blame_pass_or_kernel(test, native, symptom, progress);
}

std::optional<std::string> failing_pass(const Trial& trial, Options options, const Error& error) {
  options.fetch.reset();
  const std::string_view message = error.what();
  Program program = trial.program();
  driver::Dump dump;
  for (const std::string& pass : chosen_passes(options)) {
    try {
      program = apply_passes(program, std::span(&pass, 1), options, dump);
    } catch (const Error& again) {
      const bool is_named = message.find(fmt::format("\"{}\"", pass)) != std::string_view::npos;
      return message == again.what() && !is_named ? std::optional(pass) : std::nullopt;
    }
  }
  return std::nullopt;
}

}  // namespace ferrule::verify
