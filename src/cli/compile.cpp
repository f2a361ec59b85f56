#include <fmt/format.h>

#include <algorithm>

#include "cli/commands.h"
#include "cli/inputs.h"
#include "cli/output.h"
#include "driver/compiler.h"
#include "driver/source_files.h"
#include "runtime/format/format.h"

namespace ferrule::cli {
namespace {

struct CompileFlags {
  ModelFlags model;
  InputFlags inputs;
  std::string output_path;
};

/// The arguments of -i in turn make up samples, and one that names an input again starts the next. So does each data
/// set of a test folder.
std::vector<GivenInputs> read_samples(const InputFlags& flags) {
  std::vector<GivenInputs> samples;
  for (const std::string& argument : flags.files) {
    const std::vector<std::filesystem::path> data_sets = data_sets_named_by(argument);
    for (const std::filesystem::path& data_set : data_sets) samples.push_back({true, data_set});
    if (!data_sets.empty()) continue;
    const NamedTensors given = read_arrays({argument});
    const auto is_named_again = [&](const auto& input) {
      return std::ranges::count(samples.back().arrays, input.first, &NamedTensors::value_type::first) > 0;
    };
    const bool is_whole = samples.empty() || !samples.back().data_set.empty();
    if (is_whole || std::ranges::any_of(given, is_named_again)) samples.push_back({.are_given = true});
    samples.back().arrays.insert(samples.back().arrays.end(), given.begin(), given.end());
  }
  return samples;
}

runtime::Bundle compile_for_samples(const ModelFlags& flags, std::span<const GivenInputs> samples) {
  const ModelSource& source = flags.source();
  runtime::Bundle bundle = driver::compile_to_save(source, flags.options);
  const std::vector<runtime::Port> ports = bundle.signature.inputs;
  std::vector<ffi::Any> inputs(ports.size());
  for (const GivenInputs& sample : samples) {
    const std::vector<ffi::Any> given = arrange_inputs(ports, sample, flags.options);
    // A sample that lacks an input which the model needs has it from the one before.
    for (size_t i = 0; i < ports.size(); ++i) {
      if (!given[i].is_none() || !ports[i].is_required()) inputs[i] = given[i];
    }
    driver::add_variant(bundle, source, flags.options, inputs);
  }
  return bundle;
}

void print_needs(const runtime::Bundle& bundle) {
  for (const runtime::Artifact& build : bundle.variants.front()) {
    const Target& target = build.target;
    std::vector<std::string> features = features_of(target);
    std::string gpu;
    if (has_gpu(target)) {
      gpu = fmt::format("an NVIDIA GPU of {} or later, and ", features.back());
      features.pop_back();
    }
    fmt::print("target {} needs {}these CPU features ({}): {}\n", target.name, gpu,
               target.triple.substr(0, target.triple.find('-')), fmt::join(features, ", "));
  }
  std::vector<std::string> functions;
  for (const runtime::Builds& builds : bundle.variants) {
    for (const std::string& name : builds.front().description.functions) {
      if (!name.starts_with("library.") && std::ranges::count(functions, name) == 0) functions.push_back(name);
    }
  }
  for (const std::string& name : functions) fmt::print("needs the packed function {}\n", printable(name));
}

void print_guards(const runtime::Bundle& bundle) {
  for (size_t i = 0; i < bundle.variants.size(); ++i) {
    const runtime::Description& description = bundle.variants[i].front().description;
    const std::vector<std::string> assumptions = runtime::assumptions_of(description.guards, description.inputs);
    fmt::print("variant {} has {}\n", i + 1, assumptions.empty() ? "no guards" : "these guards:");
    for (const std::string& assumption : assumptions) fmt::print("  {}\n", printable(assumption));
  }
}

void compile(CompileFlags& flags) {
  const runtime::Bundle bundle = driver::reading(flags.model.source(), [&] {
    flags.model.choose_precision();
    return compile_for_samples(flags.model, read_samples(flags.inputs));
  });
  flags.model.refuse_overwriting(flags.output_path);
  runtime::save_frl(bundle, flags.output_path);
  fmt::print("wrote {} ({} bytes)\n", printable(flags.output_path), std::filesystem::file_size(flags.output_path));
  print_needs(bundle);
  print_guards(bundle);
}

}  // namespace

void add_compile(Command& program) {
  const auto flags = std::make_shared<CompileFlags>();
  Command command = program.subcommand("compile", "Compile a model to a .frl file, which runs without the compiler");
  command.option(
      "-o,--output", "OUT.frl", [flags](const std::string& path) { flags->output_path = path; }, "The file to write");
  command.require("--output");
  command.option(
      "-i,--input", "NAME=FILE.npy|FILE.npz", [flags](const std::string& text) { flags->inputs.files.push_back(text); },
      "Sample inputs to add a variant for; naming an input again starts another sample");
  flags->model.declare(command);
  command.action([flags] { compile(*flags); });
}

}  // namespace ferrule::cli
