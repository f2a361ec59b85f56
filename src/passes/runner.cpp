#include <algorithm>
#include <chrono>

#include "base/near_matches.h"
#include "graph/rewrite.h"
#include "graph/verify.h"
#include "passes/passes.h"

namespace ferrule::passes {
namespace {

using Clock = std::chrono::steady_clock;

ffi::Function pass_named(const ffi::Registry& registry, const std::string& name) {
  if (ffi::Function pass = registry.find(std::string(prefix) + name)) return pass;
  throw input_error("there is no pass named \"{}\"{}", name, did_you_mean(name, registry.names(prefix)))
      .with_help("`ferrule list passes` names them all");
}

/// Holds a pass, which anyone may have written, to its side of the contract.
Program checked(const ffi::Any& returned, const std::vector<std::string>& fetch, const Instruments& instruments) {
  Program program = ffi::unpack<Program>(returned);
  if (instruments.verify) verify(program);
  return program.output_names() == fetch ? program : with_outputs(program, fetch);
}

}  // namespace

std::vector<std::string> without(const ffi::Registry& registry, std::vector<std::string> pipeline,
                                 std::span<const std::string> disabled) {
  for (const std::string& name : disabled) {
    pass_named(registry, name);
    std::erase(pipeline, name);
  }
  return pipeline;
}

Program apply(const ffi::Registry& registry, Program program, std::span<const std::string> fetch, const Target& target,
              std::span<const std::string> pipeline, const Instruments& instruments) {
  std::vector<ffi::Function> passes;
  for (const std::string& name : pipeline) passes.push_back(pass_named(registry, name));

  if (instruments.verify) verify(program);
  program = fetch.empty() ? rewrite(program, {}) : with_outputs(program, fetch);
  const std::vector<std::string> outputs = program.output_names();

  for (size_t i = 0; i < passes.size(); ++i) {
    const Clock::time_point start = Clock::now();
    const ffi::Any returned = passes[i].call(program, outputs, target);
    const std::chrono::duration<double> elapsed = Clock::now() - start;
    try {
      program = checked(returned, outputs, instruments);
    } catch (const Error& error) {
      throw error.at(fmt::format("after the pass \"{}\"", pipeline[i]));
    }
    if (instruments.observe) instruments.observe(pipeline[i], program, elapsed.count());
  }
  return program;
}

}  // namespace ferrule::passes
